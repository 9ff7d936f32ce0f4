"""Finds the tables among the lines of a PDF page, so that a blank cell keeps its column."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from mlxchat.documents.converters.markdown import format_table

MIN_COLUMN_GAP_EMS = 0.8
_MAX_ROW_GAP_EMS = 4
_MAX_CELL_EMS = 16  # a line that is one wider cell is prose
_MAX_COLUMN_COUNT = 60
# The dots of a table of contents, or a part of a displayed formula.
_NOT_TABLE = re.compile(
    r"(\. ?){8}|[∑∏∫∂⋃⋂↦⇒\uf8e5-\uf8fe]|^=.|.=$|= ?[{(]|[{(\[]\s*$", re.MULTILINE
)
_NUMBER = re.compile(r"\W{0,3}\d[\d.,' ]*\W{0,3}")


@dataclass
class Cell:
    """A part of a line between two wide gaps."""

    left: float
    right: float
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def get_overlap(self, other: "Cell") -> float:
        return min(self.right, other.right) - max(self.left, other.left)


@dataclass
class Line:
    y: float
    font_size: float
    cells: list[Cell]


def format_lines(lines: Sequence[Line]) -> str:
    sections = []
    for block in _split_blocks(lines):
        if len(block) > 1 and (grid := _create_grid(_join_rows(block))):
            sections.append(format_table(grid))
        else:
            sections += (" ".join(cell.text for cell in line.cells) for line in block)
    return "\n".join(sections)


def _split_blocks(lines: Sequence[Line]) -> Iterator[Sequence[Line]]:
    """Each block is one line of prose, or consecutive lines that may be a table."""
    start = 0
    while start < len(lines):
        end = start + 1
        top = bottom = lines[start].y
        longest_row = lines[start]
        while end < len(lines) and not _is_prose(lines[start], lines[start]):
            line = lines[end]
            margin = _MAX_ROW_GAP_EMS * line.font_size
            if _is_prose(line, longest_row) or not bottom - margin < line.y < top + margin:
                break
            top, bottom, end = max(top, line.y), min(bottom, line.y), end + 1
            longest_row = max(longest_row, line, key=lambda line: len(line.cells))
        yield from _trim_block(lines[start:end]) if end - start > 1 else [lines[start:end]]
        start = end


def _trim_block(block: Sequence[Line]) -> Iterator[Sequence[Line]]:
    """Split off the short lines above and below a table, such as its heading."""
    rows = _join_rows(block)
    full_rows = [row for row in rows if len(row.cells) > 1]
    if not full_rows:
        yield from ([line] for line in block)
        return
    top, bottom = full_rows[0].y + 1, full_rows[-1].y - 1
    inside = [
        index
        for index, line in enumerate(block)
        if line.y < top and (line.y > bottom or _NUMBER.fullmatch(line.cells[0].text))
    ] or [0]
    yield from ([line] for line in block[: inside[0]])
    yield block[inside[0] : inside[-1] + 1]
    yield from ([line] for line in block[inside[-1] + 1 :])


def _is_prose(line: Line, table_row: Line) -> bool:
    """One wide cell, alone or after a list's label, that is not in one column of `table_row`."""
    cell = line.cells[-1]
    if len(line.cells) > 2 or cell.right - cell.left <= _MAX_CELL_EMS * line.font_size:
        return False
    overlap_count = sum(cell.get_overlap(other) > 0 for other in table_row.cells)
    return len(table_row.cells) < 3 or overlap_count > 1


def _join_rows(lines: Sequence[Line]) -> list[Line]:
    """A table may be written cell by cell or column by column, so its baselines make the rows."""
    rows: list[Line] = []
    for line in sorted(lines, key=lambda line: -line.y):
        if rows and rows[-1].y - line.y < 0.2 * line.font_size:
            rows[-1].cells += line.cells
        else:
            rows.append(Line(line.y, line.font_size, [*line.cells]))
    return rows


def _create_grid(rows: list[Line]) -> list[list[str]] | None:
    """None unless the cells line up in columns."""
    max_cell_count = max(len(row.cells) for row in rows)
    if not 2 <= max_cell_count <= _MAX_COLUMN_COUNT or _NOT_TABLE.search(
        "\n".join(cell.text for row in rows for cell in row.cells)
    ):
        return None
    columns = _find_columns(rows)
    if len(columns) > max_cell_count + 2 or not _has_table_shape(rows, len(columns)):
        return None
    grid = [[""] * len(columns) for _ in rows]
    for texts, row in zip(grid, rows, strict=True):
        for cell in sorted(row.cells, key=attrgetter("left")):
            overlaps = [cell.get_overlap(column) for column in columns]
            index = next(
                index for index, overlap in enumerate(overlaps) if overlap >= min(0, max(overlaps))
            )
            texts[index] = f"{texts[index]} {cell.text}".lstrip()
    return grid


def _has_table_shape(rows: list[Line], column_count: int) -> bool:
    """Justified text and formulas have wide gaps too, but seldom in several rows."""
    numbers = [[bool(_NUMBER.fullmatch(cell.text)) for cell in row.cells] for row in rows]
    if len(rows) > 2 and all(map(all, numbers[1:])):
        return True
    full_row_count = sum(len(row.cells) > 1 for row in rows)
    has_numbers = any(any(row[1:]) for row in numbers)
    return column_count > 2 and full_row_count >= (2 if has_numbers else 3)


def _find_columns(rows: list[Line]) -> list[Cell]:
    """Rows with more cells come first, so that a cell across two columns does not join them."""
    columns: list[Cell] = []
    for row in sorted(rows, key=lambda row: -len(row.cells)):
        for cell in row.cells:
            overlapping = [column for column in columns if cell.get_overlap(column) >= 0]
            if not overlapping:
                columns.append(Cell(cell.left, cell.right))
            elif len(overlapping) == 1:
                column = overlapping[0]
                column.left, column.right = (
                    min(column.left, cell.left),
                    max(column.right, cell.right),
                )
    columns.sort(key=attrgetter("left"))
    # A title may be aligned left and its numbers right, so that the two do not overlap.
    merged: list[Cell] = []
    is_previous_only_title = False
    for column in columns:
        has_title = any(cell.get_overlap(column) >= 0 for cell in rows[0].cells)
        has_values = any(cell.get_overlap(column) >= 0 for row in rows[1:] for cell in row.cells)
        if is_previous_only_title and not has_title:
            merged[-1].right = column.right
        else:
            merged.append(column)
        is_previous_only_title = has_title and not has_values
    return merged
