"""The request that every protocol translates to, and the generation requests that it needs."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from mlxchat.api.fields import JsonObject
from mlxchat.api.history import Continuation
from mlxchat.api.toolset import Toolset
from mlxchat.core.chat import Notice, ToolCall
from mlxchat.core.config import Settings, SettingsLayer
from mlxchat.core.request import ApiMessage, AssistantPrefix, GenerationRequest, derive_sample_seed
from mlxchat.protocol.openai import REASONING_FIELD, convert_tool_call, strip_reasoning

_MAX_TOKEN_LIMIT = 10**8


@dataclass(frozen=True)
class ApiRequest:
    body: Any  # the protocol's own fields, with `model` and `stream`
    messages: list[ApiMessage]
    settings: SettingsLayer  # what the request overrides
    notices: list[Notice]  # of what the translation left out
    toolset: Toolset = field(default_factory=Toolset)
    continuation: Continuation | None = None
    response_schema: JsonObject | None = None
    choice_count: int = 1
    truncate_history: bool = False
    top_logprobs: int | None = None
    raw_prompts: list[str] = field(default_factory=list)  # one for each choice, or none


def convert_limits(
    max_tokens: int | None,
    stop: str | list[str] = "",
    effort: str | None = None,
    budgets: Iterable[int | None] = (),
) -> SettingsLayer:
    """The settings that limit a reply. The lowest of the reasoning budgets applies."""
    budgets = [0] if effort == "none" else [budget for budget in budgets if budget is not None]
    values = {
        "max_tokens": max_tokens and min(max_tokens, _MAX_TOKEN_LIMIT),
        "think_budget": min(*budgets, _MAX_TOKEN_LIMIT) if budgets else None,
        "reasoning_effort": None if effort == "none" else effort or None,
        "stop": tuple(filter(None, [stop] if isinstance(stop, str) else stop)),
    }
    return {key: value for key, value in values.items() if value is not None}


def build_requests(api_request: ApiRequest, defaults: Settings) -> list[GenerationRequest]:
    """One request for each choice. They have no cache key, so they share caches by prefix."""
    settings, prefix = replace(replace(defaults, seed=None), **api_request.settings), None
    if continuation := api_request.continuation:
        prefix = continuation.prefix if continuation.prefix != AssistantPrefix() else None
        if continuation.is_reasoning_closed and not continuation.prefix.answer:
            settings = replace(settings, think_budget=0)
    request = GenerationRequest(
        api_request.messages,
        settings.sampling,
        settings.stopping,
        assistant_prefix=prefix,
        tools=api_request.toolset.specs,
        tool_choice=api_request.toolset.choice,
        reasoning_effort=settings.reasoning_effort,
        response_schema=api_request.response_schema,
        truncate_history=api_request.truncate_history,
        reports_acceptance=True,
        top_logprobs=api_request.top_logprobs,
    )
    requests = []
    for index in range(api_request.choice_count):
        seed = None if settings.seed is None else derive_sample_seed(settings.seed, index)
        prompt = api_request.raw_prompts[index] if api_request.raw_prompts else None
        sampling = replace(request.sampling, seed=seed)
        requests.append(replace(request, sampling=sampling, raw_prompt=prompt))
    return requests


def build_prefetch_request(
    request: GenerationRequest, reasoning: str, answer: str, tool_calls: list[ToolCall]
) -> GenerationRequest:
    """The next request as far as it is predictable: this history and the reply."""
    if request.assistant_prefix:
        answer = request.assistant_prefix.answer + answer
    reply: ApiMessage = {"role": "assistant", "content": answer}
    if tool_calls:
        reply["tool_calls"] = [convert_tool_call(call) for call in tool_calls]
        if reasoning and _expects_reasoning_back(request.messages):
            reply[REASONING_FIELD] = reasoning
        results = [{"role": "tool", "tool_call_id": call.id, "content": ""} for call in tool_calls]
        messages = [*request.messages, reply, *results]
    else:
        messages = [*strip_reasoning(request.messages), reply, {"role": "user", "content": ""}]
    return replace(request, messages=messages, assistant_prefix=None, response_schema=None)


def _expects_reasoning_back(messages: list[ApiMessage]) -> bool:
    """Most clients send a tool round's reasoning back. This one may have shown that it does not."""
    for message in reversed(messages):
        if message["role"] != "tool":
            return message["role"] != "assistant" or REASONING_FIELD in message
    return True
