"""The text of one PDF page, in PDFium's reading order.

PDFium's own string breaks the line at each exponent, or reads 10⁵ as 105, repeats text that is
overprinted to look bold, and closes the gaps of a table. The glyphs' positions resolve those.
"""

import math
import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress, count, groupby, pairwise

from mlxchat.documents.converters.pdf_page import SOFT_HYPHEN, PageContent
from mlxchat.documents.converters.pdf_tables import MIN_COLUMN_GAP_EMS, Cell, Line, format_lines
from mlxchat.documents.converters.text_style import STRIKE_MARKERS, resolve_markers

_OVERPRINT_POINTS = 0.7
_CHARACTER_REPLACEMENTS: dict[int, str] = {
    **dict.fromkeys([*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0)], "\ufffd"),
    **dict.fromkeys(range(0xF020, 0xF100), "\ufffd"),  # of a symbol font that has no table
    0xF0B7: "•",
    # Tall brackets are stacks of private-use pieces; the top piece stands for the bracket.
    **dict.fromkeys(range(0xF8E5, 0xF8FF), ""),
    **{0xF8EB: "(", 0xF8F6: ")", 0xF8EE: "[", 0xF8F9: "]", 0xF8F1: "{", 0xF8FC: "}"},
    # A PDF names glyphs, so it may give a Kangxi radical for a character, or ﬁ for fi.
    **{
        code: unicodedata.normalize("NFKC", chr(code))
        for code in (*range(0x2F00, 0x2FD6), *range(0xFB00, 0xFB07))
    },
}
_NEGATED_RELATION = re.compile(r"\u0338\s?([=<>≤≥∈∋≡∼≃≈≅⊂⊃⊆⊇|∃→⇒⇔])|/(∈)")
_LINE_BREAK_OR_SPACES = re.compile(r"\s\s+|[\r\n]")
_VISIBLE_TEXT = re.compile(r"\S(?:.*\S)?")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")


def extract_page_text(page: PageContent) -> str:
    runs = _find_runs(page)
    _restore_ligature_order(page)
    _mark_struck_glyphs(page, runs)
    text = format_lines(_LineBuilder(page).build_lines(runs)).translate(_CHARACTER_REPLACEMENTS)
    # PDFium passes on UTF-16 code units, so a character such as 𝑥 arrives as two.
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    text = re.sub(f"{SOFT_HYPHEN}(.?)", lambda m: m[1] if m[1].islower() else f"-{m[1]}", text)
    text = _NEGATED_RELATION.sub(
        lambda match: unicodedata.normalize("NFC", f"{match[1] or match[2]}\u0338"), text
    )
    text = re.sub(r"\^\{(′+)\}", r"\1", text.replace("⇥→", "↦").replace("⇥−→", "⟼"))
    return "\n".join(line.rstrip() for line in resolve_markers(text).split("\n")).strip()


def _find_runs(page: PageContent) -> list[range]:
    """The glyphs' indices, split wherever they may not simply continue a line."""
    text, xs, ys = "".join(page.characters), page.xs, page.ys
    advances = list(map(operator.sub, xs[1:], xs))
    starts = {0, len(text), *page.delimiter_indices, *(i + 1 for i in page.delimiter_indices)}
    starts.update(match.end() for match in _LINE_BREAK_OR_SPACES.finditer(text))
    starts.update(compress(count(1), map(operator.ne, ys[1:], ys)))
    font_size = page.typical_font_size
    min_gap = 0.9 * MIN_COLUMN_GAP_EMS * font_size
    starts.update(
        index + 1
        for index, advance in enumerate(advances)
        if advance < 0.0
        or (advance > min_gap and (text[index] == " " or advance > 1.5 * font_size))
    )
    runs = (_VISIBLE_TEXT.search(text, start, end) for start, end in pairwise(sorted(starts)))
    return [range(*run.span()) for run in runs if run]


def _restore_ligature_order(page: PageContent) -> None:
    """PDFium reverses right-to-left text, and with it the letters that one glyph stands for."""
    characters = page.characters
    if _RIGHT_TO_LEFT.search("".join(characters)):
        for _, group in groupby(range(len(characters)), lambda i: (page.xs[i], page.ys[i])):
            indices = [index for index in group if _RIGHT_TO_LEFT.match(characters[index])]
            letters = [characters[index] for index in indices]
            if sum(map(str.isalpha, letters)) > 1:
                for index, letter in zip(indices, reversed(letters), strict=True):
                    characters[index] = letter


