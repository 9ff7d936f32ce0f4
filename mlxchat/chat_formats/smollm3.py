"""SmolLM3, whose template lists tools but does not render the calls in a history."""

import json
from dataclasses import replace
from typing import Any

from mlxchat.chat_formats.base import ChatFormat
from mlxchat.chat_formats.calls.syntaxes import JSON_CALLS
from mlxchat.chat_formats.reasoning_markers import THINK_MARKERS
from mlxchat.core.request import ApiMessage, GenerationRequest


class _SmolLM3Format(ChatFormat):
    def prepare_template_input(
        self, messages: list[ApiMessage], request: GenerationRequest
    ) -> tuple[list[ApiMessage], list[dict[str, Any]]]:
        messages, tools = super().prepare_template_input(messages, request)
        return list(map(_inline_calls, messages)), [tool["function"] for tool in tools]


def _inline_calls(message: ApiMessage) -> ApiMessage:
    calls = (
        f"{JSON_CALLS.start}\n{json.dumps(call['function'], ensure_ascii=False)}\n{JSON_CALLS.end}"
        for call in message.get("tool_calls") or ()
    )
    content = "\n".join(filter(None, [message["content"], *calls]))
    return {"role": message["role"], "content": content}


SMOLLM3 = _SmolLM3Format(
    "SmolLM3",
    template_signature=("xml_tools", "/no_think"),
    served_pattern=r"Reasoning Mode: /|smollm-?3",
    markers=replace(THINK_MARKERS, closing="\n</think>\n"),
    tool_syntax=JSON_CALLS,
    tools_variable="xml_tools",
    # The template deletes its switches wherever they occur, as in `src/thinker.py`.
    false_switch_pattern=(
        r"(?<=\S)/(?:think|no_think|system_override)|/(?:think|no_think|system_override)(?=[\w/])"
    ),
)
