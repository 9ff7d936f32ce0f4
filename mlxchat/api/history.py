"""Collects a client's messages, in any protocol, as those of a `GenerationRequest`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mlxchat.api.content import Content, UnreadablePart
from mlxchat.api.errors import create_request_error, create_unsupported_error
from mlxchat.api.fields import create_list_notices
from mlxchat.chat_formats.history import START_PLACEHOLDER, merge_system_messages
from mlxchat.chat_formats.reasoning_parser import ReasoningParser, split_reply
from mlxchat.core.chat import Notice, ToolCall
from mlxchat.core.json_schema import find_depth_error
from mlxchat.core.request import ApiMessage, AssistantPrefix
from mlxchat.protocol.openai import (
    REASONING_FIELD,
    convert_tool_call,
    parse_tool_arguments,
    strip_reasoning,
)


@dataclass(frozen=True)
class Continuation:
    """The start of the reply to continue."""

    prefix: AssistantPrefix
    is_reasoning_closed: bool


@dataclass
class _Entry:
    role: str
    texts: list[str] = field(default_factory=list)  # paragraphs
    reasoning_texts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    call_id: str | None = None


class History:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._omitted_types: list[str] = []
        self._part_in_question: UnreadablePart | None = None

    @property
    def notices(self) -> list[Notice]:
        heading = "The model reads only text, so content of these types was left out"
        return create_list_notices("content_omitted", heading, self._omitted_types)

    @property
    def ends_with_assistant(self) -> bool:
        return bool(self._entries) and self._entries[-1].role == "assistant"

    def add_system(self, content: Content) -> None:
        self._entries.append(_Entry("system", [self._join_content(content)]))

    def add_user(self, content: Content) -> None:
        # Where a tool message cannot hold an image, clients send it in the next user message.
        follows_result = bool(self._entries) and self._entries[-1].role == "tool"
        parts = [part for part in content if isinstance(part, UnreadablePart)]
        self._part_in_question = parts[0] if parts and not follows_result else None
        self._entries.append(_Entry("user", [self._join_content(content)]))

    def add_tool_result(self, call_id: str, content: Content) -> None:
        self._entries.append(_Entry("tool", [self._join_content(content)], call_id=call_id))

    def omit_content(self, content_type: str) -> None:
        """Records content that is left out with no note in the prompt."""
        self._omitted_types.append(content_type)

    def start_assistant(self) -> None:
        """Without this, `extend_assistant` adds to the previous assistant message."""
        self._part_in_question = None
        self._entries.append(_Entry("assistant"))

    def extend_assistant(
        self, content: Content, reasoning: str | None = None, calls: Sequence[ToolCall] = ()
    ) -> None:
        if not self.ends_with_assistant:
            self.start_assistant()
        entry = self._entries[-1]
        entry.texts.append(self._join_content(content))
        entry.reasoning_texts.append(reasoning or "")
        entry.calls += calls

    def pop_continuation(self, param: str) -> Continuation:
        """Removes the last message, whose path is `param`."""
        if not self.ends_with_assistant or self._entries[-1].calls:
            message = "Only an assistant message without tool calls can be continued."
            raise create_request_error(param, message)
        entry = self._entries.pop()
        return _parse_continuation(_join(entry.texts), _join(entry.reasoning_texts))

    def build_messages(self) -> list[ApiMessage]:
        """Reasoning is removed, except from the current tool round, where a template may need it.

        An answer to a question that lacks its image would be wrong, so that raises ApiError.
        """
        if part := self._part_in_question:
            message = f"'{part.param}' has a part of type '{part.type}'. Only text is supported."
            raise create_unsupported_error(part.param, message)
        entries = [entry for entry in self._entries if entry.role != "system" or any(entry.texts)]
        messages = merge_system_messages([_convert_entry(entry) for entry in entries])
        if not any(message["role"] == "user" for message in messages):  # templates require one
            index = sum(message["role"] == "system" for message in messages)
            messages.insert(index, {"role": "user", "content": START_PLACEHOLDER})
        return strip_reasoning(messages, keep_current_turn=True)

    def _join_content(self, content: Content) -> str:
        texts = []
        for part in content:
            if isinstance(part, UnreadablePart):
                self.omit_content(part.type)
                part = f"[Content of type '{part.type}' was left out: you can read only text.]"
            texts.append(part)
        return "\n".join(texts)


def create_tool_call(call_id: str, name: str, arguments: Any, param: str) -> ToolCall:
    """An earlier call. `arguments` are a JSON object, or its text."""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    elif cause := find_depth_error(parse_tool_arguments(arguments)):
        raise create_request_error(param, f"Invalid '{param}': {cause}.")
    return ToolCall(call_id, name, arguments or "{}")


def _join(paragraphs: list[str]) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _convert_entry(entry: _Entry) -> ApiMessage:
    text = _join(entry.texts)
    if entry.role == "tool":
        return {"role": "tool", "tool_call_id": entry.call_id, "content": text}
    if entry.role != "assistant":
        return {"role": entry.role, "content": text}
    inline_reasoning, answer = split_reply(text)
    message: ApiMessage = {"role": "assistant", "content": answer}
    if entry.calls:
        message["tool_calls"] = [convert_tool_call(call) for call in entry.calls]
        if reasoning := _join(entry.reasoning_texts) or inline_reasoning:
            message[REASONING_FIELD] = reasoning
    return message


def _parse_continuation(text: str, reasoning: str) -> Continuation:
    if reasoning:
        return Continuation(AssistantPrefix(reasoning, text if text.strip() else ""), bool(text))
    parser = ReasoningParser()
    (reasoning, answer), (last_reasoning, last_answer) = parser.feed(text), parser.finish()
    if not parser.opened:
        return Continuation(AssistantPrefix(answer=text), False)
    reasoning, answer = reasoning + last_reasoning, answer + last_answer
    trailing_whitespace = text[len(text.rstrip()) :]  # part of the prompt, but the parser trims it
    if parser.state == "thinking":
        return Continuation(AssistantPrefix(reasoning and reasoning + trailing_whitespace), False)
    return Continuation(AssistantPrefix(reasoning, answer and answer + trailing_whitespace), True)
