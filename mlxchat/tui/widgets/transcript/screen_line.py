"""A line of the screen: rows from different sources, side by side."""

from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

from mlxchat.tui.widgets.transcript.wrapping import Row, Span

Column = Literal["text", "reasoning"]
_FIELD_RANGE = 1 << 32


class Cell(NamedTuple):
    row: Row
    width: int
    column: Column | None = None  # a selection is confined to one column
    click_target: object = None  # applies where a span has none

    def fit_spans(self) -> Iterator[Span]:
        """The row's spans, truncated or padded to `width`."""
        remaining_width = max(0, self.width)
        for span in self.row.spans:
            span_width = cell_len(span.text)
            if span_width > remaining_width:
                span = span._replace(text=set_cell_size(span.text, remaining_width))
                span_width = remaining_width
            if span.text:
                yield span
            remaining_width -= span_width
        if remaining_width:
            yield Span(" " * remaining_width, self.row.fill_style, "")


ScreenLine = tuple[Cell, ...]


class LinePosition(NamedTuple):
    """A line's position in the chat. It packs into the y coordinate of Textual's selection."""

    message_index: int
    line_index: int
    reasoning_row_index: int

    def pack(self) -> int:
        message_and_line = self.message_index * _FIELD_RANGE + self.line_index
        return message_and_line * _FIELD_RANGE + self.reasoning_row_index

    @classmethod
    def unpack(cls, y: int) -> "LinePosition":
        message_and_line, reasoning_row_index = divmod(y, _FIELD_RANGE)
        return cls(*divmod(message_and_line, _FIELD_RANGE), reasoning_row_index)


PositionedLine = tuple[ScreenLine, LinePosition]


def find_changed_ranges(
    old_lines: list[PositionedLine], new_lines: list[PositionedLine]
) -> Iterator[tuple[int, int]]:
    """The start and length of each run of lines that differ."""
    y = 0
    comparisons = (
        old and new and old[0] == new[0] for old, new in zip_longest(old_lines, new_lines)
    )
    for is_unchanged, run in groupby(comparisons, bool):
        line_count = len(list(run))
        if not is_unchanged:
            yield y, line_count
        y += line_count


def find_click_target(line: ScreenLine, x: int) -> object:
    for cell in line:
        for span in cell.fit_spans():
            x -= cell_len(span.text)
            if x < 0:
                return span.click_target or cell.click_target
    return None
