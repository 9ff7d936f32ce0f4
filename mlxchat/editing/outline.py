"""Divides source code into statements and definitions, by its brackets and indentation.

Pygments marks the strings and comments, so one set of rules serves every language.
"""

import enum
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from pygments.token import Comment, String, is_token_subtype

from mlxchat.editing.indentation import get_indent
from mlxchat.markup.lexers import find_lexer

_MAX_DEPTH = 8
_MAX_HEADER_LENGTH = 300
_DATA_LANGUAGES = {"text", "markdown", "restructuredtext", "tex", "html", "xml", "json", "yaml"}
_DATA_LANGUAGES |= {"toml", "ini", "sql", "docker", "make", "properties"}
_STYLESHEET_LANGUAGES = "css", "scss", "less"

_NOT_NEWLINE = re.compile(r"[^\n]")
_CONTINUATION = re.compile(
    r"[{})\]]|(else|elif|elsif|elseif|except|finally|catch|rescue|ensure|where|end|fi|done|esac)\b"
    r"(?!\s*=)"
)
_DECORATOR = re.compile(r"@[\w.]+\s*(\(.*)?$|#\[|\[[A-Z].*\]$|template\s*<.*>$")
_SINGLE_LINE = re.compile(r"#(?!\[)|(public|private|protected)\s*:$")
_IMPORT = re.compile(
    r"(import|use|using|require|require_relative|#\s*include)\b(?!\s*=)|from\s+\S+\s+import\b"
    r"|(const|let|var)\s.*=\s*require\("
)
_MODIFIERS = r"(?:[@a-z]\w*(?:\([\w ]*\))?\s+){0,6}?"
_KEYWORD_FUNCTION = re.compile(
    rf"{_MODIFIERS}(?:defp?|function|func|fn|fun|sub)\b\s*\*?\s*"
    r"(?:\(\s*(?:\w+\s+)?\*?(?P<receiver>\w+)[^)]*\)\s*)?(?:<[^>]*>\s*)?"
    r"(?P<name>[\w$]+(?:[.:-][\w$]+)*[?!]?)(?=\s*(?:[(<\[{:=]|do\b|[a-z]|$))"
)
_TYPE = re.compile(
    rf"{_MODIFIERS}(?:enum\s+class|class|struct|enum|interface|trait|module|defmodule|object|type"
    r"|protocol|namespace|record|union)\s+(?P<name>[\w$.]+)(?![\w$.]|[\s*&]+\w+\s*[(=])"
)
_MACRO = re.compile(r"#\s*define\s+(?P<name>\w+)")
_EXTENSION = re.compile(r"(?P<name>(?:impl|extension)\b[^{]*)")
_C_FUNCTION = re.compile(r"[^=(]*?(?P<name>[\w$~]+(?:::~?\w+)*)\s*(?:<[^<>()]*>\s*)?\(")
_CONTROL_KEYWORD = re.compile(
    r"(if|else|for|foreach|while|switch|match|when|catch|try|do|return|with|new|await|guard"
    r"|function|func|go|defer|synchronized|lock)\b"
)
_VARIABLE = re.compile(
    r"(?:[\w<>\[\]]+\s+){0,5}?(?P<name>[\w$.]+)\s*(?::[^=]+?)?(?::?=|<-)(?!=)\s*(?P<value>.*)"
)
_FUNCTION_VALUE = re.compile(r"(async\s*)?(function\b|(\([^()]*\)|\w+)[^=()]*=>)|use\w+\(.*=>")


class Kind(enum.Enum):
    FUNCTION = enum.auto()
    TYPE = enum.auto()
    VARIABLE = enum.auto()
    IMPORT = enum.auto()
    OTHER = enum.auto()


@dataclass(eq=False)
class Unit:
    """A statement or a definition. The fields are line indices."""

    start: int  # of the comments directly above it
    code_start: int  # of its decorators
    header: int
    end: int
    kind: Kind = Kind.OTHER
    name: str = ""
    children: list["Unit"] = field(default_factory=list)

    @property
    def is_definition(self) -> bool:
        return self.kind in (Kind.FUNCTION, Kind.TYPE)


