"""Inline Markdown: markdown-it's inline rules, restricted so that no text is lost."""

import re
import string
from collections.abc import Callable
from functools import cache
from unicodedata import east_asian_width

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from mlxchat.markup.math_delimiters import MAX_NESTING, match_formula

_InlineRule = Callable[[StateInline, bool], bool]

_URL_SCHEME = r"(?i:https?://|mailto:)"
_LINK_START = re.compile(rf"!?\[(?:[^][]++|\[[^][]*+\])*+\]\(\s*+<?{_URL_SCHEME}")
_AUTOLINK_START = re.compile(f"<{_URL_SCHEME}")
_DUNDER_NAME = re.compile(r"__[a-z][a-z0-9]*+(?:_[a-z0-9]++)*+__")
_MULTIPLICATION = re.compile(r"(?<=[A-Za-z0-9)\]])\*++[A-Za-z0-9(]")
_GLOB_WILDCARD = re.compile(r"(?<=/)\*++(?:/|\.\w)|(?<=\w\.)\*(?![*\s.,;:)])|(?<=\()\*\)")
_HTML_LINE_BREAK = re.compile(r"<br ?/?> *", re.IGNORECASE)
_WORD_START = r"(?<![^\s(\[（“\"*\u3000-\u9fff\uff00-\uffef])"
# Delimiters on both sides of a phrase, as in \*not italic\*, or a blank such as \_\_\_.
_ESCAPED_DELIMITERS = re.compile(
    rf"{_WORD_START}(?:(?P<run>(?:\\[*_~`$]){{1,3}})[^\s\\][^\\\n]{{0,200}}(?<=\S)(?P=run)"
    r"|(?:\\_){2,})(?![A-Za-z0-9\\])"
)
_ESCAPED_PRICE = re.compile(rf"{_WORD_START}\\\$(?= ?\d|\\\()|(?<=\d[-–/])\\\$(?=\d)")
_ESCAPED_BLOCK_MARKER = re.compile(r"(?m)^\\[-+*#>](?=[# ])")
_ESCAPED_LIST_NUMBER = re.compile(r"(?m)^\d{1,9}\\[.)](?= )")


def parse_inline(text: str, is_table_cell: bool = False) -> list[Token]:
    """The tokens of a paragraph, heading or table cell."""
    parser = _get_parser()
    return parser.inline.parse(text, parser, {"is_table_cell": is_table_cell}, [])


@cache
def _get_parser() -> MarkdownIt:
    # markdown-it drops text beyond its own nesting limit, so ours must be reached first.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": MAX_NESTING + 8})
    parser.enable("strikethrough").disable(["entity", "html_inline"])
    ruler = parser.inline.ruler
    ruler.at("escape", _tokenize_backslash)
    ruler.before("escape", "math", _tokenize_math)
    ruler.at("backticks", _tokenize_code_span)
    ruler.at("link", _require_prefix(_LINK_START, rules_inline.link))
    ruler.at("image", _require_prefix(_LINK_START, rules_inline.image))
    ruler.at("autolink", _require_prefix(_AUTOLINK_START, rules_inline.autolink))
    ruler.at("emphasis", _adjust_flanking(rules_inline.emphasis.tokenize))
    ruler.at("strikethrough", _adjust_flanking(rules_inline.strikethrough.tokenize))
    ruler.before("emphasis", "dunder_name", _tokenize_dunder_name)
    ruler.push("cell_line_break", _tokenize_cell_line_break)
    parser.inline.ruler2.before("fragments_join", "limit_emphasis", _limit_emphasis_depth)
    return parser


def _require_prefix(prefix: re.Pattern[str], rule: _InlineRule) -> _InlineRule:
    """Only a web or mail URL makes a link, so `handlers[i](x)` and `<std::string>` stay text."""
    return lambda state, silent: bool(
        prefix.match(state.src, state.pos, state.posMax) and rule(state, silent)
    )


