"""The list of commands, arguments or paths that can complete the input."""

from textual.content import Content
from textual.widgets import Static

from mlxchat.tui.input_state import Completion
from mlxchat.tui.sanitize import create_plain_content
from mlxchat.utils.sanitize import sanitize_line

MAX_ROW_COUNT = 6
MIN_LABEL_WIDTH = 23
_SELECTED_STYLE = "bold $text-primary on $primary 25%"


class CompletionMenu(Static):
    def __init__(self) -> None:
        super().__init__()
        self._displayed: tuple[list[Completion], int] = [], 0

    def show_completions(self, completions: list[Completion], selected_index: int) -> None:
        if (completions, selected_index) == self._displayed:
            return
        self._displayed = completions, selected_index
        first_index = max(0, selected_index - MAX_ROW_COUNT + 1)
        visible = completions[first_index : first_index + MAX_ROW_COUNT]
        rows = [
            _render_row(completion, index == selected_index)
            for index, completion in enumerate(visible, first_index)
        ]
        self.update(Content("\n").join(rows))
        self.display = bool(rows)


def _render_row(completion: Completion, is_selected: bool) -> Content:
    label = f" {sanitize_line(completion.label):<{MIN_LABEL_WIDTH}} "
    description = completion.description
    if is_selected and completion.attachment_path:
        description = "Tab attaches"
    return Content.assemble(
        create_plain_content(label, _SELECTED_STYLE if is_selected else ""),
        create_plain_content(f" {description}", "$foreground-muted"),
    )
