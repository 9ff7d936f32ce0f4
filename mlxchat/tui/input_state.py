"""The text and attachments of one chat that are not yet part of its messages."""

from msgspec import Struct, field

from mlxchat.core.chat import Attachment, Draft, Message


class PendingMessage(Struct, eq=False):
    text: str = ""
    attachments: list[Attachment] = field(default_factory=list)
    replaces: Message | None = None  # the message that this one is a new version of


class Completion(Struct, frozen=True):
    label: str
    text: str  # replaces all the text before the cursor
    description: str = ""
    is_partial: bool = False  # more must be typed
    attachment_path: str = ""  # attached when the completion is accepted


class InputState(Struct, eq=False):
    """No method discards text that the user has typed, except `clear_text` and `cancel_edit`."""

    text: str = ""
    suffix_length: int = 0  # characters after the cursor
    attachments: list[Attachment] = field(default_factory=list)
    token_counts: dict[Attachment, int] = field(default_factory=dict)
    is_reading_files: bool = False
    replaces: Message | None = None  # the message that is being edited
    sent: PendingMessage | None = None  # until the session has added it to the chat
    queue: list[PendingMessage] = field(default_factory=list)  # submitted during a reply
    completions: list[Completion] = field(default_factory=list)
    completion_index: int = 0
    stashed_text: str = ""  # displaced by a command that needs an argument
    _stashed_message: PendingMessage = field(default_factory=PendingMessage)  # by an edit
    _history: list[str] = field(default_factory=list)  # the displaced text, then newest first
    _history_index: int = 0

    @property
    def text_before_cursor(self) -> str:
        return self.text[: len(self.text) - self.suffix_length]

    @property
    def text_after_cursor(self) -> str:
        return self.text[len(self.text) - self.suffix_length :]

    @property
    def is_on_empty_line(self) -> bool:
        before, after = self.text_before_cursor, self.text_after_cursor
        return not (before.rpartition("\n")[2].strip() or after.partition("\n")[0].strip())

    @property
    def is_browsing_history(self) -> bool:
        return bool(self._history) and self.text == self._history[self._history_index]

    @property
    def pending_messages(self) -> list[PendingMessage]:
        return [self.sent, *self.queue] if self.sent else self.queue

    def set_text(self, text: str, suffix_length: int = 0) -> None:
        self.text, self.suffix_length = text, suffix_length

    def clear_text(self) -> None:
        """Discard the visible text, and restore any text that it displaced."""
        self.set_text(self._pop_displaced_text())

    def stash_text_for_command(self, command_prefix: str) -> None:
        self.stashed_text = self.stashed_text or self.text
        self.set_text(command_prefix)

    def take_message(self, text: str) -> PendingMessage:
        """Empty the input, and return `text` with its attachments."""
        message = PendingMessage(text, self.attachments, self.replaces)
        self.cancel_edit()
        return message

    def restore_pending_messages(self) -> None:
        """Move the messages that will not be sent back to the text input."""
        messages, self.sent, self.queue = self.pending_messages, None, []
        for message in reversed(messages):
            if message.replaces and not self.replaces:
                self._start_edit(message)
            elif self.replaces and not message.replaces:
                self._stashed_message = _merge_messages(message, self._stashed_message)
            else:
                self._load_message(_merge_messages(message, self._get_visible_message()))

    def edit_message(self, message: Message) -> None:
        self._start_edit(PendingMessage(message.text, message.attachments, message))

    def cancel_edit(self) -> None:
        stashed, self._stashed_message = self._stashed_message, PendingMessage()
        self._load_message(_merge_messages(stashed, PendingMessage(self._pop_displaced_text())))

    def open_history(self, prompts: list[str]) -> None:
        """Show the first of `prompts`, which are ordered newest first."""
        self._history = [_join_lines(*self._history[:1], self.text), *prompts]
        self._history_index = 0
        self.move_in_history(1)

    def move_in_history(self, step: int) -> None:
        self._history_index = min(self._history_index + step, len(self._history) - 1)
        self.set_text(self._history[self._history_index])
        if not self._history_index:
            self._history = []

    def create_draft(self) -> Draft:
        """Everything that is unsent, in the order that it was written."""
        is_command_prefix = self.stashed_text and self.text.startswith("/") and self.text[-1] == " "
        visible_text = "" if self.is_browsing_history or is_command_prefix else self.text
        merged = _merge_messages(
            *self.pending_messages,
            self._stashed_message,
            PendingMessage(_join_lines(self.stashed_text, *self._history[:1])),
            PendingMessage(visible_text, self.attachments),
        )
        return Draft(merged.text, tuple(merged.attachments))

    def restore_draft(self, draft: Draft) -> None:
        """Text that was typed while the draft was being read follows the draft's text."""
        restored = PendingMessage(draft.text, list(draft.attachments), self.replaces)
        self._load_message(_merge_messages(restored, self._get_visible_message()))

    def _get_visible_message(self) -> PendingMessage:
        return PendingMessage(self.text, self.attachments)

    def _pop_displaced_text(self) -> str:
        text = _join_lines(self.stashed_text, *self._history[:1])
        self.stashed_text, self._history = "", []
        return text

    def _start_edit(self, message: PendingMessage) -> None:
        if not self.replaces:
            self._stashed_message = self._get_visible_message()
        self._load_message(message)

    def _load_message(self, message: PendingMessage) -> None:
        self.set_text(message.text)
        self.attachments, self.replaces = message.attachments, message.replaces


def _join_lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _merge_messages(*messages: PendingMessage) -> PendingMessage:
    attachments = dict.fromkeys(file for message in messages for file in message.attachments)
    text = _join_lines(*(message.text for message in messages))
    return PendingMessage(text, list(attachments), messages[0].replaces)
