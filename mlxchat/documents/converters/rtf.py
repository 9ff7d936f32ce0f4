"""Rich Text Format. What anydoc would drop is first rewritten as plain text."""

import re
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Literal

from mlxchat.documents.converters.document_model import convert_to_markdown
from mlxchat.documents.converters.omissions import Omissions
from mlxchat.documents.converters.symbol_fonts import (
    CHECKBOXES,
    decode_symbol_field,
    decode_symbols,
    is_symbol_font,
)
from mlxchat.documents.converters.text_style import TextStyle, get_script

_TOKEN = re.compile(
    r"(?P<text>(?:[^\\{}]++|\\'\w\w|\\u-?\d++ ?|\\[\\{}~_-])++)"
    r"|(?P<optional>\\\*\s*+)?\\(?P<word>[a-zA-Z]++)(?P<value>-?\d{1,10})? ?|\\.|[{}]",
    re.DOTALL,
)
_FONT = re.compile(r"\\f(\d+)(?:\\[a-z]+-?\d* ?|\{[^{}]*\}|\s)*+([^\\{};]*);")
_ESCAPE = re.compile(r"\\u(-?\d+) ?(?:\\'\w\w|\?)?|\\'(\w\w)|\\(.)|[\r\n]")
_METADATA_WORDS = frozenset(("fonttbl", "colortbl", "stylesheet", "info", "fldinst"))
# anydoc reads only some formats of pictures, and none that floats, so it is given none.
_PICTURE_WORDS = frozenset(("pict", "shppict", "NeXTGraphic"))
_OMITTED_WORDS = {"object": "embedded object", "dptxbxtext": "text box"}
# Destinations that repeat content for older readers, or that hold bullets.
_UNCOUNTED_WORDS = frozenset(("nonshppict", "shprslt", "listtable", "listtext"))
# Destinations that may be marked optional, and hold text.
_TEXT_WORDS = frozenset(("footnote", "shpinst", "shptxt"))
_CHARACTERS_BY_WORD = {
    **{"endash": "–", "emdash": "—", "bullet": "•"},
    **{"lquote": "‘", "rquote": "’", "ldblquote": "“", "rdblquote": "”"},
}
# Word saves an inserted symbol as a field whose result is empty.
_FIELD_WITHOUT_RESULT = re.compile(
    r"\{\\field\s*\{\\\*\\fldinst([^{}]{0,200})\}\s*\{\\fldrslt(?:\\[a-z]+\d*|\s)*+\}\s*\}"
)
_MIN_SHIFT_HALF_POINTS = 4
_OMITTED_FIELDS = {"FORMCHECKBOX": "form field", "FORMDROPDOWN": "form field", "EQ": "equation"}


@dataclass
class _Group:
    style: TextStyle = TextStyle()  # noqa: RUF009 (immutable)
    content: Literal["text", "metadata", "bullet"] = "text"
    is_deleted: bool = False
    is_counted: bool = True  # whether its pictures and objects count as omissions
    is_shifted: bool = False  # the script comes from \up or \dn, so \up0 ends it
    suffix: str = ""  # written after the closing brace


def convert(data: bytes, omissions: Omissions) -> str:
    source = data.rstrip(b"\0").decode("latin-1")  # Word and WordPad end the file with a NUL byte
    with suppress(UnicodeDecodeError):  # scripts write UTF-8, which the format does not have
        source = re.sub(r"[^\0-\x7f]+", lambda match: _encode(match[0]), data.decode())
    source = _FIELD_WITHOUT_RESULT.sub(_replace_symbol_field, source)
    for field_type in re.findall(r"\\fldinst[^A-Z}]{0,200}([A-Z]+)", source):
        if noun := _OMITTED_FIELDS.get(field_type):
            omissions.add(noun)
    rewritten = _Rewriter(source, omissions).rewrite_source()
    return convert_to_markdown(rewritten.encode("latin-1"), "rtf", omissions)


def _replace_symbol_field(match: re.Match[str]) -> str:
    symbol = decode_symbol_field(_decode(match[1]))
    # No font has this number, so the decoded symbol is not decoded again.
    return f"{{\\f-1{_encode(symbol)}}}" if symbol else match[0]


