"""One streamed response, read by a background task and returned in batches."""

import asyncio
import time
from contextlib import aclosing
from typing import Literal, Self

from mlxchat.backends.remote.chunk_parser import Delta, parse_delta, parse_string, parse_usage
from mlxchat.backends.remote.errors import MALFORMED_JSON_ERRORS, TransportError
from mlxchat.backends.remote.http_client import HttpClient, JsonObject
from mlxchat.core.chat import Usage

# A server may queue a request, load the model and read a long prompt without sending anything.
FIRST_TOKEN_TIMEOUT_SECONDS = 600.0
INTER_TOKEN_TIMEOUT_SECONDS = 60.0
# A wakeup costs several times as much CPU as parsing a token, so reads are coalesced.
COALESCE_INTERVAL_SECONDS = 0.05
_BUFFERED_READ_SECONDS = 0.001  # an upper bound for reading an event that has already arrived
_MAX_QUEUED_DELTAS = 256

# Any other finish reason is reported as a failure.
_FINISH_REASONS: dict[str, Literal["stop", "length"]] = {
    **dict.fromkeys(("stop", "stop_sequence", "eos", "eos_token", "end_turn"), "stop"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use", "complete"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
}


class ResponseStream:
    """Leaving the `async with` block closes the connection, which makes the server stop."""

    def __init__(self, client: HttpClient, url: str, body: JsonObject) -> None:
        self.finish_reason: Literal["stop", "length"] | None = None
        self.usage: Usage | None = None
        self.first_token_time = self.last_token_time = 0.0
        self._client, self._url, self._body = client, url, body
        self._deltas: asyncio.Queue[Delta] = asyncio.Queue(_MAX_QUEUED_DELTAS)
        self._batch_ready = asyncio.Event()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._idle_seconds_at_enqueue = _get_idle_seconds()
        self._has_finish_reason_field = False

    async def __aenter__(self) -> Self:
        self._reader = asyncio.create_task(self._read_chunks())
        self._reader.add_done_callback(lambda _: self.wake_consumer())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reader.cancel()
        await asyncio.gather(self._reader, return_exceptions=True)

    def wake_consumer(self) -> None:
        """Make a pending `read_batch` return."""
        self._batch_ready.set()

    async def read_batch(self) -> list[Delta] | None:
        """The queued deltas, or None at the end. An error is raised after the deltas before it."""
        try:
            if not self._reader.done():
                await self._wait_for_batch()
            elif self._deltas.empty():
                self._reader.result()
                return None
        except TransportError:
            if not self.finish_reason:
                raise
            if self._deltas.empty():
                return None  # only the usage chunk is lost
        if self._flush_timer:
            self._flush_timer.cancel()
        self._flush_timer = None
        self._batch_ready.clear()
        return [self._deltas.get_nowait() for _ in range(self._deltas.qsize())]

    async def _wait_for_batch(self) -> None:
        # Some servers send nothing while the model generates a tool call.
        expects_tokens = self.first_token_time and "tools" not in self._body
        timeout = INTER_TOKEN_TIMEOUT_SECONDS if expects_tokens else FIRST_TOKEN_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout):
                await self._batch_ready.wait()
        except TimeoutError:
            raise self._client.errors.create_timeout_error(timeout) from None

    async def _read_chunks(self) -> None:
        async with aclosing(self._client.stream_chunks(self._url, self._body)) as chunks:
            async for chunk in chunks:
                if chunk is None:
                    self.finish_reason = self.finish_reason or self._infer_finish_reason()
                    continue
                try:
                    await self._process_chunk(chunk)
                except MALFORMED_JSON_ERRORS:
                    raise self._client.errors.create_malformed_error() from None
        if not self.finish_reason:
            raise self._client.errors.create_disconnect_error()

    def _infer_finish_reason(self) -> Literal["stop", "length"]:
        """For a stream that reached `[DONE]` without a finish reason.

        vLLM and gateways send `[DONE]` after a failure too, so it marks a complete reply only
        from a server whose chunks have no `finish_reason` field.
        """
        max_tokens = self._body.get("max_tokens")
        if max_tokens and self.usage and self.usage.completion_tokens >= max_tokens:
            return "length"
        if self._has_finish_reason_field or not self.first_token_time:
            raise self._client.errors.create_stream_error("it ended without a finish reason")
        return "stop"

    async def _process_chunk(self, chunk: JsonObject) -> None:
        if chunk.get("usage"):
            self.usage = parse_usage(chunk["usage"])
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        self._has_finish_reason_field |= "finish_reason" in choice
        if delta := parse_delta(choice):
            await self._enqueue(delta)
        if choice.get("error"):
            raise self._client.errors.create_stream_error(choice["error"])
        if (reason := parse_string(choice.get("finish_reason")).lower()) not in ("", "null"):
            if reason not in _FINISH_REASONS:
                raise self._client.errors.create_stream_error(f"finish reason '{reason}'")
            self.finish_reason = _FINISH_REASONS[reason]

    async def _enqueue(self, delta: Delta) -> None:
        self.last_token_time = time.monotonic()
        has_waited = _get_idle_seconds() - self._idle_seconds_at_enqueue > _BUFFERED_READ_SECONDS
        is_first = not self.first_token_time
        self.first_token_time = self.first_token_time or self.last_token_time
        await self._deltas.put(delta)
        if self._deltas.full():
            self.wake_consumer()
        elif has_waited or is_first:  # the socket buffer was empty
            self.wake_consumer()
            await asyncio.sleep(COALESCE_INTERVAL_SECONDS)
        elif not self._flush_timer:  # in case no further delta arrives
            loop = asyncio.get_running_loop()
            self._flush_timer = loop.call_later(COALESCE_INTERVAL_SECONDS, self.wake_consumer)
        self._idle_seconds_at_enqueue = _get_idle_seconds()


def _get_idle_seconds() -> float:
    """A clock that stops while the event loop works, since a slow frame also delays a read."""
    return time.monotonic() - time.thread_time()
