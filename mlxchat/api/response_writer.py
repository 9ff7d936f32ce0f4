"""Sends a JSON response, or a stream of server-sent events, over ASGI."""

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mlxchat.api.errors import ApiError
from mlxchat.api.response_builder import JsonObject

_EVENT_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
]


class ResponseWriter:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self.is_streaming = False

    async def send_json(self, value: JsonObject) -> None:
        response = Response(msgspec.json.encode(value), media_type="application/json")
        await response(self._scope, self._receive, self._send)

    async def send_error(self, error: ApiError) -> None:
        """A stream ends without `[DONE]`, so that no client takes the reply for complete."""
        if self.is_streaming:
            await self._send_event(msgspec.json.encode(error.to_json()), is_last=True)
        else:
            await error.to_response()(self._scope, self._receive, self._send)

    async def start_stream(self, first_chunks: list[JsonObject]) -> None:
        self.is_streaming = True
        await self._send(
            {"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM_HEADERS}
        )
        for chunk in first_chunks:
            await self.send_chunk(chunk)

    async def send_chunk(self, chunk: JsonObject) -> None:
        await self._send_event(msgspec.json.encode(chunk))

    async def end_stream(self) -> None:
        await self._send_event(b"[DONE]", is_last=True)

    async def _send_event(self, data: bytes, is_last: bool = False) -> None:
        body = b"data: %s\n\n" % data
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})
