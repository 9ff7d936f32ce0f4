"""The queued messages and attached files, above the text input."""

import heapq
from collections.abc import Mapping

from rich.cells import cell_len
from textual.content import Content
from textual.widgets import Static

from mlxchat.core.chat import Attachment
from mlxchat.tui.input_state import InputState
from mlxchat.tui.sanitize import create_plain_content
from mlxchat.utils.sanitize import sanitize_line

MAX_FILE_ROWS = 5
MAX_QUEUE_ROWS = 3
MAX_LABEL_WIDTH = 60
MIN_NAME_WIDTH = 16  # beside a note
MAX_PREVIEW_CHARACTERS = 300


class AttachmentList(Static):
    def __init__(self) -> None:
        super().__init__()
        self._rows: list[Content] = []

    def show_input(self, state: InputState) -> None:
        rows = [
            create_plain_content(
                f"Waiting: {sanitize_line(message.text[:MAX_PREVIEW_CHARACTERS])}", "italic"
            )
            for message in state.pending_messages[-MAX_QUEUE_ROWS:]
        ]
        rows += _render_file_rows(state.attachments, state.token_counts)
        if state.is_reading_files:
            rows.append(Content.styled("Reading files…", "italic"))
        if rows != self._rows:
            self._rows = rows
            self.update(Content("\n").join(rows))
            self.display = bool(rows)


def format_token_cost(files: list[Attachment], token_counts: Mapping[Attachment, int]) -> str:
    if not all(file in token_counts for file in files):
        return "counting tokens…"
    return f"{sum(token_counts[file] for file in files):,} tokens"


def _render_file_rows(
    files: list[Attachment], token_counts: Mapping[Attachment, int]
) -> list[Content]:
    visible = files
    if len(files) > MAX_FILE_ROWS:
        visible = heapq.nlargest(MAX_FILE_ROWS, files, key=lambda file: token_counts.get(file, 0))
    costs = [format_token_cost([file], token_counts) for file in visible]
    label_widths = [cell_len(sanitize_line(file.label)) for file in visible]
    label_width = min(MAX_LABEL_WIDTH, max(label_widths, default=0))
    cost_width = max(map(len, costs), default=0)
    rows = [
        create_plain_content(f"+ {fit_label(file, label_width)}", "$text-accent")
        + f"  {cost:>{cost_width}}"
        for file, cost in zip(visible, costs, strict=True)
    ]
    if len(files) > 1:
        total = format_token_cost(files, token_counts)
        rows.append(Content(f"  {len(files):,} files · {total} · /files lists and removes them"))
    return rows


def fit_label(file: Attachment, width: int) -> str:
    """Pad the label to `width` cells, or drop the start of its path, whose end names the file."""
    path, note = sanitize_line(file.name), sanitize_line(file.label[len(file.name) :])
    path_width = max(MIN_NAME_WIDTH, width - cell_len(note) - bool(note))
    if cell_len(path) > path_width:
        path = path[-path_width:]
        while cell_len(path) >= path_width:
            path = path[1:]
        path = f"…{path}"
    return Content(f"{path} {note}".rstrip()).truncate(width, ellipsis=True, pad=True).plain
