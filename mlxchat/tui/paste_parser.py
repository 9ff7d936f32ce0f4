"""Reads a paste in bulk. Textual's parser takes several microseconds for each character."""

import re
from collections.abc import Iterable, Iterator

from textual import events
from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.message import Message

_MAX_SEQUENCE_LENGTH = 40  # Textual abandons a longer escape sequence
# One read of so much text is a paste from a terminal that does not bracket it.
_TEXT_BLOCK = re.compile(r"[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]{256,}")


class PasteParser(XTermParser):
    def __init__(self, debug: bool = False) -> None:
        super().__init__(debug)
        self._chunks: list[str] | None = None  # of the open bracketed paste
        self._tail = ""  # the previous input, in which a marker or a sequence may have begun

    def feed(self, data: str) -> Iterable[Message]:
        if not data:
            yield from super().feed(data)
        while data:
            is_in_paste = self._chunks is not None
            marker = BRACKETED_PASTE_END if is_in_paste else BRACKETED_PASTE_START
            index = (self._tail + data).find(marker)
            end = len(data) if index < 0 else index + len(marker) - len(self._tail)
            text, data = data[:end], data[end:]
            if self._chunks is None:
                yield from self._parse_keys(text)
            else:
                self._chunks.append(text)
            self._tail = (self._tail + text)[-_MAX_SEQUENCE_LENGTH:] if index < 0 else ""
            if index >= 0:
                yield from self._toggle_paste()

    def _toggle_paste(self) -> Iterator[Message]:
        if self._chunks is None:
            self._chunks = []
            list(super().feed(BRACKETED_PASTE_END))  # Textual has read the start marker
        else:
            text, self._chunks = "".join(self._chunks), None
            yield events.Paste(text.removesuffix(BRACKETED_PASTE_END).replace("\0", ""))

    def _parse_keys(self, data: str) -> Iterator[Message]:
        """A block of text becomes one key with a long `character`, as a burst does."""
        text = data.strip("\r\n")  # half of a CRLF may be in another read
        if "\x1b" in self._tail or not text or not _TEXT_BLOCK.fullmatch(data):
            yield from super().feed(data)
            return
        before, _, after = data.partition(text)
        yield from super().feed(before) if before else ()
        yield events.Key("space", text.replace("\r\n", "\n").replace("\r", "\n"))
        yield from super().feed(after) if after else ()
