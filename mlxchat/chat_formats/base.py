"""ChatFormat: how one model family's prompts are built and its replies are parsed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mlxchat.chat_formats.calls.syntax import ToolSyntax
from mlxchat.chat_formats.history import merge_system_messages
from mlxchat.chat_formats.reasoning_markers import THINK_MARKERS, ReasoningMarkers
from mlxchat.chat_formats.tool_markers import escape_tool_markers
from mlxchat.chat_formats.tool_prompt import render_r1_prefix, render_tools_as_messages
from mlxchat.core.probe_rule import UNVERIFIED_PROBE_RULE, ProbeRule
from mlxchat.core.request import (
    ApiMessage,
    AssistantPrefix,
    GenerationRequest,
    SamplingParams,
    ToolSpec,
)
from mlxchat.protocol.openai import REASONING_FIELD, parse_tool_arguments

EFFORT_LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")

_DISABLING_EFFORTS = ("none", "off")
_DATE_FORMATS = {
    "date_string": "%d %b %Y",
    "todays_date": "%d %b %Y",
    "datetime": "%b %d %Y",
    "current_date": "%Y-%m-%d",
}


@dataclass(frozen=True)
class ChatFormat:
    """The defaults suit a template that follows the common Hugging Face conventions."""

    name: str
    template_signature: tuple[str, ...] = ()  # strings that the family's templates all contain
    served_pattern: str = ""  # a regex for a server's rendered prompt, or else its model's name
    markers: ReasoningMarkers = THINK_MARKERS
    end_of_turn_markers: tuple[str, ...] = ()  # in addition to the tokenizer's EOS tokens
    # None: tools are described in the system message, and called in R1's syntax.
    tool_syntax: ToolSyntax | None = None
    tools_variable: str = "tools"  # the template's variable for the list of tools
    efforts: tuple[str, ...] = ()  # the `EFFORT_LEVELS` that the template accepts; empty if unknown
    # A regex for text in a system message that the template would mistake for one of its switches.
    false_switch_pattern: str = ""
    reasoning_key: str = REASONING_FIELD  # where the template reads a tool round's reasoning
    # The template misplaces an assistant message's text if the message also has tool calls.
    moves_call_text_to_reasoning: bool = False
    sampling: SamplingParams | None = None  # overrides the model's or the server's own defaults
    probe_rule: ProbeRule = UNVERIFIED_PROBE_RULE

    def get_template_arguments(self, request: GenerationRequest) -> dict[str, Any]:
        """The template's variables for the reasoning budget and the reasoning effort."""
        if is_reasoning_disabled(request):
            return {"enable_thinking": False}
        arguments: dict[str, Any] = {"enable_thinking": True} if self.template_signature else {}
        if request.reasoning_effort:
            arguments["reasoning_effort"] = self.select_effort(request.reasoning_effort)
        return arguments

    def select_effort(self, effort: str | None) -> str | None:
        """The nearest of `efforts`, or the higher of two that are equally near."""
        if effort not in EFFORT_LEVELS or not self.efforts:
            return effort
        index = EFFORT_LEVELS.index(effort)
        return min(reversed(self.efforts), key=lambda e: abs(EFFORT_LEVELS.index(e) - index))

    def prepare_messages(
        self, messages: list[ApiMessage], tools: Sequence[ToolSpec]
    ) -> list[ApiMessage]:
        """`messages`, still in OpenAI's schema, as a local template or a server needs them."""
        messages = merge_system_messages(messages)
        if not tools:
            return messages
        syntax = self.tool_syntax
        return escape_tool_markers(messages, (syntax.start, syntax.end) if syntax else ())

    def prepare_template_input(
        self, messages: list[ApiMessage], request: GenerationRequest
    ) -> tuple[list[ApiMessage], list[dict[str, Any]]]:
        """The template's `messages` and `tools`. `messages` come from `prepare_messages`."""
        has_rounds = any(message["role"] == "tool" for message in messages)
        must_answer = request.tool_choice == "none"
        if not self.tool_syntax and (request.tools or has_rounds):
            return render_tools_as_messages(messages, request.tools, must_answer), []
        # Templates that replay reasoning replay that of the current turn's tool rounds.
        turn_start = max((i for i, m in enumerate(messages) if m["role"] == "user"), default=0)
        messages = [
            self._convert_message(message, keep_reasoning=index > turn_start)
            for index, message in enumerate(messages)
        ]
        return messages, [] if must_answer else [_describe_tool(tool) for tool in request.tools]

    def finish_prompt(self, prompt: str, request: GenerationRequest) -> str:
        """Correct what the template rendered."""
        return prompt

    def render_call_prefix(self, tools: Sequence[ToolSpec]) -> str:
        """The start of a call to one of `tools`. It includes the name if there is only one."""
        name = tools[0].name if len(tools) == 1 else None
        return self.tool_syntax.render_prefix(name) if self.tool_syntax else render_r1_prefix(name)

    def render_forced_call(
        self, prompt: str, prefix: AssistantPrefix, tools: Sequence[ToolSpec]
    ) -> str:
        """The text to append to `prompt` so that the model continues inside a tool call."""
        text = self.markers.render_prefix(prefix, self.markers.is_open(prompt), close=True)
        if not prefix.answer:
            text = text.removesuffix(self.markers.answer_opening)
        return text + self.render_call_prefix(tools)

    def attach_reasoning(self, message: ApiMessage, reasoning: str) -> ApiMessage:
        return message | {self.reasoning_key: reasoning}

    def _convert_message(self, message: ApiMessage, keep_reasoning: bool) -> ApiMessage:
        message = dict(message)
        reasoning = message.pop(REASONING_FIELD, None)
        if not (calls := message.pop("tool_calls", None)):
            return message
        message["tool_calls"] = [_parse_arguments(call) for call in calls]
        if self.moves_call_text_to_reasoning:
            reasoning = "\n\n".join(filter(None, [reasoning, message["content"]]))
            message["content"] = ""
        return (
            self.attach_reasoning(message, reasoning) if reasoning and keep_reasoning else message
        )


def is_reasoning_disabled(request: GenerationRequest) -> bool:
    if request.assistant_prefix and request.assistant_prefix.reasoning:
        return False
    return request.stopping.reasoning_budget == 0 or request.reasoning_effort in _DISABLING_EFFORTS


def get_date_arguments(template: str) -> dict[str, str]:
    """Today's date, for each date variable in `template`. Their defaults are fixed past dates."""
    now = datetime.now()
    return {name: now.strftime(form) for name, form in _DATE_FORMATS.items() if name in template}


def get_reconsideration_cue(reasoning: str) -> str:
    """Text that makes a model re-examine `reasoning`, in the language that it ends in."""
    return "\n\n等等，" if re.search("[\u4e00-\u9fff]", reasoning[-40:]) else "\n\nWait,"


def _describe_tool(tool: ToolSpec) -> dict[str, Any]:
    """Some templates fail on a schema without `properties`."""
    parameters = tool.parameters | {"properties": tool.parameters.get("properties", {})}
    return ToolSpec(tool.name, tool.description, parameters).to_openai()


def _parse_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = parse_tool_arguments(call["function"]["arguments"])
    return call | {"function": call["function"] | {"arguments": arguments}}
