"""Jupyter notebooks: the cells' source and their text outputs."""

import re
from typing import Any

import msgspec

from mlxchat.documents.converters.omissions import Omissions
from mlxchat.utils.files import decode_text

_MultilineText = str | list[str]
_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]+")
_TEXT_TYPES = ("text/markdown", "text/latex", "text/plain")


class _Output(msgspec.Struct):
    text: _MultilineText = ""
    data: dict[str, Any] = {}
    traceback: list[str] = []
    ename: str = ""
    evalue: str = ""


class _Cell(msgspec.Struct):
    cell_type: str
    source: _MultilineText | None = None
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def convert(data: bytes, omissions: Omissions) -> str:
    notebook = msgspec.json.decode(decode_text(data, "The notebook"), type=_Notebook)
    sections = []
    for number, cell in enumerate(notebook.cells, start=1):
        if source := "".join(cell.source or "").strip("\n"):
            sections.append(f"[Cell {number}: {cell.cell_type}]\n{source}")
        outputs = (_format_output(output, omissions) for output in cell.outputs)
        if output := "\n".join(filter(None, outputs)):
            sections.append(f"[Output of cell {number}]\n{output}")
    return _DATA_URL.sub("data:…", "\n\n".join(sections))


def _format_output(output: _Output, omissions: Omissions) -> str:
    if output.ename:
        text = "\n".join(output.traceback) or f"{output.ename}: {output.evalue}"
    else:
        content = next((output.data[key] for key in _TEXT_TYPES if key in output.data), output.text)
        text = "".join(content)
    # A progress bar redraws its line after each carriage return.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip().split("\n")]
    if any(key.startswith("image/") for key in output.data):
        lines.append(omissions.add_image())
    elif output.data and output.data.keys().isdisjoint(_TEXT_TYPES):
        omissions.add("non-text output")
    return _ANSI_COLOR.sub("", "\n".join(lines)).strip("\n")
