"""Decides whether a call may run, and asks the user where no setting or earlier answer does."""

import json
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Literal

from mlxchat.tools.base import Arguments, Tool, ToolError

Approval = Literal["once", "chat", "deny", "unattended"]  # unattended: no terminal to ask on


@dataclass(frozen=True)
class ApprovalRequest:
    name: str
    arguments: str  # JSON
    scope: str | None = ""  # what "chat" covers: a host, "" for the whole tool, or None for nothing
    warning: str = ""

    @property
    def chat_choice(self) -> str | None:
        """The label of the answer "chat", or None if it is not offered."""
        if self.scope is None:
            return None
        return "for this host in this chat" if self.scope else "for this chat"


Approver = Callable[[ApprovalRequest], Awaitable[Approval]]


@dataclass(frozen=True)
class Permissions:
    """What one chat may run. The registry is shared by all open chats, and keeps none of it."""

    approve: Approver
    allowed_names: Collection[str]  # the `allow_tool` setting
    approved_scopes: set[tuple[str, str, str]]  # source, name, scope; the answer "chat" adds to it

    async def authorize_call(
        self,
        tool: Tool,
        arguments: Arguments,
        scope: str | None = "",
        warning: str = "",
        exception: str | None = None,
    ) -> None:
        """Raises ToolError for a denied call. See `Authorize` for the parameters."""
        key = None if scope is None else (tool.source, tool.name, scope)
        is_approved = key in self.approved_scopes
        is_tool_allowed = tool.name in self.allowed_names or is_approved
        if (is_approved and scope) or (is_tool_allowed and not exception):
            return
        request = ApprovalRequest(
            tool.name, json.dumps(arguments, ensure_ascii=False), scope, warning
        )
        approval = await self.approve(request)
        if approval == "chat":
            self.approved_scopes.update([key] if key else [])
        elif approval == "unattended":
            hint = f"They can allow it with --allow-tool {tool.name}."
            if exception:
                hint = f"--allow-tool does not cover {exception}; -f attaches it."
            raise ToolError(f"The call was denied, as there is no terminal to ask on. {hint}")
        elif approval != "once":
            raise ToolError("The user denied this call. Do not try it again.")
