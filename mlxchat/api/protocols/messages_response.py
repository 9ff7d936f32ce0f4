"""Builds a message of Anthropic's Messages API, or its stream."""

from typing import Any

import msgspec

from mlxchat.api.errors import ApiError
from mlxchat.api.fields import JsonObject
from mlxchat.api.response_builder import (
    KEEP_ALIVE_COMMENT,
    Choice,
    ResponseBuilder,
    TextBlock,
    encode_event,
    generate_id,
)
from mlxchat.core.chat import ToolCall, Usage
from mlxchat.core.events import TokenLogprob

# Clients send a thinking block back only if it has a signature. This server never checks one.
_SIGNATURE = "unsigned"


class MessagesBuilder(ResponseBuilder):
    def build_response(self) -> JsonObject:
        [choice] = self.choices
        content = [_describe_block(block) for block in choice.blocks]
        return self._describe_message(content, choice.usage) | _describe_stop(choice)

    def encode_start(self) -> bytes:
        message = self._describe_message([], Usage(self.prompt_tokens))
        return _encode("message_start", message=message)

    def encode_block_start(self, choice: Choice, block: TextBlock) -> bytes:
        content = _describe_block(block)
        if block.kind == "reasoning":
            content["signature"] = ""
        return _encode_block_event("start", choice, content_block=content)

    def encode_text(
        self, choice: Choice, block: TextBlock, text: str, logprobs: list[TokenLogprob]
    ) -> bytes:
        key = "thinking" if block.kind == "reasoning" else "text"
        return _encode_block_event("delta", choice, delta={"type": f"{key}_delta", key: text})

    def encode_block_end(self, choice: Choice, block: TextBlock) -> bytes:
        data = _encode_block_event("stop", choice)
        if block.kind == "reasoning":
            delta = {"type": "signature_delta", "signature": _SIGNATURE}
            return _encode_block_event("delta", choice, delta=delta) + data
        return data

    def encode_tool_call(self, choice: Choice, call: ToolCall) -> bytes:
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        content: JsonObject = _describe_block(call) | {"input": {}}
        return (
            _encode_block_event("start", choice, content_block=content)
            + _encode_block_event("delta", choice, delta=delta)
            + _encode_block_event("stop", choice)
        )

    def encode_end(self) -> bytes:
        [choice] = self.choices
        delta, usage = _describe_stop(choice), _describe_usage(choice.usage)
        return _encode("message_delta", delta=delta, usage=usage) + _encode("message_stop")

    def encode_keep_alive(self) -> bytes:
        return KEEP_ALIVE_COMMENT + _encode("ping")

    def encode_error(self, error: ApiError) -> bytes:
        return encode_event(error.to_anthropic_json())

    def _describe_message(self, content: list[JsonObject], usage: Usage) -> JsonObject:
        return {
            "id": generate_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.model_id,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _describe_usage(usage),
        }


def _encode(event_type: str, **fields: Any) -> bytes:
    return encode_event({"type": event_type, **fields})


def _encode_block_event(action: str, choice: Choice, **fields: Any) -> bytes:
    return _encode(f"content_block_{action}", index=len(choice.blocks) - 1, **fields)


def _describe_block(block: TextBlock | ToolCall) -> JsonObject:
    if isinstance(block, ToolCall):
        arguments = msgspec.Raw(block.arguments)  # decoding could round a number
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE}
    return {"type": "text", "text": block.text}


def _describe_stop(choice: Choice) -> JsonObject:
    reason = "end_turn"
    if choice.is_cut_off:
        reason = "max_tokens"
    elif choice.tool_calls:
        reason = "tool_use"
    elif choice.stop_string:
        reason = "stop_sequence"
    return {"stop_reason": reason, "stop_sequence": choice.stop_string, **choice.describe_notices()}


def _describe_usage(usage: Usage) -> JsonObject:
    """Here, unlike at OpenAI, the input tokens exclude the cached ones."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
