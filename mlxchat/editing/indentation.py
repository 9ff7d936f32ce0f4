"""Adapts the indentation of a block to the lines that it replaces."""

import math
from collections.abc import Sequence

_DEFAULT_INDENT_WIDTH = 4


def get_indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def shift_lines(lines: Sequence[str], old_indent: str, new_indent: str) -> list[str]:
    if old_indent == new_indent:
        return list(lines)
    return [
        new_indent + line[len(old_indent) :]
        if line.strip() and line.startswith(old_indent)
        else line
        for line in lines
    ]


def restore_indent(lines: Sequence[str], replaced_lines: Sequence[str]) -> list[str]:
    """Models often remove the indent that all lines of an excerpt share."""
    if _find_min_indent(lines):
        return list(lines)
    return shift_lines(lines, "", _find_min_indent(replaced_lines))


def convert_to_tabs(lines: Sequence[str], file_lines: Sequence[str]) -> list[str]:
    """Models often write spaces for a file's tabs. Other lines are returned unchanged."""
    if (
        _has_indent(lines, "\t")
        or _has_indent(file_lines, "  ")
        or not _has_indent(file_lines, "\t")
    ):
        return list(lines)
    widths = [len(get_indent(line)) for line in lines]
    unit = math.gcd(*(width for width in widths if width % 2 == 0)) or _DEFAULT_INDENT_WIDTH
    unit = _DEFAULT_INDENT_WIDTH if unit % _DEFAULT_INDENT_WIDTH == 0 else unit
    return [
        "\t" * (width // unit) + line[width - width % unit :]
        for line, width in zip(lines, widths, strict=True)
    ]


def trim_blank_lines(lines: Sequence[str], indices: range) -> range:
    start, stop = indices.start, indices.stop
    while start < stop and not lines[start].strip():
        start += 1
    while start < stop and not lines[stop - 1].strip():
        stop -= 1
    return range(start, stop)


def _find_min_indent(lines: Sequence[str]) -> str:
    return min((get_indent(line) for line in lines if line.strip()), key=len, default="")


def _has_indent(lines: Sequence[str], indent: str) -> bool:
    return any(line.startswith(indent) for line in lines)
