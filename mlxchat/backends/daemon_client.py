"""One connection to the daemon, with any number of requests in flight."""

import asyncio
import contextlib
import functools
import itertools
import os
import re
import socket
from collections.abc import Iterator
from typing import Any, Self

import msgspec

from mlxchat.backends import daemon_launcher
from mlxchat.backends.base import ProgressCallback
from mlxchat.core.errors import EngineCrashError, UserError, create_error
from mlxchat.core.events import Progress, Stage
from mlxchat.core.remedy import Remedy
from mlxchat.protocol import rpc
from mlxchat.protocol.endpoint import compute_build_id

GREETING_TIMEOUT_SECONDS = 60  # longer than the daemon's shutdown, during which it greets no one
MAX_CONNECT_ATTEMPTS = 5
_STDERR_TAIL_BYTES = 16384
_WAITING_FOR_UPGRADE = Progress(
    "Waiting for another version of the engine to finish its replies", stage=Stage.QUEUED
)
# The report of Python's faulthandler, and the line before it.
_FATAL_ERROR = re.compile(r"(?:^(.*)\n+)?^Fatal Python error: (.+)", re.MULTILINE)

_get_own_build_id = functools.cache(compute_build_id)  # of the code that this process imported


class DaemonClient:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        greeting: rpc.Greeting,
        stderr_descriptor: int,
    ) -> None:
        self.pid = greeting.pid
        self.error: UserError | None = None  # set when the connection has failed
        self._greeting, self._reader, self._writer = greeting, reader, writer
        self._stderr_descriptor = stderr_descriptor
        self._request_ids = itertools.count(1)
        self._queues: dict[int, asyncio.Queue[rpc.Response]] = {}
        self._read_task: asyncio.Task[None] | None = None

    @classmethod
    async def connect(cls, on_progress: ProgressCallback = lambda progress: None) -> Self:
        """Connect to a daemon of this build, starting one or replacing another build's."""
        for _ in range(MAX_CONNECT_ATTEMPTS):
            try:
                connection = await asyncio.to_thread(daemon_launcher.connect_or_start)
            except OSError as error:
                raise UserError(f"The engine cannot be started: {error}.") from error
            own_build_id = await asyncio.to_thread(_get_own_build_id)
            if not (client := await cls.receive_greeting(connection)):
                continue  # that daemon was exiting
            if client._greeting.build_id == own_build_id:
                daemon_launcher.close_preconnections()
                client._read_task = asyncio.create_task(client._read_responses())
                return client
            with contextlib.closing(client):
                if await asyncio.to_thread(compute_build_id) != own_build_id:
                    raise UserError("mlxchat was upgraded while it ran. Quit and start it again.")
                if any(status.requests for status in await client.get_model_statuses()):
                    on_progress(_WAITING_FOR_UPGRADE)
                await client.shut_down_daemon(wait_for_requests=True)
        raise EngineCrashError("The engine does not start. 'mlxchat doctor' may say why.")

    @classmethod
    async def receive_greeting(cls, connection: socket.socket) -> Self | None:
        """A client for a daemon of any build, or None if it exits before it sends a greeting."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(connection.close)
            try:
                async with asyncio.timeout(GREETING_TIMEOUT_SECONDS):
                    if (descriptor := await _receive_descriptor(connection)) is None:
                        return None
                    cleanup.callback(os.close, descriptor)
                    reader, writer = await asyncio.open_unix_connection(sock=connection)
                    cleanup.callback(writer.close)
                    if (frame := await rpc.read_frame(reader)) is None:
                        return None
            except TimeoutError:
                raise UserError("The engine does not respond. 'mlxchat stop' ends it.") from None
            client = cls(reader, writer, rpc.decode_value(frame, rpc.Greeting), descriptor)
            cleanup.pop_all()
            return client

    def send(self, command: rpc.Command) -> None:
        if not self.error and not self._writer.is_closing():
            self._writer.write(rpc.encode_frame(command))

    @contextlib.contextmanager
    def open_request(self, command: rpc.Command) -> Iterator[int]:
        """Send `command` and yield its id for `receive`. Leaving the block aborts the request."""
        if self.error:
            raise self.error
        request_id = next(self._request_ids)
        self.send(msgspec.structs.replace(command, request_id=request_id))
        self._queues[request_id] = asyncio.Queue()
        try:
            yield request_id
        finally:
            if self._queues.pop(request_id, None):
                self.send(rpc.Abort(request_id=request_id))

    async def receive(self, request_id: int) -> rpc.EventResponse | rpc.Result:
        response = await self._queues[request_id].get()
        if isinstance(response, rpc.EventResponse):
            return response
        del self._queues[request_id]
        if isinstance(response, rpc.Failure):
            raise create_error(response.code, response.text, response.remedies)
        assert isinstance(response, rpc.Result)
        return response

    async def call(
        self, command: rpc.Command, result_type: Any, on_progress: ProgressCallback | None = None
    ) -> Any:
        with self.open_request(command) as request_id:
            while isinstance(response := await self.receive(request_id), rpc.EventResponse):
                if on_progress and isinstance(event := rpc.decode_event(response), Progress):
                    on_progress(event)
            return rpc.decode_value(response.data, result_type)

    async def get_model_statuses(self) -> list[rpc.ModelStatus]:
        """Only for a client from `receive_greeting`."""
        self.send(rpc.GetStatus(request_id=1))
        frame = await rpc.read_frame(self._reader)
        if frame and isinstance(response := rpc.decode_value(frame, rpc.Response), rpc.Result):
            return list(rpc.decode_value(response.data, list[rpc.ModelStatus]))
        return []  # the daemon is exiting

    async def shut_down_daemon(self, wait_for_requests: bool) -> None:
        """Return when the daemon has exited. Only for a client from `receive_greeting`."""
        self.send(rpc.Shutdown(wait_for_requests))
        while await rpc.read_frame(self._reader) is not None:
            pass

    async def disconnect(self) -> None:
        """Return when the daemon has dropped this client, or has exited as it was the last."""
        assert self._read_task
        self._fail_requests(EngineCrashError("The model was unloaded before the reply ended."))
        with contextlib.suppress(OSError):  # the daemon has already exited
            self._writer.write_eof()
        try:
            await asyncio.wait([self._read_task], timeout=GREETING_TIMEOUT_SECONDS)
        finally:
            self._read_task.cancel()

    def close(self) -> None:
        self._writer.close()
        os.close(self._stderr_descriptor)

    async def _read_responses(self) -> None:
        with contextlib.closing(self):
            while (frame := await rpc.read_frame(self._reader)) is not None:
                response = rpc.decode_value(frame, rpc.Response)
                if response.request_id == rpc.BROADCAST_ID:
                    self._fail_requests(
                        create_error(response.code, response.text, response.remedies)
                    )
                elif queue := self._queues.get(response.request_id):
                    queue.put_nowait(response)
            self._fail_requests(describe_crash(self._read_stderr_tail()))

    def _fail_requests(self, error: UserError) -> None:
        if not self.error:
            self.error = error
            for request_id, queue in self._queues.items():
                queue.put_nowait(rpc.create_failure(request_id, error))

    def _read_stderr_tail(self) -> str:
        offset = max(0, os.fstat(self._stderr_descriptor).st_size - _STDERR_TAIL_BYTES)
        data = os.pread(self._stderr_descriptor, _STDERR_TAIL_BYTES, offset)
        return data.decode(errors="replace")


def describe_crash(stderr_tail: str) -> EngineCrashError:
    """Explain an exit without notice. Only SIGKILL leaves no report on standard error."""
    match = _FATAL_ERROR.search(stderr_tail)
    # Metal prints one line and aborts. Any other line may quote the chat.
    last_line = (match[1] or "")[:200] if match and match[2] == "Aborted" else ""
    if not match or "memory" in last_line.lower():
        return EngineCrashError(
            "The engine was killed, most likely for lack of memory. "
            "It restarts at the next message.",
            remedies=[Remedy("close other apps"), Remedy("lower", {"context": None})],
        )
    cause = last_line if "[METAL]" in last_line else match[2]
    return EngineCrashError(f"The engine crashed ({cause}). It restarts at the next message.")


async def _receive_descriptor(connection: socket.socket) -> int | None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(connection)
    with contextlib.suppress(OSError):
        if descriptors := socket.recv_fds(connection, 1, 1)[1]:
            os.set_inheritable(descriptors[0], False)
            return descriptors[0]
    return None
