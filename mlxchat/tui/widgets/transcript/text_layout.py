"""Incremental layout: the cost of an update depends on the appended text, not on the total."""

import copy
import re
from collections.abc import Callable
from typing import Self

from mlxchat.markup.block_events import BlockEvent
from mlxchat.markup.incremental_parser import IncrementalParser, find_chunk_end
from mlxchat.tui.widgets.transcript.wrapping import BLANK_ROW, SPACER_ROW, Row, Span, wrap_spans
from mlxchat.utils.sanitize import escape_control_characters

# The approximate microseconds of layout for a character, and for a level of nested braces.
_CHARACTER_COST, _NESTING_COST = 3, 30
_MAX_SCANNED_LENGTH = 100_000
_BRACE = re.compile(r"[{}]")


class RowBuilder:
    """Appends the rows for a parser's events.

    Every attribute except `rows` is rebound and never mutated, here and in subclasses. A shallow
    copy can therefore lay out the unfinished end of the text, and then be discarded.
    """

    line_cost = 50  # approximate microseconds

    def __init__(self, parser: IncrementalParser, width: int) -> None:
        self.rows: list[Row] = []
        self.width = width
        self.full_width_start: int | None = None  # the first row that is wider than its column
        self.overwritten: tuple[int, list[Row]] | None = None  # in a copy: an index, the old rows
        self._parser = parser
        self._is_copy = False
        self._is_streaming = False  # true only in a copy
        self._partial_row_spans: tuple[Span, ...] = ()
        self._pending_gap: Row | None = None

    def feed_chunk(self, chunk: str) -> None:
        for event in self._parser.feed_chunk(chunk):
            self._handle_event(event)

    def flush_rows(self) -> None:
        """Bring `rows` up to date after several chunks."""

    @property
    def has_open_table(self) -> bool:
        """A later chunk may then change every row of that table."""
        return False

    def finish_copy(self, remainder: str, is_streaming: bool) -> Self:
        """Lay out the unterminated `remainder` in a copy that shares `rows`."""
        builder = copy.copy(self)
        builder._is_copy, builder._is_streaming = True, is_streaming
        for event in copy.copy(self._parser).finish(remainder, is_streaming):
            builder._handle_event(event)
        return builder

    def create_second_pass(self) -> Self | None:
        """A builder to restart with, if the end of the text affects its beginning."""
        return None

    def _handle_event(self, event: BlockEvent) -> None:
        raise NotImplementedError

    def _add_margins(self, row: Row) -> Row:
        return row

    def _wrap_spans(self, spans: list[Span], width: int, is_partial: bool) -> list[Row]:
        rows = wrap_spans([*self._partial_row_spans, *spans], width)
        self._partial_row_spans = rows.pop().spans if is_partial and rows else ()
        return rows

    def _append_rows(self, rows: list[Row]) -> None:
        for row in rows:
            if row.is_spacer:
                self._pending_gap = self._pending_gap or SPACER_ROW
            else:
                self._flush_gap()
                self.rows.append(self._add_margins(row))

    def _flush_gap(self) -> None:
        """Consecutive gaps collapse into one row, and none comes first or last."""
        gap, self._pending_gap = self._pending_gap, None
        if gap and self.rows and (self.rows[-1].fill_style or self.rows[-1].text.strip(" ▎")):
            self.rows.append(self._add_margins(gap))

    def _replace_rows(self, start: int, rows: list[Row]) -> None:
        if self._is_copy and self.overwritten is None:
            self.overwritten = start, self.rows[start:]
        self.rows[start:] = rows


class IncrementalLayout:
    """The rows of one text. They do not depend on how the text was divided into updates."""

    def __init__(self, create_builder: Callable[[], RowBuilder]) -> None:
        self._create_builder = create_builder
        self.is_cancelled = False  # set by another thread; the rows are then incomplete
        self._reset(create_builder())

    def _reset(self, builder: RowBuilder) -> None:
        self._builder = self._finished_builder = builder
        self.rows = builder.rows
        self._text = ""
        self._is_streaming = False
        self._committed_length = 0
        self._committed_row_count = 0

    @property
    def full_width_start(self) -> int | None:
        return self._finished_builder.full_width_start

    def estimate_cost(self, text: str, is_streaming: bool) -> int:
        """The approximate microseconds that `update_text` may take."""
        if (text, is_streaming) == (self._text, self._is_streaming):
            return 0
        is_appended = is_streaming and text.startswith(self._text)
        if is_appended and not self._builder.has_open_table:
            text = text[len(self._text) :]
        cost = len(text) * _CHARACTER_COST + text.count("\n") * self._builder.line_cost
        depth = 0
        for brace in _BRACE.findall(text, 0, _MAX_SCANNED_LENGTH):
            depth = depth + 1 if brace == "{" else max(0, depth - 1)
            cost += depth * _NESTING_COST
        return cost

    def update_text(self, text: str, is_streaming: bool = False) -> list[Row]:
        if (text, is_streaming) == (self._text, self._is_streaming):
            return self.rows
        if not text.startswith(self._text):
            self._reset(self._create_builder())
        previous_row_count = len(self.rows)
        self._consume_text(text, is_streaming)
        if is_streaming:
            # A formula is often shorter than its source. Shrinking would make the screen jump.
            self.rows += [BLANK_ROW] * (previous_row_count - len(self.rows))
        elif builder := self._finished_builder.create_second_pass():
            self._reset(builder)
            self._consume_text(text, is_streaming)
        return self.rows

    def _consume_text(self, text: str, is_streaming: bool) -> None:
        self._text, self._is_streaming = text, is_streaming
        if overwritten := self._finished_builder.overwritten:
            self.rows[overwritten[0] :] = overwritten[1]
        del self.rows[self._committed_row_count :]
        while end := find_chunk_end(text, self._committed_length):
            if self.is_cancelled:
                return
            self._builder.feed_chunk(escape_control_characters(text[self._committed_length : end]))
            self._committed_length = end
        self._builder.flush_rows()
        self._committed_row_count = len(self.rows)
        remainder = escape_control_characters(text[self._committed_length :])
        self._finished_builder = self._builder.finish_copy(remainder, is_streaming)
