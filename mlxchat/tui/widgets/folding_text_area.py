"""A text area that displays each long paste as a placeholder, which is edited as one unit."""

from collections.abc import Callable
from typing import Any

from rich.text import Text
from textual.widgets import TextArea
from textual.widgets.text_area import Edit, EditResult, Location

from mlxchat.tui.widgets.folding import FoldTable, is_editable


class FoldingTextArea(TextArea):
    """`text` is what is displayed; `value` has the placeholders expanded."""

    def __init__(self, **options: Any) -> None:
        self._folds = FoldTable()
        # Unlike `TextArea.Changed`, this is called before any other code can read a stale value.
        self.value_callback: Callable[[], None] = lambda: None
        super().__init__(**options)

    @property
    def value(self) -> str:
        return self._folds.expand_text(self.text)

    @property
    def suffix_length(self) -> int:
        """The number of characters of `value` after the cursor."""
        suffix = self.get_text_range(self.cursor_location, self.document.end)
        return len(self._folds.expand_text(suffix))

    @property
    def has_folds(self) -> bool:
        return bool(self._folds.find_placeholders(self.text))

    def set_value(self, value: str, suffix_length: int = 0) -> None:
        cursor_index = len(value) - suffix_length
        prefix = self._folds.fold_text(value[:cursor_index])
        suffix = self._folds.fold_text(value[cursor_index:])
        cursor_location = self.replace(prefix, (0, 0), self.document.end).end_location
        if suffix:
            self.insert(suffix, cursor_location)
        self.move_cursor(cursor_location)

    def insert_at_cursor(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def paste_at_cursor(self, text: str) -> None:
        self.insert_at_cursor(self._folds.fold_paste(text))
        if not is_editable(self.text):  # many short pastes have added up
            self.set_value(self.value, self.suffix_length)
        self.scroll_cursor_visible()

    def unfold_at_cursor(self) -> bool:
        """Returns whether the cursor is at a placeholder."""
        row, column = self.cursor_location
        for start, end in self._folds.find_placeholders(self.document[row]):
            if start <= column <= end:
                self._unfold_range((row, start), (row, end))
                return True
        return False

    def unfold_all(self) -> bool:
        """Returns False if the text is too long to unfold."""
        return self._unfold_range((0, 0), self.document.end)

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        for start, end in self._folds.find_placeholders(line.plain):
            line.stylize(f"italic {self.app.current_theme.accent or ''}", start, end)
        return line

    def edit(self, edit: Edit) -> EditResult:
        end = self._move_out_of_placeholder(edit.bottom, forward=True)
        is_insertion = edit.top == edit.bottom
        start = end if is_insertion else self._move_out_of_placeholder(edit.top, forward=False)
        edit.from_location, edit.to_location = start, end
        result = super().edit(edit)
        self.value_callback()
        return result

    def undo(self) -> None:
        super().undo()
        self.value_callback()

    def redo(self) -> None:
        super().redo()
        self.value_callback()

    def watch_selection(self) -> None:
        self.value_callback()

    def _unfold_range(self, start: Location, end: Location) -> bool:
        text = self._folds.expand_text(self.get_text_range(start, end))
        if can_unfold := is_editable(text):
            self.replace(text, start, end, maintain_selection_offset=False)
            self.scroll_cursor_visible()
        return can_unfold

    def _move_out_of_placeholder(self, location: Location, forward: bool) -> Location:
        row, column = location
        line = self.document[row] if row < self.document.line_count else ""
        for start, end in self._folds.find_placeholders(line):
            if start < column < end:
                return row, end if forward else start
        return location
