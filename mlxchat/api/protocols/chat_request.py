"""Translates a request of OpenAI's Chat Completions API."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from mlxchat.api.content import RawContent, convert_content, get_type
from mlxchat.api.errors import create_request_error, create_unsupported_error
from mlxchat.api.fields import (
    ChoiceCount,
    JsonObject,
    StopStrings,
    TokenBudget,
    TokenLimit,
    convert_value,
    decode_body,
)
from mlxchat.api.history import History, create_tool_call
from mlxchat.api.logprobs import AlternativeCount
from mlxchat.api.request_builder import ApiRequest, convert_limits
from mlxchat.api.toolset import CUSTOM_PARAMETER, ToolName, Toolset
from mlxchat.core.chat import ToolCall
from mlxchat.core.config import SettingsLayer
from mlxchat.core.request import ToolChoice


class _Invocation(Struct):
    name: str
    arguments: str | JsonObject = "{}"
    input: str = ""  # of a custom tool


class _ToolCall(Struct):
    id: str
    function: _Invocation | None = None
    custom: _Invocation | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: RawContent = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    prefix: bool | None = None  # DeepSeek's way to continue the last message


class _Grammar(Struct):
    definition: str | None = None


class _InputFormat(Struct):
    grammar: _Grammar = field(default_factory=_Grammar)


class _ToolDefinition(Struct):
    name: ToolName
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None
    format: _InputFormat | None = None  # of a custom tool


class _AllowedTools(Struct):
    tools: list[JsonObject]
    mode: Literal["auto", "required"] = "auto"


class _JsonSchema(Struct):
    schema: JsonObject


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None
    schema: JsonObject | None = None  # where llama-server's clients put it


class StreamOptions(Struct):
    include_usage: bool | None = None


class _ThinkingOptions(Struct):
    type: Literal["enabled", "adaptive", "disabled"] = "enabled"
    budget_tokens: TokenBudget | None = None


class _ReasoningOptions(Struct):
    """OpenRouter's form."""

    effort: str | None = None
    max_tokens: TokenBudget | None = None
    enabled: bool | None = None


class _TemplateOptions(Struct, forbid_unknown_fields=True):
    enable_thinking: bool | None = None
    thinking: bool | None = None
    reasoning_effort: str | None = None
    # Whatever these say, the reasoning of earlier turns stays out of the prompt.
    preserve_thinking: Any = None
    clear_thinking: Any = None


class _Body(Struct):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    n: ChoiceCount = 1
    logprobs: bool = False
    top_logprobs: AlternativeCount = 0

    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    stop: StopStrings = ""
    response_format: _ResponseFormat | None = None

    reasoning_effort: str | None = None
    thinking_budget: TokenBudget | None = None
    thinking_token_budget: TokenBudget | None = None  # vLLM's name
    think_budget: TokenBudget | None = None  # the name in config.toml
    enable_thinking: bool | None = None
    thinking: _ThinkingOptions = field(default_factory=_ThinkingOptions)
    reasoning: _ReasoningOptions = field(default_factory=_ReasoningOptions)
    chat_template_kwargs: _TemplateOptions = field(default_factory=_TemplateOptions)

    tools: list[JsonObject] = []
    tool_choice: ToolChoice | JsonObject = "auto"
    parallel_tool_calls: bool = True

    continue_final_message: bool = False
    add_generation_prompt: bool = True


def parse_chat_request(raw_body: bytes) -> ApiRequest:
    body, sampling, notices = decode_body(raw_body, _Body)
    history, toolset, continuation = _convert_messages(body.messages), _convert_tools(body), None
    if body.continue_final_message or body.messages[-1].prefix:
        continuation = history.pop_continuation(f"messages[{len(body.messages) - 1}]")
    elif not body.add_generation_prompt:
        message = "'add_generation_prompt' can be false only with 'continue_final_message'."
        raise create_unsupported_error("add_generation_prompt", message)
    return ApiRequest(
        body,
        history.build_messages(),
        sampling | _convert_limits(body),
        notices + history.notices + toolset.notices,
        toolset,
        continuation,
        _get_response_schema(body.response_format),
        choice_count=body.n,
        top_logprobs=body.top_logprobs if body.logprobs or body.top_logprobs else None,
    )


