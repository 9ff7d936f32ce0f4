"""Builds a chat completion, or its chunks, from generation events."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from mlxchat.core.chat import Notice, ToolCall, Usage
from mlxchat.core.errors import UserError
from mlxchat.core.events import AnswerDelta, Event, ReasoningDelta, ReplyFinished
from mlxchat.protocol.openai import convert_tool_call, convert_usage

JsonObject = dict[str, Any]


@dataclass
class Choice:
    reasoning_parts: list[str] = field(default_factory=list)
    answer_parts: list[str] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Usage = field(default_factory=Usage)

    @property
    def answer(self) -> str:
        return "".join(self.answer_parts)


class ResponseBuilder:
    def __init__(self, model_id: str, choice_count: int) -> None:
        self.choices = [Choice() for _ in range(choice_count)]
        self._header = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model_id,
        }

    def add_event(self, index: int, event: Event) -> JsonObject | None:
        """Record an event of choice `index`, and return its chunk if it has one."""
        choice = self.choices[index]
        match event:
            case ReasoningDelta(text) if text:
                choice.reasoning_parts.append(text)
                return self._build_chunk(index, {"reasoning_content": text, "reasoning": text})
            case AnswerDelta(text) if text:
                choice.answer_parts.append(text)
                return self._build_chunk(index, {"content": text})
            case ToolCall():
                call = {"index": len(choice.tool_calls), **convert_tool_call(event)}
                choice.tool_calls.append(event)
                return self._build_chunk(index, {"tool_calls": [call]})
            case Notice():
                choice.notices.append(event)
            case ReplyFinished(finish_reason, usage):
                if finish_reason == "stop":
                    choice.finish_reason = "tool_calls" if choice.tool_calls else "stop"
                elif finish_reason in ("length", "loop"):
                    choice.finish_reason = "length"
                else:
                    raise UserError("The engine was stopped before the reply ended.")
                choice.usage = usage
                return self._build_chunk(index, {})
        return None

    def build_role_chunks(self) -> list[JsonObject]:
        delta = {"role": "assistant", "content": ""}
        return [self._build_chunk(index, delta) for index in range(len(self.choices))]

    def build_usage_chunk(self) -> JsonObject:
        return self._build_object("chat.completion.chunk", []) | {"usage": self._build_usage()}

    def build_completion(self) -> JsonObject:
        choices = []
        for index, choice in enumerate(self.choices):
            reasoning = "".join(choice.reasoning_parts) or None
            message: JsonObject = {
                "role": "assistant",
                "content": choice.answer or (None if choice.tool_calls else ""),
                "reasoning_content": reasoning,
                "reasoning": reasoning,
            }
            if choice.tool_calls:
                message["tool_calls"] = [convert_tool_call(call) for call in choice.tool_calls]
            choices.append(self._build_choice(index, "message", message))
        return self._build_object("chat.completion", choices) | {"usage": self._build_usage()}

    def _build_chunk(self, index: int, delta: JsonObject) -> JsonObject:
        choices = [self._build_choice(index, "delta", delta)]
        return self._build_object("chat.completion.chunk", choices)

    def _build_choice(self, index: int, key: str, message: JsonObject) -> JsonObject:
        choice = self.choices[index]
        result = {"index": index, key: message, "finish_reason": choice.finish_reason}
        if choice.finish_reason and choice.notices:
            result["notices"] = [
                {"kind": notice.kind, "text": notice.text} for notice in choice.notices
            ]
        return result

    def _build_object(self, object_type: str, choices: list[JsonObject]) -> JsonObject:
        return {**self._header, "object": object_type, "choices": choices}

    def _build_usage(self) -> JsonObject:
        return convert_usage([choice.usage for choice in self.choices])
