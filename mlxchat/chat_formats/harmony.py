"""gpt-oss, whose replies are a series of messages on named channels."""

from typing import Any

from mlxchat.chat_formats.base import ChatFormat, is_reasoning_disabled
from mlxchat.chat_formats.calls.syntaxes import HARMONY_CALLS
from mlxchat.chat_formats.reasoning_markers import HARMONY_MARKERS
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.request import ApiMessage, GenerationRequest, SamplingParams


class _HarmonyFormat(ChatFormat):
    def get_template_arguments(self, request: GenerationRequest) -> dict[str, Any]:
        if is_reasoning_disabled(request):
            return {"reasoning_effort": "low"}  # the template cannot disable reasoning
        if self.select_effort(request.reasoning_effort) not in (None, *self.efforts):
            raise UserError(
                f"This model has no reasoning effort '{request.reasoning_effort}'. "
                "Use low, medium or high.",
                ErrorCode.INVALID_REQUEST,
            )
        return super().get_template_arguments(request)

    def prepare_template_input(
        self, messages: list[ApiMessage], request: GenerationRequest
    ) -> tuple[list[ApiMessage], list[dict[str, Any]]]:
        return super().prepare_template_input(_split_parallel_calls(messages), request)


def _split_parallel_calls(messages: list[ApiMessage]) -> list[ApiMessage]:
    """The template renders one call per message, so put each call directly before its result."""
    sequential: list[ApiMessage] = []
    pending_calls: dict[str, Any] = {}
    first_fields: ApiMessage = {}
    for message in messages:
        if len(message.get("tool_calls") or ()) > 1:
            pending_calls = {call["id"]: call for call in message["tool_calls"]}
            first_fields = message
            continue
        if call := pending_calls.pop(message.get("tool_call_id", ""), None):
            call_message = {"role": "assistant", "content": ""} | first_fields
            sequential.append(call_message | {"tool_calls": [call]})
            first_fields = {}
        sequential.append(message)
    return sequential


HARMONY = _HarmonyFormat(
    "gpt-oss",
    template_signature=("<|channel|>analysis", "<|message|>"),
    served_pattern=r"<\|start\|>assistant|gpt-?oss",
    markers=HARMONY_MARKERS,
    end_of_turn_markers=("<|return|>", "<|call|>"),
    tool_syntax=HARMONY_CALLS,
    efforts=("low", "medium", "high"),
    reasoning_key="thinking",
    moves_call_text_to_reasoning=True,
    sampling=SamplingParams(temperature=1.0, top_p=1.0),
)