def _convert_messages(messages: list[_Message]) -> History:
    history = History()
    for index, message in enumerate(messages):
        param = f"messages[{index}]"
        content = convert_content(message.content or message.refusal, f"{param}.content")
        if message.role in ("system", "developer"):
            history.add_system(content)
        elif message.role == "user":
            history.add_user(content)
        elif message.role == "assistant":
            calls = [
                _convert_call(call, f"{param}.tool_calls[{call_index}]")
                for call_index, call in enumerate(message.tool_calls or ())
            ]
            history.start_assistant()
            history.extend_assistant(content, message.reasoning_content or message.reasoning, calls)
        elif message.tool_call_id is None:
            param += ".tool_call_id"
            raise create_request_error(param, f"A tool message requires '{param}'.")
        else:
            history.add_tool_result(message.tool_call_id, content)
    return history


def _convert_call(call: _ToolCall, param: str) -> ToolCall:
    if call.custom:
        arguments = {CUSTOM_PARAMETER: call.custom.input}
        return create_tool_call(call.id, call.custom.name, arguments, param)
    if not call.function:
        raise create_request_error(param, f"'{param}' requires 'function'.")
    return create_tool_call(call.id, call.function.name, call.function.arguments, param)


def _convert_tools(body: _Body) -> Toolset:
    toolset = Toolset()
    toolset.allows_parallel_calls = body.parallel_tool_calls
    for index, value in enumerate(body.tools):
        param = f"tools[{index}]"
        tool_type = get_type(value, param)
        if tool_type == "function":
            tool, param = _get_definition(value, param), f"{param}.function.parameters"
            toolset.add_function(tool.name, tool.description, tool.parameters, tool.strict, param)
        elif tool_type == "custom":
            tool = _get_definition(value, param)
            grammar = tool.format.grammar.definition if tool.format else None
            toolset.add_custom(tool.name, tool.description, grammar)
        else:
            toolset.omit_tool(tool_type)
    choice = body.tool_choice
    if isinstance(choice, str):
        toolset.select_tools(choice)
    elif get_type(choice, "tool_choice") == "allowed_tools":
        param = "tool_choice.allowed_tools"
        allowed = convert_value(choice.get("allowed_tools", choice), _AllowedTools, param)
        names = [_get_definition(tool, f"{param}.tools").name for tool in allowed.tools]
        toolset.select_tools(allowed.mode, names)
    else:
        toolset.select_tools("required", [_get_definition(choice, "tool_choice").name])
    return toolset


def _get_definition(tool: JsonObject, param: str) -> _ToolDefinition:
    """A tool's definition is under the key that its type names."""
    key = get_type(tool, param)[:50]
    return convert_value(tool.get(key), _ToolDefinition, f"{param}.{key}")


def _convert_limits(body: _Body) -> SettingsLayer:
    template_options = body.chat_template_kwargs
    switches = (
        body.enable_thinking,
        body.thinking.type != "disabled",
        body.reasoning.enabled,
        template_options.enable_thinking,
        template_options.thinking,
    )
    budgets = (
        body.thinking_budget,
        body.thinking_token_budget,
        body.think_budget,
        body.thinking.budget_tokens,
        body.reasoning.max_tokens,
        0 if False in switches else None,
    )
    effort = body.reasoning_effort or body.reasoning.effort or template_options.reasoning_effort
    return convert_limits(body.max_completion_tokens or body.max_tokens, body.stop, effort, budgets)


def _get_response_schema(response_format: _ResponseFormat | None) -> JsonObject | None:
    if response_format is None or response_format.type == "text":
        return None
    if response_format.json_schema:
        return response_format.json_schema.schema
    if response_format.schema is not None:
        return response_format.schema
    if response_format.type == "json_schema":
        param = "response_format.json_schema"
        raise create_request_error(param, f"Type 'json_schema' requires '{param}'.")
    return {"type": "object"}
