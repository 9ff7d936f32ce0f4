"""Sends a reply over ASGI, whole or as server-sent events, and keeps the connection alive."""

import asyncio
import time

import msgspec
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from mlxchat.api.errors import ApiError
from mlxchat.api.response_builder import ResponseBuilder

KEEP_ALIVE_SECONDS = 3.0
# Until the headers are sent, an error keeps its status code. A stream sends them when the engine
# accepts the prompt, or after this long, as when a model is loading.
STREAM_HEADER_TIMEOUT_SECONDS = 10.0
# A whole reply is then preceded by blank lines, since proxies and Node's fetch give up on silence.
JSON_HEADER_TIMEOUT_SECONDS = 50.0


class ResponseWriter:
    def __init__(
        self, scope: Scope, receive: Receive, send: Send, builder: ResponseBuilder
    ) -> None:
        self._scope, self._receive, self._send, self._builder = scope, receive, send, builder
        self._is_stream: bool = builder.request.body.stream
        self._has_started = False
        self._last_send_time = time.monotonic()

    async def send_keep_alives(self) -> None:
        """Runs until it is cancelled."""
        timeout = STREAM_HEADER_TIMEOUT_SECONDS if self._is_stream else JSON_HEADER_TIMEOUT_SECONDS
        while True:
            silence_limit = KEEP_ALIVE_SECONDS if self._has_started else timeout
            delay = self._last_send_time + silence_limit - time.monotonic()
            if delay > 0:
                await asyncio.sleep(min(delay, KEEP_ALIVE_SECONDS))
                continue
            await self._start_response()
            await self._send_body(self._builder.encode_keep_alive() if self._is_stream else b"\n")

    async def start_stream(self) -> None:
        if self._is_stream:
            await self._start_response()

    async def send_events(self, data: bytes) -> None:
        if self._is_stream and data:
            await self._send_body(data)

    async def finish_response(self) -> None:
        if self._is_stream:
            await self._send_body(self._builder.encode_end(), is_last=True)
            return
        data = msgspec.json.encode(self._builder.build_response())
        await self._start_response(content_length=len(data))
        await self._send_body(data, is_last=True)

    async def send_error(self, error: ApiError) -> None:
        if not self._has_started:
            await error.to_response(self._scope)(self._scope, self._receive, self._send)
        elif self._is_stream:
            await self._send_body(self._builder.encode_error(error), is_last=True)
        else:  # the status says 200, so the body is left unterminated, which fails the request
            await self._send_body(error.to_response(self._scope).body)

    async def _start_response(self, content_length: int | None = None) -> None:
        if self._has_started:
            return
        self._has_started = True
        media_type = "text/event-stream; charset=utf-8" if self._is_stream else "application/json"
        headers = {"content-type": media_type, "cache-control": "no-store"}
        if content_length is not None:
            headers["content-length"] = str(content_length)
        await self._send(
            {"type": "http.response.start", "status": 200, "headers": Headers(headers).raw}
        )
        if self._is_stream:
            await self._send_body(self._builder.encode_start())

    async def _send_body(self, data: bytes | memoryview, is_last: bool = False) -> None:
        self._last_send_time = time.monotonic()
        await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})
