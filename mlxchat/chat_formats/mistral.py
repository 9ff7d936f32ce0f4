"""Mistral's models: Ministral and Magistral, which reason, and those that do not."""

import hashlib
from collections.abc import Sequence

from mlxchat.chat_formats.base import ChatFormat
from mlxchat.chat_formats.calls.syntaxes import MISTRAL_CALLS
from mlxchat.chat_formats.reasoning_markers import MISTRAL_MARKERS
from mlxchat.core.request import ApiMessage, ToolSpec

_CALL_ID_LENGTH = 9  # the templates refuse any other


class _MistralFormat(ChatFormat):
    def prepare_messages(
        self, messages: list[ApiMessage], tools: Sequence[ToolSpec]
    ) -> list[ApiMessage]:
        return super().prepare_messages(list(map(_shorten_call_ids, messages)), tools)


class _MinistralFormat(_MistralFormat):
    def attach_reasoning(self, message: ApiMessage, reasoning: str) -> ApiMessage:
        text = {"type": "text", "text": message["content"] or ""}
        return message | {"content": [{"type": "thinking", "thinking": reasoning}, text]}


def _shorten_call_ids(message: ApiMessage) -> ApiMessage:
    if "tool_call_id" in message:
        return message | {"tool_call_id": _shorten_id(message["tool_call_id"])}
    calls = [call | {"id": _shorten_id(call["id"])} for call in message.get("tool_calls") or ()]
    return message | {"tool_calls": calls} if calls else message


def _shorten_id(call_id: str) -> str:
    if len(call_id) == _CALL_ID_LENGTH and call_id.isalnum():
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:_CALL_ID_LENGTH]


MINISTRAL = _MinistralFormat(
    "Ministral",
    template_signature=("[THINK]",),
    served_pattern=r"\[THINK\]|magistral|ministral.*reasoning",
    markers=MISTRAL_MARKERS,
    tool_syntax=MISTRAL_CALLS,
)
MISTRAL = _MistralFormat(
    "Mistral",
    template_signature=("[TOOL_CALLS]",),
    served_pattern=r"\[INST\]|(?:mi|mini|dev|code)stral",
    tool_syntax=MISTRAL_CALLS,
)
