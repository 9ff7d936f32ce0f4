"""Equations, `cases`, arrays and matrices, on several lines or on one."""

import re

from mlxchat.markup.latex import nodes
from mlxchat.markup.latex.atoms import EMPTY_OPERAND, Atom, create_atom, join_atoms
from mlxchat.markup.latex.block_layout import FIXED_SPACE, Block, arrange_grid, enclose_block
from mlxchat.markup.latex.nodes import UnsupportedLatexError
from mlxchat.markup.latex.symbols import SymbolKind

AtomRow = list[list[Atom]]  # a row without cells is a horizontal rule


def format_environment(
    name: str, column_spec: str, rows: list[AtomRow], allow_multiline: bool
) -> Atom:
    is_multiline = allow_multiline and len(rows) > 1
    if name == "substack":
        conditions = (join_atoms(row[0], is_compact=True).text for row in rows)
        return Atom(", ".join(conditions), SymbolKind.TEXT)
    if not is_multiline and len(rows) > 1 and is_position_significant(rows):
        raise UnsupportedLatexError
    if name in nodes.MATRIX_BRACKETS:
        return _format_matrix(name, column_spec, rows, is_multiline)
    if name in nodes.CASES_ENVIRONMENTS:
        return _format_cases(rows, is_multiline)
    if not is_multiline:
        return create_atom(join_atoms(flatten_equations(rows)), SymbolKind.COMPOUND)
    if name in nodes.CENTERED_ENVIRONMENTS:
        alignments = "c"
    else:
        has_columns = any(len(row) > 1 for row in rows)
        alignments = "rl" if has_columns or is_position_significant(rows) else "l"
    rows = [[*row[:1], *map(_mark_continuation, row[1:2]), *row[2:]] for row in rows]
    grid = arrange_grid(_join_cells(rows), alignments, [" ", "   "])
    return create_atom(grid, SymbolKind.COMPOUND)


def is_position_significant(rows: list[AtomRow]) -> bool:
    """Whether the rows have rules or phantoms, as in a long multiplication."""
    return any(
        not row or any(FIXED_SPACE in atom.text for cell in row for atom in cell) for row in rows
    )


def flatten_equations(rows: list[AtomRow]) -> list[Atom]:
    atoms: list[Atom] = []
    for row in rows:
        first = next((atom for cell in row for atom in cell if atom.text.strip()), None)
        if atoms and len(row) > 1 and not row[0] and _is_continuation(row[1]):
            atoms += _strip_indent(row[1])
            row = [[], [], *row[2:]]
        elif atoms and first and first.kind is not SymbolKind.RELATION:
            separator = " " if atoms[-1].kind is SymbolKind.PUNCTUATION else "; "
            atoms.append(Atom(separator, SymbolKind.PUNCTUATION))
        for index, cell in enumerate(row):
            if index and index % 2 == 0:
                atoms.append(Atom("  ", SymbolKind.PUNCTUATION))
            atoms += cell
    return atoms


def _format_cases(rows: list[AtomRow], is_multiline: bool) -> Atom:
    cells = _join_cells(rows)
    if is_multiline:
        block = enclose_block("{", arrange_grid(cells, "l", ["  "]), "")
        return create_atom(block, SymbolKind.GROUP)
    cases = (", ".join(cell.text.rstrip(",，") for cell in row if cell.text) for row in cells)
    return Atom("{" + "; ".join(cases) + "}", SymbolKind.GROUP)


def _format_matrix(name: str, column_spec: str, rows: list[AtomRow], is_multiline: bool) -> Atom:
    columns = re.findall(r"([lcr])(\|?)", column_spec) or [("r", "")]
    if is_multiline:
        alignments = "".join(alignment for alignment, _ in columns)
        separators = [" │ " if bar else "  " for _, bar in columns]
        cells = _join_cells([[_fix_edge_spaces(cell) for cell in row] for row in rows])
        body = arrange_grid(cells, alignments, separators)
    else:
        separators = [" | " if bar else ", " for _, bar in columns]
        body = Block("; ".join(_join_inline_cells(row, separators) for row in rows))
    left, right = nodes.MATRIX_BRACKETS[name]
    if not left:
        return create_atom(body, SymbolKind.COMPOUND)
    return create_atom(enclose_block(left, body, right), SymbolKind.GROUP)


def _join_inline_cells(row: AtomRow, separators: list[str]) -> str:
    pieces = []
    for index, cell in enumerate(row):
        text = join_atoms(cell).text
        has_separator = any(atom.text in (",", ";") for atom in cell)
        pieces += [separators[(index - 1) % len(separators)]] * (index > 0)
        pieces.append(f"({text})" if has_separator else text)
    return "".join(pieces)


def _join_cells(rows: list[AtomRow]) -> list[list[Block]]:
    return [[join_atoms(cell) for cell in row] for row in rows]


def _fix_edge_spaces(cell: list[Atom]) -> list[Atom]:
    """Explicit spaces at the edges of an array's cell shift its digits, so they are kept."""
    visible_indices = [index for index, atom in enumerate(cell) if atom.text.strip()] or [0]
    return [
        atom
        if visible_indices[0] <= index <= visible_indices[-1]
        else Atom(FIXED_SPACE * len(atom.text), SymbolKind.SPACE)
        for index, atom in enumerate(cell)
    ]


def _strip_indent(cell: list[Atom]) -> list[Atom]:
    return cell[next((index for index, atom in enumerate(cell) if atom.text.strip()), 0) :]


def _is_continuation(cell: list[Atom]) -> bool:
    """Whether `cell`, as in `& + b`, continues the expression of the previous row."""
    has_relation = any(atom.kind is SymbolKind.RELATION for atom in cell)
    return bool(cell) and not has_relation and _strip_indent(cell)[0].kind is SymbolKind.OPERATOR


def _mark_continuation(cell: list[Atom]) -> list[Atom]:
    return [EMPTY_OPERAND, *_strip_indent(cell)] if _is_continuation(cell) else cell
