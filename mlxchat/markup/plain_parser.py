"""Plain text with formulas: reasoning and user messages. Fences only protect their contents."""

import re

from mlxchat.markup.block_events import BlankLine, CodeLine
from mlxchat.markup.fences import FENCE, is_closing_fence
from mlxchat.markup.incremental_parser import IncrementalParser

_CONTAINER_PREFIX = re.compile(r"\A[ \t>]*(?:(?:[-+*]|\d{1,9}[.)]) )?")


class PlainTextParser(IncrementalParser):
    """Emits InlineText, BlankLine, and a CodeLine for each line of a fenced block or its fences."""

    def __init__(self) -> None:
        super().__init__()
        self._fence = ""

    def _parse_chunk(self, text: str, is_partial: bool) -> None:
        is_whole_line = not self._is_mid_line and not is_partial
        self._is_mid_line = is_partial
        content = _CONTAINER_PREFIX.sub("", text) if is_whole_line else ""
        if self._fence:
            self._events.append(CodeLine(text, is_partial))
            if is_closing_fence(content, self._fence):
                self._fence = ""
        elif opening := FENCE.match(content):
            self._flush_buffer()
            self._fence = opening["fence"]
            self._events.append(CodeLine(text))
        elif is_whole_line and not text.strip(" \t"):
            self._flush_buffer()
            self._events.append(BlankLine())
        else:
            self._buffer_text(text, is_partial)
