"""A text file as lines, with all that is needed to write it back byte for byte."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mlxchat.core.errors import UserError
from mlxchat.utils.files import decode_with_encoding

_ENCODINGS_BY_BOM = {  # the UTF-32 mark starts with the UTF-16 one
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_LINE_END = re.compile(r"(\r\n|\r|\n)")


class LineEdit(NamedTuple):
    """Replaces the lines from index `start` up to `end`."""

    start: int
    end: int
    lines: Sequence[str]


@dataclass(frozen=True)
class TextFile:
    """The defaults are those of a new file."""

    lines: list[str] = field(default_factory=list)
    line_ends: list[str] = field(default_factory=list)  # the last is "" if that line has none
    encoding: str = "utf-8"
    bom: bytes = b""

    def encode_with_edits(self, edits: Sequence[LineEdit], name: str) -> bytes:
        """`edits` are in order. A new line gets the file's most common line end."""
        usual_end = Counter(filter(None, self.line_ends)).most_common(1)
        new_end = usual_end[0][0] if usual_end else "\n"
        lines: list[str] = []
        line_ends: list[str] = []
        position = 0
        for start, end, new_lines in [*edits, LineEdit(len(self.lines), len(self.lines), ())]:
            lines += [*self.lines[position:start], *new_lines]
            line_ends += self.line_ends[position:start] + [new_end] * len(new_lines)
            position = end
        line_ends = [line_end or new_end for line_end in line_ends]
        is_last_line_new = bool(edits and edits[-1].lines) and edits[-1].end == len(self.lines)
        keeps_last_line = not edits or edits[-1].end < len(self.lines)
        if self.line_ends[-1:] == [""] and (is_last_line_new or keeps_last_line) and lines[-1]:
            line_ends[-1] = ""
        text = "".join([line + end for line, end in zip(lines, line_ends, strict=True)])
        try:
            return self.bom + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise UserError(
                f"{name} is encoded as {self.encoding}, which has no "
                f"{text[error.start]!r}. Convert the file to UTF-8 first."
            ) from error


def parse_text_file(data: bytes, name: str) -> TextFile:
    """Raises UserError unless encoding the result gives `data` again."""
    bom = next((bom for bom in _ENCODINGS_BY_BOM if data.startswith(bom)), b"")
    detected_encoding = decode_with_encoding(data, name).detected_encoding
    encoding = _ENCODINGS_BY_BOM.get(bom) or detected_encoding or "utf-8"
    text = data[len(bom) :].decode(encoding, errors="replace")
    if bom + text.encode(encoding, errors="replace") != data:
        raise UserError(
            f"Writing {name} as {encoding} would alter other lines. Convert it to UTF-8 first."
        )
    pieces = _LINE_END.split(text)
    pieces = [*pieces, ""] if pieces[-1] else pieces[:-1]
    return TextFile(pieces[::2], pieces[1::2], encoding, bom)
