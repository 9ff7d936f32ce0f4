"""The state of one open chat. Controllers change it and call `notify`; widgets display it.

The events of a reply pass through it, from the session up to the transcript.
"""

import enum
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct, field

from mlxchat.backends.base import BackendCapabilities
from mlxchat.core.chat import Chat, Message
from mlxchat.core.config import Settings
from mlxchat.core.events import Event, ModelInfo, Progress, Stage
from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.tui.input_state import InputState

STARTING = Progress("Starting")
MIN_VISIBLE_PREFILL_TOKENS = 64  # the progress of a shorter prefill would only flicker


class Change(enum.Flag):
    """The parts of a `ChatState` that have changed."""

    STATUS = enum.auto()  # header, banner, key hints and status bar
    INPUT = enum.auto()
    COMPLETIONS = enum.auto()
    MESSAGES = enum.auto()  # the messages of the active branch
    REPLY_ENDED = enum.auto()
    MODEL_LOADED = enum.auto()
    CHAT = STATUS | INPUT | MESSAGES


class Activity(enum.Enum):
    """What a chat that is not displayed is doing. The values are labels."""

    RUNNING = "running"
    AWAITING_APPROVAL = "needs approval"
    FINISHED = "finished"
    FAILED = "failed"


class ChatListEntry(Struct, frozen=True):
    id: str
    title: str
    updated: float
    snippet: str = ""
    activity: Activity | None = None


class Notification(Struct, frozen=True):
    text: str = ""
    is_error: bool = False


class StreamState(Struct):
    """The reply that is being generated."""

    initial_context_tokens: int = 0
    token_count: int = 0
    tokens_per_second: float = 0.0
    is_answering: bool = False  # its reasoning, if any, has ended
    is_repeating: bool = False
    is_answer_requested: bool = False  # by Ctrl+G, until the answer begins
    wait_start_time: float | None = None  # set while the model reads its prompt
    answer_preview: str | None = None  # LaTeX


class SessionView(Protocol):
    """The part of a session that widgets read."""

    chat: Chat
    settings: Settings

    @property
    def active_reply(self) -> Message | None: ...
    @property
    def model_info(self) -> ModelInfo | None: ...
    @property
    def context_length(self) -> int | None: ...
    @property
    def capabilities(self) -> BackendCapabilities: ...
    @property
    def has_save_error(self) -> bool: ...


class ChatState(Struct, eq=False):
    session: SessionView
    input: InputState = field(default_factory=InputState)
    notification: Notification = Notification()
    progress: Progress | None = STARTING
    stream: StreamState | None = None
    activity: Activity | None = None
    fixed_tokens: int = 0  # of the system prompt and the tools, estimated
    is_unloaded: bool = False  # by the idle timeout
    _change_listeners: list[Callable[[Change], None]] = field(default_factory=list)
    _event_listeners: list[Callable[[Event], None]] = field(default_factory=list)

    @property
    def chat(self) -> Chat:
        return self.session.chat

    @property
    def model_info(self) -> ModelInfo | None:
        return self.session.model_info

    @property
    def is_saved(self) -> bool:
        return self.session.settings.save and not self.session.has_save_error

    @property
    def is_downloading(self) -> bool:
        return bool(self.progress and self.progress.stage is Stage.DOWNLOAD)

    @property
    def is_loading(self) -> bool:
        return bool(self.progress and self.progress.stage in (Stage.LOAD, Stage.DOWNLOAD))

    @property
    def is_taking_notes(self) -> bool:
        return bool(self.progress and self.progress.stage is Stage.NOTES)

    @property
    def answer_preview(self) -> str | None:
        return self.stream.answer_preview if self.stream and not self.stream.is_answering else None

    def subscribe(
        self, on_change: Callable[[Change], None], on_event: Callable[[Event], None]
    ) -> None:
        self._change_listeners.append(on_change)
        self._event_listeners.append(on_event)

    def publish_event(self, event: Event) -> None:
        for listener in self._event_listeners:
            listener(event)

    def notify(self, change: Change = Change.STATUS) -> None:
        for listener in self._change_listeners:
            listener(change)

    def set_notification(self, text: str, is_error: bool = False) -> None:
        """It is displayed until the next message, command or Esc."""
        self.notification = Notification(text, is_error)
        self.notify()

    def clear_notification(self) -> None:
        self.set_notification("")

    def set_progress(self, progress: Progress | None) -> None:
        is_short_prefill = (
            progress
            and progress.stage is Stage.PREFILL
            and progress.total - progress.done <= MIN_VISIBLE_PREFILL_TOKENS
        )
        self.progress = None if is_short_prefill else progress
        self.notify()


def count_context_tokens(state: ChatState, message_id: str | None) -> int:
    """The size of a prompt that ends with that message. A prompt excludes past reasoning.

    Only a finished reply records its prompt's size, so the messages after the last are estimated.
    """
    token_count = 0
    while message_id is not None:
        message = state.chat.messages[message_id]
        if (summary := state.chat.summaries.get(message_id)) and not summary.is_automatic:
            return token_count + estimate_tokens(summary.text) + state.fixed_tokens
        if usage := message.usage:
            token_count += usage.completion_tokens - usage.reasoning_tokens
            if usage.prompt_tokens:
                return token_count + usage.prompt_tokens
        else:
            texts = [message.text, *(f.text for f in message.attachments if not f.long_input)]
            token_count += sum(map(estimate_tokens, texts))
        message_id = message.parent
    return token_count + state.fixed_tokens
