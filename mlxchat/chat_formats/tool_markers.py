"""Tool call markers: R1's spellings, a streaming scanner, and escaping."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Literal

from mlxchat.core.request import ApiMessage

CALLS_BEGIN, CALLS_END = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
CALL_BEGIN, CALL_END = "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"
OUTPUTS_BEGIN, OUTPUTS_END = "<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>"
OUTPUT_BEGIN, OUTPUT_END = "<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>"
SEPARATOR = "<｜tool▁sep｜>"
R1_CALL_MARKERS = (CALLS_BEGIN, CALL_BEGIN, SEPARATOR, CALL_END, CALLS_END)

MarkerKind = Literal["text", "begin", "separator", "end", "result"]

_KINDS_BY_MARKER: dict[str, MarkerKind] = {
    **dict.fromkeys([CALLS_BEGIN, CALL_BEGIN, "<｜tool▁calls｜>", "<｜tool▁call｜>"], "begin"),
    SEPARATOR: "separator",
    **dict.fromkeys([CALL_END, CALLS_END], "end"),
    **dict.fromkeys([OUTPUTS_BEGIN, OUTPUTS_END, OUTPUT_BEGIN, OUTPUT_END], "result"),
}
_CHARACTER_VARIANTS = {"｜": ("｜", "|"), "▁": ("▁", "_", "\\_", " ")}
# The first character of a call marker of any known family, since a server's may be unknown.
_MARKER_START = re.compile(r"<(?=[|｜]tool|/?(?:seed:)?tool_call\|?>)|\[(?=TOOL_CALLS\])")


@cache
def get_r1_spellings() -> dict[str, MarkerKind]:
    """Each marker is several ordinary tokens, so models misspell its non-ASCII characters."""
    return {
        "".join(characters): kind
        for marker, kind in _KINDS_BY_MARKER.items()
        for characters in product(*(_CHARACTER_VARIANTS.get(char, char) for char in marker))
    }


def escape_tool_markers(
    messages: list[ApiMessage], extra_markers: Iterable[str] = ()
) -> list[ApiMessage]:
    """Escape user and tool messages, so that a call that the model quotes from one cannot run."""
    markers = tuple(extra_markers)
    return [
        message | {"content": escape_text(message["content"], markers)}
        if message["role"] in ("user", "tool")
        else message
        for message in messages
    ]


def escape_text(text: str, extra_markers: Iterable[str] = ()) -> str:
    """`text` with a middle dot after the first character of each marker."""
    for marker in filter(None, extra_markers):
        text = text.replace(marker, f"{marker[0]}·{marker[1:]}")
    return _MARKER_START.sub(r"\g<0>·", text)


@cache
def _list_prefixes(markers: tuple[str, ...]) -> frozenset[str]:
    return frozenset(marker[:length] for marker in markers for length in range(len(marker)))


class MarkerScanner:
    """Splits a stream into whole markers and single characters, whatever its chunks are."""

    def __init__(self, markers: Mapping[str, MarkerKind]) -> None:
        self._markers = markers
        self._prefixes = _list_prefixes(tuple(markers))
        self._buffer = ""

    def feed(self, text: str) -> Iterator[tuple[MarkerKind, str]]:
        for character in text:
            self._buffer += character
            while self._buffer not in self._prefixes:
                kind = self._markers.get(self._buffer, "text")
                length = 1 if kind == "text" else len(self._buffer)
                piece, self._buffer = self._buffer[:length], self._buffer[length:]
                yield kind, piece

    def finish(self) -> list[tuple[MarkerKind, str]]:
        """The characters that were buffered as a possible marker."""
        text, self._buffer = self._buffer, ""
        return [("text", character) for character in text]
