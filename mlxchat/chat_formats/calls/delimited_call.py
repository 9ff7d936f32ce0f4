"""Finds the end of a call in a ToolSyntax, whose arguments may contain its markers."""

import re
from collections.abc import Sequence

from mlxchat.chat_formats.calls.syntax import NAME_PATTERN, ParsedCalls, ToolSyntax
from mlxchat.chat_formats.tool_markers import MarkerKind
from mlxchat.core.request import ToolSpec

_MAX_HEADER_LENGTH = 300
_MAX_FAILED_PARSES = 64  # each costs a pass over the call
_LOOKBEHIND_PIECES = 24
# How the text before an end marker ends, in a well-formed call with arguments.
_CALL_END = re.compile(r"(?:</function>|</arg_value>|[}\]])\s*\Z")
_HEADER = re.compile(rf"\s*(?:{NAME_PATTERN}\s*)?")


class DelimitedCall:
    def __init__(self, syntax: ToolSyntax, tools: Sequence[ToolSpec]) -> None:
        self.syntax, self._tools = syntax, tools
        self.is_call: bool | None = None  # False once the start marker is known to be in prose
        self._is_finished = False
        self._pieces: list[str] = []
        self._marker_indices: list[int] = []

    def consume_piece(self, kind: MarkerKind, piece: str) -> ParsedCalls | None:
        """The calls, if the text so far is complete. A later end marker may complete it again."""
        if self.is_call is None:
            self.is_call = self._classify_header(kind, piece)
        parsed = None
        if self.is_call and not self._is_finished and piece in (self.syntax.start, self.syntax.end):
            is_within_limit = len(self._marker_indices) < _MAX_FAILED_PARSES
            if is_within_limit:
                self._marker_indices.append(len(self._pieces))
            may_end = is_within_limit or _CALL_END.search(
                "".join(self._pieces[-_LOOKBEHIND_PIECES:])
            )
            if may_end and piece == (self.syntax.end or self.syntax.start):
                parsed = self._parse(len(self._pieces), is_lenient=False)
        self._pieces.append(piece)
        return _append_text(parsed, "" if self.syntax.end else piece)

    def finish(self) -> ParsedCalls | None:
        """The calls in text that no end marker has completed."""
        if self.is_call is None:
            self.is_call = self._classify_header("end", "")
        if not self.is_call:
            return None
        self._is_finished = True
        if parsed := self._parse(len(self._pieces), is_lenient=False):
            return parsed
        for index in [*self._marker_indices, len(self._pieces)]:
            if parsed := self._parse(index, is_lenient=True):
                following = "".join(self._pieces[index:]).removeprefix(self.syntax.end)
                return _append_text(parsed, following)
        return None

    def _parse(self, piece_count: int, is_lenient: bool) -> ParsedCalls | None:
        return self.syntax.parse("".join(self._pieces[:piece_count]), self._tools, is_lenient)

    def _classify_header(self, kind: MarkerKind, piece: str) -> bool | None:
        """Whether a call follows the start marker; None while there is at most one word."""
        header = "".join(self._pieces)
        if kind == "text" and _HEADER.fullmatch(header + piece):
            return None if len(header) < _MAX_HEADER_LENGTH else False
        name = header.strip()
        if kind == "text" and piece not in "{[<":
            return False
        if not name:
            return kind == "text"
        is_offered = any(tool.name == name.removeprefix("call:") for tool in self._tools)
        return is_offered or (kind == "text" and " " not in header)


def _append_text(parsed: ParsedCalls | None, text: str) -> ParsedCalls | None:
    return parsed and ParsedCalls(parsed.calls, parsed.remainder + text)
