"""Queries and stops a running daemon, without starting one."""

import asyncio
import contextlib

from mlxchat.backends import daemon_launcher
from mlxchat.backends.daemon_client import DaemonClient
from mlxchat.protocol import rpc
from mlxchat.protocol.endpoint import get_socket_path

STOP_TIMEOUT_SECONDS = 40  # longer than the daemon's own timeouts for its shutdown
_EXIT_POLL_SECONDS = 0.005


async def get_model_statuses() -> list[rpc.ModelStatus]:
    if not (client := await _connect_if_running()):
        return []
    with contextlib.closing(client):
        return await client.get_model_statuses()


async def stop_daemon() -> None:
    """Return when the process has ended. One that does not respond in time is killed."""
    import psutil

    pids = []
    try:
        async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
            if client := await _connect_if_running():
                with contextlib.closing(client):
                    pids.append(client.pid)
                    await client.shut_down_daemon(wait_for_requests=False)
    except TimeoutError:
        arguments = ["mlxchat.daemon", str(get_socket_path())]
        for process in psutil.process_iter(["cmdline"]):
            if (process.info["cmdline"] or [])[-2:] == arguments:
                pids.append(process.pid)
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    # macOS closes a process's sockets before it frees its memory.
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess, TimeoutError):
            async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
                while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    await asyncio.sleep(_EXIT_POLL_SECONDS)


async def _connect_if_running() -> DaemonClient | None:
    connection = daemon_launcher.connect_if_running()
    return await DaemonClient.receive_greeting(connection) if connection else None
