"""The text of one PDF page, in PDFium's reading order.

PDFium's own string breaks the line at each exponent, or reads 10⁵ as 105, and repeats text that
is overprinted to look bold. The glyphs' positions resolve both.
"""

import ctypes
import math
import re
import unicodedata
from collections import defaultdict
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from mlxchat.documents.converters.tex_fonts import EXTENSION_FONT, decode_glyph

_OVERPRINT_POINTS = 0.7
_SOFT_HYPHEN = "\xad"
_CHARACTER_REPLACEMENTS: dict[int, str] = {
    **dict.fromkeys([*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0)], "\ufffd"),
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


def extract_page_text(page: pypdfium2.PdfPage) -> str:
    text_page = page.get_textpage()
    text = _PageReader(text_page.raw).read_text().translate(_CHARACTER_REPLACEMENTS)
    text_page.close()
    # PDFium passes on UTF-16 code units, so a character such as 𝑥 arrives as two.
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    text = re.sub(f"{_SOFT_HYPHEN}(.?)", lambda m: m[1] if m[1].islower() else f"-{m[1]}", text)
    text = _NEGATED_RELATION.sub(
        lambda match: unicodedata.normalize("NFC", f"{match[1] or match[2]}\u0338"), text
    )
    text = re.sub(r"\^\{(′+)\}", r"\1", text.replace("⇥→", "↦").replace("⇥−→", "⟼"))
    return "\n".join(line.rstrip() for line in text.split("\n")).strip()


class _PageReader:
    def __init__(self, text_page: Any) -> None:
        self._text_page = text_page
        self._pieces: list[str] = []
        self._whitespace = ""  # read since the last glyph, and not yet written
        self._x = self._y = self._baseline = math.inf
        self._font_size = 0.0
        self._script_marker = ""  # "^" or "_" while a superscript or subscript is open
        # A row is a rounded y. Only a glyph left of its row's end can repeat an earlier one.
        self._glyphs_by_row: defaultdict[int, list[tuple[str, float]]] = defaultdict(list)
        self._max_x_by_row: defaultdict[int, float] = defaultdict(lambda: -math.inf)
        self._row: int | None = None
        self._max_x = -math.inf

    def read_text(self) -> str:
        text_page, x, y = self._text_page, ctypes.c_double(), ctypes.c_double()
        for index in range(pdfium.FPDFText_CountChars(text_page)):
            code = min(pdfium.FPDFText_GetUnicode(text_page, index), 0x10FFFF)
            character, is_delimiter = chr(code), False
            if pdfium.FPDFText_HasUnicodeMapError(text_page, index):
                font_name = self._get_font_name(index)
                character = decode_glyph(font_name, code)
                is_delimiter = bool(EXTENSION_FONT.search(font_name))
            elif code in (0x02, 0xFFFE) and pdfium.FPDFText_IsHyphen(text_page, index):
                character = _SOFT_HYPHEN
            if character.isspace():
                self._whitespace += character.replace("\r", "")
            elif character:
                pdfium.FPDFText_GetCharOrigin(text_page, index, x, y)
                is_delimiter |= "\uf8e5" <= character < "\uf8ff"
                self._add_glyph(index, character, x.value, y.value, is_delimiter)
        self._set_script("")
        return "".join(self._pieces)

    def _add_glyph(
        self, index: int, character: str, x: float, y: float, is_delimiter: bool
    ) -> None:
        if self._is_overprinted(character, x, y):
            self._whitespace = ""
            return
        is_adjacent = -3 * self._font_size < x - self._x < 3 * self._font_size
        if is_delimiter and is_adjacent:  # its origin is at its top, not on the baseline
            self._join_line(character)
            if x == self._x and self._pieces[-1] == character:
                return  # another piece of the same tall bar
            self._set_script("")
        elif abs(y - self._y) > 0.5 or "\n" in self._whitespace:
            self._move_vertically(index, character, y, is_adjacent)
        self._pieces += self._whitespace, character
        self._whitespace, self._x, self._y = "", x, y

    def _move_vertically(self, index: int, character: str, y: float, is_adjacent: bool) -> None:
        font_size = self._get_font_size(index)
        offset = (y - self._baseline) / self._font_size if self._font_size else math.inf
        is_smaller = 0.45 * self._font_size < font_size < 0.9 * self._font_size
        if is_adjacent and is_smaller and 0.08 < abs(offset) < 0.65:
            self._join_line(character)
            self._set_script("^" if offset > 0 else "_")
            return
        if is_adjacent and abs(offset) <= 0.08:
            self._join_line(character)
        self._set_script("")
        self._baseline, self._font_size = y, font_size

    def _join_line(self, next_character: str) -> None:
        if "\n" in self._whitespace:
            self._whitespace = "" if next_character in ",.;()[]}" else " "

    def _set_script(self, marker: str) -> None:
        if marker != self._script_marker:
            self._pieces.append("}" * bool(self._script_marker) + (marker and marker + "{"))
            self._script_marker = marker
            if marker:
                self._whitespace = ""

    def _is_overprinted(self, character: str, x: float, y: float) -> bool:
        if (x, y) == (self._x, self._y):
            return False  # the letters of a ligature share one origin
        row = round(y)
        if row != self._row:
            self._row = row
            self._max_x = max(self._max_x_by_row[index] for index in (row - 1, row, row + 1))
        if x < self._max_x + _OVERPRINT_POINTS and any(
            other == character and abs(other_x - x) < _OVERPRINT_POINTS
            for index in (row - 1, row, row + 1)
            for other, other_x in self._glyphs_by_row[index]
        ):
            return True
        self._glyphs_by_row[row].append((character, x))
        if x > self._max_x:
            self._max_x = x
        self._max_x_by_row[row] = self._max_x
        return False

    def _get_font_name(self, index: int) -> str:
        buffer = ctypes.create_string_buffer(128)
        pdfium.FPDFText_GetFontInfo(self._text_page, index, buffer, len(buffer), None)
        return buffer.value.decode("latin-1")

    def _get_font_size(self, index: int) -> float:
        matrix = pdfium.FS_MATRIX()
        pdfium.FPDFText_GetMatrix(self._text_page, index, matrix)
        scale = math.hypot(matrix.c, matrix.d)
        return float(pdfium.FPDFText_GetFontSize(self._text_page, index)) * scale
