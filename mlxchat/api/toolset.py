"""The tools that a request offers, in any protocol, and the rules for calling them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from mlxchat.api.errors import create_request_error
from mlxchat.api.fields import JsonObject, create_list_notices
from mlxchat.core.chat import Notice, ToolCall
from mlxchat.core.json_schema import find_schema_error
from mlxchat.core.request import ToolChoice, ToolSpec
from mlxchat.protocol.openai import parse_tool_arguments

ToolName = Annotated[str, Meta(min_length=1)]
# A custom tool takes free text. The model sees a function with this one parameter.
CUSTOM_PARAMETER = "input"


@dataclass(frozen=True)
class OfferedTool:
    spec: ToolSpec  # what the model reads
    client_name: str
    namespace: str | None = None
    is_strict: bool = False
    is_custom: bool = False


class Toolset:
    def __init__(self) -> None:
        self.choice: ToolChoice = "auto"
        self.allows_parallel_calls = True
        self.requires_json_arguments = False  # the protocol cannot carry a call's invalid JSON
        self._tools: dict[str, OfferedTool] = {}
        self._omitted_types: list[str] = []

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._tools.values()]

    @property
    def strict_names(self) -> set[str]:
        return {name for name, tool in self._tools.items() if tool.is_strict}

    @property
    def notices(self) -> list[Notice]:
        heading = "Only function and custom tools are supported, so these were left out"
        return create_list_notices("tools_omitted", heading, self._omitted_types)

    def add_function(
        self,
        name: str,
        description: str | None,
        parameters: JsonObject | None,
        is_strict: bool | None,
        param: str,
        namespace: str | None = None,
    ) -> None:
        """`param` is the path of `parameters`."""
        parameters = parameters or {"type": "object", "properties": {}}
        if is_strict and (cause := find_schema_error(parameters)):
            raise create_request_error(param, f"'{param}' is not a JSON Schema: {cause}.")
        spec = ToolSpec(qualify_name(name, namespace), description or "", parameters)
        self._tools[spec.name] = OfferedTool(spec, name, namespace, bool(is_strict))

    def add_custom(
        self, name: str, description: str | None, grammar: str | None, namespace: str | None = None
    ) -> None:
        hint = f"Text that matches this grammar:\n{grammar}" if grammar else "Plain text."
        parameters = {
            "type": "object",
            "properties": {CUSTOM_PARAMETER: {"type": "string", "description": hint}},
            "required": [CUSTOM_PARAMETER],
        }
        spec = ToolSpec(qualify_name(name, namespace), description or "", parameters)
        self._tools[spec.name] = OfferedTool(spec, name, namespace, is_strict=True, is_custom=True)

    def omit_tool(self, tool_type: str) -> None:
        """Records a tool that the vendor runs or defines, such as a web search."""
        self._omitted_types.append(tool_type)

    def select_tools(self, choice: ToolChoice, names: Collection[str] | None = None) -> None:
        """Applies `tool_choice`. With `names`, the other tools are withdrawn."""
        self.choice = choice
        if choice == "none":
            self._tools = {}
        elif names is not None:
            tools = [tool for name in names if (tool := self.find_tool(name))]
            if len(tools) < len(names):
                name = next(name for name in names if not self.find_tool(name))
                message = f"'tool_choice' names '{name}', which is not a function in 'tools'."
                raise create_request_error("tool_choice", message)
            self._tools = {tool.spec.name: tool for tool in tools}
        if choice == "required" and not self._tools:
            message = "'tool_choice' requires a call, and 'tools' has no function."
            raise create_request_error("tool_choice", message)

    def find_tool(self, name: str) -> OfferedTool | None:
        """A name without its namespace is found if only one tool has it."""
        if name in self._tools:
            return self._tools[name]
        matches = [tool for tool in self._tools.values() if tool.client_name == name]
        return matches[0] if len(matches) == 1 else None


def qualify_name(name: str, namespace: str | None) -> str:
    """Templates have no namespaces. "functions" is the default one."""
    return f"{namespace}__{name}" if namespace and namespace != "functions" else name


def get_custom_input(call: ToolCall) -> str:
    return str(parse_tool_arguments(call.arguments)[CUSTOM_PARAMETER])
