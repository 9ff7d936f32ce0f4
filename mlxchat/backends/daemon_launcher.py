"""Opens the daemon's socket, and starts the daemon if none is listening.

The client binds the socket and passes it to the new process. Concurrent clients therefore queue
in its backlog, and none has to poll. This module is imported early, so its imports are few.
"""

import contextlib
import fcntl
import os
import socket
import stat
import sys
import threading
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.protocol.endpoint import PACKAGE_DIRECTORY, get_socket_path

_ENVIRONMENT_OVERRIDES = {
    "HF_HUB_OFFLINE": "1",  # the daemon is given directories, and never downloads
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
}
_SECRET_SUFFIXES = ("_KEY", "_TOKEN")

_preconnections: list[socket.socket] = []


def preconnect() -> None:
    """Start the daemon now, so that its imports overlap with the caller's.

    The connection only keeps the daemon from exiting, until `close_preconnections`.
    """
    with contextlib.suppress(UserError, OSError):  # reported by the later `connect_or_start`
        _preconnections.append(connect_or_start())


def close_preconnections() -> None:
    while _preconnections:
        _preconnections.pop().close()


def connect_if_running() -> socket.socket | None:
    socket_path = get_socket_path()
    connection = socket.socket(socket.AF_UNIX)
    try:
        _check_directory(socket_path.parent)
        connection.connect(str(socket_path))
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def connect_or_start() -> socket.socket:
    socket_path = get_socket_path()
    if connection := connect_if_running():
        return connection
    socket_path.parent.mkdir(mode=0o700, exist_ok=True)
    lock_descriptor = os.open(socket_path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
        if connection := connect_if_running():  # started by the lock's previous holder
            return connection
        with create_listener(socket_path) as listener:
            # Connected first, so that the daemon exits if this process ends without using it.
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(str(socket_path))
            _spawn_daemon(listener)
        return connection
    finally:
        os.close(lock_descriptor)


def create_listener(socket_path: Path) -> socket.socket:
    """Listen at `socket_path`, replacing a stale socket."""
    socket_path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(socket_path))
    socket_path.chmod(0o600)
    listener.listen(socket.SOMAXCONN)
    return listener


def _check_directory(directory: Path) -> None:
    """The parent is world-writable, so another user may have created `directory`."""
    status = directory.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise UserError(f"{directory} must be a directory that only you can access. Remove it.")


def _spawn_daemon(listener: socket.socket) -> None:
    import subprocess

    environment = {
        name: value for name, value in os.environ.items() if not name.endswith(_SECRET_SUFFIXES)
    }
    if Path(sys.path[0]).absolute() == PACKAGE_DIRECTORY.parent:  # `python -m` in a checkout
        search_path = [str(PACKAGE_DIRECTORY.parent), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "mlxchat.daemon", listener.getsockname()],
        stdin=listener.fileno(),
        stdout=subprocess.DEVNULL,  # `x=$(mlxchat ask ...)` waits for every holder of its pipe
        stderr=subprocess.DEVNULL,
        env=environment | _ENVIRONMENT_OVERRIDES,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
