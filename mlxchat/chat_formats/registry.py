"""The known model families, and the selection of a model's ChatFormat."""

import re
from dataclasses import replace
from typing import Any

from mlxchat.chat_formats.base import ChatFormat, is_reasoning_disabled
from mlxchat.chat_formats.calls.syntax import ToolSyntax
from mlxchat.chat_formats.calls.syntaxes import (
    GEMMA_CALLS,
    GLM_CALLS,
    JSON_CALLS,
    SEED_CALLS,
    XML_CALLS,
)
from mlxchat.chat_formats.deepseek_r1 import DEEPSEEK_R1
from mlxchat.chat_formats.harmony import HARMONY
from mlxchat.chat_formats.mistral import MINISTRAL, MISTRAL
from mlxchat.chat_formats.reasoning_markers import (
    GEMMA_MARKERS,
    SEED_MARKERS,
    THINK_MARKERS,
    ReasoningMarkers,
)
from mlxchat.chat_formats.smollm3 import SMOLLM3
from mlxchat.core.probe_rule import QWEN3_PROBE_RULE
from mlxchat.core.request import GenerationRequest


class _SeedFormat(ChatFormat):
    def get_template_arguments(self, request: GenerationRequest) -> dict[str, Any]:
        return {"thinking_budget": 0} if is_reasoning_disabled(request) else {}


_UNPADDED_MARKERS = replace(THINK_MARKERS, opening="<think>", closing="</think>")

# The first match wins.
FORMATS = (
    DEEPSEEK_R1,
    HARMONY,
    ChatFormat(
        "Gemma 4",
        template_signature=("<|channel>", "<channel|>"),
        served_pattern=r"<\|turn>|gemma-?4",
        markers=GEMMA_MARKERS,
        end_of_turn_markers=("<turn|>", "<|tool_response>"),
        tool_syntax=GEMMA_CALLS,
        moves_call_text_to_reasoning=True,
    ),
    _SeedFormat(
        "Seed-OSS",
        template_signature=("<seed:think>",),
        served_pattern=r"<seed:|seed-?oss",
        markers=SEED_MARKERS,
        tool_syntax=SEED_CALLS,
    ),
    MINISTRAL,
    MISTRAL,
    SMOLLM3,
    ChatFormat(
        "GLM",
        template_signature=("[gMASK]", "<tool_call>", "<arg_key>"),
        served_pattern=r"\[gMASK\]|\bglm",
        markers=_UNPADDED_MARKERS,
        end_of_turn_markers=("<|user|>", "<|observation|>"),
        tool_syntax=GLM_CALLS,
    ),
    ChatFormat(
        "Nemotron",
        template_signature=("truncate_history_thinking", "<tool_call>", "<function="),
        served_pattern="nemotron",
        markers=replace(THINK_MARKERS, closing="\n</think>\n"),
        tool_syntax=XML_CALLS,
    ),
    ChatFormat(
        "Qwen4",
        template_signature=("<|im_start|>tool", "<think>", "<tool_call>", "<function="),
        served_pattern="qwen-?4(?!b)",
        markers=_UNPADDED_MARKERS,
        tool_syntax=XML_CALLS,
    ),
    ChatFormat(
        "Qwen3.5",
        template_signature=("<|im_start|>", "<tool_call>", "<function="),
        tool_syntax=XML_CALLS,
    ),
    ChatFormat(
        "Qwen3",
        template_signature=("<|im_start|>", "<tool_call>", '{"name": "', "tool_call.name"),
        probe_rule=QWEN3_PROBE_RULE,
        tool_syntax=JSON_CALLS,
    ),
)
GENERIC = ChatFormat("generic")


def select_format(
    template: str,
    reasoning_tags: tuple[str, str] | None = None,
    tool_syntax: ToolSyntax | None = None,
) -> ChatFormat:
    """The format for a local model's chat template.

    `reasoning_tags` and `tool_syntax` are what mlx-lm infers from the tokenizer. They are used if
    the template belongs to no known family.
    """
    for chat_format in FORMATS:
        if all(part in template for part in chat_format.template_signature):
            has_tools = "tools" in template
            return chat_format if has_tools else replace(chat_format, tool_syntax=None)
    markers = GENERIC.markers
    if reasoning_tags:
        start, end = reasoning_tags
        markers = ReasoningMarkers(start, end, f"{start}\n", f"\n{end}\n\n")
    return replace(
        GENERIC, markers=markers, tool_syntax=tool_syntax if "tools" in template else None
    )


def select_served_format(prompt: str | None, model_names: str) -> ChatFormat:
    """The format of a server's model, from a rendered `prompt` if the server provides one."""
    for chat_format in FORMATS:
        pattern = chat_format.served_pattern
        if pattern and re.search(pattern, prompt or model_names, re.IGNORECASE):
            return chat_format
    return GENERIC