def _mark_struck_glyphs(page: PageContent, runs: list[range]) -> None:
    runs_by_row = defaultdict(list)
    for run in runs if page.rules else ():
        runs_by_row[int(page.ys[run[0]] // 8)].append(run)
    struck_indices: set[int] = set()
    for left, right, y in page.rules:
        indices = [
            index
            for row in range(int((y - 16) // 8), int(y // 8) + 1)
            for run in runs_by_row.get(row, ())
            if page.xs[run[0]] < right and page.xs[run[-1]] > left - 1 and page.ys[run[0]] < y
            if 0.15 < (y - page.ys[run[0]]) / (page.get_font_size(run[0]) or 1) < 0.42
            for index in run
            if left - 1 < page.xs[index] < right - 1.5
        ]
        if indices and any(page.characters[index].isalnum() for index in indices):
            # A line that extends beyond the text is a border or a part of a figure.
            margin = page.get_font_size(indices[0]) / 2
            first, last = (
                min(indices, key=page.xs.__getitem__),
                max(indices, key=page.xs.__getitem__),
            )
            if page.xs[first] - left < margin > right - page.get_right_edge(last):
                struck_indices.update(range(min(indices), max(indices) + 1))
    for index in struck_indices:
        if page.characters[index] not in ("\r", "\n"):
            page.characters[index] = page.characters[index].join(STRIKE_MARKERS)


class _LineBuilder:
    def __init__(self, page: PageContent) -> None:
        self._page = page
        self._lines: list[Line] = []
        self._cell = Cell(0, 0)
        self._whitespace = ""  # read since the last glyph, and not yet written
        self._x = self._y = self._baseline = math.inf
        self._font_size = 0.0
        self._script_marker = ""  # "^" or "_" while a superscript or subscript is open
        # A row is a rounded y. Only a glyph left of its row's end can repeat an earlier one.
        self._runs_by_row: defaultdict[int, list[range]] = defaultdict(list)
        self._max_x_by_row: defaultdict[int, float] = defaultdict(lambda: -math.inf)

    def build_lines(self, runs: list[range]) -> list[Line]:
        characters, next_index = self._page.characters, 0
        for run in runs:
            for part in self._remove_overprint(run):
                skipped = "".join(characters[next_index : part[0]]).replace("\r", "")
                self._whitespace = skipped[len(skipped.rstrip()) :]
                self._add_run(part)
                next_index = part[-1] + 1
        self._set_script("")
        return self._lines

    def _remove_overprint(self, run: range) -> Iterator[range]:
        xs, row = self._page.xs, round(self._page.ys[run[0]])
        rows, max_xs = (row - 1, row, row + 1), self._max_x_by_row
        if xs[run[0]] >= max(max_xs[row - 1], max_xs[row], max_xs[row + 1]) + _OVERPRINT_POINTS:
            parts = [run]
        else:
            characters = self._page.characters
            left, right = xs[run[0]] - _OVERPRINT_POINTS, xs[run[-1]] + _OVERPRINT_POINTS
            others = (other for index in rows for other in self._runs_by_row[index])
            earlier = [
                index
                for other in others
                if xs[other[0]] < right and left < xs[other[-1]]
                for index in other
            ]

            def is_repeated(index: int) -> bool:
                return any(
                    characters[other] == characters[index]
                    and abs(xs[other] - xs[index]) < _OVERPRINT_POINTS
                    for other in earlier
                )

            visible = (index for index in run if not characters[index].isspace())
            groups = (
                list(group) for is_copy, group in groupby(visible, is_repeated) if not is_copy
            )
            parts = [range(group[0], group[-1] + 1) for group in groups]
        for part in parts:
            self._runs_by_row[row].append(part)
            max_xs[row] = max(max_xs[row], xs[part[-1]])
            yield part

    def _add_run(self, run: range) -> None:
        page, first, last = self._page, run[0], run[-1]
        x, y, text = page.xs[first], page.ys[first], "".join(page.characters[first : last + 1])
        is_adjacent = -3 * self._font_size < x - self._x < 3 * self._font_size
        if first in page.delimiter_indices and is_adjacent:  # its origin is at its top
            self._join_line(text)
            if x == self._x and self._cell.pieces[-1] == text:
                return  # another piece of the same tall bar
            self._set_script("")
        elif abs(y - self._y) > 0.5 or "\n" in self._whitespace:
            self._move_vertically(first, text, y, is_adjacent)
        cell, right = self._cell, page.get_right_edge(last)
        is_continued = self._script_marker or page.characters[first - 1] == SOFT_HYPHEN
        gap = max(x - cell.right, cell.left - right)
        if "\n" in self._whitespace or not self._lines:
            self._lines.append(Line(y, self._font_size, []))
            self._start_cell(x, right)
        elif gap > MIN_COLUMN_GAP_EMS * self._font_size and not is_continued:
            self._start_cell(x, right)
        else:
            cell.left, cell.right = min(cell.left, x), max(cell.right, right)
        self._cell.pieces += self._whitespace, text
        self._x, self._y = page.xs[last], y

    def _start_cell(self, left: float, right: float) -> None:
        self._cell, self._whitespace = Cell(left, right), ""
        self._lines[-1].cells.append(self._cell)

    def _move_vertically(self, index: int, text: str, y: float, is_adjacent: bool) -> None:
        font_size = self._page.get_font_size(index)
        offset = (y - self._baseline) / self._font_size if self._font_size else math.inf
        is_smaller = 0.45 * self._font_size < font_size < 0.9 * self._font_size
        if is_adjacent and is_smaller and 0.08 < abs(offset) < 0.65:
            self._join_line(text)
            self._set_script("^" if offset > 0 else "_")
            return
        if is_adjacent and abs(offset) <= 0.08:
            self._join_line(text)
        self._set_script("")
        self._baseline, self._font_size = y, font_size

    def _join_line(self, next_text: str) -> None:
        if "\n" in self._whitespace:
            self._whitespace = "" if next_text[0] in ",.;()[]}" else " "

    def _set_script(self, marker: str) -> None:
        if marker != self._script_marker:
            self._cell.pieces.append("}" * bool(self._script_marker) + (marker and marker + "{"))
            self._script_marker = marker
            if marker:
                self._whitespace = ""
