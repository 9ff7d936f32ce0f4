"""Table layout. Appending a row costs constant time unless it changes a column's width."""

from itertools import zip_longest
from typing import NamedTuple

from mlxchat.markup.block_events import Alignment
from mlxchat.tui.widgets.transcript.wrapping import (
    Row,
    RowSlice,
    Span,
    create_decoration_span,
    measure_spans,
    wrap_spans,
)

Cells = tuple[list[Span], ...]
_SEPARATOR = Span(" │ ", "faint", " | ")
_MIN_COLUMN_WIDTH = 4
# A row that is still streaming resizes the columns only while the table is this short.
_MAX_PROVISIONAL_RESIZE_ROWS = 12


class _RowNode(NamedTuple):
    """A linked list, so that successive versions of a table share their rows."""

    cells: Cells
    previous: "_RowNode | None"


class TableLayout(NamedTuple):
    available_width: int
    margins: tuple[Span, ...]  # of the enclosing quotes and list items
    alignments: tuple[Alignment, ...]
    last_node: _RowNode | None = None
    row_count: int = 0
    natural_widths: tuple[int, ...] = ()
    column_widths: tuple[int, ...] | None = None  # () if the columns do not fit side by side
    has_multiline_rows: bool = False

    @property
    def geometry(self) -> tuple[object, ...]:
        """When this changes, every row must be rendered again."""
        return self.column_widths, self.has_multiline_rows

    def append_row(self, cells: Cells, is_provisional: bool) -> "TableLayout":
        table = self._replace(
            last_node=_RowNode(cells, self.last_node), row_count=self.row_count + 1
        )
        if is_provisional and self.row_count > _MAX_PROVISIONAL_RESIZE_ROWS:
            return table
        cell_rows = [wrap_spans(cell, self.available_width) for cell in cells]
        cell_widths = (max([1, *(measure_spans(row.spans) for row in rows)]) for rows in cell_rows)
        natural_widths = tuple(map(max, zip_longest(self.natural_widths, cell_widths, fillvalue=1)))
        column_widths = _distribute_width(natural_widths, self.available_width)
        is_multiline = column_widths != natural_widths or any(len(rows) > 1 for rows in cell_rows)
        return table._replace(
            natural_widths=natural_widths,
            column_widths=column_widths,
            has_multiline_rows=self.has_multiline_rows or is_multiline,
        )

    def render_last_row(self) -> list[Row]:
        assert self.last_node
        return self._render_row(self.last_node.cells, self.row_count - 1)

    def render_all_rows(self) -> list[Row]:
        all_cells, node = [], self.last_node
        while node:
            all_cells.append(node.cells)
            node = node.previous
        indexed_cells = enumerate(reversed(all_cells))
        return [row for index, cells in indexed_cells for row in self._render_row(cells, index)]

    def _render_row(self, cells: Cells, row_index: int) -> list[Row]:
        if not self.column_widths:
            spans = [span for cell in cells for span in (_SEPARATOR, *cell)][1:]
            rows = wrap_spans(spans, self.available_width)
            return [row.prepend_spans(*self.margins) for row in rows]
        columns = [
            wrap_spans(cells[index] if index < len(cells) else (), width)
            for index, width in enumerate(self.column_widths)
        ]
        lines = [list(self.margins) for _ in range(max(map(len, columns)))]
        slices = []
        for index, column in enumerate(columns):
            for row_offset, line in enumerate(lines):
                cell_row = column[row_offset] if row_offset < len(column) else Row()
                line += [_SEPARATOR] * bool(index)
                start = len(line)
                line += self._align_cell(index, list(cell_row.spans))
                is_mid_word = cell_row.is_wrapped and not cell_row.text.endswith(" ")
                slices.append(RowSlice(row_offset, start, len(line), "" if is_mid_word else " "))
            slices[-1] = slices[-1]._replace(separator=_SEPARATOR.text)
        rows = [Row(tuple(line), reading_order=()) for line in lines]
        rows[0] = rows[0]._replace(reading_order=tuple(slices))
        if not row_index:
            return [*rows, self._create_rule("━", "┿")]
        # Where cells take several lines, only a rule shows which lines belong together.
        has_rule = row_index > 1 and self.has_multiline_rows
        return [self._create_rule("─", "┼")] * has_rule + rows

    def _create_rule(self, stroke: str, junction: str) -> Row:
        strokes = (stroke * width for width in self.column_widths or ())
        rule = f"{stroke}{junction}{stroke}".join(strokes)
        return Row((*self.margins, create_decoration_span(rule, "faint")))

    def _align_cell(self, column_index: int, spans: list[Span]) -> list[Span]:
        assert self.column_widths
        while spans and spans[-1].text.isspace():
            spans.pop()
        if spans:
            spans[-1] = spans[-1]._replace(text=spans[-1].text.rstrip(" "))
        padding = self.column_widths[column_index] - measure_spans(spans)
        alignment = self.alignments[column_index] if column_index < len(self.alignments) else "left"
        left_padding = {"left": 0, "center": padding // 2, "right": padding}[alignment]
        return [
            create_decoration_span(" " * left_padding),
            *spans,
            create_decoration_span(" " * (padding - left_padding)),
        ]


def _distribute_width(natural_widths: tuple[int, ...], available_width: int) -> tuple[int, ...]:
    """Narrow columns keep their width and wide ones share the rest. () if they do not fit."""
    available_width -= len(_SEPARATOR.text) * (len(natural_widths) - 1)
    if sum(min(width, _MIN_COLUMN_WIDTH) for width in natural_widths) > available_width:
        return ()
    widths = list(natural_widths)
    for rank, index in enumerate(sorted(range(len(widths)), key=natural_widths.__getitem__)):
        widths[index] = min(widths[index], available_width // (len(widths) - rank))
        available_width -= widths[index]
    return tuple(widths)
