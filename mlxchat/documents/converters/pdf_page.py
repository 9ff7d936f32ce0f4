"""The glyphs, rules and images of one PDF page, turned so that its text runs left to right.

A call into PDFium for each glyph is most of a conversion's time. Those calls go through `map` and
through prototypes without argument checks, so that no Python code runs between them.
"""

import ctypes
import math
import re
import statistics
from collections.abc import Iterator
from functools import cache
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import pypdfium2
from pypdfium2 import raw as pdfium

from mlxchat.documents.converters.symbol_fonts import decode_symbols
from mlxchat.documents.converters.tex_fonts import EXTENSION_FONT, decode_glyph

SOFT_HYPHEN = "\xad"
_SPECIAL_CHARACTER = re.compile("[\x02\ufffe\uf020-\uf0ff\uf8e5-\uf8fe]")
_MAX_RULE_THICKNESS = 3.0
_SAMPLE_COUNT = 9


def _create_unchecked(function: Any) -> Any:
    unchecked: Any = ctypes.PYFUNCTYPE(ctypes.c_int)(
        ctypes.cast(function, ctypes.c_void_p).value or 0
    )
    unchecked.argtypes = None
    return unchecked


_get_unicode = _create_unchecked(pdfium.FPDFText_GetUnicode)
_has_map_error = _create_unchecked(pdfium.FPDFText_HasUnicodeMapError)
_get_origin = _create_unchecked(pdfium.FPDFText_GetCharOrigin)


class Rule(NamedTuple):
    """A horizontal line."""

    left: float
    right: float
    y: float


