"""A chat as plain values: a tree of messages, each an ordered list of typed parts."""

import copy
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy, append_remedies

MAX_TITLE_LENGTH = 60

# The bounds are checked when a record is deserialized.
TokenCount = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0, le=2**63)]


# How a file that does not fit the context is read: by matching passages, or whole, in parts.
LongInputMode = Literal["search", "scan"]


def generate_id() -> str:
    return secrets.token_hex(6)


@dataclass
class Reasoning:
    text: str
    tokens: TokenCount = 0
    seconds: NonNegativeFloat = 0.0


@dataclass
class Text:
    text: str


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str
    note: str | None = None  # a detected encoding or format, or what the text omits
    long_input: LongInputMode | None = None  # if set, a prompt holds only excerpts or notes

    @property
    def label(self) -> str:
        return f"{self.name} ({self.note})" if self.note else self.name


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # the model's raw output, which may be invalid JSON


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    text: str
    failed: bool = False


@dataclass(frozen=True)
class Notice:
    """A status message from the application. It is displayed and saved, but in no later prompt."""

    kind: str
    text: str
    remedies: tuple[Remedy, ...] = field(default=(), compare=False)  # those that `text` ends with
    detail: str | None = None  # the excerpts or notes that the model was sent for this reply

    @classmethod
    def with_remedies(cls, kind: str, cause: str, *remedies: Remedy) -> "Notice":
        return cls(kind, append_remedies(cause, remedies), remedies)

    @classmethod
    def from_error(cls, error: UserError) -> "Notice":
        return cls("error", str(error), error.remedies)


ZERO_BUDGET = Notice("think_budget", "Answered without thinking: the thinking budget is 0.")

Part = Reasoning | Text | Attachment | ToolCall | ToolResult | Notice

# stop: complete. length: reached a token limit. loop: the answer repeated itself.
# stopped: cancelled by the user. interrupted: still streaming, or the process died meanwhile.
FinishReason = Literal["stop", "length", "loop", "stopped", "error", "interrupted"]


@dataclass(frozen=True)
class Usage:
    prompt_tokens: TokenCount = 0
    cached_tokens: TokenCount = 0
    completion_tokens: TokenCount = 0
    reasoning_tokens: TokenCount = 0
    first_token_s: NonNegativeFloat = 0.0
    tokens_per_s: NonNegativeFloat = 0.0
    is_estimated: bool = False  # the backend did not report every token count
    accepted_prediction_tokens: TokenCount = 0  # draft tokens of speculative decoding
    rejected_prediction_tokens: TokenCount = 0


@dataclass(eq=False)
class Message:
    role: Literal["user", "assistant"]
    parent: str | None
    parts: list[Part] = field(default_factory=list)
    finish_reason: FinishReason = "stop"
    model: str = ""
    usage: Usage | None = None
    id: str = field(default_factory=generate_id)
    created: float = field(default_factory=time.time)

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]

    @property
    def notices(self) -> list[Notice]:
        return [part for part in self.parts if isinstance(part, Notice)]

    @property
    def tool_calls(self) -> list[tuple[ToolCall, ToolResult | None]]:
        results = {part.call_id: part for part in self.parts if isinstance(part, ToolResult)}
        return [(part, results.get(part.id)) for part in self.parts if isinstance(part, ToolCall)]

    @property
    def has_answer(self) -> bool:
        """Text before a tool call only introduces that call."""
        return bool(self.split_last_round()[1].text)

    def split_last_round(self) -> tuple["Message", "Message"]:
        """The completed tool rounds, and the parts after them."""
        parts = self.parts
        index = max((i + 1 for i, p in enumerate(parts) if isinstance(p, ToolResult)), default=0)
        completed_rounds = Message(self.role, self.parent, parts[:index])
        return completed_rounds, Message(self.role, None, parts[index:])

    def copy(self) -> "Message":
        """A snapshot with the same id, which later streaming does not modify."""
        snapshot = copy.copy(self)
        snapshot.parts = [
            copy.copy(p) if isinstance(p, Reasoning | Text) else p for p in self.parts
        ]
        return snapshot


@dataclass(frozen=True)
class Draft:
    """Input that has not been sent."""

    text: str = ""
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class Summary:
    """Stands in a prompt for a branch up to one reply. It applies only below that reply."""

    text: str
    is_automatic: bool = True  # False if the user requested or corrected it


@dataclass(eq=False)
class Chat:
    """Editing and regenerating add a sibling, so no message is ever overwritten."""

    title: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # keys of config.PER_CHAT_KEYS
    messages: dict[str, Message] = field(default_factory=dict)  # parents before children
    head: str | None = None  # the id of the last message of the active branch
    id: str = field(default_factory=generate_id)
    created: float = field(default_factory=time.time)
    summaries: dict[str, Summary] = field(default_factory=dict)  # by the last covered message's id

    def add_message(self, message: Message) -> None:
        self.messages[message.id] = message
        self.head = message.id
        if not self.title and message.role == "user":
            text = message.text or " ".join(file.name for file in message.attachments)
            title = " ".join(text[: MAX_TITLE_LENGTH * 10].split())
            is_too_long = len(title) > MAX_TITLE_LENGTH
            self.title = title[: MAX_TITLE_LENGTH - 1] + "…" if is_too_long else title

    def get_path_to(self, message_id: str | None) -> list[Message]:
        path = []
        while message_id is not None:
            path.append(self.messages[message_id])
            message_id = path[-1].parent
        return path[::-1]

    def get_active_path(self) -> list[Message]:
        """The messages of the active branch, oldest first."""
        return self.get_path_to(self.head)

    def find_summarized_message(self, path: Sequence[Message]) -> Message | None:
        """The last message of `path` that has a summary."""
        return next((message for message in reversed(path) if message.id in self.summaries), None)

    def get_siblings(self, message: Message) -> list[Message]:
        """Every version of `message`, itself included, oldest first."""
        return [other for other in self.messages.values() if other.parent == message.parent]

    def switch_branch(self, message: Message) -> None:
        """Activate the newest branch that contains `message`."""
        subtree_ids = {message.id}
        self.head = message.id
        for other in self.messages.values():
            if other.parent in subtree_ids:
                subtree_ids.add(other.id)
                self.head = other.id

    def copy(self) -> "Chat":
        """A snapshot with the same id, which another thread can read."""
        messages = {message.id: message.copy() for message in self.messages.values()}
        settings, summaries = dict(self.settings), dict(self.summaries)
        return Chat(self.title, settings, messages, self.head, self.id, self.created, summaries)
