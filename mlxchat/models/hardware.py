"""The machine's memory limits, and whether its platform supports MLX."""

import functools
import json
import platform
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy

GIB = 2**30
_MIN_DARWIN_VERSION = 23  # macOS 14
_MIN_WIRING_DARWIN_VERSION = 24  # macOS 15, which has residency sets
_USE_SERVER = Remedy("use a model on another machine with", {"server": "URL"})


@dataclass(frozen=True)
class Machine:
    total_bytes: int
    available_bytes: int  # what the system could free now, the engine's own memory included
    working_set_bytes: int | None = None  # the GPU's memory limit
    backend: str = "Metal"  # or "CUDA", or "CPU", where unquantized arrays are float32
    chip: str = ""
    is_simulated: bool = False  # a simulated machine has no downloaded models

    @property
    def memory_limit(self) -> int:
        """The bytes that models may use, regardless of other programs."""
        usable_bytes = max(0, self.total_bytes - max(2 * GIB, self.total_bytes // 8))
        return min(usable_bytes, self.working_set_bytes or usable_bytes)

    @property
    def spare_memory(self) -> int:
        """The bytes that models can use now without causing memory pressure."""
        return min(self.memory_limit, self.available_bytes - GIB)

    def __str__(self) -> str:
        noun = "Mac" if self.backend == "Metal" else "machine"
        return f"{round(self.total_bytes / GIB, 1):g} GB {noun}"


def simulate_idle_mac(gigabytes: float) -> Machine:
    """Return a Mac of that size with Metal's default working set."""
    total_bytes = int(gigabytes * GIB)
    working_set_bytes = total_bytes * 2 // 3 if gigabytes <= 32 else total_bytes * 3 // 4
    return Machine(total_bytes, total_bytes, working_set_bytes, is_simulated=True)


def detect_machine(
    device_info: dict[str, Any] | None = None, engine_bytes: int = 0, wired_engine_bytes: int = 0
) -> Machine:
    """Describe this machine, or raise UserError if it cannot run MLX.

    Without `device_info`, the first call blocks on a subprocess that imports MLX.
    `engine_bytes` is the engine's share of the memory in use, which counts as available.
    On macOS only `wired_engine_bytes` is added, since the rest is counted as available already.
    """
    if platform_error := get_platform_error():
        raise platform_error
    total_bytes, available_bytes = get_memory_usage()
    own_bytes = wired_engine_bytes if platform.system() == "Darwin" else engine_bytes
    available_bytes = min(total_bytes, available_bytes + own_bytes)
    return Machine(total_bytes, available_bytes, **(device_info or _probe_device()))


def get_memory_usage() -> tuple[int, int]:
    """Return the total bytes of memory, and the bytes that the system could free."""
    import psutil

    memory: Any = psutil.virtual_memory()
    if platform.system() == "Darwin":
        # psutil counts only free and inactive pages, but macOS can compress or swap out any
        # page that is not wired.
        return memory.total, memory.total - memory.wired
    return memory.total, memory.available


def get_platform_error() -> UserError | None:
    """Return why this Mac cannot run MLX, or None."""
    if platform.system() != "Darwin":
        return None
    if platform.machine() != "arm64":
        if is_under_rosetta():
            return UserError(
                "This Python is an Intel build running under Rosetta, and MLX needs a native one.",
                remedies=[Remedy("install mlxchat again with an arm64 Python"), _USE_SERVER],
            )
        return UserError(
            "MLX needs Apple silicon, and this Mac has an Intel chip.", remedies=[_USE_SERVER]
        )
    if _get_kernel_version() < _MIN_DARWIN_VERSION:
        return UserError(
            f"MLX needs macOS 14 or later, and this is {platform.mac_ver()[0]}.",
            remedies=[Remedy("update macOS and install mlxchat again"), _USE_SERVER],
        )
    return None


def supports_wiring() -> bool:
    return platform.system() != "Darwin" or _get_kernel_version() >= _MIN_WIRING_DARWIN_VERSION


def _get_kernel_version() -> int:
    return int(platform.release().partition(".")[0])


def is_under_rosetta() -> bool:
    return read_sysctl("sysctl.proc_translated") == "1"


def read_sysctl(name: str) -> str:
    """Return a macOS kernel value, or "" if `name` is unknown."""
    command = ["/usr/sbin/sysctl", "-n", name]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@functools.cache
def _probe_device() -> dict[str, Any]:
    # Not cached on disk: Metal's limit follows a sysctl that the user can change.
    result = subprocess.run(
        [sys.executable, "-P", "-m", "mlxchat.engine.device"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if result.returncode != 0:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise UserError(
            f"MLX does not start ({cause}).",
            remedies=[Remedy("install mlxchat again"), _USE_SERVER],
        )
    device_info: dict[str, Any] = json.loads(result.stdout.splitlines()[-1])
    return device_info
