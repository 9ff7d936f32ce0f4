"""Reads a completion chunk in the dialects that servers and gateways use."""

import json
from dataclasses import dataclass, field
from typing import Any

from mlxchat.backends.remote.http_client import JsonObject
from mlxchat.core.chat import Usage
from mlxchat.utils.sanitize import replace_surrogates

# Gateways repeat the same text in several of these, so only the first that has text is read.
_REASONING_FIELDS = (
    "reasoning_content",  # DeepSeek, llama-server, LiteLLM
    "reasoning",  # vLLM, ollama, OpenRouter
    "reasoning_text",  # GitHub Copilot
    "thinking",
    "reasoning_details",  # OpenRouter, MiniMax
    "thinking_blocks",  # LiteLLM
)
_REASONING_PART_TYPES = ("thinking", "reasoning")
_PART_TEXT_KEYS = ("text", "thinking", "reasoning", "summary", "refusal")


@dataclass
class ToolCallFragment:
    index: int | None
    id: str
    name: str
    arguments: str


@dataclass
class Delta:
    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCallFragment] = field(default_factory=list)
    reasoning_field: str = ""  # the key that held `reasoning`

    def __bool__(self) -> bool:
        return bool(self.reasoning or self.content or self.tool_calls)


def parse_delta(choice: JsonObject) -> Delta:
    """Raises one of MALFORMED_JSON_ERRORS if `choice` has an unexpected structure."""
    message = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
    delta = Delta(tool_calls=[_parse_tool_call(call) for call in message.get("tool_calls") or ()])
    for key in _REASONING_FIELDS:
        if (value := message.get(key)) and (text := _extract_text(value)):
            delta.reasoning, delta.reasoning_field = text, key
            break
    content = message.get("content") or message.get("refusal")
    for part in content if isinstance(content, list) else [content]:
        if not (isinstance(part, dict) and part.get("type") in _REASONING_PART_TYPES):
            delta.content += _extract_text(part)
        elif not delta.reasoning_field:
            delta.reasoning += _extract_text(part)
    return delta


def parse_usage(usage: JsonObject) -> Usage:
    counts = {
        "prompt_tokens": usage.get("prompt_tokens"),
        "cached_tokens": (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens"),
        "completion_tokens": usage.get("completion_tokens"),
        "reasoning_tokens": (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        or usage.get("reasoning_tokens"),
    }
    valid_counts: JsonObject = {
        name: count for name, count in counts.items() if type(count) is int and 0 < count < 2**31
    }
    return Usage(**valid_counts)


def parse_string(value: Any) -> str:
    """JSON can encode a lone surrogate, which UTF-8 cannot."""
    return "" if value is None else replace_surrogates(value)


def _extract_text(value: Any) -> str:
    """The text of a string, a typed part, or a list of parts. An encrypted part has none."""
    if isinstance(value, list):
        return "".join(map(_extract_text, value))
    if isinstance(value, dict):
        return _extract_text(next(filter(None, map(value.get, _PART_TEXT_KEYS)), None))
    return parse_string(value)


def _parse_tool_call(call: JsonObject) -> ToolCallFragment:
    function, index = call.get("function") or {}, call.get("index")
    arguments = function.get("arguments")
    return ToolCallFragment(
        index if isinstance(index, int) else None,
        parse_string(call.get("id")),
        parse_string(function.get("name")),
        json.dumps(arguments) if isinstance(arguments, dict) else parse_string(arguments),
    )
