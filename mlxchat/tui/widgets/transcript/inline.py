"""Spans for inline text: emphasis, code, links and formulas."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from markdown_it.token import Token

from mlxchat.markup.inline_parser import parse_inline
from mlxchat.markup.latex.unicode import render_unicode
from mlxchat.markup.math_delimiters import find_formulas, may_contain_formula
from mlxchat.tui.widgets.transcript.wrapping import (
    ROW_BREAK,
    SPACER_BREAK,
    SourceText,
    Span,
    create_decoration_span,
)

_STYLES_BY_TAG = {"strong": "bold", "em": "italic", "s": "strike", "a": "link"}
_MARKUP_CHARACTER = re.compile(r"[\\$*_~`\[<]")
_REFERENCE_LINK = re.compile(r"(?<![A-Za-z0-9_\]])\[([^][]+)\]\[([^][]*)\]")
# As in "use $formula$", where the delimiters are the subject and must stay visible.
_WORDS = re.compile(r"(\\boxed\{)?([a-z ]{4,}|LaTeX|[\u4e00-\u9fff]+)(?(1)\})")
_DISPLAY_INDENT = create_decoration_span("    ")


def create_markdown_spans(
    text: str, style: str, references: Mapping[str, str], width: int | None
) -> list[Span]:
    """`width` is available to display math. If it is None, `text` is parsed as a table cell."""
    if not _MARKUP_CHARACTER.search(text):
        return [Span(text, style)]
    tokens = parse_inline(text, is_table_cell=width is None)
    return list(_convert_tokens(tokens, style, references, width))


def create_plain_spans(text: str, style: str, width: int, is_user_text: bool = False) -> list[Span]:
    spans, position = [], 0
    for formula in find_formulas(text) if may_contain_formula(text) else ():
        if is_user_text and _WORDS.fullmatch(formula.latex.strip()):
            continue
        source = text[formula.start : formula.end]
        spans.append(Span(text[position : formula.start], style))
        spans += create_formula_spans(
            formula.latex, source, style, width if formula.is_display else None
        )
        position = formula.end
    return [*spans, Span(text[position:], style)]


def create_formula_spans(
    latex: str, source: str, style: str, display_width: int | None
) -> list[Span]:
    if display_width is None:
        lines = render_unicode(latex)
    else:
        lines = render_unicode(latex, True, display_width - len(_DISPLAY_INDENT.text))
    if lines is None:
        return [Span(source, style)]
    copy_text = SourceText(source)
    copy_text.latex, copy_text.is_display = latex, display_width is not None
    rows = [
        [
            Span(f" {text} ", "boxed", copy_text) if is_boxed else Span(text, style, copy_text)
            for text, is_boxed in line
        ]
        for line in lines
    ]
    if display_width is None:
        return rows[0]
    # Without a gap, a numerator would appear to belong to the line above it.
    boundary = SPACER_BREAK if len(rows) > 1 else ROW_BREAK
    spans = [boundary]
    for row in rows:
        spans += [_DISPLAY_INDENT, *row, ROW_BREAK] if row else [SPACER_BREAK]
    return [*spans, boundary]


def _convert_tokens(
    tokens: list[Token], base_style: str, references: Mapping[str, str], width: int | None
) -> Iterator[Span]:
    styles = [base_style]
    url = label = ""
    for token in tokens:
        style = " ".join(styles)
        label += token.content
        if token.nesting > 0:
            styles.append(_STYLES_BY_TAG[token.tag])
            if token.tag == "a":
                url, label = _format_url(token, "href"), ""
        elif token.nesting < 0:
            styles.pop()
            if token.tag == "a" and url.removeprefix("mailto:") != label != url:
                yield Span(f" ({url})", "muted")
        elif token.type == "image":
            yield from _create_link_spans(
                token.content or "image", _format_url(token, "src"), style
            )
        elif token.type in ("softbreak", "hardbreak"):
            yield Span("\n")
        elif token.type == "code_inline":
            yield Span(token.content, f"{style} code")
        elif token.type in ("math_inline", "math_display"):
            display_width = width if token.type == "math_display" else None
            yield from create_formula_spans(token.content, token.markup, style, display_width)
        else:
            yield from _resolve_references(token.content, style, references)


def _format_url(token: Token, attribute: str) -> str:
    title = f' "{token.attrs["title"]}"' if "title" in token.attrs else ""
    url = str(token.attrs[attribute])
    # markdown-it percent-encodes a Chinese path. An encoded space or slash must stay encoded.
    return re.sub(r"(?:%[89A-F][0-9A-F])+", lambda match: unquote(match[0]), url) + title


def _create_link_spans(label: str, url: str, style: str) -> tuple[Span, Span]:
    return Span(label, f"{style} link"), Span(f" ({url})", "muted")


def _resolve_references(text: str, style: str, references: Mapping[str, str]) -> Iterator[Span]:
    position = 0
    for link in _REFERENCE_LINK.finditer(text) if references else ():
        if url := references.get((link[2] or link[1]).casefold()):
            yield Span(text[position : link.start()], style)
            yield from _create_link_spans(link[1], url, style)
            position = link.end()
    yield Span(text[position:], style)
