"""The character formats that change what text means, written as `10^{3}`, `H_{2}O` and `~~not~~`.

A format is first written as a pair of noncharacters. Those pass through a library as text, and
let `resolve_markers` join the adjacent runs of one exponent.
"""

import re
from typing import Literal, NamedTuple

from mlxchat.documents.converters.symbol_fonts import decode_symbols, is_symbol_font

Script = Literal["", "super", "sub"]

SCRIPTS_BY_ALIGNMENT: dict[str | None, Script] = {"superscript": "super", "subscript": "sub"}
STRIKE_MARKERS = ("\ufdd0", "\ufdd1")
_SCRIPT_MARKERS = {"super": ("\ufdd2", "\ufdd3"), "sub": ("\ufdd4", "\ufdd5")}
_TEMPLATES = {
    STRIKE_MARKERS: "~~%s~~",
    _SCRIPT_MARKERS["super"]: "^{%s}",
    _SCRIPT_MARKERS["sub"]: "_{%s}",
}


class TextStyle(NamedTuple):
    script: Script = ""
    is_struck: bool = False
    is_hidden: bool = False
    font_name: str = ""

    @property
    def is_plain(self) -> bool:
        return not (
            self.script or self.is_struck or self.is_hidden or is_symbol_font(self.font_name)
        )

    def get_markers(self) -> tuple[str, str]:
        """What goes before and after the text."""
        start, end = _SCRIPT_MARKERS.get(self.script, ("", ""))
        return (
            (STRIKE_MARKERS[0] + start, end + STRIKE_MARKERS[1]) if self.is_struck else (start, end)
        )

    def mark_text(self, text: str) -> str:
        if self.is_hidden or not text:
            return ""
        return decode_symbols(text, self.font_name).join(self.get_markers())


def get_script(baseline_offset: float) -> Script:
    return "super" if baseline_offset > 0 else "sub" if baseline_offset < 0 else ""


def resolve_markers(text: str) -> str:
    for (start, end), template in _TEMPLATES.items():
        if start in text:
            pieces = re.split(f"{start}([^{start}{end}]*){end}", text.replace(end + start, ""))
            pieces[1::2] = (wrap_text(piece, template) for piece in pieces[1::2])
            text = "".join(pieces).replace(start, "").replace(end, "")
    return text


def wrap_text(text: str, template: str) -> str:
    """Put `text` in `template`, with its leading and trailing whitespace outside."""
    content = text.strip()
    return text.replace(content, template % content, 1) if content else text
