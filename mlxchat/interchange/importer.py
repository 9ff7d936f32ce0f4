"""Parses a JSON or JSONL document in mlxchat's or OpenAI's format. Any error rejects all of it."""

import json
import re
from typing import Any

from mlxchat.core.chat import Chat
from mlxchat.core.errors import UserError
from mlxchat.interchange import native_json, openai_json
from mlxchat.interchange.json_stream import check_value_count
from mlxchat.interchange.serialization import replace_chat_surrogates

MAX_MESSAGE_COUNT = 100_000

_WHITESPACE = re.compile(r"[\s\ufeff]*")
_JSON_START = re.compile(r"[\s\ufeff]*(?:[\[{]|\Z)")


def create_unsupported_format_error(cause: str) -> UserError:
    return UserError(
        f"{cause}. mlxchat imports its own JSON, OpenAI-style messages, and the exports of "
        "DeepSeek, ChatGPT, Open WebUI and LM Studio."
    )


def parse_document(text: str, source_name: str) -> list[Chat]:
    location = ""
    try:
        chats, message_count = [], 0
        values = _split_document(text) if _JSON_START.match(text) else []
        if not any(_is_transcript(value) for _, value in values):
            raise create_unsupported_format_error(
                f"{source_name} is not in a format that mlxchat reads"
            )
        for location, value in values:  # noqa: B007
            if isinstance(value, list):
                value = {"messages": value}
            if not isinstance(value, dict) or not isinstance(value.get("messages"), list):
                raise ValueError('expected a list of "messages"')
            if (message_count := message_count + len(value["messages"])) > MAX_MESSAGE_COUNT:
                raise ValueError(f"over the limit of {MAX_MESSAGE_COUNT:,} messages in a file")
            is_native = value.get("format") == native_json.FORMAT_NAME
            chat = (native_json if is_native else openai_json).parse_chat(value)
            chats.append(replace_chat_surrogates(chat))
        return chats
    except json.JSONDecodeError as error:
        problem = f", line {error.lineno}, column {error.colno}: not JSON ({error.msg})"
    except RecursionError:
        problem = ": nested too deeply to be a transcript"
    except ValueError as error:
        problem = f"{location}: {error}"
    raise UserError(f"{source_name}{problem}. Nothing was imported; fix the file and try again.")


def _is_transcript(value: Any) -> bool:
    """Whether `value` is meant to be in one of the two formats, even if it is invalid."""
    if isinstance(value, dict):
        if value.get("format") == native_json.FORMAT_NAME:
            return True
        value = value.get("messages")
    if not isinstance(value, list):
        return False
    return not value or any(isinstance(message, dict) and "role" in message for message in value)


def _split_document(text: str) -> list[tuple[str, Any]]:
    """The location and JSON value of each chat. JSON is read as JSONL with one value."""
    check_value_count(text, "a file")
    values: list[tuple[str, Any]] = []
    decoder, offset, start, line_number = json.JSONDecoder(), 0, 0, 1
    while (whitespace := _WHITESPACE.match(text, offset)) and whitespace.end() < len(text):
        if len(values) == MAX_MESSAGE_COUNT:
            raise ValueError(f"over the limit of {MAX_MESSAGE_COUNT:,} lines in a file")
        line_number += text.count("\n", start, start := whitespace.end())
        value, offset = decoder.raw_decode(text, start)
        values.append((f", line {line_number}", value))
    if len(values) == 1:
        [(_, root)] = values
        if not isinstance(root, list):
            values = [("", root)]
        elif len(root) > MAX_MESSAGE_COUNT:
            raise ValueError(f"over the limit of {MAX_MESSAGE_COUNT:,} messages in a file")
        else:
            values = [(f", chat {number}", value) for number, value in enumerate(root, 1)]
    if not values:
        raise ValueError("it holds no chat")
    if isinstance(first := values[0][1], dict) and "role" in first:
        return [("", [message for _, message in values])]
    return values
