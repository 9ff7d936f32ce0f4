"""Renders LaTeX as Unicode text for a terminal."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from mlxchat.markup.latex import nodes
from mlxchat.markup.latex.block_layout import BOX_CLOSE, BOX_OPEN, FIXED_SPACE, Block
from mlxchat.markup.latex.environments import (
    flatten_equations,
    format_environment,
    is_position_significant,
)
from mlxchat.markup.latex.line_breaking import break_formula
from mlxchat.markup.latex.nodes import UnsupportedLatexError
from mlxchat.markup.latex.parser import parse_latex
from mlxchat.markup.latex.typesetter import LayoutMode, typeset_rows

MIN_STACKED_WIDTH = 36

_BOX_MARKER = re.compile(f"[{BOX_OPEN}{BOX_CLOSE}]")
# Text such as "write formulas as $...$" is about the delimiters.
_PLACEHOLDER = re.compile(r"\s*(\\\w+\{)?\s*(\.{2,}|…+|。{3})\s*\}?\s*")
_NUMERIC_FRACTION = re.compile(r"(\\boxed\{)?\s*-?\\[dt]?frac\{\d+\}\{\d+\}\s*(?(1)\})\.?")


class TextRun(NamedTuple):
    """Display code must add one cell on each side of a boxed run, to keep the lines aligned."""

    text: str
    is_boxed: bool


RenderedLines = tuple[tuple[TextRun, ...], ...]


@lru_cache(maxsize=2048)
def render_unicode(
    latex: str, is_display: bool = False, max_width: int | None = None
) -> RenderedLines | None:
    """The lines of the formula, or None if its source should be shown instead.

    Inline math has one line. Display math has one line per row of an environment and, given a
    `max_width`, is two-dimensional where that fits. A line that still exceeds `max_width` is
    independent of the other lines, so the caller can wrap it.
    """
    if _PLACEHOLDER.fullmatch(latex):
        return None
    try:
        formula = parse_latex(latex)
        if not is_display:
            block = _typeset_formula(formula, LayoutMode.INLINE)
        elif max_width is None:
            block = _typeset_formula(formula, LayoutMode.MULTILINE)
        else:
            can_stack = max_width >= MIN_STACKED_WIDTH and not _NUMERIC_FRACTION.fullmatch(latex)
            block = _fit_formula(formula, max_width, can_stack)
    except UnsupportedLatexError:
        return None
    text = block.text.replace(FIXED_SPACE, " ")
    if not _BOX_MARKER.sub("", text).strip():
        return None
    return tuple(
        tuple(
            TextRun(run_text, is_boxed=index % 2 == 1)
            for index, run_text in enumerate(_BOX_MARKER.split(line.rstrip()))
            if run_text
        )
        for line in text.split("\n")
    )


def _typeset_formula(formula: nodes.Environment, mode: LayoutMode) -> Block:
    rows = typeset_rows(formula, mode)
    return format_environment(formula.name, "", rows, mode > LayoutMode.INLINE).block


def _fit_formula(formula: nodes.Environment, max_width: int, can_stack: bool) -> Block:
    for mode in [LayoutMode.STACKED] * can_stack + [LayoutMode.MULTILINE]:
        with suppress(UnsupportedLatexError):
            if (block := _typeset_formula(formula, mode)).width <= max_width:
                return block
        with suppress(UnsupportedLatexError):
            if (block := _break_rows(formula, mode, max_width)).width <= max_width:
                return block
    return _break_rows(formula, LayoutMode.INLINE, max_width)


def _break_rows(formula: nodes.Environment, mode: LayoutMode, max_width: int) -> Block:
    rows = typeset_rows(formula, mode)
    if len(rows) > 1 and is_position_significant(rows):
        raise UnsupportedLatexError
    blocks = [line for row in rows for line in break_formula(flatten_equations([row]), max_width)]
    separator = "\n\n" if any(block.is_multiline for block in blocks) else "\n"
    return Block(separator.join(block.text for block in blocks))
