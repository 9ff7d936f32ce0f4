"""mlxchat's own JSON format. Invalid input raises a ValueError that names its location."""

import re
import time
from typing import Annotated, Any

import msgspec

from mlxchat.core.chat import Chat, Summary
from mlxchat.core.config import MODEL_SOURCE_KEYS, PER_CHAT_KEYS, validate_setting
from mlxchat.interchange.serialization import (
    JsonObject,
    Timestamp,
    convert_record,
    derive_id,
    deserialize_message,
    serialize_message,
)

FORMAT_NAME, FORMAT_VERSION = "mlxchat", 1

# A file never selects a server or a model, and never names a local path.
_IGNORED_SETTING_KEYS = (*MODEL_SOURCE_KEYS, "draft_model", "schema", "preset")
_ID_PATTERN = re.compile("[0-9a-f]{12}")


class _Header(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=0)]


class _ChatRecord(msgspec.Struct):
    id: str
    messages: list[Any]
    title: str = ""
    settings: JsonObject = {}
    summaries: dict[str, Summary] = {}
    head: str | None = None
    created: Timestamp = msgspec.field(default_factory=time.time)


def serialize_chat(chat: Chat) -> JsonObject:
    summaries = {key: vars(chat.summaries[key]) for key in chat.messages if key in chat.summaries}
    return {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "id": chat.id,
        "title": chat.title,
        "created": chat.created,
        "settings": chat.settings,
        "head": chat.head,
        "messages": [serialize_message(message) for message in chat.messages.values()],
        **({"summaries": summaries} if summaries else {}),
    }


def parse_chat(value: JsonObject) -> Chat:
    if convert_record(value, _Header).version > FORMAT_VERSION:
        raise ValueError("a newer mlxchat wrote it, so upgrade mlxchat")
    record = convert_record(value, _ChatRecord)
    chat = Chat(
        title=" ".join(record.title.split()),
        settings=_parse_settings(record.settings),
        id=_sanitize_id(record.id),
        created=record.created,
    )
    for message_number, message_record in enumerate(record.messages, 1):
        try:
            message = deserialize_message(message_record)
            message.id = _sanitize_id(message.id)
            if message.id in chat.messages:
                raise ValueError("its id is used twice")
            if message.parent is not None:
                message.parent = _sanitize_id(message.parent)
                if message.parent not in chat.messages:
                    raise ValueError("its parent is not an earlier message")
        except ValueError as error:
            raise ValueError(f"message {message_number}: {error}") from error
        chat.add_message(message)
    if not chat.messages:
        raise ValueError("it has no messages")
    if record.head is not None:
        chat.head = _sanitize_id(record.head)
    if chat.head not in chat.messages:
        raise ValueError("`head` is not one of its messages")
    chat.summaries = {_sanitize_id(key): summary for key, summary in record.summaries.items()}
    if any(key not in chat.messages or chat.messages[key].role == "user" for key in chat.summaries):
        raise ValueError("a key of `summaries` is not the id of one of its replies")
    return chat


def _parse_settings(record: JsonObject) -> JsonObject:
    settings = {}
    for key, value in record.items():
        if key in PER_CHAT_KEYS and key not in _IGNORED_SETTING_KEYS:
            try:
                settings[key] = validate_setting(key, value)
            except ValueError as error:
                raise ValueError(f"the setting `{key}` {error}") from error
    return settings


def _sanitize_id(raw_id: str) -> str:
    """A chat's id becomes a directory name, so any other form is replaced by its hash."""
    return raw_id if _ID_PATTERN.fullmatch(raw_id) else derive_id(raw_id)
