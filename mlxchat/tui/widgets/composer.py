"""The text input, with the completion menu and the attachment list above it."""

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.content import Content

from mlxchat.tui.input_state import InputState
from mlxchat.tui.sanitize import create_plain_content
from mlxchat.tui.widgets.attachment_list import AttachmentList
from mlxchat.tui.widgets.completion_menu import CompletionMenu
from mlxchat.tui.widgets.text_input import TextInput


class Composer(VerticalGroup):
    """Its text and cursor are bound both ways to the `InputState` that it displays."""

    def __init__(self) -> None:
        super().__init__()
        self.text_input = TextInput()
        self.text_input.placeholder = "Ask anything · / for commands · @ attaches a file"
        self.text_input.value_callback = self._store_value
        self._menu, self._attachment_list = CompletionMenu(), AttachmentList()
        self._state = InputState()
        self._labels = "", ""

    def compose(self) -> ComposeResult:
        yield from (self._attachment_list, self._menu, self.text_input)

    def show_input(self, state: InputState) -> None:
        is_other_chat, self._state = state is not self._state, state
        if state.text != self.text_input.value:
            self.text_input.set_value(state.text, state.suffix_length)
        if is_other_chat:
            self.text_input.history.clear()  # undo must not bring in another chat's text
        self.show_completions()
        self._attachment_list.show_input(state)

    def show_completions(self) -> None:
        self._menu.show_completions(self._state.completions, self._state.completion_index)

    def show_labels(self, title: str, key_hints: str) -> None:
        if (title, key_hints) != self._labels:
            self._labels = title, key_hints
            self.text_input.border_title = create_plain_content(title) if title else None
            self.text_input.border_subtitle = Content(key_hints)

    def _store_value(self) -> None:
        self._state.set_text(self.text_input.value, self.text_input.suffix_length)
