"""Mouse selection, in the text or in a reasoning pane but never across both.

Textual reads an (x, y) offset from the cell under the pointer and returns two of them. Ours are
positions in the chat, not on the screen, so a selection follows its text as the chat scrolls.
"""

import sys
from collections.abc import Iterable, Iterator

from textual.geometry import Offset
from textual.selection import Selection

from mlxchat.tui.widgets.transcript.reasoning_pane import ReasoningPane
from mlxchat.tui.widgets.transcript.screen_line import Column, LinePosition
from mlxchat.tui.widgets.transcript.virtual_list import VirtualMessageList
from mlxchat.tui.widgets.transcript.wrapping import Row, SourceText, Span

# The x offset at which each column starts, in their order on the screen.
COLUMN_OFFSETS: dict[Column, int] = {"reasoning": 0, "text": 1 << 16}
_UNBOUNDED = sys.maxsize

_RowKey = tuple[int, int]  # a message index and a line index, or 0 and a row index in a pane
_Endpoint = tuple[int, int, int]  # a row key and a character index


class SelectionRange:
    """The selected rows of `pane` if the selection began in one, or else the selected text."""

    def __init__(
        self, selection: Selection, messages: VirtualMessageList, pane: ReasoningPane | None
    ) -> None:
        self._messages = messages
        self._pane = None if None in selection else pane  # None: an end is in another widget
        self._column: Column = "reasoning" if self._pane else "text"
        start, end = selection
        self._start = (0, 0, 0) if start is None else self._convert_offset(start)
        self._end = (_UNBOUNDED, 0, 0) if end is None else self._convert_offset(end)

    def get_selected_range(
        self, position: LinePosition, column: Column | None, owner: object
    ) -> range:
        """The selected characters of the cell at `position`."""
        if column != self._column or (self._pane and owner is not self._pane):
            return range(0)
        return self._get_range((0, position.reasoning_row_index) if self._pane else position[:2])

    def extract_text(self) -> str:
        return _join_selected_text((row, self._get_range(key)) for key, row in self._iterate_rows())

    def _convert_offset(self, offset: Offset) -> _Endpoint:
        position, x = LinePosition.unpack(offset.y), max(0, offset.x - COLUMN_OFFSETS[self._column])
        if self._pane is None:
            return position.message_index, position.line_index, x
        for index, layout in enumerate(self._messages.layouts):
            for section, top in zip(layout.sections, layout.section_tops, strict=False):
                if section.pane is self._pane and position[:2] < (index, top):
                    return 0, 0, 0
                if section.pane is self._pane and position[:2] <= (index, top + section.height):
                    return 0, position.reasoning_row_index, x
        return _UNBOUNDED, 0, 0

    def _get_range(self, key: _RowKey) -> range:
        if not self._start[:2] <= key <= self._end[:2]:
            return range(0)
        start = self._start[2] if key == self._start[:2] else 0
        return range(start, self._end[2] if key == self._end[:2] else _UNBOUNDED)

    def _iterate_rows(self) -> Iterator[tuple[_RowKey, Row]]:
        if self._pane:
            yield from (((0, y), row) for y, row in enumerate(self._pane.rows))
            return
        for index in range(self._start[0], min(self._end[0] + 1, len(self._messages.layouts))):
            layout = self._messages.ensure_layout(index, is_blocking=True)
            for y in range(layout.height):
                section, top = layout.find_section(y)
                if y < top or y - top in section.text_lines:
                    yield (index, y), section.get_text_row(y - top)


def split_spans(spans: Iterable[Span], selected_range: range) -> Iterator[tuple[Span, bool]]:
    """The spans, split at the ends of `selected_range`, each with whether it is inside."""
    offset = 0
    for span in spans:
        start, stop = max(0, selected_range.start - offset), max(0, selected_range.stop - offset)
        fragments = span.text[:start], span.text[start:stop], span.text[max(start, stop) :]
        for text, is_selected in zip(fragments, (False, True, False), strict=True):
            if text:
                yield span._replace(text=text), is_selected
        offset += len(span.text)


def _join_selected_text(rows: Iterable[tuple[Row, range]]) -> str:
    fragments: list[str] = []
    copied_sources: dict[int, SourceText] = {}
    for row, selected_range in rows:
        if row.is_spacer:
            continue
        fragment_count = len(fragments)
        for span, is_selected in split_spans(row.spans, selected_range):
            copy_text = span.copy_text
            if is_selected and copy_text != "" and id(copy_text) not in copied_sources:
                fragments.append(span.text if copy_text is None else copy_text)
                if isinstance(copy_text, SourceText):
                    copied_sources[id(copy_text)] = copy_text
        # A row of decorations, or of a formula that is already copied, is not a source line.
        is_source_line = len(fragments) > fragment_count or not row.text.strip(" │")
        if selected_range.stop == _UNBOUNDED and is_source_line and not row.is_wrapped:
            fragments.append("\n")
    return "".join(fragments).strip("\n")
