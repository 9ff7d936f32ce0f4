"""Locates the formulas in a paragraph of Markdown or plain text.

No formula contains a blank line, a backtick or its own opening delimiter. Later paragraphs
therefore never change earlier ones, code spans take precedence, and scanning is linear.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_NESTING = 32


class Formula(NamedTuple):
    start: int
    end: int
    latex: str
    is_display: bool
    is_closed: bool = True


class CodeSpan(NamedTuple):
    start: int
    end: int


_SOFT_LINE_BREAK = r"\n(?![ \t>]*+(?:\r?\n|~~~))"


def _create_body_pattern(stop_characters: str = "", stop_command: str = "(?!)") -> str:
    return rf"[^\\\n`{stop_characters}]++|\\(?!{stop_command})[^\n`]?|{_SOFT_LINE_BREAK}"


def _create_group_pattern(depth: int) -> str:
    # An inner group's closing brace is optional, so that a truncated formula is one match.
    inner_group = rf"|\{{{_create_group_pattern(depth - 1)}\}}?+" if depth else ""
    return rf"(?:[^{{}}\\\n`]++|\\[^\n`]?|{_SOFT_LINE_BREAK}{inner_group})*+"


_ENVIRONMENT_NAME = (
    r"(?:align(?:ed|at)?|gather(?:ed)?|equation|eqnarray|multline|split|array|d?cases"
    r"|[pbBvV]?matrix)\*?"
)
_BARE_COMMAND = (
    r"(?P<latex>\\(?:boxed|ce) ?\{" + _create_group_pattern(MAX_NESTING) + r"(?P<closer>\})?)"
)
_PATTERNS_BY_OPENER = {
    "\\(": rf"\\\((?P<latex>(?:{_create_body_pattern('', '[()]')})*+)(?P<closer>\\\))?",
    "\\[": rf"\\\[(?P<latex>(?:{_create_body_pattern('', '[][]')})*+)(?P<closer>\\\])?",
    "$$": rf"(?<!\$)\$\$(?!\$)(?P<latex>(?:{_create_body_pattern('$')}|\$(?!\$))*+)"
    r"(?P<closer>\$\$)?",
    "$": r"(?<![A-Za-z0-9$])\$(?P<latex>(?:[^\\\n`$\"]++|\\[^\n`(\[]|\\\Z)++)"
    r"(?P<closer>\$(?![A-Za-z0-9_{($]))?",
    "\\boxed": _BARE_COMMAND,
    "\\ce": _BARE_COMMAND,
    "\\begin": rf"(?P<latex>\\begin\{{(?P<name>{_ENVIRONMENT_NAME})\}}(?:"
    + _create_body_pattern("", r"(?:begin|end)\{(?P=name)\}")
    + r")*+(?P<closer>\\end\{(?P=name)\})?)",
}
_OPENER = re.compile("|".join(map(re.escape, _PATTERNS_BY_OPENER)))
_CODE_SPAN_OR_OPENER = re.compile(
    rf"(?P<code>(?P<run>`{{1,8}}+)(?!`)(?:[^`\n]++|(?!(?P=run)(?!`))`++|{_SOFT_LINE_BREAK})*+(?P=run))"
    rf"|`++|(?P<opener>{_OPENER.pattern})|\\[\\$`]"
)
_QUOTE_PREFIX = re.compile(r"[ \t>]*")

_LATEX_SYNTAX = re.compile(r"\\[A-Za-z]{2}|\w\^|_\{")
_OPERATOR = re.compile(r"[=+<>^]")
_ENGLISH_WORD = re.compile(r"[a-z]{3}|\b(?:or|to|is|in|of|vs)\b")
_CHINESE_CHARACTER = re.compile(r"[\u3000-\u9fff\uff00-\uffef]")
# The text between the dollar signs of `$HOME/$`, `$5-$`, `($) and ($)` and `| $ | $ |`.
_NON_MATH_FRAGMENT = re.compile(r"\A[)/,;]|[^^_][-/:(]\Z|\A[\s|]*\Z")

_CHARACTER_CLASS = r"\^?[_.-]*(?:(?:a-[zf]|A-[ZF]|[01]-9|\\[dws])[_.\\ -]*)+"
_REGEX_SYNTAX = re.compile(
    rf"(?<!\.)\.[*+]|\[{_CHARACTER_CLASS}\]|\[\^|\A\(?\?[:=!P]|\]\+\)?\Z|\\[dws]\b"
    r"|\A[a-z]{2,}+(?:\\\|[a-z]{2,}+)++\Z"
)
_REGEX_PREFIX = re.compile(r"(?:\^|\bs/)\Z")
_MATH_SYNTAX = re.compile(r"\\[A-Za-z]{2}|[\w)][\^_][\w{]|[=<>]|[\w)] ?[+*/] ?[\w(]|\w - \w")
# A backreference, quantifier or alternation directly after the closing delimiter.
_REGEX_SUFFIX = re.compile(r"[^\s\\]{0,8}\\[1-9{+?|]")


def find_formulas(text: str) -> Iterator[Formula]:
    """The closed formulas outside code spans. `text[start:end]` is the source of each."""
    for formula in scan_paragraph(text):
        if isinstance(formula, Formula) and formula.is_closed:
            yield _strip_quote_prefixes(formula, text) if "\n" in formula.latex else formula


def scan_paragraph(text: str, position: int = 0) -> Iterator[Formula | CodeSpan]:
    """Each code span and each formula, closed or not, from `position` on."""
    while match := _CODE_SPAN_OR_OPENER.search(text, position):
        position = match.end()
        if match["code"]:
            yield CodeSpan(*match.span())
        elif match["opener"] and (formula := match_formula(text, match.start(), len(text))):
            position = formula.end
            yield formula


def may_contain_formula(text: str) -> bool:
    return "\\" in text or "$" in text


def ends_inside_formula(text: str) -> bool:
    return may_contain_formula(text) and any(
        isinstance(item, Formula) and not item.is_closed and item.end == len(text)
        for item in scan_paragraph(text)
    )


def match_formula(text: str, start: int, end: int) -> Formula | None:
    """The formula that opens at `start`, limited to `text[:end]`."""
    if not (opener_match := _OPENER.match(text, start, end)):
        return None
    opener = opener_match[0]
    # Compiled on first use, and then cached by `re`: the nested pattern is slow to compile.
    if not (match := re.compile(_PATTERNS_BY_OPENER[opener]).match(text, start, end)):
        return None
    body, is_closed = match["latex"], bool(match["closer"])
    if opener[0] == "$" and not _is_dollar_math(opener, body, is_closed, match.end() == end):
        return None
    if opener in ("\\(", "\\[") and is_closed and _is_escaped_bracket_pair(match):
        return None
    return Formula(start, match.end(), body.strip(), opener in ("\\[", "$$", "\\begin"), is_closed)


def _strip_quote_prefixes(formula: Formula, text: str) -> Formula:
    prefix = _QUOTE_PREFIX.match(text, text.rfind("\n", 0, formula.start) + 1)
    quote_depth = min(prefix[0].count(">"), MAX_NESTING) if prefix else 0
    latex = re.sub(rf"(?m)^(?:[ \t]*>){{0,{quote_depth}}}[ \t]*", "", formula.latex)
    return formula._replace(latex=latex.strip())


def _is_dollar_math(opener: str, body: str, is_closed: bool, is_at_end: bool) -> bool:
    """Distinguish formulas from prices and shell variables."""
    if opener == "$$" and body.startswith(("\n", "\r\n")) and is_closed:
        return True
    if not is_closed:
        return is_at_end and bool(_LATEX_SYNTAX.search(body) or body.startswith("\n"))
    if opener == "$" and body[0].isspace() != body[-1].isspace():
        return False
    if _LATEX_SYNTAX.search(body):
        return True
    if _NON_MATH_FRAGMENT.search(body.strip()):
        return False
    is_prose = _CHINESE_CHARACTER.search(body) or (" " in body and _ENGLISH_WORD.search(body))
    return not is_prose or bool(_OPERATOR.search(body))


def _is_escaped_bracket_pair(match: re.Match[str]) -> bool:
    """Whether `\\[..\\]` or `\\(..\\)` is a part of a regular expression, or literal brackets."""
    text, body, (start, end) = match.string, match["latex"], match.span()
    if body != body.strip() or "\n" in body or re.search(r"\\[A-Za-z]{2}", body):
        return False
    if (
        _REGEX_SYNTAX.search(body)
        or _REGEX_PREFIX.search(text, max(0, start - 2), start)
        or _REGEX_SUFFIX.match(text, end)
    ):
        return True
    if text[start + 1] == "(":
        return False
    if re.fullmatch(_CHARACTER_CLASS, body):
        return True
    line_prefix = text[max(0, start - 80) : start].rpartition("\n")[2]
    line_suffix = text[end : end + 80].partition("\n")[0]
    is_alone_on_line = not (line_prefix + line_suffix).strip(" \t\r>*.")
    return not is_alone_on_line and not _MATH_SYNTAX.search(body)
