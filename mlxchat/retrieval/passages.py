"""Splits text into passages, each with a location that an answer can cite."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlxchat.core.chat import Attachment

_PAGE_MARKER = re.compile(r"^\[(Page|Slide) (\d{1,9})\]$\n?", re.MULTILINE)
_LINE_RANGE = re.compile(r"(.+):(\d{1,9})(?:-\d*)?")
# Blank lines tell a Markdown heading from a comment in code.
_HEADING = re.compile(r"\n\n#{1,6} ([^\n]{1,200})(?=\n\n)")
_PARAGRAPH_BREAK = re.compile(r"\n[ \t\r]*\n")
_LEADING_BLANK_LINES = re.compile(r"\s*\n")
# By preference. Text is split after the last occurrence of any member of a group.
_SEPARATOR_GROUPS = (("\n",), (". ", "? ", "! ", "。", "？", "！"), (" ", "，", ","))


@dataclass(frozen=True)
class Passage:
    source: str  # a file's name, or who wrote a message
    text: str
    unit: str = ""  # "line", "page" or "slide"; empty for a message
    first: int = 0
    last: int = 0
    heading: str = ""  # of the section that it belongs to

    def format(self) -> str:
        return f"[{format_locations([self])}]\n{self.text}"


def format_locations(passages: Iterable[Passage]) -> str:
    """For example, "a.md:1-20, 41; b.pdf, page 3". Adjacent passages are listed as one range."""
    locations = []
    for (source, unit), group in itertools.groupby(passages, lambda p: (p.source, p.unit)):
        max_gap = 2 if unit == "line" else 1  # a blank line belongs to no passage
        ranges: list[list[int]] = []
        for passage in group:
            if ranges and 0 <= passage.first - ranges[-1][1] <= max_gap:
                ranges[-1][1] = passage.last
            else:
                ranges.append([passage.first, passage.last])
        numbers = ", ".join(f"{a}-{b}" if b > a else str(a) for a, b in ranges)
        if unit == "line":
            locations.append(f"{source}:{numbers}")
        else:
            plural = "" if numbers.isdigit() else "s"
            locations.append(f"{source}, {unit}{plural} {numbers}" if unit else source)
    return "; ".join(locations)


def split_text(text: str, min_bytes: int, max_bytes: int) -> Iterator[tuple[int, str]]:
    """Each piece and its offset. A piece ends at the first paragraph break after `min_bytes`.

    Sizes are in UTF-8 bytes, which follow token counts across scripts better than characters do.
    """
    start = 0
    while start < len(text):
        if blank_lines := _LEADING_BLANK_LINES.match(text, start, start + max_bytes):
            start = blank_lines.end()
            continue
        encoded = text[start : start + max_bytes].encode(errors="replace")
        end = start + len(encoded[:max_bytes].decode(errors="ignore"))
        min_end = start + len(encoded[:min_bytes].decode(errors="ignore"))
        if paragraph_break := _PARAGRAPH_BREAK.search(text, min_end, end):
            end = paragraph_break.start() + 1
        elif end < len(text):
            end = _find_separator_end(text, (start + end) // 2, end)
        if piece := text[start:end].rstrip():
            yield start, piece
        start = end


def split_attachment(attachment: Attachment, min_bytes: int, max_bytes: int) -> list[Passage]:
    """Locations are pages if the text has page markers, and otherwise the file's own lines."""
    name, line_number = attachment.name, 1
    if "://" not in name and (line_range := _LINE_RANGE.fullmatch(name)):
        name, line_number = line_range[1], int(line_range[2])
    text = attachment.text
    if text.startswith(("[Page ", "[Slide ")) and _PAGE_MARKER.search(text):
        leading_text, *fields = _PAGE_MARKER.split(text)
        fields[2] = leading_text + fields[2]  # it names pages that hold no text
        return [
            Passage(name, piece, unit.lower(), int(number), int(number))
            for unit, number, page in zip(fields[::3], fields[1::3], fields[2::3], strict=True)
            for _, piece in split_text(page, min_bytes, max_bytes)
        ]
    passages, counted_offset = [], 0
    headings = itertools.chain(_HEADING.finditer(f"\n\n{text}"), [None])
    heading, next_heading = "", next(headings)
    for offset, piece in split_text(text, min_bytes, max_bytes):
        line_number += text.count("\n", counted_offset, offset)
        counted_offset = offset
        while next_heading and next_heading.start() <= offset:
            heading, next_heading = next_heading[1], next(headings)
        last_line_number = line_number + piece.count("\n")
        passages.append(Passage(name, piece, "line", line_number, last_line_number, heading))
    return passages


def _find_separator_end(text: str, start: int, end: int) -> int:
    for separators in _SEPARATOR_GROUPS:
        index, separator = max((text.rfind(s, start, end), s) for s in separators)
        if index >= 0:
            return index + len(separator)
    return end
