"""The markers that each model family writes around its reasoning."""

import re
from dataclasses import dataclass
from typing import Literal

from mlxchat.core.request import AssistantPrefix

ParserState = Literal["undecided", "thinking", "answering"]


@dataclass(frozen=True)
class ReasoningMarkers:
    start: str
    end: str
    opening: str  # `start` with the whitespace that the model writes after it
    closing: str  # everything that the model writes between its reasoning and its answer
    answer_opening: str = ""  # what precedes an answer that has no reasoning
    # For a reply that is a series of messages, each with a header and terminated by `end`.
    header_starts: tuple[str, ...] = ()
    header_end: str = ""

    def is_open(self, prompt: str) -> bool:
        """Whether `prompt` ends inside an empty reasoning block."""
        return prompt.rstrip().endswith(self.start)

    def render_prefix(self, prefix: AssistantPrefix, is_open: bool, close: bool = False) -> str:
        """`prefix` as the model would write it, after a prompt that `is_open` or not.

        `close` ends the reasoning even if `prefix` has no answer yet.
        """
        text = (
            prefix.reasoning if is_open or not prefix.reasoning else self.opening + prefix.reasoning
        )
        if not close and not prefix.answer:
            return text
        separator = self.closing if is_open or prefix.reasoning else self.answer_opening
        return text + separator + prefix.answer

    def parse_header(self, header: str) -> tuple[ParserState, str]:
        """The state for the message under `header`, and the text that the message starts with."""
        raise NotImplementedError


HARMONY_CALL_START = "<|channel|>commentary to=functions."


class _HarmonyMarkers(ReasoningMarkers):
    def parse_header(self, header: str) -> tuple[ParserState, str]:
        # The recipient may precede or follow the channel; the tool call parser gets one spelling.
        if recipient := re.search(r"to=(?:functions\.)?([^\s<]+)", header):
            return "answering", HARMONY_CALL_START + recipient[1] + self.header_end
        return "thinking" if "<|channel|>analysis" in header else "answering", ""


THINK_MARKERS = ReasoningMarkers("<think>", "</think>", "<think>\n", "\n</think>\n\n")
GEMMA_MARKERS = ReasoningMarkers(
    "<|channel>thought", "<channel|>", "<|channel>thought\n", "\n<channel|>"
)
MISTRAL_MARKERS = ReasoningMarkers("[THINK]", "[/THINK]", "[THINK]", "[/THINK]")
SEED_MARKERS = ReasoningMarkers("<seed:think>", "</seed:think>", "<seed:think>", "</seed:think>")
HARMONY_MARKERS = _HarmonyMarkers(
    start="<|channel|>analysis<|message|>",
    end="<|end|>",
    opening="<|channel|>analysis<|message|>",
    closing="<|end|><|start|>assistant<|channel|>final<|message|>",
    answer_opening="<|channel|>final<|message|>",
    header_starts=("<|channel|>", "<|start|>assistant", "to=functions."),
    header_end="<|message|>",
)
ALL_MARKERS = (THINK_MARKERS, GEMMA_MARKERS, MISTRAL_MARKERS, SEED_MARKERS, HARMONY_MARKERS)