class PageContent:
    """`characters`, `xs` and `ys` share PDFium's indices. It is valid until the page is closed."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self._text_page = page.get_textpage()
        self._handle = self._text_page.raw
        self._box, self._matrix = pdfium.FS_RECTF(), pdfium.FS_MATRIX()
        self.delimiter_indices: set[int] = set()  # pieces of tall brackets
        self.characters = self._read_characters()
        glyph_count = len(self.characters)
        indices = range(0, glyph_count, glyph_count // _SAMPLE_COUNT + 1)
        samples = [index for index in indices if self.characters[index].strip()] or [0]
        self.typical_font_size = statistics.median_low(map(self.get_font_size, samples))
        self._quarter_turns = statistics.mode(map(self._get_quarter_turns, samples))
        self.xs, self.ys = self._rotate_points(*self._read_origins())
        self.image_count = 0
        self.rules = [*self._read_objects(page), *self._read_strikeouts(page)]

    def get_font_size(self, index: int) -> float:
        pdfium.FPDFText_GetMatrix(self._handle, index, self._matrix)
        scale = math.hypot(self._matrix.c, self._matrix.d)
        return float(pdfium.FPDFText_GetFontSize(self._handle, index)) * scale

    def get_right_edge(self, index: int) -> float:
        box = self._box
        pdfium.FPDFText_GetLooseCharBox(self._handle, index, box)
        return max(self._rotate_points([box.left, box.right], [box.bottom, box.top])[0])

    def _read_characters(self) -> list[str]:
        handle = self._handle
        indices = range(pdfium.FPDFText_CountChars(handle))
        buffer = (ctypes.c_ushort * (2 * len(indices) + 1))()
        length = pdfium.FPDFText_GetText(handle, 0, len(indices), buffer) - 1
        text = ctypes.string_at(buffer, 2 * max(0, length)).decode("utf-16-le", "surrogatepass")
        if not len(text) == length == len(indices):  # it left out glyphs, or joined code units
            codes = map(_get_unicode, repeat(handle), indices)
            text = "".join([chr(code) if 0 <= code <= 0x10FFFF else "\ufffd" for code in codes])
        characters = list(text)
        for match in _SPECIAL_CHARACTER.finditer(text):
            index = match.start()
            if match[0] in "\x02\ufffe":
                characters[index] = (
                    SOFT_HYPHEN if pdfium.FPDFText_IsHyphen(handle, index) else "\x02"
                )
            elif match[0] >= "\uf8e5":
                self.delimiter_indices.add(index)
            else:
                characters[index] = decode_symbols(match[0], self._get_font_name(index))
        for index in compress(count(), map(_has_map_error, repeat(handle), indices)):
            font_name = self._get_font_name(index)
            glyph = decode_glyph(font_name, ord(text[index]))
            characters[index] = decode_symbols(glyph, font_name) or "\r"  # which is never written
            if EXTENSION_FONT.search(font_name):
                self.delimiter_indices.add(index)
        return characters

    def _read_origins(self) -> tuple[list[float], list[float]]:
        glyph_count = len(self.characters)
        xs, ys, x_pointers, y_pointers = _get_origin_buffers(glyph_count.bit_length())
        sum(map(_get_origin, repeat(self._handle), range(glyph_count), x_pointers, y_pointers))
        return xs[:glyph_count], ys[:glyph_count]

    def _get_quarter_turns(self, index: int) -> int:
        pdfium.FPDFText_GetMatrix(self._handle, index, self._matrix)
        return round(math.atan2(self._matrix.b, self._matrix.a) / (math.pi / 2)) % 4

    def _rotate_points(self, xs: list[float], ys: list[float]) -> tuple[list[float], list[float]]:
        for _ in range(self._quarter_turns):
            xs, ys = ys, [-x for x in xs]
        return xs, ys

    def _get_font_name(self, index: int) -> str:
        buffer = ctypes.create_string_buffer(128)
        pdfium.FPDFText_GetFontInfo(self._handle, index, buffer, len(buffer), None)
        return buffer.value.decode("latin-1")

    def _read_objects(self, page: pypdfium2.PdfPage) -> Iterator[Rule]:
        bounds = [ctypes.c_float() for _ in range(4)]
        for index in range(pdfium.FPDFPage_CountObjects(page.raw)):
            handle = pdfium.FPDFPage_GetObject(page.raw, index)
            object_type = pdfium.FPDFPageObj_GetType(handle)
            if object_type == pdfium.FPDF_PAGEOBJ_PATH:
                pdfium.FPDFPageObj_GetBounds(handle, *bounds)
                left, bottom, right, top = (bound.value for bound in bounds)
                xs, ys = self._rotate_points([left, right], [bottom, top])
                if abs(ys[1] - ys[0]) <= _MAX_RULE_THICKNESS < abs(xs[1] - xs[0]):
                    yield Rule(min(xs), max(xs), sum(ys) / 2)
            elif object_type != pdfium.FPDF_PAGEOBJ_TEXT:
                self.image_count += _count_images(handle)

    def _read_strikeouts(self, page: pypdfium2.PdfPage) -> Iterator[Rule]:
        points = pdfium.FS_QUADPOINTSF()
        for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
            annotation = pdfium.FPDFPage_GetAnnot(page, index)
            if pdfium.FPDFAnnot_GetSubtype(annotation) == pdfium.FPDF_ANNOT_STRIKEOUT:
                for line_index in range(pdfium.FPDFAnnot_CountAttachmentPoints(annotation)):
                    pdfium.FPDFAnnot_GetAttachmentPoints(annotation, line_index, points)
                    xs, ys = self._rotate_points(
                        [points.x1, points.x2, points.x3, points.x4],
                        [points.y1, points.y2, points.y3, points.y4],
                    )
                    yield Rule(min(xs), max(xs), sum(ys) / 4)
            pdfium.FPDFPage_CloseAnnot(annotation)


@cache
def _get_origin_buffers(size_bits: int) -> tuple[Any, Any, list[Any], list[Any]]:
    """Arrays for x and y, and a pointer to each of their elements."""
    xs, ys = ((ctypes.c_double * 2**size_bits)() for _ in "xy")
    offsets = range(0, ctypes.sizeof(xs), ctypes.sizeof(ctypes.c_double))
    return xs, ys, [ctypes.byref(xs, n) for n in offsets], [ctypes.byref(ys, n) for n in offsets]


def _count_images(handle: Any) -> int:
    object_type = pdfium.FPDFPageObj_GetType(handle)
    if object_type != pdfium.FPDF_PAGEOBJ_FORM:
        return int(object_type == pdfium.FPDF_PAGEOBJ_IMAGE)
    indices = range(pdfium.FPDFFormObj_CountObjects(handle))
    return sum(_count_images(pdfium.FPDFFormObj_GetObject(handle, index)) for index in indices)
