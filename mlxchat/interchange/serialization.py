"""Messages as JSON values, in the form that both the database and the JSON export use."""

import dataclasses
import hashlib
import json
import time
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from mlxchat.core.chat import (
    Attachment,
    Chat,
    FinishReason,
    Message,
    Notice,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from mlxchat.utils.sanitize import replace_surrogates

JsonObject = dict[str, Any]
MAX_TIMESTAMP = 2**33  # seconds since 1970
Timestamp = Annotated[float, msgspec.Meta(ge=0, le=MAX_TIMESTAMP)]

_PART_TYPES: dict[str, type[Part]] = {
    "reasoning": Reasoning,
    "text": Text,
    "attachment": Attachment,
    "tool_call": ToolCall,
    "tool_result": ToolResult,
    "notice": Notice,
}
_PART_TYPE_NAMES = {part_type: name for name, part_type in _PART_TYPES.items()}
# Other keys of a usage are written only when they are set.
_REQUIRED_USAGE_KEYS = (
    *("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens"),
    *("first_token_s", "tokens_per_s"),
)

T = TypeVar("T")


class _MessageRecord(msgspec.Struct):
    id: str
    role: Literal["user", "assistant"]
    parts: list[JsonObject]
    parent: str | None = None
    created: Timestamp | None = None
    finish_reason: FinishReason | None = msgspec.field(default=None, name="ending")
    model: str | None = None
    usage: JsonObject | None = None


class _PartRecord(msgspec.Struct):
    type: str


def convert_record(record: Any, record_type: type[T]) -> T:
    """Validate a JSON object, in which null means the default. Raises ValueError."""
    if isinstance(record, dict):
        record = {key: value for key, value in record.items() if value is not None}
    return msgspec.convert(record, record_type)


def serialize_message(message: Message) -> JsonObject:
    usage = message.usage and {
        key: value
        for key, value in _get_fields(message.usage).items()
        if value or key in _REQUIRED_USAGE_KEYS
    }
    return {
        "id": message.id,
        "parent": message.parent,
        "role": message.role,
        "created": message.created,
        "ending": message.finish_reason,
        "model": message.model,
        "usage": usage,
        "parts": [serialize_part(part) for part in message.parts],
    }


def serialize_part(part: Part) -> JsonObject:
    fields = {key: value for key, value in _get_fields(part).items() if value is not None}
    if remedies := fields.pop("remedies", None):
        fields["remedies"] = [dataclasses.asdict(remedy) for remedy in remedies]
    return {"type": _PART_TYPE_NAMES[type(part)], **fields}


def _get_fields(value: Part | Usage) -> JsonObject:
    """In declaration order. That of `vars` depends on how the object was created."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def deserialize_message(value: Any) -> Message:
    """Raises ValueError, naming the invalid field."""
    record = msgspec.convert(value, _MessageRecord)
    return Message(
        role=record.role,
        parent=record.parent,
        parts=[_deserialize_part(part) for part in record.parts],
        finish_reason=record.finish_reason or "stop",
        model=record.model or "",
        usage=None if record.usage is None else convert_record(record.usage, Usage),
        id=record.id,
        created=time.time() if record.created is None else record.created,
    )


def _deserialize_part(record: JsonObject) -> Part:
    if part_type := _PART_TYPES.get(msgspec.convert(record, _PartRecord).type):
        return convert_record(record, part_type)
    raise ValueError(f"a part's `type` must be one of {', '.join(_PART_TYPES)}")


def replace_chat_surrogates(chat: Chat) -> Chat:
    """JSON allows lone surrogates and the database does not, so a second import would differ."""

    def clean_part(part: Part) -> Part:
        fields: JsonObject = {
            key: replace_surrogates(value) if isinstance(value, str) else value
            for key, value in vars(part).items()
        }
        return part if fields == vars(part) else type(part)(**fields)

    chat.title = replace_surrogates(chat.title)
    if system := chat.settings.get("system"):
        chat.settings["system"] = replace_surrogates(system)
    for message in chat.messages.values():
        message.model = replace_surrogates(message.model)
        message.parts = [clean_part(part) for part in message.parts]
    for message_id, summary in chat.summaries.items():
        text = replace_surrogates(summary.text)
        chat.summaries[message_id] = dataclasses.replace(summary, text=text)
    return chat


def derive_id(value: Any) -> str:
    """An id in the form of `generate_id`, which depends only on `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def derive_content_id(chat: Chat) -> str:
    contents = [
        [message.role, message.parent, [serialize_part(part) for part in message.parts]]
        for message in chat.messages.values()
    ]
    return derive_id([chat.settings.get("system"), contents])
