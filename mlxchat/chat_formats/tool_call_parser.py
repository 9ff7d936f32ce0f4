"""Parses tool calls out of a streamed answer."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mlxchat.chat_formats.tool_markers import MarkerKind, MarkerScanner, get_r1_spellings
from mlxchat.core.chat import ToolCall, generate_id
from mlxchat.core.request import ToolSpec

MAX_CALLS = 16  # per round; a looping model would generate calls indefinitely
UNREADABLE = "(unreadable)"  # the name of a call whose name cannot be parsed

_MAX_HEADER_LENGTH = 300
_HEADER = re.compile(
    r"\s*(?:function(?![\w./-]))?[\s:]*[`\"']?(?P<name>[\w./-]+)(?:[`\"'](?!`))?[\s:]*"
    r"(?:```(?i:json)?\s*)?"
    r"|\s*(?:```(?i:json)?\s*)?"
)
# Distinguishes a malformed call from a marker that is mentioned in prose.
_CALL_BODY = re.compile(r"\s*[{\[<]|[\w.:-]+(?: ?[\[<]|\{)")


@dataclass(frozen=True)
class ToolSyntax:
    """How a model that was trained to call tools writes a call."""

    start: str
    end: str  # empty if the calls run to the end of the reply
    # Takes the text between the markers and the tools. A string names a module of
    # mlx_lm.tool_parsers, which the engine resolves at load.
    parse: Callable[..., Any] | str
    name_prefix: str = ""  # between `start` and the function's name
    name_suffix: str = ""
    ignored_pattern: str = ""  # a regex for text to remove before parsing

    def render_prefix(self, name: str | None) -> str:
        """The start of a call to the tool `name`, or to a tool of the model's choice."""
        return self.start + self.name_prefix + (name + self.name_suffix if name else "")


class ToolCallParser:
    """Takes the answer and never the reasoning, so that a call drafted there cannot run.

    Once `complete`, further text is ignored: it could only be a fabricated result.
    """

    def __init__(self, syntax: ToolSyntax | None = None, tools: Sequence[ToolSpec] = ()) -> None:
        self.complete = False
        self._syntax, self._tools = syntax, tools
        markers = get_r1_spellings()
        if syntax:
            markers = {syntax.end: "end", syntax.start: "begin"}
            markers.pop("", None)
        self._scanner = MarkerScanner(markers)
        self._calls: list[ToolCall] = []
        self._current_call: _R1Call | _DelimitedCall | None = None
        self._buffer: list[str] = []  # may be a call, or the whitespace before one
        self._output: list[str] = []
        self._text_after_call = ""  # without whitespace and fences

    @property
    def has_call(self) -> bool:
        """Whether a call has started."""
        return bool(self._current_call or self._calls)

    def feed(self, text: str) -> str:
        """The text that is now certainly not part of a call."""
        for kind, piece in self._scanner.feed(text):
            if not self.complete:
                self._consume_piece(kind, piece)
        output, self._output = "".join(self._output), []
        return output

    def finish(self) -> tuple[str, list[ToolCall]]:
        """The buffered text, and the calls."""
        rest = self._scanner.finish()
        if self._current_call and not self.complete:
            self._close_call(has_end_marker=False)
        text = "" if self._calls else "".join([*self._output, *self._buffer, rest])
        self._output, self._buffer = [], []
        return text, self._calls[:MAX_CALLS]

    def _consume_piece(self, kind: MarkerKind, piece: str) -> None:
        if self._current_call and not self._current_call.consume_piece(kind, piece):
            self._close_call(has_end_marker=kind in ("end", "end_all"))
        self._buffer.append(piece)
        if self._current_call or self.complete:
            return
        if kind == "begin" or (kind == "separator" and self._calls):
            self._current_call = (
                _DelimitedCall(self._syntax, self._tools) if self._syntax else _R1Call()
            )
            self._current_call.consume_piece(kind, piece)
            self._text_after_call = ""
        elif not self._calls:
            if not piece.isspace():
                self._flush_buffer()
        elif kind != "end" and not piece.isspace() and piece != "`":
            # The next call may lack its opening marker. Anything else ends the calls.
            self._text_after_call += piece
            self.complete = not "function".startswith(self._text_after_call)

    def _close_call(self, has_end_marker: bool) -> None:
        assert self._current_call
        parsed_calls, self._current_call = self._current_call.parse_calls(has_end_marker), None
        self._calls += [
            ToolCall(generate_id(), name, arguments) for name, arguments in parsed_calls
        ]
        if self._calls:
            self.complete = not parsed_calls or len(self._calls) >= MAX_CALLS
        else:
            self._flush_buffer()

    def _flush_buffer(self) -> None:
        self._output += self._buffer
        self._buffer = []


class _R1Call:
    """One call: a header with the name, then arguments that end at their closing brace."""

    def __init__(self) -> None:
        self._header = ""
        self._has_separator = False
        self._arguments: list[str] = []
        self._depth = 0
        self._in_string = self._after_backslash = False

    def consume_piece(self, kind: MarkerKind, piece: str) -> bool:
        """Consume `piece`. False if the call ended before it."""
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
        if arguments and not name:
            with suppress(ValueError, KeyError, RecursionError):
                return [_get_name_and_arguments(json.loads(arguments))]
        if (
            self._has_separator
            or arguments
            or (has_end_marker and name and not extra_text.strip("` \n"))
        ):
            return [
                (name or UNREADABLE, arguments or extra_text.partition("```")[0].strip() or "{}")
            ]
        return []


class _DelimitedCall:
    """The text between the markers of a ToolSyntax."""

    def __init__(self, syntax: ToolSyntax, tools: Sequence[ToolSpec]) -> None:
        self._syntax, self._tools = syntax, tools
        self._body: list[str] = []

    def consume_piece(self, kind: MarkerKind, piece: str) -> bool:
        if kind == "text":
            self._body.append(piece)
        return kind == "text"

    def parse_calls(self, has_end_marker: bool) -> list[tuple[str, str]]:
        body = "".join(self._body)
        parse = self._syntax.parse
        assert callable(parse), f"the tool parser {parse!r} was not resolved"
        try:
            text = re.sub(self._syntax.ignored_pattern, "", body)
            parsed = parse(text, [tool.to_openai() for tool in self._tools])
            records = parsed if isinstance(parsed, list) else [parsed]
            calls = list(map(_get_name_and_arguments, records))
        except Exception:  # the parsers raise different exception types
            calls = [(UNREADABLE, body.strip())]
        # Some parsers accept any text, even the prose after a marker that was only mentioned.
        tool_names = {tool.name for tool in self._tools}
        names_a_tool = any(name in tool_names for name, _ in calls)
        return calls if has_end_marker or names_a_tool or _CALL_BODY.match(body) else []


def _get_name_and_arguments(call: dict[str, Any]) -> tuple[str, str]:
    arguments = call.get("arguments", call.get("parameters", {}))
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return str(call["name"]), arguments
