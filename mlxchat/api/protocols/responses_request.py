"""Translates a request of OpenAI's Responses API. Nothing is stored, so `input` is the history."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from mlxchat.api.content import RawContent, UnreadablePart, convert_content, get_type
from mlxchat.api.errors import create_request_error, create_unsupported_error
from mlxchat.api.fields import JsonObject, TokenLimit, convert_value, decode_body
from mlxchat.api.history import History, create_tool_call
from mlxchat.api.logprobs import AlternativeCount
from mlxchat.api.request_builder import ApiRequest, convert_limits
from mlxchat.api.toolset import CUSTOM_PARAMETER, ToolName, Toolset, qualify_name
from mlxchat.core.request import ToolChoice

REASONING_ID_PREFIX = "rs_"
# Some clients send back only `encrypted_content`. Ours is this prefix and the plain text.
PLAIN_REASONING_PREFIX = "plain:"
_CALL_TYPES = ("function_call", "custom_tool_call")
_STATELESS_ADVICE = "This server stores nothing. Send the whole conversation in 'input'"


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: RawContent = None


class _Reasoning(Struct):
    content: RawContent = None
    summary: RawContent = None
    encrypted_content: str | None = None


class _Call(Struct):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str | JsonObject = "{}"
    input: str | None = None  # of a custom tool


class _CallOutput(Struct):
    call_id: str
    output: RawContent = None


class _ToolList(Struct):
    tools: list[JsonObject]
    name: str | None = None  # of a namespace


class _InputFormat(Struct):
    definition: str | None = None


class _Tool(Struct):
    name: ToolName
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None
    format: _InputFormat | None = None  # of a custom tool


class _ToolReference(Struct):
    type: str
    name: str | None = None
    namespace: str | None = None


class _AllowedTools(Struct):
    tools: list[_ToolReference]
    mode: Literal["auto", "required"] = "auto"


class _ReasoningOptions(Struct):
    effort: str | None = None
    summary: str | None = None


class _TextFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: JsonObject | None = None


class _TextOptions(Struct):
    format: JsonObject | None = None


class _Body(Struct):
    input: str | Annotated[list[JsonObject], Meta(min_length=1)] = ""
    instructions: str | None = None
    model: str | None = None
    stream: bool = False
    max_output_tokens: TokenLimit | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    reasoning: _ReasoningOptions = field(default_factory=_ReasoningOptions)
    text: _TextOptions = field(default_factory=_TextOptions)
    include: list[str] = []
    store: bool = True
    top_logprobs: AlternativeCount = 0
    tools: list[JsonObject] = []
    tool_choice: ToolChoice | JsonObject = "auto"
    parallel_tool_calls: bool = True
    previous_response_id: Any = None
    conversation: Any = None


def parse_responses_request(raw_body: bytes) -> ApiRequest:
    body, sampling, notices = decode_body(raw_body, _Body)
    for name in ("previous_response_id", "conversation"):
        if getattr(body, name):
            raise create_unsupported_error(name, f"'{name}' is not supported. {_STATELESS_ADVICE}.")
    if not body.input and not body.instructions:
        raise create_request_error("input", "'input' is required.")
    history, toolset = History(), Toolset()
    history.add_system([body.instructions or ""])
    _add_tools(toolset, body.tools, "tools")
    if isinstance(body.input, list):
        for index in range(len(body.input)):
            _add_item(history, toolset, body.input, index)
    elif body.input:
        history.add_user([body.input])
    toolset.allows_parallel_calls = body.parallel_tool_calls
    _select_tools(toolset, body.tool_choice)
    has_logprobs = body.top_logprobs or "message.output_text.logprobs" in body.include
    return ApiRequest(
        body,
        history.build_messages(),
        sampling | convert_limits(body.max_output_tokens, effort=body.reasoning.effort),
        notices + history.notices + toolset.notices,
        toolset,
        response_schema=_get_response_schema(body.text),
        truncate_history=body.truncation == "auto",
        top_logprobs=body.top_logprobs if has_logprobs else None,
    )


def _add_item(history: History, toolset: Toolset, items: list[JsonObject], index: int) -> None:
    item, param = items[index], f"input[{index}]"
    is_reference = item.keys() <= {"id", "type"} and "id" in item
    match item.get("type") or ("item_reference" if is_reference else "message"):
        case "message":
            _add_message(history, convert_value(item, _Message, param), param)
        case "reasoning":
            history.extend_assistant([], _get_reasoning_text(item, param))
        case "function_call" | "custom_tool_call":
            call = convert_value(item, _Call, param)
            arguments = call.arguments if call.input is None else {CUSTOM_PARAMETER: call.input}
            name = qualify_name(call.name, call.namespace)
            tool_call = create_tool_call(call.call_id, name, arguments, f"{param}.arguments")
            history.extend_assistant([], calls=[tool_call])
        case "function_call_output" | "custom_tool_call_output":
            result = convert_value(item, _CallOutput, param)
            content = convert_content(result.output, f"{param}.output")
            history.add_tool_result(result.call_id, content)
        case "additional_tools" | "tool_search_output":
            _add_tools(toolset, convert_value(item, _ToolList, param).tools, f"{param}.tools")
        case "item_reference":
            _check_reference(history, items, index)
        case _:  # such as a hosted tool's call, in a conversation that began on another server
            history.extend_assistant([UnreadablePart(get_type(item, param)[:50], param)])


def _add_message(history: History, message: _Message, param: str) -> None:
    content = convert_content(message.content, f"{param}.content")
    if message.role == "assistant":
        history.extend_assistant(content)
    elif message.role == "user":
        history.add_user(content)
    else:
        history.add_system(content)


def _get_reasoning_text(item: JsonObject, param: str) -> str:
    reasoning = convert_value(item, _Reasoning, param)
    if (text := reasoning.encrypted_content) and text.startswith(PLAIN_REASONING_PREFIX):
        return text.removeprefix(PLAIN_REASONING_PREFIX)
    parts = convert_content(reasoning.content or reasoning.summary, f"{param}.content")
    return "\n\n".join(part for part in parts if isinstance(part, str))


def _check_reference(history: History, items: list[JsonObject], index: int) -> None:
    """A client that expects storage sends ids instead of earlier output.

    The conversation survives without reasoning and the remark before a call, but not an answer.
    """
    param = f"input[{index}]"
    if str(items[index].get("id")).startswith(REASONING_ID_PREFIX):
        return
    if index + 1 < len(items) and items[index + 1].get("type") in _CALL_TYPES:
        history.omit_content("item_reference")
        return
    message = (
        f"'{param}' refers to a stored item. {_STATELESS_ADVICE}, by setting 'store' to false."
    )
    raise create_unsupported_error(param, message)


def _add_tools(
    toolset: Toolset, tools: list[JsonObject], param: str, namespace: str | None = None
) -> None:
    for index, value in enumerate(tools):
        path = f"{param}[{index}]"
        match tool_type := get_type(value, path):
            case "function":
                tool, path = convert_value(value, _Tool, path), f"{path}.parameters"
                toolset.add_function(
                    tool.name, tool.description, tool.parameters, tool.strict, path, namespace
                )
            case "custom":
                tool = convert_value(value, _Tool, path)
                grammar = tool.format.definition if tool.format else None
                toolset.add_custom(tool.name, tool.description, grammar, namespace)
            case "namespace":
                group = convert_value(value, _ToolList, path)
                _add_tools(toolset, group.tools, f"{path}.tools", group.name)
            case _:
                toolset.omit_tool(tool_type)


def _select_tools(toolset: Toolset, choice: ToolChoice | JsonObject) -> None:
    if isinstance(choice, str):
        toolset.select_tools(choice)
    elif get_type(choice, "tool_choice") == "allowed_tools":
        allowed = convert_value(choice, _AllowedTools, "tool_choice")
        names = [qualify_name(tool.name, tool.namespace) for tool in allowed.tools if tool.name]
        toolset.select_tools(allowed.mode, names)
    else:
        tool = convert_value(choice, _ToolReference, "tool_choice")
        toolset.select_tools("required", [qualify_name(tool.name or tool.type, tool.namespace)])


def _get_response_schema(options: _TextOptions) -> JsonObject | None:
    text_format = convert_value(options.format or {}, _TextFormat, "text.format")
    if text_format.type != "json_schema":
        return {"type": "object"} if text_format.type == "json_object" else None
    if text_format.schema is None:
        param = "text.format.schema"
        raise create_request_error(param, f"Type 'json_schema' requires '{param}'.")
    return text_format.schema
