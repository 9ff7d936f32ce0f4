"""Excel and OpenDocument workbooks, as one CSV table for each visible sheet."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta

from python_calamine import CalamineWorkbook, CellError, PasswordError, SheetVisibleEnum

from mlxchat.documents.converters.excel_cells import CellStyles, format_duration, rewrite_workbook
from mlxchat.documents.converters.limits import PASSWORD_MESSAGE, ConversionError, check_text_length
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.package import Package
from mlxchat.documents.converters.text_style import resolve_markers

_ISO_DURATION = re.compile(r"(-?)PT(\d+)H(\d+)M(\d+(?:\.\d+)?)S")
_EXCEL_EPOCH = datetime(1899, 12, 31)


def convert(data: bytes, omissions: Omissions) -> str:
    omissions.add_feature("number formats")
    package = Package(data) if data.startswith(b"PK") else None
    styles_by_sheet: dict[str, CellStyles] = {}
    is_binary = not package or "xl/workbook.bin" in package.names
    if not package or is_binary:
        omissions.add_feature("character formats such as exponents and strikethrough")
    elif "content.xml" in package.names or "mimetype" in package.names:
        from mlxchat.documents.converters.opendocument import rewrite_content

        rewrite_content(package, omissions)
        data = package.repack()
    else:
        styles_by_sheet = rewrite_workbook(package, omissions)
        data = package.repack()
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError as error:
        raise ConversionError(PASSWORD_MESSAGE) from error
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for sheet in workbook.sheets_metadata:
        if sheet.visible != SheetVisibleEnum.Visible:
            omissions.add("hidden sheet")
            output.write("\n[A hidden sheet is left out.]\n")
        elif (cells := workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)).start:
            output.write(f"\n## {sheet.name}\n")
            styles_by_row = styles_by_sheet.get(sheet.name, {})
            rows: Iterator[Sequence[object]] = cells.iter_rows(preserve_errors=True)
            for row_index, row in enumerate(rows):
                values = list(map(_format_cell, map(_restore_duration, row) if is_binary else row))
                for column_index, style in styles_by_row.get(row_index, {}).items():
                    if 0 <= (index := column_index - cells.start[1]) < len(values):
                        values[index] = style.mark_text(values[index])
                if is_binary:
                    _add_time_omissions(row, omissions)
                if any(values):
                    writer.writerow(values)
                    check_text_length(output.tell())
    return resolve_markers(output.getvalue().strip())


def _add_time_omissions(row: Sequence[object], omissions: Omissions) -> None:
    """For .xls and .xlsb, whose number formats calamine does not expose."""
    if time in map(type, row):
        omissions.add_feature("the sign of any negative time")
    if any(isinstance(cell, date) and cell.year == 1900 for cell in row):
        omissions.add_feature("the distinction between dates in 1900 and times of over 24 hours")


def _restore_duration(cell: object) -> object:
    """Without its number format, a time in 1900 is far more likely a total of over 24 hours."""
    return cell - _EXCEL_EPOCH if isinstance(cell, datetime) and cell.year == 1900 else cell


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        # Excel's own precision is 15 digits, but an identifier that a script wrote may have 16.
        return f"{cell:.16g}" if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, str) and (match := _ISO_DURATION.fullmatch(cell)):
        duration = timedelta(hours=int(match[2]), minutes=int(match[3]), seconds=float(match[4]))
        cell = -duration if match[1] else duration
    if isinstance(cell, timedelta):
        return format_duration(cell)
    return cell.value if isinstance(cell, CellError) else str(cell)
