"""Tables, list items, and page headers and footers, written alike for every format."""

from collections.abc import Sequence

from mlxchat.documents.converters.text_style import resolve_markers

_MAX_REPEATED_LENGTH = 60
_ROMAN_NUMERALS = dict(
    zip(
        ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"),
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        strict=True,
    )
)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    column_count = max(map(len, rows), default=0)
    lines = [
        "| " + " | ".join([*map(_format_cell, row), *[""] * (column_count - len(row))]) + " |"
        for row in rows
        if any(row)
    ]
    return "\n".join([lines[0], "| --- " * column_count + "|", *lines[1:]]) if lines else ""


def repeat_merged_cell(text: str) -> str:
    """The text for the lower rows of a cell. A repeated number would be counted twice."""
    if len(text) > _MAX_REPEATED_LENGTH or any(map(str.isdigit, text)):
        return "(merged with the cell above)"
    return text


def format_list_label(marker: str, number: int) -> str:
    if marker == "bullet":
        return "-"
    label = str(number)
    if marker.endswith("alpha") and 0 < number <= 26:
        label = chr(ord("a") + number - 1)
    elif marker.endswith("roman") and 0 < number < 4000:
        label = ""
        for numeral, value in _ROMAN_NUMERALS.items():
            count, number = divmod(number, value)
            label += numeral * count
    return f"{label.upper() if marker.startswith('upper') else label}."


def format_list_item(label: str, text: str) -> str:
    return f"{label} " + text.replace("\n", "\n" + " " * (len(label) + 1))


def format_margin_lines(kind: str, text: str) -> str:
    """The distinct lines of `text`, which is that of each "header" or each "footer"."""
    lines = dict.fromkeys(" ".join(line.split()) for line in resolve_markers(text).split("\n"))
    # A line of digits is a page number.
    return "\n".join(f"[Page {kind}] {line}" for line in lines if line and not line.isdigit())


def _format_cell(text: str) -> str:
    lines = (line.strip() for line in text.replace("|", r"\|").split("\n"))
    return "<br>".join(filter(None, lines))
