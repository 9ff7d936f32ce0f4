"""Approval of a tool call, and selection of the tools that the model is offered."""

import asyncio
import json
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from mlxchat.tools.approval import Approval, ApprovalRequest
from mlxchat.tools.registry import ToolRegistry
from mlxchat.tui.dialogs.base import create_description
from mlxchat.tui.dialogs.consent import ConsentDialog
from mlxchat.tui.dialogs.picker import (
    MUTED_STYLE,
    Column,
    Picker,
    PickerItem,
    matches_query,
    render_columns,
)
from mlxchat.tui.sanitize import create_plain_content
from mlxchat.utils.sanitize import sanitize_line


class ApprovalDialog(ConsentDialog[Approval]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "respond('once')"),
        Binding("a", "respond('chat')"),
        Binding("n", "respond('deny')"),
    ]

    def __init__(self, request: ApprovalRequest) -> None:
        self._offers_chat = request.chat_choice is not None
        arguments = json.dumps(json.loads(request.arguments), indent=2, ensure_ascii=False)
        content = Content.assemble(
            create_plain_content(f"{request.name}\n", "bold"),
            create_plain_content(request.warning and f"{request.warning}\n", "$text-warning"),
            create_plain_content(arguments),
        )
        chat_hint = f"a {request.chat_choice} · " if self._offers_chat else ""
        key_hints = f"y once · {chat_hint}n deny · Esc stop"
        super().__init__("Run this tool?", key_hints, VerticalScroll(Static(content)))

    def action_respond(self, result: Approval) -> None:
        if result != "chat" or self._offers_chat:
            self.close(result)


class ToolPicker(Picker):
    def __init__(self, registry: ToolRegistry) -> None:
        self._tool_registry, self._server_status = registry, create_description()
        key_hints = "Enter offer or withhold · Esc done"
        super().__init__("Tools", self._find_tools, self._server_status, key_hints=key_hints)

    def on_mount(self) -> None:
        for server in self._tool_registry.servers:
            self.run_worker(self._reload_after(server.startup_finished))

    def select_item(self, item_id: str) -> None:
        self._tool_registry.disabled_names ^= {item_id}
        self.schedule_reload()

    async def _reload_after(self, event: asyncio.Event) -> None:
        await event.wait()
        self.schedule_reload()

    def _find_tools(self, query: str) -> list[PickerItem]:
        registry = self._tool_registry
        statuses = [
            sanitize_line(f"{server.name}: {server.state} {server.error}")
            for server in registry.servers
        ] or [problem.text for problem in registry.drain_notices()]
        lines = ["Each tool on offer takes some of the model's context.", *statuses]
        self._server_status.update(create_plain_content("\n".join(lines)))
        return [
            PickerItem(
                tool.name,
                render_columns(
                    Column("[ ]" if tool.name in registry.disabled_names else "[x]", 3),
                    Column(tool.name, 20, "bold"),
                    Column(tool.source, 10, MUTED_STYLE),
                    Column(tool.description, 33, MUTED_STYLE),
                ),
            )
            for tool in registry.tools
            if matches_query(f"{tool.name} {tool.source}", query)
        ]
