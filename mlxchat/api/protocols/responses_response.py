"""Builds a response of OpenAI's Responses API, or its stream."""

import itertools
from typing import Any

from mlxchat.api.errors import ApiError
from mlxchat.api.fields import JsonObject
from mlxchat.api.logprobs import describe_logprobs
from mlxchat.api.protocols.responses_request import PLAIN_REASONING_PREFIX, REASONING_ID_PREFIX
from mlxchat.api.request_builder import ApiRequest
from mlxchat.api.response_builder import (
    KEEP_ALIVE_COMMENT,
    Choice,
    ResponseBuilder,
    TextBlock,
    encode_event,
    generate_id,
)
from mlxchat.api.toolset import get_custom_input
from mlxchat.core.chat import ToolCall, Usage
from mlxchat.core.errors import ErrorCode
from mlxchat.core.events import TokenLogprob

_ENCRYPTED_CONTENT = "reasoning.encrypted_content"
# By the type of a text part: the item's list that holds it, and the names of its events.
_PART_LAYOUTS = {
    "output_text": ("content", "content_part", "output_text"),
    "reasoning_text": ("content", "content_part", "reasoning_text"),
    "summary_text": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
}


class ResponsesBuilder(ResponseBuilder):
    def __init__(self, request: ApiRequest, model_id: str) -> None:
        super().__init__(request, model_id)
        self._id, self._sequence_numbers = generate_id("resp_"), itertools.count()
        self._items: list[JsonObject] = []  # one for each block
        # A client that asks for a summary displays only that, so the reasoning takes its position.
        has_summary = request.body.reasoning.summary not in (None, "none")
        self._reasoning_type = "summary_text" if has_summary else "reasoning_text"

    def build_response(self) -> JsonObject:
        [choice] = self.choices
        response = self._describe_response("incomplete" if choice.is_cut_off else "completed")
        if choice.is_cut_off:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        response |= {"output": self._items, "usage": _describe_usage(choice.usage)}
        return response | choice.describe_notices()

    def encode_start(self) -> bytes:
        response = self._describe_response("in_progress")
        return self._encode("created", response=response) + self._encode(
            "in_progress", response=response
        )

    def encode_block_start(self, choice: Choice, block: TextBlock) -> bytes:
        item: JsonObject = {"id": generate_id("msg_"), "type": "message", "role": "assistant"}
        if block.kind == "reasoning":
            item = {"id": generate_id(REASONING_ID_PREFIX), "type": "reasoning", "summary": []}
        part = self._describe_part(block)
        list_name, part_event, _ = _PART_LAYOUTS[part["type"]]
        data = self._add_item(item | {list_name: []})
        return data + self._encode_part_event(f"{part_event}.added", list_name, part=part)

    def encode_text(
        self, choice: Choice, block: TextBlock, text: str, logprobs: list[TokenLogprob]
    ) -> bytes:
        list_name, _, text_event = _PART_LAYOUTS[self._get_part_type(block)]
        fields = {"logprobs": describe_logprobs(logprobs)} if block.kind == "answer" else {}
        return self._encode_part_event(f"{text_event}.delta", list_name, delta=text, **fields)

    def encode_block_end(self, choice: Choice, block: TextBlock) -> bytes:
        part = self._describe_part(block)
        list_name, part_event, text_event = _PART_LAYOUTS[part["type"]]
        fields = {key: part[key] for key in ("text", "logprobs") if key in part}
        item_fields: JsonObject = {list_name: [part]}
        body = self.request.body
        if block.kind == "reasoning" and (not body.store or _ENCRYPTED_CONTENT in body.include):
            item_fields["encrypted_content"] = PLAIN_REASONING_PREFIX + part["text"]
        return (
            self._encode_part_event(f"{text_event}.done", list_name, **fields)
            + self._encode_part_event(f"{part_event}.done", list_name, part=part)
            + self._finish_item(item_fields, choice.is_cut_off)
        )

    def encode_tool_call(self, choice: Choice, call: ToolCall) -> bytes:
        tool = self.request.toolset.find_tool(call.name)
        item = {"id": generate_id("fc_"), "type": "function_call"}
        key, value = "arguments", call.arguments
        if tool and tool.is_custom:
            item = {"id": generate_id("ctc_"), "type": "custom_tool_call"}
            key, value = "input", get_custom_input(call)
        item |= {"call_id": call.id, "name": tool.client_name if tool else call.name, key: ""}
        if tool and tool.namespace:
            item["namespace"] = tool.namespace
        event = f"{item['type']}_{key}"
        return (
            self._add_item(item)
            + self._encode_item_event(f"{event}.delta", delta=value)
            + self._encode_item_event(f"{event}.done", name=item["name"], **{key: value})
            + self._finish_item({key: value})
        )

    def encode_end(self) -> bytes:
        response = self.build_response()
        return self._encode(response["status"], response=response)

    def encode_keep_alive(self) -> bytes:
        """Codex's idle timeout ignores comments."""
        response = self._describe_response("in_progress")
        return KEEP_ALIVE_COMMENT + self._encode("in_progress", response=response)

    def encode_error(self, error: ApiError) -> bytes:
        # Codex compacts its history on the first of these codes.
        code = error.code if error.code == ErrorCode.CONTEXT_LENGTH_EXCEEDED else "server_error"
        fields = {"error": {"code": code, "message": error.message}}
        return self._encode("failed", response=self._describe_response("failed") | fields)

    def _describe_response(self, status: str) -> JsonObject:
        body, settings = self.request.body, self.request.settings
        return {
            "id": self._id,
            "object": "response",
            "created_at": self.created,
            "model": self.model_id,
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
            "instructions": body.instructions,
            "max_output_tokens": body.max_output_tokens,
            "temperature": settings.get("temp"),
            "top_p": settings.get("top_p"),
            "text": {"format": body.text.format or {"type": "text"}},
            "tools": [t for t in body.tools if t["type"] in ("function", "custom", "namespace")],
            "tool_choice": body.tool_choice,
            "parallel_tool_calls": body.parallel_tool_calls,
            "truncation": body.truncation,
        }

    def _get_part_type(self, block: TextBlock) -> str:
        return "output_text" if block.kind == "answer" else self._reasoning_type

    def _describe_part(self, block: TextBlock) -> JsonObject:
        part: JsonObject = {"type": self._get_part_type(block), "text": block.text}
        if block.kind == "answer":
            part |= {"annotations": [], "logprobs": describe_logprobs(block.logprobs)}
        return part

    def _add_item(self, item: JsonObject) -> bytes:
        self._items.append(item | {"status": "in_progress"})
        index = len(self._items) - 1
        return self._encode("output_item.added", output_index=index, item=self._items[index])

    def _finish_item(self, fields: JsonObject, is_cut_off: bool = False) -> bytes:
        index = len(self._items) - 1
        self._items[index] |= fields | {"status": "incomplete" if is_cut_off else "completed"}
        return self._encode("output_item.done", output_index=index, item=self._items[index])

    def _encode_part_event(self, event_name: str, list_name: str, /, **fields: Any) -> bytes:
        return self._encode_item_event(event_name, **{f"{list_name}_index": 0}, **fields)

    def _encode_item_event(self, event_name: str, /, **fields: Any) -> bytes:
        index = len(self._items) - 1
        item_id = self._items[index]["id"]
        return self._encode(event_name, item_id=item_id, output_index=index, **fields)

    def _encode(self, event_name: str, /, **fields: Any) -> bytes:
        number = next(self._sequence_numbers)
        return encode_event({"type": f"response.{event_name}", "sequence_number": number, **fields})


def _describe_usage(usage: Usage) -> JsonObject:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
