"""Calls whose arguments are JSON, which is passed on as it was written."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from mlxchat.chat_formats.calls.arguments import parse_literal
from mlxchat.chat_formats.calls.syntax import NAME_PATTERN, ParsedCalls
from mlxchat.core.request import ToolSpec

_DECODER = json.JSONDecoder(strict=False)
# Mistral's `add[CALL_ID]a1b2c3d4e[ARGS]`, gpt-oss's `add <|constrain|>json<|message|>`, or `add`.
_HEADER = re.compile(
    rf"\s*(?P<name>{NAME_PATTERN})"
    r"(?:(?:\[CALL_ID\]\w*)?\s*\[ARGS\]|[^{]{0,100}?<\|message\|>|\s*(?=\{))\s*"
)
_NEXT_MEMBER = re.compile(r'\s*,\s*"')
_MALFORMED_ENVELOPE = re.compile(
    rf"""\s*\{{\s*["']name["']\s*:\s*["'](?P<name>{NAME_PATTERN})["']\s*,"""
    r"""\s*["'](?:arguments|parameters)["']\s*:\s*"""
)


class _Envelope(msgspec.Struct):
    name: str
    arguments: msgspec.Raw = msgspec.Raw()
    parameters: msgspec.Raw = msgspec.Raw()


def parse_json_call(body: str, tools: Sequence[ToolSpec], is_lenient: bool) -> ParsedCalls | None:
    """A name and then an object; `{"name": ..., "arguments": ...}`; or a list of the latter."""
    if header := _HEADER.match(body):
        arguments, remainder = _split_value(body[header.end() :])
        if (valid_arguments := parse_literal(arguments)) or is_lenient:
            return ParsedCalls([(header["name"], valid_arguments or arguments or "{}")], remainder)
        return None
    calls, remainder = list[tuple[str, str]](), body
    while remainder.lstrip().startswith(("{", "[")):
        value, following = _split_value(remainder)
        if not (parsed_calls := parse_envelopes(value)):
            break
        calls, remainder = calls + parsed_calls, following
    if calls:
        return ParsedCalls(calls, remainder)
    if is_lenient and (header := _MALFORMED_ENVELOPE.match(body)):
        arguments = body[header.end() :].rstrip()
        # The envelope's closing brace may be what is missing.
        arguments = parse_literal(arguments) or arguments.removesuffix("}")
        return ParsedCalls([(header["name"], arguments)])
    return None


def parse_envelopes(text: str) -> list[tuple[str, str]]:
    """The calls in `{"name": ..., "arguments": ...}` or a list of those. Empty if it is neither."""
    try:
        value = msgspec.json.decode(parse_literal(text) or "", type=_Envelope | list[_Envelope])
    except (ValueError, RecursionError):
        return []
    calls = []
    for envelope in value if isinstance(value, list) else [value]:
        arguments = bytes(envelope.arguments or envelope.parameters).decode()
        if arguments.startswith('"'):  # JSON inside a string, as in OpenAI's API
            arguments = json.loads(arguments)
        calls.append((envelope.name, "{}" if arguments in ("", "null") else arguments))
    return calls


def _split_value(text: str) -> tuple[str, str]:
    """The JSON value that `text` starts with and what follows it, or else all of `text`."""
    text = text.lstrip()
    with suppress(ValueError, RecursionError):
        _, end = _DECODER.raw_decode(text)
        # An object that closed too early goes on. Its first half would be a different call.
        if not _NEXT_MEMBER.match(text, end):
            return text[:end], text[end:]
    return text.rstrip(), ""
