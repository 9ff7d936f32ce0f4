"""Excel and OpenDocument workbooks, as one CSV table for each visible sheet."""

import csv
import io

from python_calamine import CalamineWorkbook, CellError, PasswordError, SheetVisibleEnum

from mlxchat.documents.converters.limits import ConversionError, check_text_length, open_archive
from mlxchat.documents.converters.omissions import HIDDEN_SHEET_MARKER


def convert(data: bytes) -> str:
    if data.startswith(b"PK"):
        open_archive(data).close()
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError as error:
        raise ConversionError("needs a password. Save a copy without one.") from error
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for sheet in workbook.sheets_metadata:
        if sheet.visible != SheetVisibleEnum.Visible:
            output.write(f"\n{HIDDEN_SHEET_MARKER}\n")
        elif (cells := workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)).height:
            output.write(f"\n## {sheet.name}\n")
            for row in cells.iter_rows(preserve_errors=True):
                if any(values := [_format_cell(cell) for cell in row]):
                    writer.writerow(values)
                    check_text_length(output.tell())
    return output.getvalue().strip()


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel's own precision
    return cell.value if isinstance(cell, CellError) else str(cell)
