"""The files attached to the next message, with their token costs."""

from collections.abc import Callable

from textual.content import Content

from mlxchat.core.chat import Attachment
from mlxchat.tui.dialogs.base import create_description
from mlxchat.tui.dialogs.picker import (
    MUTED_STYLE,
    Column,
    Picker,
    PickerItem,
    matches_query,
    render_columns,
)
from mlxchat.tui.input_state import InputState
from mlxchat.tui.widgets.attachment_list import fit_label, format_token_cost

MAX_ROW_COUNT = 200  # the other files are reached by searching
NAME_WIDTH = 54


class FilePicker(Picker):
    def __init__(self, state: InputState, detach: Callable[[list[Attachment]], None]) -> None:
        self._state, self._detach_files = state, detach
        self._summary = create_description()
        self._listed_files: list[Attachment] = []
        key_hints = "Enter detach · Esc done"
        super().__init__("Attached files", self._find_files, self._summary, key_hints=key_hints)

    def select_item(self, item_id: str) -> None:
        self._detach_files([self._listed_files[int(item_id)]])
        self.schedule_reload()

    def _find_files(self, query: str) -> list[PickerItem]:
        files, token_counts = self._state.attachments, self._state.token_counts
        total = format_token_cost(files, token_counts)
        self._summary.update(Content(f"Sent with the next message, largest first: {total}"))
        matches = [file for file in files if matches_query(file.name, query)]
        matches.sort(key=lambda file: token_counts.get(file, 0), reverse=True)
        self._listed_files = matches[:MAX_ROW_COUNT]
        items = []
        for index, file in enumerate(self._listed_files):
            name = fit_label(file, NAME_WIDTH)
            cost = Column(
                format_token_cost([file], token_counts), 16, MUTED_STYLE, is_right_aligned=True
            )
            items.append(PickerItem(str(index), render_columns(Column(name, NAME_WIDTH), cost)))
        if len(matches) > MAX_ROW_COUNT:
            items.append(PickerItem("more", Content("Type to find the other files."), True))
        return items
