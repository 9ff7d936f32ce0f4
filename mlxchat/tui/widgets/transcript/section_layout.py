"""A reasoning pane and the text that follows it, side by side or one above the other."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

from mlxchat.tui.widgets.transcript.reasoning_pane import ReasoningPane
from mlxchat.tui.widgets.transcript.screen_line import Cell, ScreenLine
from mlxchat.tui.widgets.transcript.wrapping import (
    BLANK_ROW,
    SPACER_ROW,
    Row,
    create_decoration_span,
)
from mlxchat.utils.formatting import truncate_text

COLLAPSED_PANE_WIDTH = 14
# The minimum content widths at which the pane is beside the text and not above it.
MIN_EXPANDED_SIDE_BY_SIDE_WIDTH = 86
MIN_COLLAPSED_SIDE_BY_SIDE_WIDTH = 72
_MIN_PANE_HEIGHT = 3
_BAR = Cell(Row((create_decoration_span("│", "faint"),)), 2)
_SCROLLBAR_THUMB = Cell(Row((create_decoration_span("┃", "accent"),)), 2)


class SectionLayout:
    def __init__(self, width: int) -> None:
        self.pane: ReasoningPane | None = None
        self.full_width = self.text_width = width
        self._heading_rows: list[Row] = []
        self._pane_width = 0  # 0 unless the pane is beside the text
        self._side_by_side_end: int | None = None  # the lines from here on have the full width
        self._pane_height = 0  # with the heading
        self._text_top = 0
        self._segments: list[Sequence[Row]] = []
        self._segment_tops: list[int] = []  # relative to `_text_top`
        self._text_height = 0

    def add_pane(
        self,
        pane: ReasoningPane,
        is_expanded: bool,
        available_height: int,
        viewport_height: int,
        on_ready: Callable[[], None] | None,
    ) -> None:
        """Call this before adding rows. `available_height` includes the heading."""
        self.pane, width = pane, self.full_width
        height = max(_MIN_PANE_HEIGHT, available_height - 1)
        if not is_expanded:
            pane.collapse()
            if width >= MIN_COLLAPSED_SIDE_BY_SIDE_WIDTH:
                self._pane_width = COLLAPSED_PANE_WIDTH
        elif pane.is_streaming:  # there is no answer yet, so the reasoning takes its space
            pane.expand(width - _BAR.width, height, on_ready)
        elif width >= MIN_EXPANDED_SIDE_BY_SIDE_WIDTH:
            self._pane_width = width * 2 // 5
            pane.expand(self._pane_width - 1, height, on_ready)
        else:  # the start of the answer stays visible below
            height = max(_MIN_PANE_HEIGHT, viewport_height * 3 // 5)
            pane.expand(width - _BAR.width, height, on_ready)
        if self._pane_width:
            self.text_width = width - self._pane_width - _BAR.width
        self._heading_rows = pane.create_heading_rows(is_expanded)
        self._position_heading(is_one_line=is_expanded or not self._pane_width)

    @property
    def is_beside_collapsed_pane(self) -> bool:
        return self.text_width < self.full_width and self._pane_width == COLLAPSED_PANE_WIDTH

    @property
    def height(self) -> int:
        return max(
            self._pane_height, self._text_top + self._text_height if self._text_height else 0
        )

    @property
    def text_lines(self) -> range:
        return range(self._text_top, self._text_top + self._text_height)

    def add_rows(self, rows: Sequence[Row], has_gap: bool = True) -> int:
        """Returns the index of the first of `rows` among the lines of text."""
        if rows and has_gap and self._text_height:
            self.add_rows([BLANK_ROW], has_gap=False)
        top = self._text_height
        if rows:
            self._segments.append(rows)
            self._segment_tops.append(top)
            self._text_height += len(rows)
        return top

    def end_side_by_side(self) -> None:
        """Give the full width to the rows that are added from now on, below the collapsed pane."""
        self.text_width = self.full_width
        if self._text_height:
            self.add_rows([SPACER_ROW] * (self._pane_height - self._text_height), has_gap=False)
            self._side_by_side_end = self._text_height
        else:
            self._pane_width = 0
            self._position_heading(is_one_line=True)

    def get_text_row(self, y: int) -> Row:
        y -= self._text_top
        if not 0 <= y < self._text_height:
            return BLANK_ROW
        index = bisect_right(self._segment_tops, y) - 1
        return self._segments[index][y - self._segment_tops[index]]

    def get_line(self, y: int, scrolled_line_count: int) -> tuple[ScreenLine, int]:
        """The cells of line `y`, and the index of its reasoning row or the nearest visible one."""
        pane, pane_width = self.pane, self._pane_width
        if pane is None:
            return (Cell(self.get_text_row(y), self.full_width, "text"),), 0
        heading_y = y - self._get_pane_top(scrolled_line_count) if pane_width else y
        viewport_y = heading_y - len(self._heading_rows)
        row_index = pane.scroll_offset + max(0, min(viewport_y, pane.height - 1))
        pane_end = self._side_by_side_end if pane_width else self._pane_height
        if pane_end is not None and y >= pane_end:
            return (Cell(self.get_text_row(y), self.full_width, "text"),), row_index
        if 0 <= viewport_y < pane.height:
            bar = _SCROLLBAR_THUMB if pane.is_scrollbar_thumb(viewport_y) else _BAR
            width = pane_width or self.full_width - bar.width
            pane_cell = Cell(pane.rows[row_index], width, "reasoning", pane)
            if not pane_width:
                return (bar, pane_cell), row_index
        else:
            row = self._heading_rows[heading_y] if viewport_y < 0 <= heading_y else BLANK_ROW
            bar, pane_cell = _BAR, Cell(row, pane_width or self.full_width, None, pane)
            if not pane_width:
                return (pane_cell,), row_index
        text_cell = Cell(self.get_text_row(y), self.full_width - pane_width - bar.width, "text")
        return (pane_cell, bar, text_cell), row_index

    def _get_pane_top(self, scrolled_line_count: int) -> int:
        """Beside a long answer the pane is sticky: it stays visible as the section scrolls off."""
        max_top = (self._side_by_side_end or self.height) - self._pane_height
        return max(0, min(scrolled_line_count, max_top))

    def _position_heading(self, is_one_line: bool) -> None:
        assert self.pane
        if is_one_line:
            title, *statistics = self._heading_rows
            text = "".join(f" · {row.text.strip()}" for row in statistics)
            text = truncate_text(text, (self._pane_width or self.full_width) - len(title.text))
            self._heading_rows = [Row((*title.spans, create_decoration_span(text, "muted")))]
        self._pane_height = len(self._heading_rows) + self.pane.height
        self._text_top = 0 if self._pane_width else self._pane_height + 1
