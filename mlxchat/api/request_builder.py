"""Builds the generation requests for one chat completion request."""

from dataclasses import replace
from typing import Any

from mlxchat.api.errors import create_request_error, create_unsupported_error
from mlxchat.api.message_converter import convert_history, convert_prefix
from mlxchat.api.schema import ChatCompletionRequest, ResponseFormat, ToolDefinition
from mlxchat.api.tool_call_enforcer import ToolCallRules
from mlxchat.core.chat import ToolCall
from mlxchat.core.config import Settings
from mlxchat.core.json_schema import find_schema_error
from mlxchat.core.request import (
    ApiMessage,
    AssistantPrefix,
    GenerationRequest,
    ToolSpec,
    derive_sample_seed,
)
from mlxchat.protocol.openai import convert_tool_call, strip_reasoning

_MAX_TOKEN_LIMIT = 10**8


def build_requests(body: ChatCompletionRequest, defaults: Settings) -> list[GenerationRequest]:
    """One request for each choice. They have no cache key, so they share caches by prefix."""
    messages, prefix, is_reasoning_closed = body.messages, AssistantPrefix(), False
    if body.continue_final_message or messages[-1].prefix:
        prefix, is_reasoning_closed = convert_prefix(messages[-1], len(messages) - 1)
        messages = messages[:-1]
    elif not body.add_generation_prompt:
        raise create_unsupported_error(
            "add_generation_prompt",
            "'add_generation_prompt' can be false only with 'continue_final_message'.",
        )
    settings = _apply_parameters(body, defaults)
    if is_reasoning_closed and not prefix.answer:
        settings = replace(settings, think_budget=0)
    request = GenerationRequest(
        convert_history(messages),
        settings.sampling,
        settings.stopping,
        assistant_prefix=prefix if prefix != AssistantPrefix() else None,
        tools=_convert_tools(body),
        tool_choice="required"
        if isinstance(body.tool_choice, ToolDefinition)
        else body.tool_choice,
        reasoning_effort=settings.reasoning_effort,
        response_schema=_get_response_schema(body.response_format),
        truncate_history=False,
    )
    if settings.seed is None:
        return [request] * body.n
    seeds = [derive_sample_seed(settings.seed, index) for index in range(body.n)]
    return [replace(request, sampling=replace(request.sampling, seed=seed)) for seed in seeds]


def build_tool_call_rules(body: ChatCompletionRequest) -> ToolCallRules:
    strict_names = set()
    for index, tool in enumerate(body.tools):
        if not tool.function.strict or body.tool_choice == "none":
            continue
        if cause := find_schema_error(tool.function.parameters or {}):
            param = f"tools[{index}].function.parameters"
            raise create_request_error(param, f"'{param}' is not a JSON Schema: {cause}.")
        strict_names.add(tool.function.name)
    return ToolCallRules(frozenset(strict_names), None if body.parallel_tool_calls else 1)


def build_prefetch_request(
    request: GenerationRequest, answer: str, tool_calls: list[ToolCall]
) -> GenerationRequest:
    """The next request as far as it is predictable: this history and the reply's answer."""
    if request.assistant_prefix:
        answer = request.assistant_prefix.answer + answer
    reply: ApiMessage = {"role": "assistant", "content": answer}
    if tool_calls:
        reply["tool_calls"] = [convert_tool_call(call) for call in tool_calls]
        results = [{"role": "tool", "tool_call_id": call.id, "content": ""} for call in tool_calls]
        messages = [*request.messages, reply, *results]
    else:
        messages = [*strip_reasoning(request.messages), reply, {"role": "user", "content": ""}]
    return replace(request, messages=messages, assistant_prefix=None, response_schema=None)


def _apply_parameters(body: ChatCompletionRequest, defaults: Settings) -> Settings:
    template_options = body.chat_template_kwargs
    effort = body.reasoning_effort or (template_options and template_options.reasoning_effort)
    budgets = [
        body.thinking_budget,
        body.thinking_token_budget,
        body.think_budget,
        body.thinking.budget_tokens if body.thinking else None,
    ]
    if (
        effort == "none"
        or (body.thinking and body.thinking.type == "disabled")
        or (template_options and not template_options.enable_thinking)
    ):
        budgets.append(0)
    max_tokens = body.max_completion_tokens or body.max_tokens or defaults.max_tokens
    values: dict[str, Any] = {
        **body.sampling,
        "max_tokens": min(max_tokens, _MAX_TOKEN_LIMIT),
        "think_budget": min((budget for budget in budgets if budget is not None), default=None),
        "reasoning_effort": None if effort == "none" else effort or None,
        "stop": tuple(filter(None, [body.stop] if isinstance(body.stop, str) else body.stop)),
    }
    explicit_values = {key: value for key, value in values.items() if value is not None}
    return replace(defaults, **{"seed": None} | explicit_values)


def _convert_tools(body: ChatCompletionRequest) -> list[ToolSpec]:
    functions = [tool.function for tool in body.tools if body.tool_choice != "none"]
    if isinstance(body.tool_choice, ToolDefinition):
        name = body.tool_choice.function.name
        if not (functions := [function for function in functions if function.name == name]):
            message = f"'tool_choice' names '{name}', which is not in 'tools'."
            raise create_request_error("tool_choice", message)
    elif body.tool_choice == "required" and not functions:
        raise create_request_error("tool_choice", "'tool_choice' is 'required' without 'tools'.")
    return [
        ToolSpec(
            function.name,
            function.description or "",
            function.parameters or {"type": "object", "properties": {}},
        )
        for function in functions
    ]


def _get_response_schema(response_format: ResponseFormat | None) -> dict[str, Any] | None:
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
