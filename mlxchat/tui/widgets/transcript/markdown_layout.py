"""Rows for the events of the Markdown block parser."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

from mlxchat.markup import block_events as events
from mlxchat.markup.block_events import BlockEvent, Container
from mlxchat.markup.block_parser import BlockParser
from mlxchat.tui.widgets.transcript.inline import create_markdown_spans
from mlxchat.tui.widgets.transcript.table import TableLayout
from mlxchat.tui.widgets.transcript.text_layout import RowBuilder
from mlxchat.tui.widgets.transcript.wrapping import (
    BLANK_ROW,
    Row,
    Span,
    create_decoration_span,
    measure_spans,
    wrap_spans,
)

if TYPE_CHECKING:
    from mlxchat.tui.widgets.transcript.highlighting import Highlighter

MAX_PROSE_WIDTH = 120
MIN_CODE_WIDTH = 74

_MIN_CONTENT_WIDTH = 12
_CODE_GUTTER_WIDTH = 2
_REFERENCE_DEFINITION = re.compile(r" *\[([^][]+)\]: *<?((?:https?://|mailto:)[^\s>]+)")
_HEADING_STYLES = ("", "heading underline", "heading", "heading", "bold", "bold", "bold")
_BULLETS = "•◦▪"
_QUOTE_BAR = create_decoration_span("▎ ", "accent")


class _Margin(NamedTuple):
    """The left margin of a quote or a list item."""

    span: Span
    marker: Span | None = None  # replaces `span` in the item's first row
    is_bullet: bool = False


class MarkdownRowBuilder(RowBuilder):
    line_cost = 400

    def __init__(self, width: int, full_width: int = 0) -> None:
        """If `width` is too narrow for code, `full_width` applies from the first code block."""
        super().__init__(BlockParser(), width)
        self._initial_widths = width, full_width
        self._margins: tuple[_Margin, ...] = ()
        self._is_in_heading = False
        self._highlighter: Highlighter | None = None
        self._is_code_outdented = False
        self._table: TableLayout | None = None
        self._table_start = 0
        self._is_table_stale = False  # its columns have changed since its rows were rendered
        self._references: Mapping[str, str] = {}

    @property
    def has_open_table(self) -> bool:
        return self._table is not None

    def flush_rows(self) -> None:
        if self._table and self._is_table_stale:
            self._is_table_stale = False
            self._replace_rows(self._table_start, self._table.render_all_rows())

    def create_second_pass(self) -> Self | None:
        if not self._references:
            return None
        builder = type(self)(*self._initial_widths)
        builder._references = self._references
        return builder

    @property
    def _content_width(self) -> int:
        return self.width - measure_spans([margin.span for margin in self._margins])

    @property
    def _prose_width(self) -> int:
        return self._content_width - max(0, self.width - MAX_PROSE_WIDTH)

    def _handle_event(self, event: BlockEvent) -> None:
        match event:
            case events.InlineText():
                self._add_inline_text(event)
            case events.CodeLine(text, is_partial):
                self._add_code_line(text, is_partial)
            case events.ParagraphEnd():
                self._is_in_heading = False
            case events.BlankLine():
                self._pending_gap = BLANK_ROW
            case events.ContainerStart(container):
                self._flush_gap()
                self._open_margin(container)
            case events.ContainerEnd():
                self._flush_markers()
                self._margins = self._margins[:-1]
            case events.ThematicBreak(source):
                self._append_rows([Row((Span("─" * self._prose_width, "faint", source),))])
            case events.CodeStart():
                self._start_code_block(event)
            case events.CodeEnd():
                self._append_code_rows([BLANK_ROW])
                self._is_code_outdented = False
            case events.TableStart(alignments):
                self._flush_markers()
                self._pending_gap = BLANK_ROW
                self._flush_gap()
                margins = tuple(margin.span for margin in self._margins)
                self._table = TableLayout(self._content_width, margins, alignments)
                self._table_start = len(self.rows)
            case events.TableRow(cells):
                self._add_table_row(cells)
            case events.TableEnd():
                self.flush_rows()
                self._table, self._pending_gap = None, BLANK_ROW

    def _add_inline_text(self, event: events.InlineText) -> None:
        if event.heading_level and not self._is_in_heading and not self._margins:
            self._is_in_heading, self._pending_gap = True, BLANK_ROW
        if definition := _REFERENCE_DEFINITION.match(event.text):
            self._references = {**self._references, definition[1].casefold(): definition[2]}
        style, width = _HEADING_STYLES[event.heading_level], self._prose_width
        spans = create_markdown_spans(event.text, style, self._references, width)
        self._append_rows(self._wrap_spans(spans, width, event.is_partial))

    def _open_margin(self, container: Container) -> None:
        if container.is_quote:
            margin = _Margin(_QUOTE_BAR)
        elif container.marker in "-*":  # a "+" is shown as written, since it may be a sign
            level = sum(margin.is_bullet for margin in self._margins)
            margin = _Margin(Span("  "), Span(f"{_BULLETS[level % 3]} ", "accent", "- "), True)
        else:
            marker = Span(f"{container.marker} ", "accent")
            margin = _Margin(Span(" " * len(marker.text)), marker)
        if self._prose_width - len(margin.span.text) < _MIN_CONTENT_WIDTH:
            self._append_rows(
                wrap_spans([margin.marker], self._prose_width) if margin.marker else []
            )
            margin = _Margin(Span(""))
        self._margins += (margin,)

    def _flush_markers(self) -> None:
        """Give a row to list markers that have no text beside them."""
        if any(margin.marker for margin in self._margins):
            self._append_rows([BLANK_ROW])

    def _flush_gap(self) -> None:
        if self._pending_gap and any(margin.marker for margin in self._margins):
            self._pending_gap = None  # the gap before this item is already there
        super()._flush_gap()

    def _add_margins(self, row: Row) -> Row:
        if not self._margins or self._is_code_outdented:
            return row
        # Code, and the continuation of a wrapped line, are copied without the list's indent.
        is_decoration = bool(row.fill_style) or (bool(self.rows) and self.rows[-1].is_wrapped)
        spans = [
            margin.marker or (margin.span._replace(copy_text="") if is_decoration else margin.span)
            for margin in self._margins
        ]
        if any(margin.marker for margin in self._margins):
            self._margins = tuple(_Margin(span, None, bullet) for span, _, bullet in self._margins)
        return row.prepend_spans(*spans)

    @property
    def _code_width(self) -> int:
        return (self.width if self._is_code_outdented else self._content_width) - _CODE_GUTTER_WIDTH

    def _start_code_block(self, event: events.CodeStart) -> None:
        from mlxchat.tui.widgets.transcript.highlighting import Highlighter

        self._flush_gap()
        full_width = self._initial_widths[1]
        if self._code_width < MIN_CODE_WIDTH and self.width < full_width:
            self.width, self.full_width_start = full_width, len(self.rows)
        if self._code_width < MIN_CODE_WIDTH <= self.width - _CODE_GUTTER_WIDTH:
            self._flush_markers()
            self._is_code_outdented = True
        self._highlighter = Highlighter(event.language)
        label = create_decoration_span(event.info, "muted italic")
        self._append_code_rows(wrap_spans([label], self._code_width))

    def _add_code_line(self, text: str, is_partial: bool) -> None:
        assert self._highlighter
        spans, self._highlighter = self._highlighter.highlight_line(text, is_partial)
        self._append_code_rows(self._wrap_spans(spans, self._code_width, is_partial))

    def _append_code_rows(self, rows: list[Row]) -> None:
        for row in rows:
            is_continuation = bool(self.rows) and self.rows[-1].is_wrapped
            gutter = create_decoration_span("↳ " if is_continuation else "  ", "muted")
            self._append_rows([row.prepend_spans(gutter).add_panel_background()])

    def _add_table_row(self, cell_texts: tuple[str, ...]) -> None:
        assert self._table
        style = "" if self._table.row_count else "bold"
        cells = tuple(
            create_markdown_spans(text, style, self._references, None) for text in cell_texts
        )
        previous_geometry = self._table.geometry
        self._table = self._table.append_row(cells, is_provisional=self._is_streaming)
        self._is_table_stale |= self._table.geometry != previous_geometry
        if not self._is_table_stale:
            self.rows += self._table.render_last_row()
