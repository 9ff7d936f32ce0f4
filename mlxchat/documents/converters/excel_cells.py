"""What calamine would misread in an .xlsx workbook: durations and character formats."""

import re
from collections import defaultdict
from datetime import timedelta

from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import (
    Element,
    Package,
    get_property,
    get_relationship_id,
    is_enabled,
)
from mlxchat.documents.converters.text_style import SCRIPTS_BY_ALIGNMENT, TextStyle

CellStyles = dict[int, dict[int, TextStyle]]  # by row index, then by column index

_TIME_FORMAT_IDS = frozenset(map(str, (*range(18, 22), 32, 33, 45, 46, 47, 55, 56)))
# A larger value in a time format is a timestamp: this is 240,000 hours, or a date in 1927.
_MAX_DURATION_DAYS = 10_000
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]')
_LONG_TIME_PATTERN = (
    rb"""(?s) s=["'](?:%b)["'](?:(?!c>|<c ).){0,9000}?[<:]v>"""  # a cell, up to its value
    rb"(?=\d)(?!0<|0\.(?!99999)|[\d.]+[eE]-|\d{5})"  # neither a fraction of a day nor a timestamp
)
_UNSAVED_FORMULA = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_EMPTY_STRING_FORMULA = re.compile(rb't="str"><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_NOUNS_BY_DRAWING_TAG = {"pic": "image", "chart": "chart", "txBody": "shape"}


def rewrite_workbook(package: Package, omissions: Omissions) -> dict[str, CellStyles]:
    """Returns, by sheet name, the styles that apply to whole cells and are not plain."""
    main_name = package.find_related_part("", "officeDocument", "xl/workbook.xml")
    formats = _CellFormats(
        package.parse_part(package.find_related_part(main_name, "styles", "xl/styles.xml"))
    )
    strings_name = package.find_related_part(main_name, "sharedStrings", "xl/sharedStrings.xml")
    if b"rPr>" in package.read_part(strings_name):
        _mark_runs(package.parse_part(strings_name))
    sheet_names = package.find_related_parts(main_name, "worksheet")
    styles_by_sheet = {}
    for sheet in package.parse_part(main_name).iter("{*}sheet"):
        name = sheet_names.get(get_relationship_id(sheet), "")
        if sheet.get("state", "visible") == "visible":
            xml = package.read_part(name)
            _count_omissions(package, name, xml, omissions)
            has_times = (formats.has_styles and b"v>-" in xml) or formats.has_long_time(xml)
            if has_times or formats.text_styles or b"rPr>" in xml:
                styles_by_sheet[sheet.get("name", "")] = _rewrite_sheet(
                    package.parse_part(name), formats
                )
    return styles_by_sheet


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(round(abs(duration).total_seconds(), 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    seconds_text = f"{seconds:06.3f}".removesuffix(".000")
    return f"{'-' * (duration < timedelta())}{hours:02}:{minutes:02}:{seconds_text}"


class _CellFormats:
    """A cell's `s` attribute is the key of each collection."""

    def __init__(self, root: Element) -> None:
        fonts = [_read_font(font) for font in root.iterfind("{*}fonts/{*}font")]
        codes = {e.get("numFmtId"): e.get("formatCode", "") for e in root.iterfind("{*}numFmts/*")}
        self.text_styles: dict[str | None, TextStyle] = {}
        self.time_formats: set[str | None] = set()
        self.has_styles = bool(len(root))
        for index, cell_format in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
            font_index, format_id = int(cell_format.get("fontId", 0)), cell_format.get("numFmtId")
            if font_index < len(fonts) and not fonts[font_index].is_plain:
                self.text_styles[str(index)] = fonts[font_index]
            letters = set(_FORMAT_LITERAL.sub("", codes.get(format_id, "")).lower())
            if format_id in _TIME_FORMAT_IDS or (letters & set("hs") and not letters & set("ey")):
                self.time_formats.add(str(index))

    def has_long_time(self, xml: bytes) -> bool:
        """Whether a time may be 24 hours or more. This is much faster than parsing the sheet."""
        styles = "|".join(map(str, self.time_formats)).encode()
        return bool(styles and re.search(_LONG_TIME_PATTERN % styles, xml))


def _rewrite_sheet(root: Element, formats: _CellFormats) -> CellStyles:
    _mark_runs(root)
    styles: CellStyles = defaultdict(dict)
    row_index = -1
    for row in root.iterfind("{*}sheetData/{*}row"):
        row_index, column_index = int(row.get("r", row_index + 2)) - 1, -1
        for cell in row:
            if formats.text_styles:
                reference = cell.get("r")
                column_index = _parse_column_index(reference) if reference else column_index + 1
                if style := formats.text_styles.get(cell.get("s")):
                    styles[row_index][column_index] = style
            _rewrite_time_value(cell, formats)
    return styles


def _rewrite_time_value(cell: Element, formats: _CellFormats) -> None:
    """A time becomes text. A negative date loses its format, and is read as a number."""
    for value in cell.iterchildren("{*}v"):
        if not value.text or cell.get("t", "n") != "n":
            continue
        if cell.get("s") in formats.time_formats and float(value.text) < _MAX_DURATION_DAYS:
            cell.set("t", "str")
            value.text = format_duration(timedelta(days=float(value.text)))
        elif value.text.startswith("-"):
            cell.attrib.pop("s", None)


def _mark_runs(root: Element) -> None:
    for properties in root.iter("{*}rPr"):
        for element in properties.itersiblings("{*}t"):
            element.text = _read_font(properties).mark_text(element.text or "")


def _read_font(font: Element) -> TextStyle:
    return TextStyle(
        script=SCRIPTS_BY_ALIGNMENT.get(get_property(font, "vertAlign"), ""),
        is_struck=is_enabled(get_property(font, "strike")),
        font_name=get_property(font, "rFont") or get_property(font, "name") or "",
    )


def _parse_column_index(reference: str) -> int:
    number = 0
    for letter in reference.rstrip("0123456789"):
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _count_omissions(package: Package, sheet_name: str, xml: bytes, omissions: Omissions) -> None:
    unsaved_count = len(_UNSAVED_FORMULA.findall(xml)) - len(_EMPTY_STRING_FORMULA.findall(xml))
    omissions.add("unsaved formula result", unsaved_count)
    comments = package.parse_part(package.find_related_part(sheet_name, "comments"))
    omissions.add("comment", len(comments.findall(".//{*}comment")))
    drawing = package.parse_part(package.find_related_part(sheet_name, "drawing"))
    for tag, noun in _NOUNS_BY_DRAWING_TAG.items():
        omissions.add(noun, len(drawing.findall(f".//{{*}}{tag}")))
