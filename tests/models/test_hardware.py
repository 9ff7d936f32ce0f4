import platform
from types import SimpleNamespace

import psutil
import pytest
from click.testing import CliRunner

from mlxchat.cli.commands import doctor
from mlxchat.core.errors import UserError
from mlxchat.models import hardware
from mlxchat.models.hardware import GIB, Machine, detect_machine


@pytest.fixture
def simulate_mac(monkeypatch):
    def apply_patches(chip="arm64", darwin="24.1.0", translated=""):
        memory = SimpleNamespace(total=16 * GIB, available=2 * GIB, wired=3 * GIB)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(platform, "system", lambda: "Darwin")
        monkeypatch.setattr(platform, "machine", lambda: chip)
        monkeypatch.setattr(platform, "release", lambda: darwin)
        monkeypatch.setattr(hardware, "read_sysctl", {"sysctl.proc_translated": translated}.get)

    return apply_patches


def test_device_probe_describes_this_machine():
    machine = detect_machine()
    assert machine.total_bytes == psutil.virtual_memory().total
    assert (machine.working_set_bytes is None) == (machine.backend == "CPU")


def test_available_memory_on_macos_excludes_only_wired_pages(simulate_mac):
    simulate_mac()
    assert detect_machine().available_bytes == 13 * GIB


def test_raised_metal_limit_still_reserves_system_memory():
    assert Machine(64 * GIB, 64 * GIB, working_set_bytes=64 * GIB).memory_limit == 56 * GIB


@pytest.mark.parametrize(
    ("mac_options", "cause"),
    [
        ({"chip": "x86_64"}, "Intel chip"),
        ({"chip": "x86_64", "translated": "1"}, "Rosetta"),
        ({"darwin": "22.6.0"}, "macOS 14 or later"),
    ],
)
def test_unsupported_mac_error_states_the_cause(simulate_mac, mac_options, cause, monkeypatch):
    simulate_mac(**mac_options)
    monkeypatch.setattr(doctor, "_LIBRARIES", ["mlx-that-was-left-out"])
    with pytest.raises(UserError, match=f"{cause}.*--server"):
        detect_machine()
    report = CliRunner().invoke(doctor.command).output
    [problem] = [line for line in report.splitlines() if line.startswith("MLX")]
    assert cause in problem
    assert "Storage" in report and "Not installed" not in report


def test_mlx_import_error_is_reported(tmp_path, monkeypatch):
    (tmp_path / "mlx.py").write_text("raise ImportError('libmlx is gone')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    hardware._probe_device.cache_clear()
    with pytest.raises(UserError, match=r"libmlx is gone.*--server"):
        detect_machine()


def test_engine_memory_counts_as_available_once_and_needs_no_probe(simulate_mac, monkeypatch):
    simulate_mac()
    monkeypatch.delattr(hardware, "_probe_device")

    def get_available_bytes(wired_bytes):
        return detect_machine({"working_set_bytes": 11 * GIB}, 9 * GIB, wired_bytes).available_bytes

    assert get_available_bytes(wired_bytes=0) == 13 * GIB  # all 3 GiB are another program's
    assert get_available_bytes(wired_bytes=2 * GIB) == 15 * GIB
    assert get_available_bytes(wired_bytes=9 * GIB) == 16 * GIB


@pytest.mark.parametrize(("darwin", "expected"), [("23.6.0", False), ("24.0.0", True)])
def test_wiring_needs_macos_15(simulate_mac, darwin, expected):
    simulate_mac(darwin=darwin)
    assert hardware.supports_wiring() == expected
