"""The syntax of table rows."""

import re

from mlxchat.markup.block_events import Alignment

MAX_COLUMNS = 64

_DELIMITER_CELL = re.compile(r":?-+:?")
_PLAIN_CELL = re.compile(r"((?:\\.|[^|])*+)\|")
# A bar in a code span or a formula, as in |x|, does not end its cell.
_CELL = re.compile(
    r"((?:`[^`]*`|\\\(.{0,400}?\\\)|\$[^\s$|](?:[^$]{0,400}[^\s$|])?\$(?!\d)|\\.|[^|])*+)\|"
)


def split_cells(line: str, column_count: int = 0) -> tuple[str, ...]:
    """Every bar ends a cell if that gives `column_count` cells, as in `| $5 | 5$ |`."""
    line = line.strip(" \t").removeprefix("|")
    is_terminated = line.endswith("|") and not line.endswith("\\|")
    line = line if is_terminated else line + " |"
    if len(cells := _PLAIN_CELL.findall(line)) != column_count:
        cells = _CELL.findall(line)
    return tuple(cell.strip(" \t") for cell in cells)


def parse_delimiter_row(line: str) -> tuple[Alignment, ...]:
    """The alignment of each column, or () if `line` is not the row below a table's header."""
    cells = split_cells(line) if "|" in line else ()
    if len(cells) > MAX_COLUMNS or not all(map(_DELIMITER_CELL.fullmatch, cells)):
        return ()
    return tuple(
        "left" if not cell.endswith(":") else "center" if cell.startswith(":") else "right"
        for cell in cells
    )
