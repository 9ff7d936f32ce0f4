"""The frame that all dialogs share, and the confirmation, text and page dialogs."""

import asyncio
from typing import Any, ClassVar, Generic, TypeVar

from textual import events, on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalGroup, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Static

from mlxchat.tui.sanitize import create_plain_content
from mlxchat.tui.widgets.text_input import TextInput

ResultType = TypeVar("ResultType")


class Dialog(ModalScreen[None], Generic[ResultType]):
    DEFAULT_CSS = """
    Dialog {
        align: center top;
        background: $background 60%;

        .frame {
            width: 78;
            max-width: 100%;
            max-height: 90%;
            margin-top: 1;
            padding: 0 1;
            border: round $primary;
            border-title-style: bold;
            border-subtitle-color: $text-muted;
            background: $background;
        }

        .header {
            dock: top;
        }

        .description {
            margin-bottom: 1;
        }

        Input {
            background: $surface;
        }

        OptionList, VerticalScroll, TextInput {
            height: auto;
            max-height: 100%;
            background: $background;
            scrollbar-size-vertical: 1;
            scrollbar-background: $background;
        }

        OptionList {
            text-wrap: nowrap;
            text-overflow: ellipsis;
        }

        OptionList, OptionList:focus {
            background-tint: transparent;

            & > .option-list--option-highlighted {
                background: $primary 30%;
                color: $foreground;
                text-style: none;
            }
        }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "close", priority=True)]

    def __init__(self, title: str, key_hints: str, *children: Widget) -> None:
        super().__init__()
        self.title = title
        self._result: ResultType | None = None
        self._close_event = asyncio.Event()
        self._frame = VerticalGroup(*children, classes="frame")
        self._frame.border_title = create_plain_content(title)
        self._frame.border_subtitle = create_plain_content(key_hints)

    def compose(self) -> ComposeResult:
        yield self._frame

    async def run_modal(self, app: App[Any]) -> ResultType | None:
        """Show the dialog and return its result, which is None if the user cancels."""
        app.push_screen(self)
        try:
            await self._close_event.wait()
        finally:
            self.close(None)  # the caller may have been cancelled
        return self._result

    def close(self, result: ResultType | None) -> None:
        # `dismiss` pops the top screen, whichever it is, once for each key that is queued.
        if self.app.is_running and self.app.screen is self:
            self._result = result
            self._close_event.set()
            self.dismiss()

    def action_close(self, result: ResultType | None = None) -> None:
        self.close(result)


class ConfirmDialog(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [("y", "close(True)", ""), ("n", "close", "")]

    def __init__(self, question: str) -> None:
        super().__init__("Are you sure?", "y yes · n no", Static(create_plain_content(question)))


class TextDialog(Dialog[str]):
    def __init__(self, title: str, initial_text: str, description: str = "") -> None:
        self._text_input, self._initial_text = TextInput(), initial_text
        # The header is docked, so that a long text scrolls within the remaining height.
        descriptions = [create_description(description)] if description else []
        header = VerticalGroup(*descriptions, classes="header")
        super().__init__(title, "Enter save · Esc cancel", header, self._text_input)

    def on_mount(self) -> None:
        self._text_input.set_value(self._initial_text)

    @on(TextInput.Typed)
    def _insert_text(self, event: TextInput.Typed) -> None:
        self._text_input.insert_at_cursor(event.text)

    @on(TextInput.KeyPressed)
    async def _handle_key(self, event: TextInput.KeyPressed) -> None:
        if event.key == "enter":
            self.close(self._text_input.value.strip())
        elif event.key == "ctrl+q":
            self.post_message(events.Key(event.key, None))  # bubbles up to the app
        else:
            await self._text_input.apply_key(event.key)

    @on(TextInput.Pasted)
    def _handle_paste(self, event: TextInput.Pasted) -> None:
        self._text_input.paste_at_cursor(event.text)


class PageDialog(Dialog[None]):
    DEFAULT_CSS = "PageDialog VerticalGroup.frame { width: 86; }"

    def __init__(self, title: str, content: Content) -> None:
        super().__init__(title, "↑↓ scroll · Esc close", VerticalScroll(Static(content)))


def create_description(text: str = "") -> Static:
    return Static(create_plain_content(text), classes="description")
