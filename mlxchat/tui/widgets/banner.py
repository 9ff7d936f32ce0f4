"""The app's own text: the welcome page of an empty chat, and notifications above the input."""

from textual.content import Content
from textual.widgets import Static

from mlxchat.core.events import ModelInfo
from mlxchat.tui.sanitize import create_plain_content
from mlxchat.tui.state import Notification

_KEY_HINTS = "Enter sends · Ctrl+J new line · Ctrl+O chats · Ctrl+L models"


class Welcome(Static):
    def __init__(self) -> None:
        super().__init__(_render_welcome(None))
        self._model_info: ModelInfo | None = None

    def show_model(self, model_info: ModelInfo | None) -> None:
        if model_info != self._model_info:
            self._model_info = model_info
            self.update(_render_welcome(model_info))


class Banner(Static):
    def __init__(self) -> None:
        super().__init__()
        self._notification = Notification()

    def show_notification(self, notification: Notification) -> None:
        if notification != self._notification:
            self._notification = notification
            self.update(create_plain_content(notification.text))
            self.set_class(notification.is_error, "error")
            self.display = bool(notification.text)


def _render_welcome(model_info: ModelInfo | None) -> Content:
    return Content.assemble(
        ("mlxchat\n\n", "bold $text-primary"),
        create_plain_content(model_info.reason or model_info.label if model_info else ""),
        (f"\n\n{_KEY_HINTS}", "$foreground-muted"),
    )
