"""One MCP server: started in the background, and restarted after its connection is lost."""

import asyncio
import importlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from mlxchat.core.errors import UserError
from mlxchat.tools.base import Authorize, Tool, ToolError
from mlxchat.tools.mcp.config import ServerConfig, parse_server_config
from mlxchat.utils.sanitize import sanitize_line

if TYPE_CHECKING:
    from mcp_types import Tool as ListedTool

    from mlxchat.tools.mcp.client import McpClient

START_TIMEOUT_SECONDS = 120  # npx and uvx download a server at its first start
CALL_TIMEOUT_SECONDS = 120


class McpServer:
    def __init__(self, name: str, entry: Any, on_failure: Callable[[str], None]) -> None:
        self.name = name
        self.state: Literal["starting", "ready", "failed"] = "starting"
        self.error = ""
        self.tools: list[Tool] = []
        self.startup_finished = asyncio.Event()
        self._entry, self._on_failure = entry, on_failure
        self._client: McpClient
        self._config: ServerConfig
        self._start_task()

    async def close(self) -> None:
        if not self._task.cancelling():  # a second cancel would cut the SDK's shutdown short
            self._task.cancel()
        await asyncio.wait([self._task])

    def _start_task(self) -> None:
        self.state, self.error = "starting", ""
        self.startup_finished.clear()
        self._connection_error: asyncio.Future[Exception] = (
            asyncio.get_running_loop().create_future()
        )
        self._task = asyncio.create_task(self._run_connection())

    async def _run_connection(self) -> None:
        try:
            self._config = config = parse_server_config(self._entry)
        except (UserError, ValueError) as error:
            self._record_failure(f"in mcp.json, {error}")
            return
        # In a thread, so that keys still echo during the second that this takes.
        module = await asyncio.to_thread(importlib.import_module, "mlxchat.tools.mcp.client")
        self._client = module.McpClient(config)
        try:
            async with (
                asyncio.timeout(START_TIMEOUT_SECONDS) as timeout,
                self._client.open() as listed_tools,
            ):
                timeout.reschedule(None)
                self.tools = [*map(self._create_tool, listed_tools)]
                self.state = "ready"
                self.startup_finished.set()
                cause = await self._connection_error
        except TimeoutError:
            self._record_failure(f"it did not start within {START_TIMEOUT_SECONDS} s")
            return
        except Exception as error:
            cause = error
        self._record_failure(
            config.redact_secrets(self._client.last_error or _describe_error(cause))
        )

    def _record_failure(self, reason: str) -> None:
        if self.state == "starting":  # later, the failing call reports it
            self._on_failure(f"The MCP server {self.name} failed: {_truncate_reason(reason)}.")
        self.state, self.error = "failed", _truncate_reason(reason)
        self.startup_finished.set()

    def _create_tool(self, listed_tool: "ListedTool") -> Tool:
        execute = partial(self._call_tool, listed_tool.name)
        return Tool(
            listed_tool.name,
            self.name,
            listed_tool.description or "",
            listed_tool.input_schema,
            execute,
        )

    async def _call_tool(self, name: str, arguments: dict[str, Any], authorize: Authorize) -> str:
        if self.state == "ready" and self._connection_error.done():
            await asyncio.wait([self._task])
        if self.state == "failed":
            self._start_task()
        await self.startup_finished.wait()
        if self.state == "ready":
            try:
                async with asyncio.timeout(CALL_TIMEOUT_SECONDS):
                    return await self._client.call_tool(name, arguments)
            except TimeoutError as error:
                raise ToolError(
                    f"{name} gave no result within {CALL_TIMEOUT_SECONDS} s."
                ) from error
            except ToolError as error:
                raise ToolError(self._config.redact_secrets(str(error))) from error
            except ConnectionError as error:
                if not self._connection_error.done():
                    self._connection_error.set_result(error)
                await asyncio.wait([self._task])
        raise ToolError(f"The MCP server {self.name} failed: {self.error or 'it was stopped'}.")


def _describe_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


def _truncate_reason(reason: str) -> str:
    return sanitize_line(reason)[:300].rstrip(".")
