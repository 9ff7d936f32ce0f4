"""Converts a syntax tree to atoms, choosing the one-line or two-dimensional form of each node."""

from enum import IntEnum

from mlxchat.markup.latex import display_layout, inline_layout, nodes
from mlxchat.markup.latex.atoms import Atom, create_atom, join_atoms
from mlxchat.markup.latex.block_layout import FIXED_SPACE, Block, enclose_block, stretch_bracket
from mlxchat.markup.latex.environments import AtomRow, format_environment
from mlxchat.markup.latex.nodes import Node, Nodes
from mlxchat.markup.latex.symbols import ACCENTS, LIMIT_FUNCTIONS, SymbolKind


class LayoutMode(IntEnum):
    INLINE = 0  # one line
    MULTILINE = 1  # environments take one line per row
    STACKED = 2  # fractions, limits and roots are two-dimensional as well


def typeset_rows(environment: nodes.Environment, mode: LayoutMode) -> list[AtomRow]:
    return [[_typeset_nodes(cell, mode) for cell in row] for row in environment.rows]


def _typeset_nodes(sequence: Nodes, mode: LayoutMode = LayoutMode.INLINE) -> list[Atom]:
    atoms: list[Atom] = []
    for node in sequence:
        atom = _typeset_node(node, mode)
        if atoms and atom.kind is SymbolKind.FRACTION:
            if mixed_number := inline_layout.format_mixed_number(atoms[-1], atom):
                atoms[-1] = mixed_number
                continue
        elif atoms and isinstance(node, nodes.Scripts) and atom.kind is SymbolKind.CLOSE:
            # An evaluation bar is as tall as the expression before it.
            bar = stretch_bracket(nodes.get_symbol_text(node.base), atoms[-1].block)
            if bar.is_multiline:
                atom = _typeset_scripts(create_atom(bar, atom.kind), node, mode)
        atoms.append(atom)
    return atoms


def _typeset_block(sequence: Nodes, mode: LayoutMode) -> Block:
    return join_atoms(_typeset_nodes(sequence, mode))


def _typeset_text(sequence: Nodes, is_compact: bool = False) -> str:
    return join_atoms(_typeset_nodes(sequence), is_compact).text


def _typeset_node(node: Node, mode: LayoutMode) -> Atom:
    is_stacked = mode is LayoutMode.STACKED
    match node:
        case nodes.Symbol(text, kind):
            return Atom(text, kind)
        case nodes.TextMode(segments):
            texts = (
                segment if isinstance(segment, str) else _typeset_embedded(segment)
                for segment in segments
            )
            return Atom("".join(texts), SymbolKind.TEXT)
        case nodes.Fenced(left, body, right):
            block = enclose_block(left, _typeset_block(body, mode), right)
            return create_atom(block, SymbolKind.GROUP if right else SymbolKind.COMPOUND)
        case nodes.Fraction(upper, lower) if is_stacked:
            return display_layout.stack_fraction(*(_typeset_block(n, mode) for n in (upper, lower)))
        case nodes.Fraction(upper, lower):
            return inline_layout.format_fraction(_typeset_nodes(upper), _typeset_nodes(lower))
        case nodes.Binomial(upper, lower) if is_stacked:
            return display_layout.stack_binomial(*(_typeset_block(n, mode) for n in (upper, lower)))
        case nodes.Binomial(upper, lower):
            return inline_layout.format_binomial(_typeset_nodes(upper), _typeset_nodes(lower))
        case nodes.Root():
            return _typeset_root(node, is_stacked)
        case nodes.Scripts(base):
            return _typeset_scripts(_typeset_node(base, mode), node, mode)
        case nodes.Boxed(body):
            return inline_layout.format_box(_typeset_nodes(body, mode))
        case nodes.Accent():
            return _typeset_accent(node, is_stacked)
        case nodes.Phantom(body):
            # Measured before an operand, so that an operator's trailing space is included.
            block = join_atoms([*_typeset_nodes(body), Atom("0", SymbolKind.NUMBER)])
            return Atom(FIXED_SPACE * (block.width - 1), SymbolKind.SPACE)
        case nodes.OperatorName(body):
            return Atom(_typeset_text(body, is_compact=True), SymbolKind.FUNCTION)
        case nodes.Parenthetical(prefix, body):
            return Atom(f"{prefix}{_typeset_text(body)})", SymbolKind.PUNCTUATION)
        case nodes.LabeledRelation(relation, above, below):
            labels = _typeset_text(above, is_compact=True), _typeset_text(below, is_compact=True)
            if not is_stacked:
                return inline_layout.format_labeled_relation(relation, *labels)
            if relation == "→":
                relation = "─" * max(Block(label).width for label in labels) + "─→"
            return display_layout.stack_limits(Atom(relation, SymbolKind.RELATION), *labels)
        case nodes.HorizontalBrace(body, label, is_above):
            label_text = _typeset_text(label)
            if is_stacked:
                return display_layout.stack_brace(_typeset_block(body, mode), label_text, is_above)
            argument = _typeset_text(body) + (label_text and f" ← {label_text}")
            return inline_layout.format_named_function("brace", argument)
        case nodes.Environment(name, column_spec, rows):
            # A matrix of one row is written on one line, with commas.
            is_flat = name == "substack" or (
                len(rows) < 2 and name not in nodes.EQUATION_ENVIRONMENTS
            )
            atom_rows = typeset_rows(node, LayoutMode.INLINE if is_flat else mode)
            return format_environment(name, column_spec, atom_rows, mode > LayoutMode.INLINE)


def _typeset_embedded(sequence: Nodes) -> str:
    """A command or formula inside `\\text`. A lone node keeps its surrounding spaces."""
    atoms = _typeset_nodes(sequence)
    return atoms[0].text if len(atoms) == 1 else join_atoms(atoms).text


def _typeset_root(root: nodes.Root, is_stacked: bool) -> Atom:
    index = _typeset_text(root.index, is_compact=True)
    radicand = _typeset_nodes(
        root.radicand, LayoutMode.STACKED if is_stacked else LayoutMode.INLINE
    )
    if not is_stacked or inline_layout.is_simple_radicand(radicand):
        return inline_layout.format_root(index, radicand)
    sign = inline_layout.get_radical_sign(index)
    return display_layout.stack_root(sign, index, join_atoms(radicand))


def _typeset_scripts(base: Atom, scripts: nodes.Scripts, mode: LayoutMode) -> Atom:
    has_limits = base.kind is SymbolKind.LARGE_OPERATOR or (
        base.text in LIMIT_FUNCTIONS and not scripts.superscript
    )
    if has_limits and mode is LayoutMode.STACKED:
        above = _typeset_text(scripts.superscript, is_compact=True)
        below = _typeset_text(scripts.subscript, is_compact=True)
        return display_layout.stack_limits(base, above, below)
    subscript, superscript = _typeset_nodes(scripts.subscript), _typeset_nodes(scripts.superscript)
    return inline_layout.format_scripts(base, subscript, superscript)


def _typeset_accent(accent: nodes.Accent, is_stacked: bool) -> Atom:
    name = ACCENTS[accent.command][1]
    can_stack = is_stacked and name in ("bar", "underline")
    body = _typeset_nodes(accent.body, LayoutMode.STACKED if can_stack else LayoutMode.INLINE)
    if atom := inline_layout.format_combining_accent(accent.command, body):
        return atom
    if can_stack:
        return display_layout.stack_rule(join_atoms(body), is_above=name == "bar")
    return inline_layout.format_named_function(name, join_atoms(body).text)
