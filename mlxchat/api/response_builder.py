"""Collects generation events into blocks, which each protocol's subclass translates."""

import secrets
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from mlxchat.api.errors import ApiError
from mlxchat.api.fields import JsonObject
from mlxchat.api.logprobs import LogprobAligner
from mlxchat.api.request_builder import ApiRequest
from mlxchat.core.chat import Notice, ToolCall, Usage
from mlxchat.core.errors import UserError
from mlxchat.core.events import AnswerDelta, Event, ReasoningDelta, ReplyFinished, TokenLogprob

KEEP_ALIVE_COMMENT = b": keep-alive\n\n"
TextKind = Literal["reasoning", "answer"]


def generate_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def encode_event(event: JsonObject) -> bytes:
    """A server-sent event, which is named if it has a type."""
    name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
    return b"%sdata: %s\n\n" % (name, msgspec.json.encode(event))


@dataclass
class TextBlock:
    kind: TextKind
    parts: list[str] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.parts)


@dataclass
class Choice:
    index: int
    notices: list[Notice]
    blocks: list[TextBlock | ToolCall] = field(default_factory=list)
    open_block: TextBlock | None = None  # the last of `blocks`, until something else follows
    is_finished: bool = False
    is_cut_off: bool = False
    stop_string: str | None = None
    usage: Usage = field(default_factory=Usage)
    logprob_aligner: LogprobAligner = field(default_factory=LogprobAligner)

    @property
    def logprobs(self) -> list[TokenLogprob]:
        return [token for b in self.blocks if isinstance(b, TextBlock) for token in b.logprobs]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if isinstance(block, ToolCall)]

    def join_text(self, kind: TextKind) -> str:
        return "".join(b.text for b in self.blocks if isinstance(b, TextBlock) and b.kind == kind)

    def describe_notices(self) -> JsonObject:
        """The `notices` field, which is absent if there are none."""
        notices = [{"kind": notice.kind, "text": notice.text} for notice in self.notices]
        return {"notices": notices} if notices else {}


class ResponseBuilder(ABC):
    """`build_response` gives the whole reply, and each `encode_` method a part of its stream."""

    def __init__(self, request: ApiRequest, model_id: str) -> None:
        self.request, self.model_id, self.created = request, model_id, int(time.time())
        self.choices = [Choice(i, list(request.notices)) for i in range(request.choice_count)]
        self.prompt_tokens = 0  # known once the engine has accepted the prompt

    def add_event(self, index: int, event: Event) -> bytes:
        """Records an event of choice `index`, and returns what a stream sends for it."""
        choice = self.choices[index]
        match event:
            case ReasoningDelta(text) if text:
                return self._add_text(choice, "reasoning", text)
            case AnswerDelta(text) if text:
                return self._add_text(choice, "answer", text)
            case ToolCall():
                data = self._close_block(choice)
                choice.blocks.append(event)
                return data + self.encode_tool_call(choice, event)
            case TokenLogprob():
                choice.logprob_aligner.add_token(event)
            case Notice():
                choice.notices.append(event)
            case ReplyFinished():
                if event.finish_reason not in ("stop", "length", "loop"):
                    raise UserError("The engine was stopped before the reply ended.")
                choice.is_finished, choice.is_cut_off = True, event.finish_reason != "stop"
                choice.usage, choice.stop_string = event.usage, event.stop_string
                return self._close_block(choice) + self.encode_choice_end(choice)
        return b""

    @abstractmethod
    def build_response(self) -> JsonObject: ...

    @abstractmethod
    def encode_start(self) -> bytes: ...

    def encode_block_start(self, choice: Choice, block: TextBlock) -> bytes:
        return b""

    @abstractmethod
    def encode_text(
        self, choice: Choice, block: TextBlock, text: str, logprobs: list[TokenLogprob]
    ) -> bytes: ...

    def encode_block_end(self, choice: Choice, block: TextBlock) -> bytes:
        return b""

    @abstractmethod
    def encode_tool_call(self, choice: Choice, call: ToolCall) -> bytes: ...

    def encode_choice_end(self, choice: Choice) -> bytes:
        return b""

    @abstractmethod
    def encode_end(self) -> bytes: ...

    def encode_keep_alive(self) -> bytes:
        return KEEP_ALIVE_COMMENT

    @abstractmethod
    def encode_error(self, error: ApiError) -> bytes:
        """It replaces the stream's normal end, so that no client takes the reply for complete."""

    def _add_text(self, choice: Choice, kind: TextKind, text: str) -> bytes:
        data, block = b"", choice.open_block
        if not block or block.kind != kind:
            data = self._close_block(choice)
            choice.open_block = block = TextBlock(kind)
            choice.blocks.append(block)
            data += self.encode_block_start(choice, block)
        logprobs = choice.logprob_aligner.take_tokens(text) if kind == "answer" else []
        block.parts.append(text)
        block.logprobs += logprobs
        return data + self.encode_text(choice, block, text, logprobs)

    def _close_block(self, choice: Choice) -> bytes:
        block, choice.open_block = choice.open_block, None
        return self.encode_block_end(choice, block) if block else b""
