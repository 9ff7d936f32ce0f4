"""Converts the raw text of a tool call's argument to JSON, by the tool's schema.

Results are JSON text, so that a number keeps every digit that the model wrote.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from mlxchat.core.request import ToolSpec

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_JSON_KEYWORDS = {"true": "true", "false": "false", "null": "null"}
_PYTHON_KEYWORDS = {"True": "true", "False": "false", "None": "null"}


class ValueSchema:
    """The schemas that may describe one value, with `$ref`, `anyOf` and their kin resolved."""

    def __init__(self, schemas: Iterable[Any], root: dict[str, Any]) -> None:
        self._root = root
        self._branches: list[dict[str, Any]] = []
        pending, visited_ids = list(schemas), set[int]()
        while pending:
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in visited_ids:
                visited_ids.add(id(schema))
                self._branches.append(schema)
                pending.append(self._resolve_reference(schema.get("$ref")))
                for keyword in ("anyOf", "oneOf", "allOf"):
                    pending += _get_list(schema, keyword)

    @classmethod
    def for_tool(cls, tools: Sequence[ToolSpec], name: str) -> "ValueSchema":
        root = next((tool.parameters for tool in tools if tool.name == name), {})
        return cls([root], root)

    @property
    def types(self) -> set[str]:
        """The allowed JSON types, with integers as numbers. All of them if none is declared."""
        types: set[str] = set()
        for branch in self._branches:
            values = [branch["const"]] if "const" in branch else _get_list(branch, "enum")
            names = [_JSON_TYPES.get(type(value)) for value in values]
            names = names or _get_list(branch, "type") or [branch.get("type")]
            types |= {"number" if name == "integer" else str(name).lower() for name in names}
        types &= set(_JSON_TYPES.values())
        if types and any(branch.get("nullable") for branch in self._branches):
            types.add("null")
        return types or set(_JSON_TYPES.values())

    @property
    def properties(self) -> list[str]:
        return [key for branch in self._branches for key in _get_properties(branch)]

    def get_property(self, key: str) -> "ValueSchema":
        schemas = [_get_properties(branch).get(key) for branch in self._branches]
        if key not in self.properties:
            schemas = [branch.get("additionalProperties") for branch in self._branches]
        return ValueSchema(schemas, self._root)

    def get_items(self) -> "ValueSchema":
        schemas = [[b.get("items"), *_get_list(b, "prefixItems")] for b in self._branches]
        return ValueSchema((schema for group in schemas for schema in group), self._root)

    def _resolve_reference(self, reference: Any) -> Any:
        if not (isinstance(reference, str) and reference.startswith("#")):
            return None
        target: Any = self._root
        for key in reference.split("/")[1:]:
            key = key.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target


def convert_argument(text: str, schema: ValueSchema, *, has_python_keywords: bool = True) -> str:
    """The JSON for `text`, which was written without quotes. Text that fits no type is a string.

    If `schema` allows a string and another type, the other type wins only where `text` is exactly
    how a template writes it: `5` and `null`, but not `3.10` or ` 5`. `has_python_keywords` says
    that the template may write `True`, `False` and `None`.
    """
    types, word = schema.types, text.strip()
    keywords = _JSON_KEYWORDS | (_PYTHON_KEYWORDS if has_python_keywords else {})
    if "string" not in types:
        keywords = _JSON_KEYWORDS | {"none": "null"}
        if "boolean" in types and "number" not in types:
            keywords |= {"1": "true", "0": "false"}
        return keywords.get(word.lower()) or parse_literal(word) or encode_string(text)
    if text in keywords:
        value, json_type = keywords[text], "null" if keywords[text] == "null" else "boolean"
    elif number := _NUMBER.fullmatch(text):
        is_canonical = not number["fraction"] or repr(float(text)) == text
        value, json_type = text, "number" if is_canonical else ""
    else:
        json_type = {"[]": "array", "{}": "object"}.get(text[:1] + text[-1:], "")
        value = parse_literal(text) or "" if json_type in types else ""
    return value if value and json_type in types else encode_string(text)


def parse_literal(text: str) -> str | None:
    """`text` if it is JSON. Else the JSON for a Python literal, or for JSON with raw newlines."""
    with suppress(ValueError, RecursionError):
        json.loads(text, parse_int=str, parse_constant=int)  # int rejects NaN and Infinity
        return text
    if not text.startswith(("[", "{", '"', "'")):
        return None
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(text, strict=False), ensure_ascii=False, allow_nan=False)
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),  # about invalid escape sequences
    ):
        return json.dumps(ast.literal_eval(text), ensure_ascii=False, allow_nan=False)
    return None


def encode_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def encode_object(members: Mapping[str, str]) -> str:
    """The values of `members` are JSON text."""
    return "{" + ", ".join(f"{encode_string(key)}: {value}" for key, value in members.items()) + "}"


def _get_list(schema: dict[str, Any], keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _get_properties(schema: dict[str, Any]) -> dict[str, Any]:
    return value if isinstance(value := schema.get("properties"), dict) else {}
