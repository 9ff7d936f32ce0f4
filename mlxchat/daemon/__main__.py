"""The daemon's entry point. Standard input is the listening socket, bound by the first client."""

import asyncio
import faulthandler
import gc
import os
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path

from mlxchat.core import paths
from mlxchat.daemon.model_manager import ModelManager
from mlxchat.daemon.server import DaemonServer
from mlxchat.protocol.endpoint import compute_build_id

# Unless MLX renews its request, macOS unwires a GPU's memory after a second without a pass.
RESIDENCY_REFRESH_MS = 500


def main() -> None:
    gc.disable()  # imports create many objects and no garbage
    listener = socket.socket(fileno=os.dup(0))
    home_directory = paths.get_data_directory()
    _redirect_standard_streams(Path(listener.getsockname()).parent)
    os.chdir("/")  # or the first client's directory could not be unmounted
    os.umask(0o077)
    manager = ModelManager()
    server = DaemonServer(listener, manager, home_directory, compute_build_id(), 2)
    # After the build id, which covers MLX's variables, and before MLX is imported.
    os.environ.setdefault("MLX_METAL_RESIDENCY_REFRESH_INTERVAL_MS", str(RESIDENCY_REFRESH_MS))
    threading.Thread(target=_run_manager, args=[manager], daemon=True).start()
    loop = asyncio.new_event_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(signal_number, server.request_shutdown)
    loop.run_until_complete(server.serve())
    os._exit(0)  # the connections close only now, so a waiting client knows the memory is free


def _run_manager(manager: ModelManager) -> None:
    def enable_gc() -> None:
        gc.freeze()
        gc.enable()

    manager.run(on_imported=enable_gc)


def _redirect_standard_streams(directory: Path) -> None:
    """Send native output to an unnamed file, from which clients read the cause of a crash.

    Python's own output is discarded, since an exception's message may quote a chat.
    """
    os.dup2(1, 0)
    with tempfile.TemporaryFile(dir=directory) as file:
        os.dup2(file.fileno(), 2)
    faulthandler.enable(2, all_threads=False)
    sys.stderr = sys.stdout


if __name__ == "__main__":
    main()
