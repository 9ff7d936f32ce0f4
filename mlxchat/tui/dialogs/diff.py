"""Shows a proposed change to a file as a coloured diff, and asks whether to write it."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from textual.binding import BindingType
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Static

from mlxchat.editing.change import DiffLine
from mlxchat.editing.planner import Proposal
from mlxchat.tui.dialogs.base import Dialog
from mlxchat.tui.sanitize import create_plain_content
from mlxchat.tui.widgets.transcript.styles import StyleMap
from mlxchat.tui.widgets.transcript.wrapping import Row, Span, wrap_spans

MIN_FRAME_WIDTH = 78
MAX_NOTE_COUNT = 3
_FRAME_MARGIN = 5  # the border, the padding and the scrollbar
_STYLES_BY_TAG = {"+": "added", "-": "removed", " ": "muted", "@": "faint"}


class DiffView(ScrollView, can_focus=True):
    """Long lines wrap, so that nothing is written unseen."""

    DEFAULT_CSS = """
    DiffView {
        height: auto;
        max-height: 100%;
        overflow: hidden auto;
        scrollbar-size-vertical: 1;
        scrollbar-background: $background;
    }
    """

    def __init__(self, lines: Sequence[DiffLine]) -> None:
        super().__init__()
        self._lines = lines
        self._number_width = len(str(max((line.number for line in lines), default=0)))
        self._rows: list[Row] = []
        self._wrap_width = 0
        self._styles: StyleMap | None = None

    @property
    def natural_width(self) -> int:
        lengths = (cell_len(line.text.replace("\t", "    ")) for line in self._lines)
        return self._number_width + 3 + max(lengths, default=0)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        """Lines wrap during the layout: after it, scroll keys would be ignored until the next."""
        if (wrap_width := width - 1) != self._wrap_width:  # less the scrollbar
            self._wrap_width = wrap_width
            self._rows = [row for line in self._lines for row in self._wrap_line(line)]
            self.virtual_size = Size(wrap_width, len(self._rows))
        return len(self._rows)

    def render_line(self, y: int) -> Strip:
        if self._styles is None:
            self._styles = StyleMap(self.app.theme_variables, self.background_colors[1])
        index = self.scroll_offset.y + y
        row = self._rows[index] if index < len(self._rows) else Row()
        segments = [Segment(span.text, self._styles[span.style]) for span in row.spans]
        return Strip(segments).crop_extend(0, self.size.width, self._styles[row.fill_style])

    def _wrap_line(self, line: DiffLine) -> list[Row]:
        style, width = _STYLES_BY_TAG[line.tag], self._number_width
        gutter = f"{'⋮':>{width}}" if line.tag == "@" else f"{line.number:>{width}} {line.tag} "
        rows = wrap_spans([Span(line.text, style)], self._wrap_width - width - 3)
        gutters = [gutter, *[f"{'↳ ':>{width + 3}}"] * (len(rows) - 1)]
        return [
            Row((Span(text, style if line.tag in "+-" else "faint"), *row.spans), fill_style=style)
            for text, row in zip(gutters, rows, strict=True)
        ]


class DiffDialog(Dialog[bool]):
    DEFAULT_CSS = (
        "DiffDialog .frame { max-height: 100%; } DiffDialog .header { padding-bottom: 1; }"
    )
    BINDINGS: ClassVar[list[BindingType]] = [("y", "close(True)", ""), ("n", "close", "")]

    def __init__(self, title: str, proposal: Proposal) -> None:
        change, notes = proposal.change, list(proposal.notes)
        if len(notes) > MAX_NOTE_COUNT:
            notes[MAX_NOTE_COUNT - 1 :] = [f"… and {len(notes) - MAX_NOTE_COUNT + 1} more."]
        question = Content.assemble(
            create_plain_content(proposal.question, "bold"),
            (f"  +{change.added_count:,}", "$text-success"),
            (f" −{change.removed_count:,}", "$text-error"),
        )
        lines = [question, *(create_plain_content(note, "$text-warning") for note in notes)]
        header = Static(Content("\n").join(lines), classes="header")
        view = DiffView(list(change.iterate_diff()))
        super().__init__(title, "y yes · n no · ↑↓ scroll", header, view)
        self._frame.styles.width = max(MIN_FRAME_WIDTH, view.natural_width + _FRAME_MARGIN)
