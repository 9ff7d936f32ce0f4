"""Where a user's daemon listens, and which installation it may serve."""

import hashlib
import os
import re
import sys
from pathlib import Path

from mlxchat.core import paths

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_ENGINE_DISTRIBUTION = re.compile(r"(mlx|transformers|tokenizers|llguidance).*\.dist-info")


def get_socket_path() -> Path:
    """The socket of the daemon for the current MLXCHAT_HOME.

    It is outside that directory, which may be read-only, on a file system without sockets, or
    longer than the 104 bytes that macOS allows. TMPDIR would differ between a terminal and cron.
    """
    digest = hashlib.sha256(os.fsencode(paths.get_data_directory().resolve())).hexdigest()
    return Path(f"/tmp/mlxchat-{os.getuid()}/{digest[:24]}.sock")


def compute_build_id() -> str:
    """A digest that changes with the installed code, and with MLX's environment variables."""
    import msgspec

    source_paths = [
        f"{directory}/{name}"
        for directory, _, names in os.walk(PACKAGE_DIRECTORY)
        for name in names
        if name.endswith(".py")
    ]
    # Not the paths: one installation can be reached through several.
    stats = sorted((stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, source_paths))
    # A .dist-info name holds the version. Searching sys.path would depend on the working directory.
    site_directory = Path(msgspec.__file__).parents[1]
    versions = sorted(filter(_ENGINE_DISTRIBUTION.fullmatch, os.listdir(site_directory)))  # noqa: PTH208
    variables = sorted(item for item in os.environ.items() if item[0].startswith("MLX_"))
    return hashlib.sha256(ascii((sys.version, stats, versions, variables)).encode()).hexdigest()[
        :24
    ]
