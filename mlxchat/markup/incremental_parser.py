"""The base of the parsers that consume a growing text in chunks."""

import re
from collections.abc import Iterator
from dataclasses import replace

from mlxchat.markup.block_events import BlockEvent, CodeLine, InlineText
from mlxchat.markup.math_delimiters import Formula, may_contain_formula, scan_paragraph

# A long line is split into chunks of one to two times this length, at a word or clause boundary.
CHUNK_LENGTH = 300
# Buffered text is parsed again for every frame, so the wait for a closing delimiter is bounded.
MAX_BUFFERED_FORMULA_LENGTH = 4000
MAX_BUFFERED_PHRASE_LENGTH = 900

_CHUNK_BOUNDARY = re.compile(r"[ ，。；](?=\S)")


def find_chunk_end(text: str, start: int) -> int | None:
    """The end of the chunk at `start`, or None if appending to `text` could still change it."""
    limit = start + 2 * CHUNK_LENGTH
    line_end = text.find("\n", start, limit + 2)
    search_end = limit if line_end < 0 else min(line_end, limit)
    if boundary := _CHUNK_BOUNDARY.search(text, start + CHUNK_LENGTH, search_end):
        return boundary.end()
    if line_end >= 0:
        return line_end + 1
    return limit if len(text) >= limit + 2 else None


class IncrementalParser:
    """Attributes are rebound and never mutated, so a shallow copy is a checkpoint."""

    def __init__(self) -> None:
        self._events: list[BlockEvent] = []  # replaced by every public method
        self._buffer = ""
        self._heading_level = 0
        self._is_mid_line = False

    def feed_chunk(self, chunk: str) -> list[BlockEvent]:
        """Consume a line with its terminator, or the part of one that find_chunk_end gave."""
        self._events = []
        is_partial = not chunk.endswith("\n")
        self._parse_chunk(chunk if is_partial else chunk[:-1].removesuffix("\r"), is_partial)
        return self._events

    def finish(self, remainder: str = "", is_streaming: bool = False) -> list[BlockEvent]:
        """Consume the unterminated last line and close every block."""
        self._events = []
        if remainder:
            self._parse_chunk(remainder, is_partial=False)
        self._close_document(is_streaming)
        return self._events

    def parse_document(self, text: str) -> list[BlockEvent]:
        """The events of a complete text, with each line in one event."""
        events: list[BlockEvent] = []
        position = 0
        while end := find_chunk_end(text, position):
            events += self.feed_chunk(text[position:end])
            position = end
        return list(_merge_partial_lines(events + self.finish(text[position:])))

    def _parse_chunk(self, text: str, is_partial: bool) -> None:
        raise NotImplementedError

    def _close_document(self, is_streaming: bool) -> None:
        self._flush_buffer()

    def _has_open_delimiter(self, text: str, is_partial: bool) -> bool:
        return is_partial and any(text.count(delimiter) % 2 for delimiter in "$`")

    def _buffer_text(self, text: str, is_partial: bool) -> None:
        """Emit the text now, unless a formula or phrase in it continues in the next chunk."""
        self._buffer += text if is_partial else text + "\n"
        length = len(self._buffer)
        if length < MAX_BUFFERED_PHRASE_LENGTH and self._has_open_delimiter(
            self._buffer, is_partial
        ):
            return
        is_scanned = length < MAX_BUFFERED_FORMULA_LENGTH and may_contain_formula(self._buffer)
        *previous, last = [None, *scan_paragraph(self._buffer)] if is_scanned else [None]
        if not (isinstance(last, Formula) and not last.is_closed and last.end == length):
            self._flush_buffer()
            return
        # The lines before the unclosed formula are final, and need not be scanned again.
        line_start = self._buffer.rfind("\n", 0, last.start) + 1
        head, tail = self._buffer[:line_start], self._buffer[line_start:]
        is_spanned = any(item and item.start < line_start < item.end for item in previous)
        if head and not is_spanned and not self._has_open_delimiter(head, is_partial=False):
            self._buffer = head
            self._flush_buffer()
            self._buffer = tail

    def _flush_buffer(self) -> None:
        if text := self._buffer:
            self._buffer = ""
            is_partial = not text.endswith("\n")
            text = text if is_partial else text.rstrip(" \t\n")
            self._events.append(InlineText(text, is_partial, self._heading_level))


def _merge_partial_lines(events: list[BlockEvent]) -> Iterator[BlockEvent]:
    fragments: list[InlineText | CodeLine] = []
    for event in events:
        if isinstance(event, InlineText | CodeLine):
            fragments.append(event)
            if event.is_partial:
                continue
        if fragments:
            text = "".join(fragment.text for fragment in fragments)
            yield replace(fragments[0], text=text, is_partial=False)
            fragments = []
        if not isinstance(event, InlineText | CodeLine):
            yield event
