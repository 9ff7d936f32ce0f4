"""DeepSeek-R1's calls, with the mistakes of models that were not trained to write them."""

import re

from mlxchat.chat_formats.calls.json_calls import parse_envelopes
from mlxchat.chat_formats.calls.syntax import UNREADABLE
from mlxchat.chat_formats.tool_markers import MarkerKind

_MAX_HEADER_LENGTH = 300
_HEADER = re.compile(
    r"\s*(?:function(?![\w./-]))?[\s:]*[`\"']?(?P<name>[\w./-]+)(?:[`\"'](?!`))?[\s:]*"
    r"(?:```(?i:json)?\s*)?"
    r"|\s*(?:```(?i:json)?\s*)?"
)


class R1Call:
    """One call: a header with the name, then arguments that end at their closing brace."""

    def __init__(self) -> None:
        self._header = ""
        self._has_separator = False
        self._arguments: list[str] = []
        self._depth = 0
        self._in_string = self._after_backslash = self._string_has_newline = False

    def consume_piece(self, kind: MarkerKind, piece: str) -> bool:
        """Consume `piece`. False if the call ended before it."""
        # A string that has a raw newline probably lacks its closing quote.
        if kind != "text" and self._in_string and not self._string_has_newline:
            return all(map(self._add_argument_character, piece))
        if kind == "text":
            return (
                self._add_argument_character(piece)
                if self._arguments
                else self._add_header_character(piece)
            )
        if self._arguments:
            return False
        if kind == "separator":
            self._header += " "
            self._has_separator = True
            return len(self._header) <= _MAX_HEADER_LENGTH
        return kind == "begin" and not self._header.strip()

    def _add_header_character(self, character: str) -> bool:
        if character == "{" and not self._split_header()[1]:
            return self._add_argument_character(character)
        self._header += character
        return len(self._header) <= _MAX_HEADER_LENGTH

    def _add_argument_character(self, character: str) -> bool:
        if self._in_string:
            self._in_string = self._after_backslash or character != '"'
            self._after_backslash = not self._after_backslash and character == "\\"
            self._string_has_newline = self._in_string and (
                self._string_has_newline or character == "\n"
            )
        elif character == "`":
            return False
        elif character in "{}":
            self._depth += 1 if character == "{" else -1
        elif self._arguments and self._depth == 0 and not character.isspace():
            if character not in ",]":
                return False
            # The object closed too early. Running its first half would be a different call.
            self._depth = 1
        else:
            self._in_string = character == '"'
        self._arguments.append(character)
        return True

    def _split_header(self) -> tuple[str, str]:
        """The name, and any unexpected text between it and the arguments."""
        match = _HEADER.match(self._header)
        assert match
        name = match["name"] or ""
        return "" if name == "function" else name, self._header[match.end() :]

    def parse_calls(self, has_end_marker: bool) -> list[tuple[str, str]]:
        """The name and arguments; nothing if the marker was only mentioned in prose."""
        name, extra_text = self._split_header()
        arguments = "".join(self._arguments).strip()
        if not name and (calls := parse_envelopes(arguments)):
            return calls
        if (
            self._has_separator
            or arguments
            or (has_end_marker and name and not extra_text.strip("` \n"))
        ):
            return [
                (name or UNREADABLE, arguments or extra_text.partition("```")[0].strip() or "{}")
            ]
        return []
