"""A parser for server-sent events.

A standard parser ignores unknown fields, but servers report failures that way: llama-server in an
`error:` line, and some gateways in a bare JSON object. Both become events of type "error".
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_EVENT_CHARACTERS = 2**20

_LINE_BREAK = re.compile(r"\r\n|\r|\n")


class EventTooLargeError(Exception):
    pass


class ServerSentEvent(NamedTuple):
    type: str
    data: str


class EventParser:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._line_parts: list[str] = []
        self._data_lines: list[str] = []
        self._event_type = ""
        self._event_size = 0
        self._ended_with_cr = False

    def feed(self, chunk: bytes) -> Iterator[ServerSentEvent]:
        if not (text := self._decoder.decode(chunk)):
            return
        is_split_crlf = self._ended_with_cr and text.startswith("\n")
        self._ended_with_cr = text.endswith("\r")
        *line_ends, remainder = _LINE_BREAK.split(text[is_split_crlf:])
        for line_end in line_ends:
            self._append(line_end)
            if event := self._parse_line():
                yield event
        self._append(remainder)

    def finish(self) -> Iterator[ServerSentEvent]:
        """The last event, if the stream ended with a complete line but no blank line."""
        if "".join(self._line_parts).startswith(("error:", "{")):
            self._parse_line()
        if event := self._dispatch():
            yield event

    def _append(self, text: str) -> None:
        self._line_parts.append(text)
        self._event_size += len(text)
        if self._event_size > MAX_EVENT_CHARACTERS:
            raise EventTooLargeError

    def _parse_line(self) -> ServerSentEvent | None:
        line, self._line_parts = "".join(self._line_parts), []
        if not line:
            return self._dispatch()
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if field == "data":
            if self._event_type != "error" or value != "[DONE]":
                self._data_lines.append(value)
        elif field == "event":
            self._event_type = value
        elif field == "error" or line.startswith("{"):
            self._event_type, self._data_lines = "error", [value if field == "error" else line]
        else:
            self._event_size -= len(line)
        return None

    def _dispatch(self) -> ServerSentEvent | None:
        event = ServerSentEvent(self._event_type or "message", "\n".join(self._data_lines))
        self._event_type, self._data_lines, self._event_size = "", [], 0
        return event if event.data or event.type == "error" else None
