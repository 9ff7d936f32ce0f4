"""The body of a chat completion request. msgspec enforces the types and limits."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from mlxchat.api.errors import create_request_error, create_unsupported_error
from mlxchat.core.config import SAMPLING_FIELDS, validate_setting
from mlxchat.core.json_schema import find_depth_error

MAX_CHOICES = 16
MAX_STOP_STRINGS = 16

_TokenLimit = Annotated[int, Meta(ge=1)]
_Budget = Annotated[int, Meta(ge=0)]
_StopString = Annotated[str, Meta(max_length=1000)]

# These fields cannot change the result.
_IGNORED_FIELDS = frozenset(
    {
        *("user", "metadata", "store", "service_tier", "safety_identifier", "prediction"),
        *("prompt_cache_key", "prompt_cache_retention", "cache_prompt", "keep_alive"),
    }
)
# Many clients send these unsupported fields with a value that has no effect.
_NEUTRAL_VALUES: dict[str, Any] = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "logit_bias": {},
    "logprobs": False,
    "top_logprobs": 0,
    "best_of": 1,
    "echo": False,
    "modalities": ["text"],
    "verbosity": "medium",
}
_ERROR_PATH = re.compile(r" - at `\$\.([^`]+)`$")


class ContentPart(Struct):
    type: str
    text: str = ""


class FunctionCall(Struct):
    name: str
    arguments: str | dict[str, Any] = "{}"


class MessageToolCall(Struct):
    id: str
    function: FunctionCall


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[MessageToolCall] | None = None
    tool_call_id: str | None = None
    prefix: bool | None = None  # DeepSeek's way to continue the last message


class FunctionDefinition(Struct):
    name: Annotated[str, Meta(min_length=1)]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class ToolDefinition(Struct):
    type: Literal["function"]
    function: FunctionDefinition


class JsonSchema(Struct):
    schema: dict[str, Any]


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    schema: dict[str, Any] | None = None  # where llama-server's clients put it


class StreamOptions(Struct):
    include_usage: bool | None = None


class ThinkingOptions(Struct, forbid_unknown_fields=True):
    type: Literal["enabled", "disabled"] = "enabled"
    budget_tokens: _Budget | None = None


class TemplateOptions(Struct, forbid_unknown_fields=True):
    enable_thinking: bool = True
    reasoning_effort: str | None = None


class ChatCompletionRequest(Struct):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1

    sampling: dict[str, Any] = {}  # by the keys of Settings; `decode_request` fills it

    max_tokens: _TokenLimit | None = None
    max_completion_tokens: _TokenLimit | None = None
    stop: _StopString | Annotated[list[_StopString], Meta(max_length=MAX_STOP_STRINGS)] = ""
    response_format: ResponseFormat | None = None

    reasoning_effort: str | None = None
    thinking_budget: _Budget | None = None
    thinking_token_budget: _Budget | None = None  # vLLM's name
    think_budget: _Budget | None = None  # the name in config.toml
    thinking: ThinkingOptions | None = None
    chat_template_kwargs: TemplateOptions | None = None

    tools: list[ToolDefinition] = []
    tool_choice: Literal["auto", "none", "required"] | ToolDefinition = "auto"
    parallel_tool_calls: bool = True

    continue_final_message: bool = False
    add_generation_prompt: bool = True


def decode_request(body: bytes) -> ChatCompletionRequest:
    """Raises ApiError with status 400, naming the field at fault."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise create_request_error(None, f"The body is not a JSON object: {error}") from None
    fields = {name: value for name, value in fields.items() if value is not None}
    for name, value in fields.items():
        if cause := find_depth_error(value):
            raise create_request_error(name, f"Invalid '{name}': {cause}.")
    sampling = {
        key: _convert_sampling_value(key, name, fields.pop(name))
        for key, name in SAMPLING_FIELDS.items()
        if name in fields
    }
    for name, value in fields.items():
        if name in ChatCompletionRequest.__struct_fields__ or name in _IGNORED_FIELDS:
            continue
        if name not in _NEUTRAL_VALUES or value != _NEUTRAL_VALUES[name]:
            raise create_unsupported_error(name, f"'{name}' is not supported. Remove it.")
    try:
        return msgspec.convert(fields | {"sampling": sampling}, ChatCompletionRequest)
    except msgspec.ValidationError as error:
        description, *path = _ERROR_PATH.split(str(error))
        param = path[0] if path else "messages"  # the only required field
        raise create_request_error(param, f"Invalid '{param}': {description}.") from None


def _convert_sampling_value(key: str, name: str, value: Any) -> Any:
    if type(value) is int and key == "seed":
        value %= 2**63
    elif value == -1 and key == "top_k":  # vLLM's way to disable it
        value = 0
    try:
        return validate_setting(key, value)
    except ValueError as error:
        raise create_request_error(name, f"'{name}' {error}.") from None
