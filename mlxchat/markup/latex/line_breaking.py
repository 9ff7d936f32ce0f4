"""Breaks a display formula at relations. A bracketed group is one atom, so it is never split."""

from collections.abc import Callable
from itertools import pairwise

from mlxchat.markup.latex.atoms import EMPTY_OPERAND, SIGNS, Atom, join_atoms
from mlxchat.markup.latex.block_layout import Block
from mlxchat.markup.latex.symbols import OPERAND_END_KINDS, SymbolKind

_INDENT = 2


def break_formula(atoms: list[Atom], max_width: int) -> list[Block]:
    """The lines of the formula. A line exceeds `max_width` only if it has no break point."""
    block = join_atoms(atoms) if len(atoms) < max_width else None
    if block and block.width <= max_width:
        return [block]
    segments = _split_atoms(atoms, _is_relation_break)
    # Continuation lines align with the first relation where that causes no further breaks.
    indent = _measure_atoms(segments[0]) + 1
    if len(segments) < 2 or any(
        indent + _measure_atoms(segment) > max_width for segment in segments[1:]
    ):
        indent = _INDENT
    lines: list[list[Atom]] = []
    for segment in segments:
        is_too_wide = _measure_atoms(segment) > max_width - indent * bool(lines)
        pieces = _split_atoms(segment, _is_operator_break) if is_too_wide else [segment]
        for index, piece in enumerate(pieces):
            available_width = max_width - indent * (len(lines) > 1)
            starts_line = is_too_wide and not index and len(lines) > 1
            if lines and not starts_line and _measure_atoms(lines[-1] + piece) <= available_width:
                lines[-1] += piece
            else:
                lines.append([EMPTY_OPERAND, *piece] if index else piece)
    first, *rest = map(join_atoms, lines)
    return [first, *(_indent_block(block, indent) for block in rest)]


def _measure_atoms(atoms: list[Atom]) -> int:
    return join_atoms(atoms).width


def _indent_block(block: Block, indent: int) -> Block:
    return Block("\n".join(" " * indent + line for line in block.lines), block.baseline)


def _is_relation_break(previous: Atom, atom: Atom) -> bool:
    is_after_quad = previous.kind is SymbolKind.PUNCTUATION and previous.text.isspace()
    return is_after_quad or (atom.kind is SymbolKind.RELATION and previous.kind is not atom.kind)


def _is_operator_break(previous: Atom, atom: Atom) -> bool:
    is_binary = previous.kind in OPERAND_END_KINDS and atom.text in (*SIGNS, "×", "·")
    return is_binary or (previous.kind is SymbolKind.SPACE and atom.kind is SymbolKind.NUMBER)


def _split_atoms(atoms: list[Atom], is_break: Callable[[Atom, Atom], bool]) -> list[list[Atom]]:
    segments = [atoms[:1]]
    for previous, atom in pairwise(atoms):
        if is_break(previous, atom):
            segments.append([])
        segments[-1].append(atom)
    return segments
