"""The adapter to the MCP SDK, which is slow to import."""

import importlib
import json
import logging
import sys
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from mlxchat.tools.base import ToolError
from mlxchat.tools.mcp.config import ServerConfig
from mlxchat.utils.http import create_http_client

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_TOOL_COUNT = 1000

# The SDK logs what servers send, with tracebacks, and would write them to the terminal.
logging.getLogger("mcp").addHandler(logging.NullHandler())
logging.getLogger("mcp").propagate = False
# Otherwise they are imported at first use, on the event loop.
for _module in ("anyio._backends._asyncio", "httpcore2"):
    importlib.import_module(_module)


class McpClient:
    """A connection to one run of a server. `open` must be entered and left by the same task."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._client: Client
        self.last_error = ""  # the transport's cause of a failure, which the SDK omits

    @asynccontextmanager
    async def open(self) -> AsyncGenerator[list[types.Tool], None]:
        transport = (
            self._open_stdio_transport()
            if self._config.transport == "stdio"
            else self._open_http_transport()
        )
        # A result that violates its output schema is still useful to a model.
        async with Client(transport, validate_tool_results=False) as self._client:
            yield await self._list_tools()

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """Raises ConnectionError if the server is gone, and ToolError if only the call failed."""
        try:
            result = await self._client.call_tool(name, arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            raise ConnectionError(error.message) from error
        except MCPError as error:
            raise ToolError(self.last_error or error.message) from error
        text = "\n".join(map(_format_content, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text or "The tool failed and gave no reason.")
        return text

    async def _list_tools(self) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if len(tools) > MAX_TOOL_COUNT:
                raise ConnectionError(f"it lists over {MAX_TOOL_COUNT:,} tools")
            if not (cursor := page.next_cursor):
                break
        return list(tools.values())

    @asynccontextmanager
    async def _open_stdio_transport(self) -> AsyncGenerator[Any, None]:
        supervisor_path = str(Path(__file__).with_name("supervisor.py"))
        # The SDK adds only HOME, PATH and the like to `env`, so no key of ours is inherited.
        parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", supervisor_path, str(MAX_MESSAGE_BYTES), *self._config.command],
            env=self._config.env,
            cwd=self._config.cwd,
        )
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with stdio_client(parameters, log) as streams:
                    yield streams
            finally:
                log.seek(0)
                self.last_error = log.read().strip()

    @asynccontextmanager
    async def _open_http_transport(self) -> AsyncGenerator[Any, None]:
        url = self._config.url
        if self._config.transport == "sse":
            async with sse_client(
                url,
                httpx_client_factory=self._create_http_client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
            ) as streams:
                yield streams
        else:
            async with (
                self._create_http_client() as client,
                streamable_http_client(
                    url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES
                ) as streams,
            ):
                yield streams

    def _create_http_client(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        return create_http_client(
            self._config.url,
            # Not compressed, so that the limit on a message's size applies to the decoded bytes.
            headers={**self._config.headers, "Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [self._inspect_response]},
        )

    async def _inspect_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self._config.transport == "sse":
            status = response.status_code
            hint = '; put a valid token in "headers"' if status in (401, 403) else ""
            # A 400 comes with the server's own reason.
            self.last_error = f"it answered with HTTP {status}{hint}" if status > 400 else ""
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _SizeLimitedStream(response.stream)


class _SizeLimitedStream(httpx2.AsyncByteStream):
    """The SDK limits the size of an event, but not of a whole body."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        byte_count = 0
        async for chunk in self._stream:
            byte_count += len(chunk)
            if byte_count > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(f"it sent a message of over {MAX_MESSAGE_BYTES // 2**20} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _format_content(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[link: {block.name} {block.uri}]"
    return f"[{block.type} left out: only text can be read]"