class Outline:
    def __init__(self, lines: Sequence[str], language: str) -> None:
        """It has no units if `language` is unknown or is not a programming language."""
        self.lines, self.language = lines, language
        self.code, self._string_line_indices = _mask_lines(lines, language)
        self._depth_changes = [
            sum(map(line.count, "([{")) - sum(map(line.count, ")]}")) for line in self.code
        ]
        self.units = self._parse_units(0, len(self.code), 0)

    @property
    def is_fragment(self) -> bool:
        """Whether the text begins or ends inside a statement, as an excerpt may."""
        indices = [index for index, code in enumerate(self.code) if code]
        if not indices:
            return False
        indents = [len(get_indent(self.lines[index])) for index in indices]
        depths = list(accumulate(self._depth_changes))
        is_open = (
            self.code[indices[-1]].endswith(":") or len(self.code) in self._string_line_indices
        )
        return is_open or depths[-1] != 0 or min(depths) < 0 or indents[0] > min(indents)

    def iterate_units(self, units: Sequence[Unit] | None = None) -> Iterator[Unit]:
        for unit in self.units if units is None else units:
            yield unit
            yield from self.iterate_units(unit.children)

    def get_stripped_lines(self, unit: Unit) -> list[str]:
        return [text for line in self.lines[unit.header : unit.end] if (text := line.strip())]

    def _parse_units(self, start: int, end: int, depth: int) -> list[Unit]:
        units: list[Unit] = []
        index = start
        while index < end:
            if not self.code[index]:
                index += 1
                continue
            first = code_start = header = index
            while first > (units[-1].end if units else start) and self.lines[first - 1].strip():
                first -= 1
            index, is_closed = self._find_end(header, end)
            while _DECORATOR.match(self.code[header]) and index < end and self.code[index]:
                header = index
                index, is_closed = self._find_end(header, end)
            units.append(unit := Unit(first, code_start, header, index))
            if is_closed:
                unit.kind, unit.name = self._classify_unit(unit)
            if depth < _MAX_DEPTH and index - header > 1:
                unit.children = self._parse_units(*self._find_body(unit), depth + 1)
        return units

    def _find_end(self, header: int, limit: int) -> tuple[int, bool]:
        """The index after the unit, and whether its brackets agree with its indentation."""
        if _SINGLE_LINE.match(self.code[header]) and not self.code[header].endswith("\\"):
            return header + 1, True
        indent, end = len(get_indent(self.lines[header])), header + 1
        depth, is_consistent = max(0, self._depth_changes[header]), True
        for index in range(header + 1, limit):
            line, code = self.lines[index], self.code[index]
            extra_indent = len(get_indent(line)) - indent
            if (
                index in self._string_line_indices
                or (line.strip() and (depth or extra_indent > 0))
                or (code and extra_indent == 0 and _CONTINUATION.match(code))
            ):
                end = index + 1
            elif code:
                break
            was_open, depth = depth > 0, max(0, depth + self._depth_changes[index])
            if was_open and not depth and code.startswith("}") and extra_indent < 0:
                is_consistent = False
        return end, is_consistent and not depth

    def _find_body(self, unit: Unit) -> tuple[int, int]:
        indices = range(unit.header, unit.end)
        opening = next((i for i in indices if self.code[i].endswith(("{", ":"))), unit.header)
        if opening > unit.header + 1 and not any(self._depth_changes[unit.header : opening]):
            opening = unit.header  # that is a later statement of a body without braces
        last = unit.end - 1
        is_closer = get_indent(self.lines[last]) == get_indent(self.lines[unit.header])
        return opening + 1, last if is_closer else unit.end

    def _classify_unit(self, unit: Unit) -> tuple[Kind, str]:
        header = self.code[unit.header][:_MAX_HEADER_LENGTH]
        has_braces = self.code[unit.end - 1].rstrip(";,").endswith("}")
        if self.language in _STYLESHEET_LANGUAGES:
            selector = self.lines[unit.header].partition("{")[0].strip()
            kind = Kind.TYPE if header.startswith("@") else Kind.FUNCTION
            return (kind, selector) if has_braces else (Kind.OTHER, "")
        if _IMPORT.match(header):
            return Kind.IMPORT, ""
        if match := _MACRO.match(header):
            return Kind.VARIABLE, match["name"]
        if match := _KEYWORD_FUNCTION.match(header):
            return Kind.FUNCTION, ".".join(filter(None, match.group("receiver", "name")))
        if match := _TYPE.match(header) or _EXTENSION.match(header):
            return Kind.TYPE, match["name"].strip()
        if _CONTROL_KEYWORD.match(header):
            return Kind.OTHER, ""
        if has_braces and (match := _C_FUNCTION.match(header)):
            return Kind.FUNCTION, match["name"]
        if match := _VARIABLE.match(header):
            is_function = _FUNCTION_VALUE.match(match["value"])
            return Kind.FUNCTION if is_function else Kind.VARIABLE, match["name"]
        return Kind.OTHER, ""


def _mask_lines(lines: Sequence[str], language: str) -> tuple[list[str], set[int]]:
    """The stripped lines without comments and with strings as quotes, and those inside a string."""
    if language in _DATA_LANGUAGES or not (lexer := find_lexer(language)):
        return [], set()
    pieces, string_line_indices, line_index = [], set[int](), 0
    for _, token_type, text in lexer.get_tokens_unprocessed("\n".join(lines) + "\n"):
        newline_count = text.count("\n")
        is_doc_comment = is_token_subtype(token_type, String.Doc) and not text.startswith(
            ('"', "'")
        )  # Rust's
        if is_doc_comment or (
            is_token_subtype(token_type, Comment) and "Preproc" not in token_type[-1]
        ):
            text = "\n" * newline_count
        elif is_token_subtype(token_type, String):
            text = _NOT_NEWLINE.sub('"', text)
            string_line_indices.update(range(line_index + 1, line_index + newline_count + 1))
        pieces.append(text)
        line_index += newline_count
    code = [line.strip() for line in "".join(pieces).split("\n")[:-1]]
    return (code, string_line_indices) if len(code) == len(lines) else ([], set())
