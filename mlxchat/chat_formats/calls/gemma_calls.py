"""Gemma 4's calls: `call:add{a:20,note:<|"|>text<|"|>}`, with bare keys and unescaped strings."""

import json
import re
from collections.abc import Iterator, Sequence

from mlxchat.chat_formats.calls.arguments import (
    ValueSchema,
    convert_argument,
    encode_object,
    encode_string,
    parse_literal,
)
from mlxchat.chat_formats.calls.syntax import NAME_PATTERN, ParsedCalls
from mlxchat.core.request import ToolSpec

_HEADER = re.compile(rf"\s*call:\s*(?P<name>{NAME_PATTERN})\s*(?=\{{|\Z)")
_DELIMITER = r'<\|"\|>'
_QUOTED = r"""(?P<quoted>(?P<quote>["'])(?:[^\\]|\\.)*?(?P=quote))"""
# A delimiter or a quote ends a string only where the string can end.
_STRING = rf"(?:{_DELIMITER}(?P<raw>.*?){_DELIMITER}|{_QUOTED})"
_STRING_VALUE, _STRING_KEY = rf"{_STRING}(?=\s*[,}}\]])", rf"{_STRING}\s*:"
_BARE = rf"""(?!{_DELIMITER}|["'])"""
_BARE_ITEM = rf"{_BARE}[^,\]]+"
_BARE_MEMBER = rf"{_BARE}(?:[^,}}]|,(?![^,:}}]*:|\s*\}}))+"  # up to the next key
# A key may contain a colon if its value is visibly not the rest of a bare one.
_BARE_KEY = rf"""([^,{{}}\[<"']*):(?={_DELIMITER}|[{{\[])|([^:{{}}]*):"""


def parse_gemma_call(body: str, tools: Sequence[ToolSpec], is_lenient: bool) -> ParsedCalls | None:
    if not (header := _HEADER.match(body)):
        return None
    name, reader = header["name"], _ValueReader(body[header.end() :] or "{}")
    try:
        arguments = reader.read_value(ValueSchema.for_tool(tools, name), _BARE_MEMBER)
    except (ValueError, RecursionError):
        return ParsedCalls([(name, reader.text.strip())]) if is_lenient else None
    remainder = reader.text[reader.position :]
    return (
        ParsedCalls([(name, arguments)], remainder) if is_lenient or not remainder.strip() else None
    )


class _ValueReader:
    """Translates values to JSON text. Raises ValueError for one that is malformed or incomplete."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0

    def read_value(self, schema: ValueSchema, bare_pattern: str) -> str:
        if self._consume(r"\{"):
            members = {}
            for _ in self._iterate_until(r"\}"):
                key = self._read_key(schema)
                members[key] = self.read_value(schema.get_property(key), _BARE_MEMBER)
            return encode_object(members)
        if self._consume(r"\["):
            item_schema = schema.get_items()
            items = [self.read_value(item_schema, _BARE_ITEM) for _ in self._iterate_until(r"\]")]
            return f"[{', '.join(items)}]"
        if match := self._consume(_STRING_VALUE):
            return encode_string(_decode_string(match))
        return convert_argument(self._require(bare_pattern)[0].strip(), schema)

    def _read_key(self, schema: ValueSchema) -> str:
        for key in sorted(schema.properties, key=len, reverse=True):
            if self._consume(f"{re.escape(key)}:"):
                return key
        if match := self._consume(_STRING_KEY):
            return _decode_string(match)
        match = self._require(_BARE_KEY)
        return (match[1] or match[2] or "").strip()

    def _iterate_until(self, end_pattern: str) -> Iterator[None]:
        """Yields before each element of a comma-separated sequence."""
        while not self._consume(end_pattern):
            yield
            self._require(f",|(?={end_pattern})")

    def _consume(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self.text, self.position)
        self.position = match.end() if match else self.position
        return match

    def _require(self, pattern: str) -> re.Match[str]:
        if not (match := self._consume(pattern)):
            raise ValueError(f"expected {pattern} at index {self.position}")
        return match


def _decode_string(match: re.Match[str]) -> str:
    if match["raw"] is not None:
        return match["raw"]
    value = json.loads(parse_literal(match["quoted"]) or "null")
    return value if isinstance(value, str) else match["quoted"][1:-1]
