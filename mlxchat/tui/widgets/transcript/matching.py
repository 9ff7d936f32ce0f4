"""Finds and highlights text in rows, as it is displayed and across wrapped lines."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlxchat.tui.widgets.transcript.wrapping import Row, SourceText, Span


class SearchPattern(NamedTuple):
    regex: re.Pattern[str]
    required_words: tuple[str, ...]  # any source text with a match contains all of these
    matches_latex: bool  # formulas are compared as their source


class MatchFragment(NamedTuple):
    row_index: int
    span_index: int
    start: int
    end: int


Match = list[MatchFragment]


def compile_pattern(query: str) -> SearchPattern:
    """Case and the amount of whitespace are ignored, so `x=5` finds `x = 5`."""
    tokens = re.findall(r"[A-Za-z0-9]+|\S", query)
    regex = re.compile(r"\s*".join(map(re.escape, tokens)) or "(?!)", re.IGNORECASE)
    required_words = re.findall(r"[a-z]{4,}|[\u4e00-\u9fff]", query.lower())
    return SearchPattern(regex, tuple(required_words), bool(re.search(r"\\\w|[\^_]\{|\w\^", query)))


def find_matches(rows: Sequence[Row], pattern: SearchPattern) -> list[Match]:
    texts: list[str] = []
    offsets = [0]
    # For each text: the spans that display it, and whether its characters map to theirs.
    locations: list[tuple[list[MatchFragment], bool]] = []
    formula_fragments: dict[int, list[MatchFragment]] = {}

    def add_text(text: str, fragments: list[MatchFragment], is_verbatim: bool) -> None:
        texts.append(text)
        offsets.append(offsets[-1] + len(text))
        locations.append((fragments, is_verbatim))

    for row_index, span_indices, separator in _iterate_in_reading_order(rows):
        for span_index in span_indices:
            span = rows[row_index].spans[span_index]
            source = span.copy_text
            fragment = MatchFragment(row_index, span_index, 0, len(span.text))
            if isinstance(source, SourceText) and (source.is_display or pattern.matches_latex):
                if id(source) not in formula_fragments:
                    fragments = formula_fragments[id(source)] = []
                    add_text(
                        source if pattern.matches_latex else _flatten_formula(source),
                        fragments,
                        False,
                    )
                formula_fragments[id(source)].append(fragment)
            elif source != "" and span.click_target is None:
                add_text(span.text, [fragment], source is None or isinstance(source, SourceText))
        if separator:
            add_text(separator, [], False)

    matches = []
    for match in pattern.regex.finditer("".join(texts)):
        start, end = match.span()
        fragments = []
        for index in range(bisect_right(offsets, start) - 1, bisect_left(offsets, end)):
            spans, is_verbatim = locations[index]
            if is_verbatim:
                offset = offsets[index]
                spans = [spans[0]._replace(start=max(0, start - offset), end=end - offset)]
            fragments += spans
        if fragments:  # a separator alone is not displayed text
            matches.append(fragments)
    return matches


def _iterate_in_reading_order(rows: Sequence[Row]) -> Iterator[tuple[int, range, str]]:
    """A row's index, the indices of some of its spans, and the text that follows them."""
    for row_index, row in enumerate(rows):
        if row.reading_order is None:
            yield row_index, range(len(row.spans)), "" if row.is_wrapped else "\n"
        for row_offset, start, end, separator in row.reading_order or ():
            yield row_index + row_offset, range(start, end), separator


def highlight_matches(
    rows: Sequence[Row], matches: list[Match], current_index: int | None
) -> list[Row]:
    styled_fragments = defaultdict(list)
    for match_index, match in enumerate(matches):
        style = "current_match" if match_index == current_index else "match"
        for fragment in match:
            styled_fragments[fragment.row_index, fragment.span_index].append((fragment, style))
    highlighted_rows = list(rows)
    for row_index in {row_index for row_index, _ in styled_fragments}:
        spans = []
        for span_index, span in enumerate(rows[row_index].spans):
            spans += _highlight_span(span, styled_fragments.get((row_index, span_index), []))
        highlighted_rows[row_index] = rows[row_index]._replace(spans=tuple(spans))
    return highlighted_rows


def _highlight_span(span: Span, fragments: list[tuple[MatchFragment, str]]) -> list[Span]:
    spans, position = [], 0
    # Several matches in one display formula cover the same spans, and the current one wins.
    for fragment, style in sorted(fragments, key=lambda piece: (piece[0].start, piece[1])):
        if fragment.start >= position:
            matched_text = span.text[fragment.start : fragment.end]
            spans.append(span._replace(text=span.text[position : fragment.start]))
            spans.append(span._replace(text=matched_text, style=f"{span.style} {style}"))
            position = fragment.end
    return [piece for piece in (*spans, span._replace(text=span.text[position:])) if piece.text]


def _flatten_formula(source: SourceText) -> str:
    from mlxchat.markup.latex.unicode import render_unicode

    lines = render_unicode(source.latex) or render_unicode(source.latex, True) or ()
    return " ".join("".join(run.text for run in line) for line in lines)
