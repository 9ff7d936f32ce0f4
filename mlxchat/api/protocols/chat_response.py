"""Builds a chat completion, or its chunks."""

from mlxchat.api.errors import ApiError
from mlxchat.api.fields import JsonObject
from mlxchat.api.logprobs import describe_logprobs
from mlxchat.api.request_builder import ApiRequest
from mlxchat.api.response_builder import (
    Choice,
    ResponseBuilder,
    TextBlock,
    encode_event,
    generate_id,
)
from mlxchat.api.toolset import get_custom_input
from mlxchat.core.chat import ToolCall
from mlxchat.core.events import TokenLogprob
from mlxchat.protocol.openai import convert_tool_call, convert_usage


class ChatBuilder(ResponseBuilder):
    id_prefix, object_type, chunk_type = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, request: ApiRequest, model_id: str) -> None:
        super().__init__(request, model_id)
        response_id = generate_id(self.id_prefix)
        self._header = {"id": response_id, "created": self.created, "model": model_id}

    def build_response(self) -> JsonObject:
        choices = [self._describe_choice(c, self.describe_reply(c)) for c in self.choices]
        return (
            self._header | {"object": self.object_type, "choices": choices} | self.describe_usage()
        )

    def describe_reply(self, choice: Choice) -> JsonObject:
        reasoning, calls = choice.join_text("reasoning") or None, choice.tool_calls
        message: JsonObject = {
            "role": "assistant",
            "content": choice.join_text("answer") or (None if calls else ""),
            "reasoning_content": reasoning,
            "reasoning": reasoning,
        }
        if calls:
            message["tool_calls"] = [self._describe_call(call) for call in calls]
        return {"message": message} | self._wrap_logprobs(choice.logprobs)

    def describe_usage(self) -> JsonObject:
        return {"usage": convert_usage([choice.usage for choice in self.choices])}

    def encode_start(self) -> bytes:
        fields = {"delta": {"role": "assistant", "content": ""}}
        return b"".join(self.encode_chunk(choice, fields) for choice in self.choices)

    def encode_text(
        self, choice: Choice, block: TextBlock, text: str, logprobs: list[TokenLogprob]
    ) -> bytes:
        if block.kind == "answer":
            return self.encode_chunk(
                choice, {"delta": {"content": text}} | self._wrap_logprobs(logprobs)
            )
        return self.encode_chunk(choice, {"delta": {"reasoning_content": text, "reasoning": text}})

    def encode_tool_call(self, choice: Choice, call: ToolCall) -> bytes:
        calls = [{"index": len(choice.tool_calls) - 1, **self._describe_call(call)}]
        return self.encode_chunk(choice, {"delta": {"tool_calls": calls}})

    def encode_choice_end(self, choice: Choice) -> bytes:
        return self.encode_chunk(choice, {"delta": {}})

    def encode_end(self) -> bytes:
        data, options = b"data: [DONE]\n\n", self.request.body.stream_options
        if options and options.include_usage:
            chunk = self._header | {"object": self.chunk_type, "choices": []}
            return encode_event(chunk | self.describe_usage()) + data
        return data

    def encode_error(self, error: ApiError) -> bytes:
        return encode_event(error.to_openai_json())

    def encode_chunk(self, choice: Choice, fields: JsonObject) -> bytes:
        choices = [self._describe_choice(choice, fields)]
        return encode_event({**self._header, "object": self.chunk_type, "choices": choices})

    def _describe_choice(self, choice: Choice, fields: JsonObject) -> JsonObject:
        result = {"index": choice.index, **fields, "finish_reason": None}
        if choice.is_finished:
            reason = "tool_calls" if choice.tool_calls else "stop"
            result["finish_reason"] = "length" if choice.is_cut_off else reason
            result |= choice.describe_notices()
        return result

    def _describe_call(self, call: ToolCall) -> JsonObject:
        tool = self.request.toolset.find_tool(call.name)
        if tool and tool.is_custom:
            custom = {"name": call.name, "input": get_custom_input(call)}
            return {"id": call.id, "type": "custom", "custom": custom}
        return convert_tool_call(call)

    def _wrap_logprobs(self, tokens: list[TokenLogprob]) -> JsonObject:
        if self.request.top_logprobs is None:
            return {}
        return {"logprobs": {"content": describe_logprobs(tokens), "refusal": None}}