class _Rewriter:
    def __init__(self, source: str, omissions: Omissions) -> None:
        self._source, self._omissions = source, omissions
        self._font_names: dict[str, str] = {}
        for number, name in _FONT.findall(source.partition(r"\fonttbl")[2][: 2**16]):
            self._font_names.setdefault(number, name.strip())
        self._groups = [_Group()]

    def rewrite_source(self) -> str:
        pieces, position = [], 0
        while token := _TOKEN.search(self._source, position):
            position = token.end()
            if token["word"] == "bin":
                position += max(0, int(token["value"] or 0))
                pieces.append(self._source[token.start() : position])
            else:
                pieces.append(self._rewrite_token(token))
        return "".join(pieces)

    def _rewrite_token(self, token: re.Match[str]) -> str:
        group = self._groups[-1]
        if token["text"]:
            return self._rewrite_text(token[0], group)
        if group.content == "text" and (character := _CHARACTERS_BY_WORD.get(token["word"])):
            return f"{{\\uc0 {self._rewrite_text(_escape(character), group)}}}"
        if token["word"]:
            return self._apply_word(token, group) or token[0]
        if token[0] == "{":
            self._groups.append(copy(group))
            self._groups[-1].suffix = ""
        elif token[0] == "}" and len(self._groups) > 1:
            return "}" + _encode(self._groups.pop().suffix)
        return token[0]

    def _rewrite_text(self, text: str, group: _Group) -> str:
        style = group.style
        if group.content == "bullet":
            bullet = decode_symbols(_decode(text), style.font_name).strip()
            if bullet in CHECKBOXES:
                next(g for g in self._groups if g.content == "bullet").suffix = f"{bullet} "
        if group.content != "text" or not text.strip("\r\n"):
            return text
        if group.is_deleted or style.is_hidden:
            self._omissions.add_feature("tracked deletions" if group.is_deleted else "hidden text")
            return "{}"
        if is_symbol_font(style.font_name):
            return _encode(style.mark_text(_decode(text)))
        start, end = style.get_markers()
        return _encode(start) + text + _encode(end)

    def _apply_word(self, token: re.Match[str], group: _Group) -> str | None:
        """Returns the replacement of a control word, if it has one."""
        word, is_on = token["word"], token["value"] != "0"
        group.is_counted &= word not in _UNCOUNTED_WORDS
        if group.is_counted and word in _OMITTED_WORDS:
            self._omissions.add(_OMITTED_WORDS[word])
        if word in ("plain", "footnote"):
            group.style, group.is_deleted = TextStyle(), False
        elif word in ("super", "sub", "nosupersub"):
            offset = {"super": 1, "sub": -1}.get(word, 0)
            group.style, group.is_shifted = (
                group.style._replace(script=get_script(offset * is_on)),
                False,
            )
        elif word in ("up", "dn"):
            is_shifted = int(token["value"] or 6) >= _MIN_SHIFT_HALF_POINTS
            if is_shifted or group.is_shifted:
                script = get_script(is_shifted * (1 if word == "up" else -1))
                group.style, group.is_shifted = group.style._replace(script=script), is_shifted
        elif word == "f":
            group.style = group.style._replace(font_name=self._font_names.get(token["value"], ""))
        elif word == "v":
            group.style = group.style._replace(is_hidden=is_on)
        elif word == "deleted":
            group.is_deleted = is_on
        elif word == "listtext":
            group.content = "bullet"
        elif word == "annotation":
            group.style, group.suffix = TextStyle(), "] "
            return _encode(" [Comment: ")
        elif word.startswith(("header", "footer")) and word[6:] in ("", "l", "r", "f"):
            self._omissions.add_feature("page headers and footers")
            group.content, group.is_counted = "metadata", False
        elif word in _PICTURE_WORDS:
            group.suffix = self._omissions.add_image() if group.is_counted else ""
            group.content, group.is_counted = "metadata", False
            return r"\*\omitted "
        elif word in _TEXT_WORDS:
            group.content = "text"
        elif word in _METADATA_WORDS or word in ("sn", "sv") or token["optional"]:
            group.content = "metadata"
        return None


def _decode(text: str) -> str:
    """The characters of a text token, with a byte as its own code."""

    def decode_escape(match: re.Match[str]) -> str:
        if match[1] or match[2]:
            return chr(int(match[1]) % 2**16 if match[1] else int(match[2], 16))
        return match[3] or ""

    return _ESCAPE.sub(decode_escape, text)


def _encode(text: str) -> str:
    return f"{{\\uc0{_escape(text)}}}" if text else ""


def _escape(text: str) -> str:
    code_units = memoryview(text.encode("utf-16", "surrogatepass")).cast("h")[1:]
    return "".join(f"\\u{unit} " for unit in code_units)
