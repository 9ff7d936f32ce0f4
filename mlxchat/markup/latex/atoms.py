"""Atoms, and the spaces and parentheses that their neighbors require."""

from typing import NamedTuple

from mlxchat.markup.latex.block_layout import Block, concatenate_blocks, enclose_block, strip_block
from mlxchat.markup.latex.symbols import (
    OPERAND_END_KINDS,
    OPERAND_START_KINDS,
    PREFIX_KINDS,
    SymbolKind,
)


class Atom(NamedTuple):
    """A rendered node."""

    text: str
    kind: SymbolKind
    baseline: int = 0
    # Replaces `text` before a factor that would otherwise appear to belong to it, as in (√2)x.
    delimited_text: str = ""
    has_superscript: bool = False
    has_subscript: bool = False
    has_rule: bool = False  # an overline or underline, which must not merge with an adjacent one

    @property
    def block(self) -> Block:
        return Block(self.text, self.baseline)


BOUNDARY = Atom("", SymbolKind.PUNCTUATION)
EMPTY_OPERAND = Atom("", SymbolKind.IDENTIFIER)
SIGNS = ("-", "−", "+", "±", "∓")
# On one line, these have a lower precedence than the notation that they replace.
LOW_PRECEDENCE_KINDS = {SymbolKind.FRACTION, SymbolKind.COMPOUND}
_DIVISION_OPERATORS = ("/", "÷", "mod")


def create_atom(block: Block, kind: SymbolKind) -> Atom:
    return Atom(block.text, kind, block.baseline)


def parenthesize(block: Block) -> Block:
    return enclose_block("(", block, ")")


def join_atoms(atoms: list[Atom], is_compact: bool = False) -> Block:
    """`is_compact` omits the spaces around operators, as in an exponent."""
    visible = [BOUNDARY, *(atom for atom in atoms if atom.kind is not SymbolKind.SPACE), BOUNDARY]
    pieces: list[Block | str] = []
    index = 0
    for atom in atoms:
        if atom.kind is SymbolKind.SPACE:
            pieces.append(atom.text)
            continue
        index += 1
        previous, following = visible[index - 1], visible[index + 1]
        if _needs_separator(previous, atom):
            pieces.append(" ")
        pieces += _format_atom(previous, atom, following, "" if is_compact else " ")
    return strip_block(concatenate_blocks(pieces))


def _needs_separator(left: Atom, right: Atom) -> bool:
    """Whether two horizontal lines, or a line and a sign, would otherwise touch."""
    if left.has_rule and right.has_rule:
        return True
    if right.kind is SymbolKind.STACKED:
        return bool(left.text)
    return left.kind is SymbolKind.STACKED and bool(right.text)


def _format_atom(previous: Atom, atom: Atom, following: Atom, gap: str) -> list[Block | str]:
    block, kind = atom.block, atom.kind
    if kind is SymbolKind.OPERATOR:
        is_after_word = (
            previous.kind is SymbolKind.TEXT and previous.text[:1] == previous.text[-1:] == " "
        )
        is_unary = atom.text in SIGNS and (is_after_word or previous.kind not in OPERAND_END_KINDS)
        if atom.text == "/" or is_unary:
            return [block]
        gap = " " if atom.text.isalpha() else gap
        return [gap, block, gap]
    if kind is SymbolKind.RELATION:
        return [gap, block, gap]
    if kind in PREFIX_KINDS:
        is_call = _is_parenthesized_argument(atom, following) or (
            kind is SymbolKind.FUNCTION
            and following.kind is SymbolKind.GROUP
            and following.text[0] in "([|⎛"
        )
        return [" " * (previous.kind in OPERAND_END_KINDS), block, "" if is_call else " "]
    is_after_operand = previous.kind in OPERAND_END_KINDS and not previous.text.endswith(" ")
    is_before_operand = following.kind is SymbolKind.POSTFIX or (
        following.kind in OPERAND_START_KINDS and not following.text.startswith(" ")
    )
    if kind in LOW_PRECEDENCE_KINDS:
        operators = [
            neighbor.text
            for neighbor in (previous, following)
            if neighbor.kind is SymbolKind.OPERATOR
        ]
        is_argument = _is_parenthesized_argument(previous, atom)
        if (
            is_after_operand
            or is_before_operand
            or is_argument
            or any(
                kind is SymbolKind.COMPOUND or operator in _DIVISION_OPERATORS
                for operator in operators
            )
            or (previous.kind is SymbolKind.OPERATOR and atom.text.startswith(SIGNS))
            or following.kind is SymbolKind.CLOSE
        ):
            # In `sin (1/2)x` the fraction is only a part of the argument.
            is_partial = is_argument and is_before_operand and following.kind not in PREFIX_KINDS
            return [" " * is_partial, parenthesize(block)]
    elif kind is SymbolKind.ROOT and is_after_operand and atom.text[0] not in "√∛∜":
        return [parenthesize(block)]  # the root's index would read as an exponent
    elif atom.delimited_text and is_before_operand:
        is_call = atom.delimited_text.endswith(" ") and following.kind in (
            SymbolKind.GROUP,
            SymbolKind.POSTFIX,
        )
        return [block if is_call else Block(atom.delimited_text, atom.baseline)]
    return [block]


def _is_parenthesized_argument(function: Atom, argument: Atom) -> bool:
    return function.kind is SymbolKind.FUNCTION and argument.kind in LOW_PRECEDENCE_KINDS