def _tokenize_backslash(state: StateInline, silent: bool) -> bool:
    """Escapes become `text_special` tokens, with their source in `markup`.

    CommonMark removes a backslash before any punctuation, which corrupts paths and regular
    expressions. Here one is removed only where the character would otherwise be markup.
    """
    text, start, end = state.src, state.pos, state.posMax
    if text[start] != "\\":
        return False
    if source := _match_escape(text, start, end, state.env.get("is_table_cell", False)):
        token_type, content = "text_special", source.replace("\\", "")
    else:
        # The next character stays literal too, unless it closes bold text, as in **C:\Temp\**.
        is_pair = start + 1 < end and text[start + 1] in string.punctuation
        is_pair = is_pair and not text.startswith("**", start + 1)
        token_type, source = "text", text[start : start + 1 + is_pair]
        content = source
    state.pos += len(source)
    if not silent:
        token = state.push(token_type, "", 0)
        token.content, token.markup = content, source
    return True


def _match_escape(text: str, start: int, end: int, is_table_cell: bool) -> str:
    if is_table_cell and text.startswith("\\|", start, end):
        return "\\|"
    for pattern in (_ESCAPED_DELIMITERS, _ESCAPED_PRICE, _ESCAPED_BLOCK_MARKER):
        if match := pattern.match(text, start, end):
            return match[0]
    number = _ESCAPED_LIST_NUMBER.search(text, max(0, start - 9), min(end, start + 3))
    return text[start : start + 2] if number and number.end() == start + 2 else ""


def _tokenize_math(state: StateInline, silent: bool) -> bool:
    """A formula's token has the LaTeX in `content`, and the delimited source in `markup`."""
    text, start = state.src, state.pos
    if text[start] not in "\\$" or not (formula := match_formula(text, start, state.posMax)):
        return False
    state.pos = formula.end
    if silent:
        return True
    source = text[start : formula.end]
    if formula.is_closed:
        token = state.push("math_display" if formula.is_display else "math_inline", "math", 0)
        token.content, token.markup = formula.latex, source
        return True
    for index, line in enumerate(source.split("\n")):
        if index:
            state.push("softbreak", "br", 0)
        state.push("text", "", 0).content = line
    return True


def _tokenize_code_span(state: StateInline, silent: bool) -> bool:
    token_count = len(state.tokens)
    is_matched = rules_inline.backtick(state, silent)
    if state.env["is_table_cell"] and len(state.tokens) > token_count:
        state.tokens[-1].content = state.tokens[-1].content.replace("\\|", "|")
    return is_matched


def _tokenize_dunder_name(state: StateInline, silent: bool) -> bool:
    """`__init__` keeps its underscores."""
    if match := _DUNDER_NAME.match(state.src, state.pos, state.posMax):
        if not silent:
            state.push("text", "", 0).content = match[0]
        state.pos = match.end()
    return bool(match)


def _tokenize_cell_line_break(state: StateInline, silent: bool) -> bool:
    """`<br>` is the only way to write a line break in a table cell. Elsewhere it is text."""
    match = state.env["is_table_cell"] and _HTML_LINE_BREAK.match(
        state.src, state.pos, state.posMax
    )
    if match:
        if not silent:
            state.push("hardbreak", "br", 0)
        state.pos = match.end()
    return bool(match)


def _adjust_flanking(rule: _InlineRule) -> _InlineRule:
    """Chinese has no spaces around emphasis, and the stars of `2*3*4` and `a/*.py` are literal."""

    def tokenize(state: StateInline, silent: bool) -> bool:
        text, start, delimiter_count = state.src, state.pos, len(state.delimiters)
        if not rule(state, silent):
            return False
        before, after = text[start - 1 : start] or " ", text[state.pos : state.pos + 1] or " "
        is_beside_chinese = text[start] != "_" and any(map(_is_chinese, before + after))
        is_multiplication = _MULTIPLICATION.match(text, start)
        is_wildcard = _GLOB_WILDCARD.match(text, start)
        for delimiter in state.delimiters[delimiter_count:]:
            if is_beside_chinese:
                delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
            elif is_multiplication:
                delimiter.open, delimiter.close = False, delimiter.close and delimiter.length > 1
            elif is_wildcard:
                delimiter.open = delimiter.close = False
        return True

    return tokenize


def _is_chinese(character: str) -> bool:
    return east_asian_width(character) in "WF" or character in "“”‘’…"


def _limit_emphasis_depth(state: StateInline) -> None:
    depth = 0
    for token in state.tokens:
        if token.tag in ("em", "strong", "s"):
            depth += token.nesting
            if depth + (token.nesting < 0) > MAX_NESTING:
                token.type, token.tag, token.nesting = "text", "", 0
                token.content, token.markup = token.markup, ""
