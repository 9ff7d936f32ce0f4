"""The available tools, and the checks of every call: lookup, validation and approval."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mlxchat.chat_formats.calls.syntax import UNREADABLE
from mlxchat.core import paths
from mlxchat.core.chat import Notice, ToolCall, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.core.request import ToolSpec
from mlxchat.tools.approval import Permissions
from mlxchat.tools.base import MAX_RESULT_CHARACTERS, Tool, ToolError, normalize_arguments
from mlxchat.tools.builtin import OPT_IN_NAMES, create_builtin_tools
from mlxchat.tools.mcp.config import read_server_entries
from mlxchat.tools.mcp.lifecycle import McpServer
from mlxchat.utils.sanitize import replace_surrogates

STARTUP_WAIT_SECONDS = 20  # how long a reply waits for servers, counted from their start


class ToolRegistry:
    def __init__(self, working_directory: Path, enabled_names: Collection[str] = ()) -> None:
        self.disabled_names = set(OPT_IN_NAMES.difference(enabled_names))
        self.servers: list[McpServer] = []
        self._builtin_tools = create_builtin_tools(working_directory)
        self._notices: list[Notice] = []
        self._reported_slow_servers: set[str] = set()
        self._startup_deadline: float | None = None

    def start(self) -> None:
        """Start the servers in the background. Further calls do nothing until after `close`."""
        if self._startup_deadline is not None:
            return
        self._startup_deadline = asyncio.get_running_loop().time() + STARTUP_WAIT_SECONDS
        try:
            entries = read_server_entries(paths.get_mcp_config_path())
        except UserError as error:
            self._add_notice(str(error))
        else:
            self.servers = [McpServer(*item, self._add_notice) for item in entries.items()]

    async def close(self) -> None:
        servers, self.servers, self._startup_deadline = self.servers, [], None
        self._reported_slow_servers.clear()
        await asyncio.gather(*(server.close() for server in servers))

    @property
    def tools(self) -> list[Tool]:
        """Disabled ones included. On a name collision, a server's name prefixes its tool."""
        server_tools = [tool for server in self.servers for tool in server.tools]
        name_counts = Counter(tool.name for tool in [*self._builtin_tools, *server_tools])
        tools_by_name = {tool.name: tool for tool in self._builtin_tools}
        for tool in server_tools:
            name = tool.name
            if name_counts[name] > 1:
                name = re.sub(r"[^A-Za-z0-9-]+", "_", tool.source) + "_" + name
                while name in name_counts or name in tools_by_name:
                    name += "_"
            tools_by_name[name] = replace(tool, name=name)
        return list(tools_by_name.values())

    async def get_specs(self) -> list[ToolSpec]:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._startup_deadline):
                for server in self.servers:
                    await server.startup_finished.wait()
        for server in self.servers:
            if server.state == "starting" and server.name not in self._reported_slow_servers:
                self._reported_slow_servers.add(server.name)
                self._add_notice(
                    f"The MCP server {server.name} is still starting; its tools follow."
                )
        tools = self._get_enabled_tools().values()
        return [ToolSpec(tool.name, tool.description, tool.parameters) for tool in tools]

    def drain_notices(self) -> list[Notice]:
        """The failures since the last call."""
        notices, self._notices = self._notices, []
        return notices

    async def execute_call(self, call: ToolCall, permissions: Permissions) -> ToolResult:
        """Any error becomes the result, so that the model can fix the call or report it."""
        has_failed = True
        try:
            tool = self._find_tool(call.name)
            arguments = json.loads(
                await asyncio.to_thread(normalize_arguments, call.arguments, tool.parameters)
            )
            authorize = partial(permissions.authorize_call, tool)
            if tool.requires_approval:
                sensitivity = await asyncio.to_thread(tool.check_sensitivity, arguments)
                await authorize(arguments, exception=sensitivity and f"this file ({sensitivity})")
            text, has_failed = await tool.execute(arguments, authorize) or "(no output)", False
        except (ToolError, UserError) as error:
            text = f"Error: {error}"
        except Exception as error:
            text = f"Error: {call.name} failed with {type(error).__name__}: {error}"
        return ToolResult(call.id, _sanitize_result(text), has_failed)

    def _add_notice(self, text: str) -> None:
        self._notices.append(Notice("tools", text))

    def _get_enabled_tools(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.tools if tool.name not in self.disabled_names}

    def _find_tool(self, name: str) -> Tool:
        tools = self._get_enabled_tools()
        if name == UNREADABLE:
            raise ToolError("The call could not be read. Give a tool's name and its arguments.")
        if name not in tools:
            raise ToolError(f"There is no tool {name}. There are: {', '.join(tools) or 'none'}.")
        return tools[name]


def _sanitize_result(text: str) -> str:
    if len(text) > MAX_RESULT_CHARACTERS:
        notice = f"[Cut to {MAX_RESULT_CHARACTERS:,} of {len(text):,} characters.]"
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n{notice}"
    return replace_surrogates(text)  # a file name may hold one, which cannot be saved or sent
