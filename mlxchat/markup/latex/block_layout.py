"""Rectangular blocks of text, and the operations that combine them."""

import re
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len

from mlxchat.markup.latex.nodes import UnsupportedLatexError

# Every line of a block is padded to the widest, so the width of multi-line blocks is limited.
MAX_WIDTH = 300

# Each marker occupies one cell when displayed. The parser rejects control characters in its input.
BOX_OPEN, BOX_CLOSE = "\x02", "\x03"
FIXED_SPACE = "\x05"  # a space that is never stripped or collapsed
_BOX_MARKER = re.compile(f"[{BOX_OPEN}{BOX_CLOSE}]")

# The top, middle, bottom and extension glyphs.
_TALL_BRACKETS = {
    "(": "⎛⎜⎝⎜",
    ")": "⎞⎟⎠⎟",
    "[": "⎡⎢⎣⎢",
    "]": "⎤⎥⎦⎥",
    "{": "⎧⎨⎩⎪",
    "}": "⎫⎬⎭⎪",
    "⌊": "⎢⎢⎣⎢",
    "⌋": "⎥⎥⎦⎥",
    "⌈": "⎡⎢⎢⎢",
    "⌉": "⎤⎥⎥⎥",
    "⟨": "╱⟨╲│",
    "⟩": "╲⟩╱│",
    "|": "││││",
}


class Block(NamedTuple):
    text: str  # lines joined by newlines
    baseline: int = 0  # the index of the line that aligns with adjacent blocks

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @property
    def height(self) -> int:
        return self.text.count("\n") + 1

    @property
    def width(self) -> int:
        return max(map(measure_width, self.lines))

    @property
    def is_multiline(self) -> bool:
        return "\n" in self.text


@lru_cache(4096)  # each level of a nested formula measures the lines of the levels inside it
def measure_width(line: str) -> int:
    return cell_len(line.replace(BOX_OPEN, " ").replace(BOX_CLOSE, " ").replace(FIXED_SPACE, " "))


def _check_width(widths: list[int]) -> None:
    if sum(width or 1 for width in widths) > MAX_WIDTH:
        raise UnsupportedLatexError


def _pad_line(line: str, width: int, alignment: str = "l") -> str:
    padding = width - measure_width(line)
    left_padding = {"l": 0, "c": padding // 2, "r": padding}[alignment]
    return " " * left_padding + line + " " * (padding - left_padding)


def _pad_lines(block: Block) -> list[str]:
    width = block.width
    return [_pad_line(line, width) for line in block.lines]


def strip_block(block: Block) -> Block:
    """Remove the blank columns at the left and right edges."""
    if not block.is_multiline:
        return Block(block.text.strip(" "))
    lines = [line.rstrip(" ") for line in block.lines]
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line), default=0)
    return Block("\n".join(line[indent:] for line in lines), block.baseline)


def mark_box(block: Block) -> Block:
    lines = _pad_lines(Block(_BOX_MARKER.sub("", block.text)))
    return Block("\n".join(BOX_OPEN + line + BOX_CLOSE for line in lines), block.baseline)


def concatenate_blocks(pieces: list[Block | str]) -> Block:
    """Place `pieces` left to right on one baseline. A single space after a space is dropped."""
    blocks: list[Block] = []
    flat_texts: list[str] = []
    for piece in pieces:
        text = piece if isinstance(piece, str) else piece.text
        if isinstance(piece, Block) and piece.is_multiline:
            blocks += [Block("".join(flat_texts)), piece] if flat_texts else [piece]
            flat_texts = []
        elif flat_texts and flat_texts[-1][-1] == " " == text[:1] != text[1:2]:
            flat_texts += filter(None, [text[1:]])
        elif text:
            flat_texts.append(text)
    if not blocks:
        return Block("".join(flat_texts))
    if flat_texts:
        blocks.append(Block("".join(flat_texts)))
    _check_width([block.width for block in blocks])
    baseline = max(block.baseline for block in blocks)
    height = baseline + max(block.height - block.baseline for block in blocks)
    columns = []
    for block in blocks:
        blank, top = " " * block.width, baseline - block.baseline
        columns.append([blank] * top + _pad_lines(block) + [blank] * (height - top - block.height))
    return Block("\n".join(map("".join, zip(*columns, strict=True))), baseline)


def stack_blocks(blocks: list[Block], baseline_index: int, alignment: str = "c") -> Block:
    """Place `blocks` top to bottom. The one at `baseline_index` provides the baseline."""
    width = max(block.width for block in blocks)
    _check_width([width])
    lines = [_pad_line(line, width, alignment) for block in blocks for line in _pad_lines(block)]
    top = sum(block.height for block in blocks[:baseline_index])
    return Block("\n".join(lines), top + blocks[baseline_index].baseline)


def enclose_block(left: str, block: Block, right: str) -> Block:
    if not block.is_multiline:
        return Block(left + block.text + right)
    left_block, right_block = (stretch_bracket(bracket, block) for bracket in (left, right))
    return concatenate_blocks([left_block, " " * bool(left), block, " " * bool(right), right_block])


def stretch_bracket(bracket: str, block: Block) -> Block:
    if not bracket or not block.is_multiline:
        return Block(bracket)
    top, middle, bottom, extension = list(_TALL_BRACKETS.get(bracket) or [bracket] * 4)
    center = (block.height - 1) // 2
    inner = [middle if index == center else extension for index in range(1, block.height - 1)]
    return Block("\n".join([top, *inner, bottom]), block.baseline)


def attach_scripts(block: Block, subscript: str, superscript: str) -> Block:
    """Append `subscript` to the last line and `superscript` to the first."""
    lines = _pad_lines(block) if block.is_multiline else [block.text]
    lines[-1] += subscript
    lines[0] += superscript
    return Block("\n".join(lines), block.baseline)


def arrange_grid(rows: list[list[Block]], alignments: str, separators: list[str]) -> Block:
    """Cells in columns. A row without cells is a horizontal rule.

    `alignments` (of l, c and r) and `separators` repeat across the columns.
    """
    _check_width([1] * max(map(len, rows)))
    widths = [
        max(cell.width for cell in column) for column in zip_longest(*rows, fillvalue=Block(""))
    ]
    _check_width(widths)
    lines: list[str] = []
    for row_index, row in enumerate(rows):
        previous_row = rows[row_index - 1] if row_index else []
        if row and previous_row and any(cell.is_multiline for cell in row + previous_row):
            lines.append("")
        row_lines = _arrange_row(row, widths, alignments, separators)
        lines += row_lines if row else [re.sub("[^│]", "─", row_lines[0]).replace("│", "┼")]
    return Block("\n".join(lines), (len(lines) - 1) // 2)


def _arrange_row(
    cells: list[Block], widths: list[int], alignments: str, separators: list[str]
) -> list[str]:
    baseline = max((cell.baseline for cell in cells), default=0)
    columns = [[""] * (baseline - cell.baseline) + _pad_lines(cell) for cell in cells]
    lines = []
    for fragments in zip_longest(*columns, *[[""]] * (len(widths) - len(cells)), fillvalue=""):
        line = ""
        for index, (fragment, width) in enumerate(zip(fragments, widths, strict=True)):
            line += separators[(index - 1) % len(separators)] if line else ""
            line += _pad_line(fragment, width, alignments[index % len(alignments)])
        lines.append(line)
    return lines or [""]
