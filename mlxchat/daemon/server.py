"""The daemon's connections and lifetime. It never waits for a model, which has its own thread."""

import asyncio
import contextlib
import os
import socket
import time
from pathlib import Path

import msgspec

from mlxchat.core.errors import EngineCrashError, UserError
from mlxchat.daemon.client_state import ClientState
from mlxchat.daemon.model_manager import ModelManager
from mlxchat.protocol import rpc

POLL_INTERVAL_SECONDS = 0.5
SHUTDOWN_TIMEOUT_SECONDS = 30  # for writing the disk caches
FLUSH_TIMEOUT_SECONDS = 5  # at shutdown, for clients to read their buffered responses
_FLUSH_POLL_SECONDS = 0.01
MAX_WRITE_BUFFER_BYTES = 64 * 2**20  # many times the longest reply
_STOPPED = EngineCrashError("The engine was stopped. It restarts at the next message.")


class DaemonServer:
    def __init__(
        self,
        listener: socket.socket,
        manager: ModelManager,
        home_directory: Path,
        build_id: str,
        stderr_descriptor: int,
    ) -> None:
        self._listener, self._manager = listener, manager
        self._home_directory, self._has_seen_home = home_directory, False
        self._socket_path = Path(listener.getsockname())
        self._socket_inode = _get_inode(self._socket_path)
        self._greeting = rpc.Greeting(build_id, os.getpid())
        self._stderr_descriptor = stderr_descriptor
        self._connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._last_writer: asyncio.StreamWriter | None = None
        self._exit_time: float | None = None  # applies while there is no connection
        self._is_draining = self._is_stopping = False
        self._state_changed = asyncio.Event()

    async def serve(self) -> None:
        """Return when the process should exit, with the connections still open."""
        self._listener.setblocking(False)
        accept_task = asyncio.create_task(self._accept_connections())
        while not self._should_exit():
            self._state_changed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._state_changed.wait(), POLL_INTERVAL_SECONDS)
        self._is_stopping = True
        accept_task.cancel()  # new clients wait in the backlog, and then start another daemon
        await asyncio.sleep(0)  # for the responses that the manager has queued
        error = self._manager.stopped.result() if self._manager.stopped.done() else None
        for writer in self._connections.values():
            _write_response(writer, rpc.create_failure(rpc.BROADCAST_ID, error or _STOPPED))
        self._manager.stop()
        if self._manager.pool.statuses:  # otherwise there is no cache to wait for
            stopped = asyncio.wrap_future(self._manager.stopped)
            await asyncio.wait([stopped], timeout=SHUTDOWN_TIMEOUT_SECONDS)
        await self._flush_connections()
        if self._owns_socket_path():
            self._socket_path.unlink(missing_ok=True)

    def request_shutdown(self, wait_for_requests: bool = False) -> None:
        self._is_draining = True
        self._is_stopping |= not wait_for_requests
        self._state_changed.set()

    def close(self) -> None:
        """Close every socket, as the end of the process does."""
        self._listener.close()
        for writer in filter(None, [*self._connections.values(), self._last_writer]):
            writer.transport.abort()

    async def _flush_connections(self) -> None:
        """Exiting discards the write buffers, which a client would report as a crash."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT_SECONDS):
                while any(w.transport.get_write_buffer_size() for w in self._connections.values()):
                    await asyncio.sleep(_FLUSH_POLL_SECONDS)

    def _should_exit(self) -> bool:
        has_home = _get_inode(self._home_directory) is not None
        is_home_removed = self._has_seen_home and not has_home
        self._has_seen_home |= has_home
        if self._is_stopping or is_home_removed or self._manager.stopped.done():
            return True
        if self._is_draining or not self._owns_socket_path():
            return not self._manager.has_requests
        return self._has_keep_alive_expired()

    def _has_keep_alive_expired(self) -> bool:
        if self._connections or self._exit_time is None:
            return False
        return time.monotonic() >= self._exit_time

    def _owns_socket_path(self) -> bool:
        return _get_inode(self._socket_path) == self._socket_inode is not None

    async def _accept_connections(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(self._listener)
            except OSError:  # out of descriptors, until a client leaves
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
                continue
            with contextlib.suppress(OSError):  # the client has left, which the read will show
                socket.send_fds(connection, [b"\0"], [self._stderr_descriptor])
            reader, writer = await asyncio.open_unix_connection(sock=connection)
            self._connections[asyncio.create_task(self._serve_connection(reader, writer))] = writer

    async def _serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        loop = asyncio.get_running_loop()
        client = ClientState(lambda frame: loop.call_soon_threadsafe(_write_frame, writer, frame))
        _write_response(writer, self._greeting)
        try:
            with contextlib.suppress(msgspec.DecodeError, UserError):  # not this protocol
                while (frame := await rpc.read_frame(reader)) is not None:
                    await self._handle_command(client, writer, rpc.decode_value(frame, rpc.Command))
        finally:
            self._remove_connection(client)

    async def _handle_command(
        self, client: ClientState, writer: asyncio.StreamWriter, command: rpc.Command
    ) -> None:
        match command:
            case rpc.Register():
                client.keep_alive_seconds = command.keep_alive_seconds
                _write_response(writer, await self._create_registration(command.request_id))
            case rpc.GetStatus():
                statuses = self._manager.pool.statuses
                _write_response(writer, rpc.create_result(command.request_id, statuses))
            case rpc.Shutdown():
                self.request_shutdown(command.wait_for_requests)
            case _:
                self._manager.submit(client, command)

    async def _create_registration(self, request_id: int) -> rpc.Response:
        await asyncio.wait([asyncio.wrap_future(self._manager.pool.device_info)])
        try:
            machine = msgspec.to_builtins(self._manager.pool.detect_machine())
        except UserError as error:
            return rpc.create_failure(request_id, error)
        registration = rpc.Registration(machine, self._manager.loaded_directories)
        return rpc.create_result(request_id, registration)

    def _remove_connection(self, client: ClientState) -> None:
        task = asyncio.current_task()
        assert task
        writer = self._connections.pop(task)
        self._manager.remove_client(client)
        if client.keep_alive_seconds is not None or self._exit_time is None:  # not by `ps`
            self._exit_time = time.monotonic() + (client.keep_alive_seconds or 0)
        if self._has_keep_alive_expired():
            self._is_stopping = True
            self._last_writer = writer  # its client waits for the end of the process
        else:
            writer.transport.abort()
        self._state_changed.set()


def _write_response(writer: asyncio.StreamWriter, response: rpc.Response) -> None:
    _write_frame(writer, rpc.encode_frame(response))


def _write_frame(writer: asyncio.StreamWriter, frame: bytes) -> None:
    """Never blocks: a client that has stopped reading is buffered for, up to a limit."""
    if writer.transport.get_write_buffer_size() > MAX_WRITE_BUFFER_BYTES:
        writer.transport.abort()
    elif not writer.is_closing():
        writer.write(frame)


def _get_inode(path: Path) -> tuple[int, int] | None:
    """The inode number, and its creation time since a file system may reuse the number."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
