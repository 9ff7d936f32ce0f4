import json

from mlxchat.core.chat import ToolCall
from mlxchat.tools.approval import Permissions


class FakeApprover:
    """Gives one fixed answer, and records the calls. It stands for one chat's approvals."""

    def __init__(self, approval, allowed_names=()):
        self.approval, self.calls = approval, []
        self.permissions = Permissions(self, allowed_names, set())

    async def __call__(self, call):
        self.calls.append(call)
        return self.approval


async def call_tool(registry, name, approver=None, /, **arguments):
    permissions = (approver or FakeApprover("once")).permissions
    return await registry.execute_call(ToolCall("1", name, json.dumps(arguments)), permissions)
