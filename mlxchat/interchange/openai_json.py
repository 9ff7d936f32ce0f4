"""Parses `messages` in the schema of OpenAI's and DeepSeek's APIs. Errors are ValueErrors."""

import json
from collections import deque
from typing import Any

import msgspec

from mlxchat.core.chat import Chat, Message, Notice, Part, Text, ToolCall, ToolResult
from mlxchat.interchange.reply_text import create_omission_notice, parse_reply_text
from mlxchat.interchange.serialization import (
    JsonObject,
    convert_record,
    derive_content_id,
    derive_id,
)

_CONTENT_KEYS = {"content", "tool_calls", "reasoning", "reasoning_content"}
_TEXT_TYPES = ("text", "input_text", "output_text", "summary_text", "reasoning_text")


class _ContentPart(msgspec.Struct):
    type: str | None = None
    text: Any = None


ContentList = str | list[str | _ContentPart]


class _OpenAiMessage(msgspec.Struct):
    role: str
    content: ContentList = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[JsonObject] = []
    tool_call_id: str | None = None


class _ToolCallRecord(msgspec.Struct):
    id: str = ""
    function: JsonObject | None = None


class _FunctionRecord(msgspec.Struct):
    name: str
    arguments: Any = "{}"


class _ToolCallMatcher:
    """Gives each call of one reply a unique id, and matches each result to its call."""

    def __init__(self) -> None:
        self._used_ids: set[str] = set()
        self._pending_ids: dict[str, deque[str]] = {}  # by the id in the file, which may repeat

    def create_call(self, source_id: str, name: str, arguments: Any) -> ToolCall:
        is_unique = source_id and source_id not in self._used_ids
        call_id = source_id if is_unique else derive_id(len(self._used_ids))
        self._used_ids.add(call_id)
        self._pending_ids.setdefault(source_id, deque()).append(call_id)
        return ToolCall(call_id, name, encode_arguments(arguments))

    def create_result(self, source_id: str | None, text: str) -> ToolResult:
        """Without `source_id`, the result belongs to the oldest call that has none."""
        if source_id is None:
            source_id = next(iter(self._pending_ids), "")
        if source_id not in self._pending_ids:
            raise ValueError("this tool result answers no call")
        call_id = self._pending_ids[source_id].popleft()
        if not self._pending_ids[source_id]:
            del self._pending_ids[source_id]
        return ToolResult(call_id, text)


def parse_chat(value: JsonObject) -> Chat:
    title = value.get("title")
    chat = Chat(title=" ".join(title.split()) if isinstance(title, str) else "")
    system_prompts = [value["system"]] if isinstance(value.get("system"), str) else []
    reply, matcher = None, _ToolCallMatcher()
    for message_number, message_value in enumerate(value["messages"], 1):
        try:
            record = convert_record(message_value, _OpenAiMessage)
            if not message_value.keys() & _CONTENT_KEYS:
                raise ValueError("`content` is missing")
            role = record.role.strip().lower()
            text, notices = parse_content(record.content)
            if role in ("system", "developer"):
                system_prompts.append(text)
            elif role == "user":
                _append_message(chat, Message("user", chat.head, [Text(text), *notices]))
                reply = None
            elif role in ("assistant", "tool"):
                if not reply:
                    reply, matcher = Message("assistant", chat.head), _ToolCallMatcher()
                    _append_message(chat, reply)
                if role == "tool":
                    reply.parts.append(matcher.create_result(record.tool_call_id, text))
                else:
                    reply.parts += _parse_assistant_parts(record, text, matcher)
                reply.parts += notices
            else:
                raise ValueError("`role` must be system, user, assistant or tool")
        except ValueError as error:
            raise ValueError(f"message {message_number}: {error}") from error
    if not chat.messages:
        raise ValueError("it has no question or answer")
    if any(system_prompts):
        chat.settings["system"] = "\n\n".join(filter(None, system_prompts))
    chat.id = derive_content_id(chat)  # so that a second import finds the first
    return chat


def _append_message(chat: Chat, message: Message) -> None:
    message.id = derive_id(len(chat.messages))
    chat.add_message(message)


def encode_arguments(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parse_content(content: ContentList) -> tuple[str, list[Notice]]:
    texts, notices = [], []
    for item in [content] if isinstance(content, str) else content:
        if isinstance(item, str):
            texts.append(item)
        elif item.type is None or item.type in _TEXT_TYPES:
            texts.append(msgspec.convert(item.text, str))
        else:
            notices.append(create_omission_notice(item.type))
    return "\n\n".join(texts), notices


def _parse_assistant_parts(
    record: _OpenAiMessage, text: str, matcher: _ToolCallMatcher
) -> list[Part]:
    parts = parse_reply_text(text, record.reasoning_content or record.reasoning)
    for call_value in record.tool_calls:
        call = convert_record(call_value, _ToolCallRecord)
        function = convert_record(call.function or call_value, _FunctionRecord)
        parts.append(matcher.create_call(call.id, function.name, function.arguments))
    return parts
