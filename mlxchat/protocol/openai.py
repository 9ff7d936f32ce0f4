"""Converts chat messages to the schema of OpenAI's chat API."""

import json
from collections.abc import Sequence
from typing import Any

from mlxchat.core.chat import Message, Reasoning, Text, ToolCall, ToolResult, Usage
from mlxchat.core.request import ApiMessage

REASONING_FIELD = "reasoning_content"
# Some templates and servers refuse an empty assistant message.
NO_ANSWER_PLACEHOLDER = "[no answer]"


def convert_messages(path: Sequence[Message], system: str | None = None) -> list[ApiMessage]:
    """Only a reply with tool calls keeps its reasoning, which some templates and servers require.

    A backend removes what it does not need with `strip_reasoning`.
    """
    messages: list[ApiMessage] = []
    for index, message in enumerate(path):
        if message.role == "user":
            follows_reply = bool(messages) and path[index - 1].role == "assistant"
            if follows_reply and messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": NO_ANSWER_PLACEHOLDER})
            messages.append({"role": "user", "content": format_user_message(message)})
        elif messages:
            messages += convert_reply(message, include_reasoning=bool(message.tool_calls))
    return [{"role": "system", "content": system}, *messages] if system else messages


def format_user_message(message: Message) -> str:
    """Attachments come first, in the format that DeepSeek recommends."""
    files = [
        f"[file name]: {file.name}\n[file content begin]\n{file.text}\n[file content end]"
        for file in message.attachments
        if not file.long_input
    ]
    if names := [file.name for file in message.attachments if file.long_input]:
        others = f" and {len(names) - 3:,} more" if names[3:] else ""
        files.append(f"[attached, too long to show whole]: {', '.join(names[:3])}{others}")
    return "\n".join(filter(None, [*files, message.text]))


def convert_reply(message: Message, *, include_reasoning: bool = False) -> list[ApiMessage]:
    """The assistant and tool messages of one reply."""
    completed_call_ids = {call.id for call, result in message.tool_calls if result}
    messages: list[ApiMessage] = []
    pending_reasoning: list[str] = []

    def get_assistant_message() -> ApiMessage:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        if pending_reasoning:
            texts = [messages[-1].get(REASONING_FIELD), *pending_reasoning]
            messages[-1][REASONING_FIELD] = "\n\n".join(filter(None, texts))
            pending_reasoning.clear()
        return messages[-1]

    for part in message.parts:
        if isinstance(part, Reasoning) and include_reasoning:
            pending_reasoning.append(part.text)
        elif isinstance(part, Text) and part.text:
            assistant = get_assistant_message()
            assistant["content"] += "\n\n" + part.text if assistant["content"] else part.text
        elif isinstance(part, ToolCall) and part.id in completed_call_ids:
            get_assistant_message().setdefault("tool_calls", []).append(convert_tool_call(part))
        elif isinstance(part, ToolResult):
            messages.append({"role": "tool", "tool_call_id": part.call_id, "content": part.text})
    return messages


def convert_tool_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def convert_usage(usages: Sequence[Usage]) -> dict[str, Any]:
    """The usage of all the choices of one request. Their shared prompt counts once."""
    prompt_tokens = usages[0].prompt_tokens
    completion_tokens = sum(usage.completion_tokens for usage in usages)
    detail_keys = ("reasoning_tokens", "accepted_prediction_tokens", "rejected_prediction_tokens")
    result = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": min(usage.cached_tokens for usage in usages)},
        "completion_tokens_details": {
            key: sum(getattr(usage, key) for usage in usages) for key in detail_keys
        },
    }
    return result | ({"estimated": True} if any(usage.is_estimated for usage in usages) else {})


def strip_reasoning(
    messages: Sequence[ApiMessage], *, keep_current_turn: bool = False
) -> list[ApiMessage]:
    """Remove the reasoning field. The current turn starts at the last user message."""
    end_index = len(messages)
    if keep_current_turn:
        end_index = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=0)
    stripped = [
        {key: value for key, value in message.items() if key != REASONING_FIELD}
        for message in messages[:end_index]
    ]
    return [*stripped, *messages[end_index:]]


def merge_user_messages(messages: Sequence[ApiMessage]) -> list[ApiMessage]:
    """Join consecutive user messages, since many templates require alternating roles."""
    merged: list[ApiMessage] = []
    for message in messages:
        if message["role"] == "user" and merged and merged[-1]["role"] == "user":
            content = merged.pop()["content"]
            message = {"role": "user", "content": f"{content}\n\n{message['content']}"}
        merged.append(message)
    return merged


def append_schema_instruction(
    messages: list[ApiMessage], schema: dict[str, Any] | None
) -> list[ApiMessage]:
    index = max(index for index, message in enumerate(messages) if message["role"] == "user")
    content = (
        f"{messages[index]['content']}\n\nAnswer with one JSON value that is valid under this "
        f"JSON Schema, with no code fence or other text:\n{json.dumps(schema, ensure_ascii=False)}"
    )
    return [*messages[:index], messages[index] | {"content": content}, *messages[index + 1 :]]


def parse_tool_arguments(arguments: str) -> dict[str, Any]:
    """Templates take a call's arguments as an object, where the API has a string."""
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
