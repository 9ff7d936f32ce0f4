"""HTTP requests to one server. Redirects are never followed, so nothing reaches another origin."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mlxchat.backends.remote.credentials import Credentials
from mlxchat.backends.remote.error_mapper import ErrorMapper
from mlxchat.backends.remote.errors import MALFORMED_JSON_ERRORS, UnpairedKeyError
from mlxchat.backends.remote.sse import (
    MAX_EVENT_CHARACTERS,
    EventParser,
    EventTooLargeError,
    ServerSentEvent,
)
from mlxchat.utils.http import create_http_client

if TYPE_CHECKING:
    import httpx2

MAX_BODY_BYTES = 16 * 2**20
CONNECT_TIMEOUT_SECONDS = 10
METADATA_TIMEOUT_SECONDS = 20
_KEEPALIVE_NAMES = ("ping", "keepalive", "keep-alive", "heartbeat")

JsonObject = dict[str, Any]


class HttpClient:
    def __init__(self, url: str, credentials: Credentials) -> None:
        self.url = url.rstrip("/").removesuffix("/chat/completions")
        self.host = urlsplit(url).netloc
        self.errors = ErrorMapper(self.url, credentials.api_key)
        self._credentials = credentials
        self._client: httpx2.AsyncClient | None = None
        self._client_lock = asyncio.Lock()

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def fetch_json(self, url: str, body: JsonObject | None = None) -> JsonObject:
        """The response to a request that generates no tokens."""
        async with self._open(url, body, METADATA_TIMEOUT_SECONDS) as response:
            return await self._read_json(response)

    async def stream_chunks(
        self, url: str, body: JsonObject
    ) -> AsyncGenerator[JsonObject | None, None]:
        """The chunks of a streamed completion. None represents the final `[DONE]`."""
        async with self._open(url, body, None) as response:
            if "text/event-stream" not in response.headers.get("content-type", "").lower():
                yield await self._read_json(response)  # a gateway may ignore `stream`
                return
            parser = EventParser()
            parts = response.aiter_bytes()
            while True:
                part = await anext(parts, None)
                for event in parser.finish() if part is None else parser.feed(part):
                    if event.data.strip() == "[DONE]":
                        yield None
                        return
                    if chunk := self._parse_event(event):
                        yield chunk
                if part is None:
                    return

    def _parse_event(self, event: ServerSentEvent) -> JsonObject | None:
        if event.type == "error":
            raise self.errors.create_stream_error(event.data)
        data = event.data.strip()
        is_keepalive = event.type in _KEEPALIVE_NAMES or data in _KEEPALIVE_NAMES
        if is_keepalive or data in ("", "null") or data.startswith(":"):
            return None
        chunk = self._parse_object(data)
        if _is_error(chunk):
            raise self.errors.create_stream_error(chunk)
        return chunk

    def _parse_object(self, text: str) -> JsonObject:
        try:
            value = json.loads(text)
        except MALFORMED_JSON_ERRORS:
            value = None
        if not isinstance(value, dict):
            raise self.errors.create_malformed_error()
        return value

    async def _read_json(self, response: "httpx2.Response") -> JsonObject:
        value = self._parse_object(await self._read_text(response))
        if _is_error(value):
            raise self.errors.create_body_error(value)
        return value

    async def _read_text(self, response: "httpx2.Response") -> str:
        body = bytearray()
        async for part in response.aiter_bytes():
            body += part
            if len(body) > MAX_BODY_BYTES:
                raise self.errors.create_size_error("a body", MAX_BODY_BYTES)
        return body.decode(errors="replace")

    @asynccontextmanager
    async def _open(
        self, url: str, body: JsonObject | None, timeout: float | None
    ) -> AsyncIterator["httpx2.Response"]:
        async with AsyncExitStack() as stack:
            try:
                response = await stack.enter_async_context(self._send(url, body, timeout))
            except UnpairedKeyError:
                if not await self._credentials.request_pairing(self.url):
                    raise
                response = await stack.enter_async_context(self._send(url, body, timeout))
            yield response

    @asynccontextmanager
    async def _send(
        self, url: str, body: JsonObject | None, timeout: float | None
    ) -> AsyncIterator["httpx2.Response"]:
        api_key, client = await asyncio.gather(
            self._credentials.get_key_for_url(url), self._get_client()
        )
        import httpx2
        from socksio import SOCKSError

        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        # No exception is chained, since a library's may quote the request headers.
        try:
            async with (
                asyncio.timeout(timeout),
                client.stream(method, url, content=content, headers=headers) as response,
            ):
                if not response.is_success:
                    is_key_withheld = bool(self._credentials.api_key) and not api_key
                    text = await self._read_text(response)
                    raise self.errors.create_status_error(response, text, is_key_withheld)
                yield response
        except EventTooLargeError:
            raise self.errors.create_size_error("an event", MAX_EVENT_CHARACTERS) from None
        except (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError):
            raise self.errors.create_disconnect_error() from None
        except httpx2.DecodingError:
            raise self.errors.create_malformed_error() from None
        except (httpx2.HTTPError, httpx2.InvalidURL, SOCKSError, OSError, UnicodeError) as error:
            if timeout and isinstance(error, TimeoutError):
                raise self.errors.create_timeout_error(timeout) from None
            raise self.errors.create_connect_error(error) from None

    async def _get_client(self) -> "httpx2.AsyncClient":
        async with self._client_lock:
            # In a thread, so that the window handles keys while the libraries are imported.
            self._client = self._client or await asyncio.to_thread(_create_client, self.url)
            return self._client


def _create_client(url: str) -> "httpx2.AsyncClient":
    import httpx2

    return create_http_client(
        url,
        verify=urlsplit(url).scheme == "https",  # loading certificates is slow
        headers={"Content-Type": "application/json", "Accept-Encoding": "identity"},
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
    )


def _is_error(payload: JsonObject) -> bool:
    return bool(payload.get("error")) or "error" in (payload.get("object"), payload.get("type"))
