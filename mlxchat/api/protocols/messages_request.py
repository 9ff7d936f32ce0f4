"""Translates a request of Anthropic's Messages API."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from mlxchat.api.content import Content, RawContent, convert_content, convert_part, get_type
from mlxchat.api.fields import (
    JsonObject,
    StopStrings,
    TokenBudget,
    TokenLimit,
    convert_value,
    decode_body,
)
from mlxchat.api.history import History, create_tool_call
from mlxchat.api.request_builder import ApiRequest, convert_limits
from mlxchat.api.toolset import ToolName, Toolset
from mlxchat.core.request import ToolChoice

# Claude Code's first system block is billing data that changes with each request. In the prompt
# it would invalidate the whole KV cache.
_BILLING_HEADER = "x-anthropic-billing-header:"
_CHOICES_BY_TYPE: dict[str, ToolChoice] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: RawContent


class _Thinking(Struct):
    thinking: str = ""


class _ToolUse(Struct):
    id: str
    name: str
    input: JsonObject = {}


class _ToolResult(Struct):
    tool_use_id: str
    content: RawContent = None
    is_error: bool | None = None


class _Tool(Struct):
    name: ToolName
    description: str | None = None
    input_schema: JsonObject | None = None
    strict: bool | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _ThinkingOptions(Struct):
    type: str = "adaptive"
    budget_tokens: TokenBudget | None = None


class _OutputFormat(Struct):
    schema: JsonObject


class _OutputConfig(Struct):
    effort: str | None = None
    format: _OutputFormat | None = None


class _Body(Struct):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    system: RawContent = None
    model: str | None = None
    stream: bool = False
    max_tokens: TokenLimit | None = None
    stop_sequences: StopStrings = ""
    thinking: _ThinkingOptions = field(default_factory=_ThinkingOptions)
    output_config: _OutputConfig = field(default_factory=_OutputConfig)
    output_format: _OutputFormat | None = None  # the earlier name of `output_config.format`
    tools: list[JsonObject] = []
    tool_choice: _ToolChoice = field(default_factory=_ToolChoice)


def parse_messages_request(raw_body: bytes) -> ApiRequest:
    body, sampling, notices = decode_body(raw_body, _Body)
    history, toolset, continuation = _convert_messages(body), _convert_tools(body), None
    if history.ends_with_assistant:
        continuation = history.pop_continuation(f"messages[{len(body.messages) - 1}]")
    budget = 0 if body.thinking.type == "disabled" else body.thinking.budget_tokens
    config = body.output_config
    output_format = config.format or body.output_format
    return ApiRequest(
        body,
        history.build_messages(),
        sampling | convert_limits(body.max_tokens, body.stop_sequences, config.effort, [budget]),
        notices + history.notices + toolset.notices,
        toolset,
        continuation,
        output_format.schema if output_format else None,
    )


def _convert_messages(body: _Body) -> History:
    history = History()
    for part in convert_content(body.system, "system"):
        if isinstance(part, str) and part.startswith(_BILLING_HEADER):
            part = part.partition("\n")[2]
        history.add_system([part])
    for index, message in enumerate(body.messages):
        param, content = f"messages[{index}].content", message.content
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
        if message.role == "assistant":
            _add_assistant_blocks(history, blocks, param)
        elif message.role == "user":
            _add_user_blocks(history, blocks, param)
        else:
            history.add_system(convert_content(blocks, param))
    return history


def _add_assistant_blocks(history: History, blocks: list[JsonObject], param: str) -> None:
    content: Content = []
    for index, block in enumerate(blocks):
        path = f"{param}[{index}]"
        match get_type(block, path):
            case "thinking":
                history.extend_assistant([], convert_value(block, _Thinking, path).thinking)
            case "tool_use":
                use = convert_value(block, _ToolUse, path)
                call = create_tool_call(use.id, use.name, use.input, path)
                history.extend_assistant([], calls=[call])
            case _:
                content += convert_part(block, param, index)
    history.extend_assistant(content)


def _add_user_blocks(history: History, blocks: list[JsonObject], param: str) -> None:
    content: Content = []
    has_result = False
    for index, block in enumerate(blocks):
        path = f"{param}[{index}]"
        if get_type(block, path) != "tool_result":
            content += convert_part(block, param, index)
            continue
        result, has_result = convert_value(block, _ToolResult, path), True
        parts = convert_content(result.content, f"{path}.content")
        history.add_tool_result(
            result.tool_use_id, ["Error:", *parts] if result.is_error else parts
        )
    if content or not has_result:
        history.add_user(content)


def _convert_tools(body: _Body) -> Toolset:
    toolset, choice = Toolset(), body.tool_choice
    toolset.allows_parallel_calls = not choice.disable_parallel_tool_use
    toolset.requires_json_arguments = True
    for index, value in enumerate(body.tools):
        param = f"tools[{index}]"
        if value.get("type") not in (None, "custom"):
            toolset.omit_tool(get_type(value, param))
            continue
        tool, param = convert_value(value, _Tool, param), f"{param}.input_schema"
        toolset.add_function(tool.name, tool.description, tool.input_schema, tool.strict, param)
    names = [choice.name] if choice.type == "tool" else None
    toolset.select_tools(_CHOICES_BY_TYPE[choice.type], names)
    return toolset
