"""Inline Markdown: markdown-it's inline rules, restricted so that no text is lost."""

import re
from collections.abc import Callable
from functools import cache
from unicodedata import east_asian_width

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from mlxchat.markup.escapes import tokenize_backslash
from mlxchat.markup.math_delimiters import MAX_NESTING
from mlxchat.markup.math_plugin import tokenize_math

_InlineRule = Callable[[StateInline, bool], bool]

_URL_SCHEME = r"(?i:https?://|mailto:)"
_LINK_START = re.compile(rf"!?\[(?:[^][]++|\[[^][]*+\])*+\]\(\s*+<?{_URL_SCHEME}")
_AUTOLINK_START = re.compile(f"<{_URL_SCHEME}")
_DUNDER_NAME = re.compile(r"__[a-z][a-z0-9]*+(?:_[a-z0-9]++)*+__")
_MULTIPLICATION = re.compile(r"(?<=[A-Za-z0-9)\]])\*++[A-Za-z0-9(]")
_GLOB_WILDCARD = re.compile(r"(?<=/)\*++(?:/|\.\w)|(?<=\w\.)\*(?![*\s.,;:)])|(?<=\()\*\)")
_HTML_LINE_BREAK = re.compile(r"<br ?/?> *", re.IGNORECASE)


def parse_inline(text: str, is_table_cell: bool = False) -> list[Token]:
    """The tokens of a paragraph, heading or table cell. See math_plugin for those of formulas."""
    parser = _get_parser()
    return parser.inline.parse(text, parser, {"is_table_cell": is_table_cell}, [])


@cache
def _get_parser() -> MarkdownIt:
    # markdown-it drops text beyond its own nesting limit, so ours must be reached first.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": MAX_NESTING + 8})
    parser.enable("strikethrough").disable(["entity", "html_inline"])
    ruler = parser.inline.ruler
    ruler.at("escape", tokenize_backslash)
    ruler.before("escape", "math", tokenize_math)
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
