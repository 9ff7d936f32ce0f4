"""Styled text that is independent of the theme, and its wrapping into rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, get_character_cell_size

from mlxchat.utils.sanitize import escape_control_characters

_TAB_EXPANSION = "    "
_NO_BREAK_BEFORE = frozenset("，。、；：！？）》」』】〕”’…,.;:!?)]}%")
_NO_BREAK_AFTER = frozenset("（《「『【〔“‘([{\u200d")
_LINE_FRAGMENT = re.compile(r"[\n\t]|[^\n\t]+")


class SourceText(str):
    """The source of a formula or a fold. Its spans share one instance, which is copied once."""

    latex: str = ""
    is_display: bool = False


class Span(NamedTuple):
    text: str
    style: str = ""  # names from StyleMap, joined by spaces
    copy_text: str | None = None  # replaces `text` in a copied selection
    click_target: object = None


class RowSlice(NamedTuple):
    """Consecutive spans of the row that is `row_offset` rows further down."""

    row_offset: int
    start: int
    end: int
    separator: str  # the text between these spans and the next slice


class Row(NamedTuple):
    spans: tuple[Span, ...] = ()
    is_wrapped: bool = False  # the line continues in the next row
    fill_style: str = ""  # of the space after the last span
    is_spacer: bool = False  # blank, and not a line of the source
    # In a table, a cell is read to its end before the next. The first line lists every slice.
    reading_order: tuple[RowSlice, ...] | None = None

    @property
    def text(self) -> str:
        return "".join([span.text for span in self.spans])

    def prepend_spans(self, *spans: Span) -> "Row":
        return Row(spans + self.spans, *self[1:])

    def add_panel_background(self) -> "Row":
        spans = [Span(span.text, f"panel {span.style}", *span[2:]) for span in self.spans]
        return Row(tuple(spans), self.is_wrapped, "panel", self.is_spacer)


BLANK_ROW = Row()
SPACER_ROW = Row(is_spacer=True)
# Compared by identity. Both end the current row unless it is empty; the second adds a spacer.
ROW_BREAK = Span("", "row-break")
SPACER_BREAK = Span("", "spacer-break")


def create_decoration_span(text: str, style: str = "", click_target: object = None) -> Span:
    """A span that is displayed but never copied."""
    return Span(text, style, "", click_target)


def measure_spans(spans: Sequence[Span]) -> int:
    return sum([cell_len(span.text) for span in spans])


def wrap_spans(spans: Iterable[Span], width: int) -> list[Row]:
    """Rows of at most `width` cells, not counting trailing spaces, which are kept for copying."""
    return [
        row
        for line in _split_lines(spans)
        for row in ((SPACER_ROW,) if line is None else _wrap_line(line, max(2, width)))
    ]


def _split_lines(spans: Iterable[Span]) -> Iterator[list[Span] | None]:
    """The spans of each line, or None for a spacer."""
    line: list[Span] = []
    is_after_break = False
    for span in spans:
        if span is ROW_BREAK or span is SPACER_BREAK:
            if any(fragment.text.strip() for fragment in line):
                yield line
            if span is SPACER_BREAK:
                yield None
            line, is_after_break = [], True
            continue
        text = span.text.lstrip() if is_after_break and span.copy_text is None else span.text
        is_after_break = is_after_break and not text
        for fragment in _LINE_FRAGMENT.findall(escape_control_characters(text)):
            if fragment == "\n":
                yield line
                line = []
            elif fragment == "\t":
                copy_text = span.copy_text or fragment
                line.append(Span(_TAB_EXPANSION, span.style, copy_text, span.click_target))
            else:
                line.append(Span(fragment, *span[1:]))
    if not is_after_break:
        yield line


def _wrap_line(spans: list[Span], width: int) -> Iterator[Row]:
    # A short formula is easier to read on one row, so its spaces are masked as non-breaking.
    masked_text = "".join(
        [
            span.text.replace(" ", "_")
            if span.copy_text and len(span.text) < width // 3
            else span.text
            for span in spans
        ]
    )
    start = span_index = span_offset = 0
    while (end := _find_row_end(masked_text, start, width)) < len(masked_text):
        row_spans, remaining_length = [], end - start
        while remaining_length:
            span = spans[span_index]
            text = span.text[span_offset : span_offset + remaining_length]
            row_spans.append(Span(text, *span[1:]))
            remaining_length -= len(text)
            span_offset += len(text)
            if span_offset == len(span.text):
                span_index, span_offset = span_index + 1, 0
        yield Row(tuple(row_spans), is_wrapped=True)
        start = end
    if span_offset:
        spans[span_index] = Span(spans[span_index].text[span_offset:], *spans[span_index][1:])
    yield Row(tuple(spans[span_index:]))


def _find_row_end(text: str, start: int, width: int) -> int:
    end = min(start + width, len(text))
    while (excess_width := cell_len(text[start:end]) - width) > 0:
        end -= (excess_width + 1) // 2
    while end < len(text) and not get_character_cell_size(text[end]):
        end += 1
    while end < len(text) and text[end] == " ":
        end += 1
    if end == len(text):
        return end
    # A break early in the row would leave it nearly empty, as after the indent of a long word.
    candidates = range(end, start + width // 4, -1)
    return next((index for index in candidates if _can_break(text[index - 1], text[index])), end)


def _can_break(before: str, after: str) -> bool:
    cell_width = get_character_cell_size(after)
    if after == " " or not cell_width:
        return False
    if before == " ":
        return True
    is_wide = cell_width == 2 or get_character_cell_size(before) == 2
    return is_wide and after not in _NO_BREAK_BEFORE and before not in _NO_BREAK_AFTER
