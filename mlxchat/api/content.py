"""The text of a message's content, in any protocol."""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from mlxchat.api.fields import JsonObject, convert_value

RawContent = str | list[JsonObject] | None

_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")
# The field that holds the text, by the type of the part.
_TEXT_FIELDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("reasoning_text", "summary_text"), "text"),
    "refusal": "refusal",
    "tool_reference": "tool_name",
}


@dataclass(frozen=True)
class UnreadablePart:
    """An image, a file or anything else that is not text."""

    type: str
    param: str


Content = list[str | UnreadablePart]


class _Typed(Struct):
    type: str


class _Source(Struct):
    type: str
    data: str = ""
    content: RawContent = None


class _Document(Struct):
    source: _Source
    title: str | None = None
    context: str | None = None


class _SearchResult(Struct):
    source: str
    title: str
    content: RawContent = None


def get_type(value: Any, param: str) -> str:
    return convert_value(value, _Typed, param).type


def convert_content(content: RawContent, param: str) -> Content:
    """Reasoning parts are left out."""
    if not isinstance(content, list):
        return [content] if content else []
    return [item for index, part in enumerate(content) for item in convert_part(part, param, index)]


def convert_part(part: JsonObject, param: str, index: int) -> Content:
    """`param` is the path of the list that holds `part`."""
    path = f"{param}[{index}]"
    part_type = get_type(part, path)
    if field := _TEXT_FIELDS.get(part_type):
        return [convert_value(part.get(field, ""), str, f"{path}.{field}")]
    if part_type == "search_result":
        result = convert_value(part, _SearchResult, path)
        return [result.title, result.source, *convert_content(result.content, f"{path}.content")]
    if part_type == "document":
        document = convert_value(part, _Document, path)
        if (source := document.source).type in ("text", "content"):
            body = convert_content(source.data or source.content, f"{path}.source.content")
            return [*filter(None, [document.title, document.context]), *body]
    return [] if part_type in _REASONING_TYPES else [UnreadablePart(part_type[:50], param)]
