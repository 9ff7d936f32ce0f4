"""Dialogs that open without a user action, and whose answer cannot be undone."""

import math
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.widgets import Static

from mlxchat.tui.dialogs.base import Dialog, ResultType
from mlxchat.tui.sanitize import create_plain_content

# A "y" in the message that the user is typing must not count as an answer.
MIN_KEY_INTERVAL_SECONDS = 0.6


class ConsentDialog(Dialog[ResultType]):
    """Ignores a letter that closely follows another key, or the dialog's opening."""

    _last_key_time = math.inf

    def on_mount(self, event: events.Mount) -> None:
        self._last_key_time = event.time

    def on_key(self, event: events.Key) -> None:
        if event.is_printable and event.time - self._last_key_time <= MIN_KEY_INTERVAL_SECONDS:
            event.stop()  # before it reaches the bindings
        self._last_key_time = event.time

    def action_respond(self, result: ResultType) -> None:
        self.close(result)


class PairingDialog(ConsentDialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "respond(True)", ""),
        ("n", "respond(False)", ""),
    ]

    def __init__(self, url: str) -> None:
        question = (
            f"The server at {url} asks for a key. Send it the one in MLXCHAT_API_KEY, now and in "
            "later chats? Say yes only if the key is for this server."
        )
        super().__init__(
            "Send your API key?", "y yes · n no", Static(create_plain_content(question))
        )
