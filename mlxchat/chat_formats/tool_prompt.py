"""Renders tools, calls and results as plain messages in R1's syntax.

This serves R1, whose template ignores `tools`, and any other template without tool support.
"""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from mlxchat.chat_formats.tool_markers import (
    CALL_BEGIN,
    CALL_END,
    CALLS_BEGIN,
    CALLS_END,
    OUTPUT_BEGIN,
    OUTPUT_END,
    OUTPUTS_BEGIN,
    OUTPUTS_END,
    SEPARATOR,
    escape_text,
    escape_tool_markers,
)
from mlxchat.core.request import ApiMessage, ToolSpec

ANSWER_INSTRUCTION = "No more tools can be called. Answer now with what you have."

_MAX_DESCRIPTION_LENGTH = 1000
_CALL_HEADER = f"{CALL_BEGIN}function{SEPARATOR}"


def render_tools_as_messages(
    messages: list[ApiMessage], tools: Sequence[ToolSpec], must_answer: bool
) -> list[ApiMessage]:
    """Only system, user and assistant messages, each with only `content`."""
    system = [message["content"] for message in messages if message["role"] == "system"]
    if tools:
        system.append(_render_instructions(tools))
    rendered = [{"role": "system", "content": "\n\n".join(system)}] if system else []
    for role, group in groupby(escape_tool_markers(messages), key=lambda message: message["role"]):
        if role == "tool":
            outputs = "\n".join(OUTPUT_BEGIN + message["content"] + OUTPUT_END for message in group)
            rendered.append({"role": "user", "content": OUTPUTS_BEGIN + outputs + OUTPUTS_END})
        elif role != "system":
            rendered += [{"role": role, "content": _render_content(message)} for message in group]
    if must_answer and messages and messages[-1]["role"] == "tool":
        rendered[-1]["content"] += "\n" + ANSWER_INSTRUCTION
    return rendered


def render_r1_prefix(name: str | None) -> str:
    """The start of a call to the tool `name`, or to a tool of the model's choice."""
    return CALLS_BEGIN + _CALL_HEADER + (f"{escape_text(name)}\n```json\n" if name else "")


def _render_content(message: ApiMessage) -> str:
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = [(function["name"], function["arguments"]) for function in functions]
    return (message["content"] or "") + (_render_calls(calls) if calls else "")


def _render_calls(calls: Sequence[tuple[str, str]]) -> str:
    rendered = (
        _CALL_HEADER + escape_text(f"{name}\n```json\n{arguments}\n```") + CALL_END
        for name, arguments in calls
    )
    return CALLS_BEGIN + "\n".join(rendered) + CALLS_END


def _render_instructions(tools: Sequence[ToolSpec]) -> str:
    listing = escape_text("\n".join(map(_render_tool, tools)))
    example = _render_calls([("TOOL_NAME", '{"argument": "value"}')])
    return (
        f"You can call these tools:\n\n{listing}\n\n"
        f"To call one, finish thinking, write exactly this, and stop:\n\n{example}\n\n"
        "The result will be given to you; never make one up. "
        "When you need no tool, or have the results, answer the user."
    )


def _render_tool(tool: ToolSpec) -> str:
    description = " ".join(tool.description.split())[:_MAX_DESCRIPTION_LENGTH]
    schema = json.dumps(_strip_titles(tool.parameters), ensure_ascii=False, separators=(",", ":"))
    return f"- {tool.name}: {description}\n  Arguments: {schema}"


def _strip_titles(schema: Any) -> Any:
    """`schema` without the `title` and `$schema` annotations, which only cost tokens."""
    if isinstance(schema, list):
        return [_strip_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value if key in ("default", "const", "enum", "examples") else _strip_titles(value)
        for key, value in schema.items()
        # A property that is named "title" has a schema, not a string.
        if not (key in ("title", "$schema") and isinstance(value, str))
    }
