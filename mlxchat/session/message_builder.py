"""Accumulates the events of a reply into its message."""

import time

from mlxchat.core.chat import Message, Notice, Reasoning, Text, ToolCall, ToolResult, Usage
from mlxchat.core.events import AnswerDelta, Event, ReasoningDelta, ReplyFinished, TextReclassified


class MessageBuilder:
    def __init__(self, reply: Message) -> None:
        self._reply = reply
        self._provisional_part: Reasoning | Text | None = None
        self._token_count = self._reasoning_token_count = 0  # in the current round
        self._first_token_time = self._last_token_time = 0.0
        self.has_output = False

    def apply_event(self, event: Event) -> None:
        match event:
            case ReasoningDelta() | AnswerDelta():
                self._append_delta(event)
            case TextReclassified(as_reasoning):
                self._reclassify_text(as_reasoning)
            case ToolCall() | ToolResult():
                self.has_output = True
                self._reply.parts.append(event)
            case Notice():
                self._reply.parts.append(event)
            case ReplyFinished(_, usage):
                self._add_usage(usage)

    def finish_incomplete_round(self) -> None:
        """Count the tokens of a round that ended before the backend reported its usage."""
        if self._token_count:
            seconds = self._last_token_time - self._first_token_time
            self._add_usage(
                Usage(
                    completion_tokens=self._token_count,
                    reasoning_tokens=self._reasoning_token_count,
                    tokens_per_s=(self._token_count - 1) / seconds if seconds else 0.0,
                )
            )

    def _append_delta(self, delta: ReasoningDelta | AnswerDelta) -> None:
        now = time.monotonic()
        part_type = Reasoning if isinstance(delta, ReasoningDelta) else Text
        part = next((p for p in reversed(self._reply.parts) if not isinstance(p, Notice)), None)
        if not isinstance(part, Reasoning | Text) or not isinstance(part, part_type):
            part = part_type("")
            self._reply.parts.append(part)
        part.text += delta.text
        if not self._token_count:
            self._first_token_time = self._last_token_time = now
        if isinstance(part, Reasoning):
            part.tokens += delta.tokens
            part.seconds += now - self._last_token_time
            self._reasoning_token_count += delta.tokens
        self._token_count += delta.tokens
        self._last_token_time, self.has_output = now, True
        if delta.is_provisional:
            self._provisional_part = part

    def _reclassify_text(self, as_reasoning: bool) -> None:
        provisional, self._provisional_part = self._provisional_part, None
        if provisional and as_reasoning != isinstance(provisional, Reasoning):
            seconds = self._last_token_time - self._first_token_time
            self._reasoning_token_count = self._token_count if as_reasoning else 0
            replacement = (
                Reasoning(provisional.text, self._token_count, seconds)
                if as_reasoning
                else Text(provisional.text)
            )
            parts = self._reply.parts
            parts[:] = [replacement if part is provisional else part for part in parts]

    def _add_usage(self, usage: Usage) -> None:
        if self._reasoning_token_count and usage.reasoning_tokens:
            reasoning = next(p for p in reversed(self._reply.parts) if isinstance(p, Reasoning))
            correction = usage.reasoning_tokens - self._reasoning_token_count
            reasoning.tokens = max(0, reasoning.tokens + correction)
        self._reply.usage = sum_usage(self._reply.usage or Usage(), usage)
        self._token_count = self._reasoning_token_count = 0


def sum_usage(earlier: Usage, later: Usage) -> Usage:
    """The prompt and latency are those of the first round, and the speed that of the last."""
    # A stopped round has no prompt size, and its continuation's prompt includes its output.
    prompt_tokens = earlier.prompt_tokens or max(0, later.prompt_tokens - earlier.completion_tokens)
    cached_tokens = earlier.cached_tokens if earlier.prompt_tokens else later.cached_tokens
    return Usage(
        prompt_tokens=prompt_tokens,
        cached_tokens=min(cached_tokens, prompt_tokens),
        completion_tokens=earlier.completion_tokens + later.completion_tokens,
        reasoning_tokens=earlier.reasoning_tokens + later.reasoning_tokens,
        first_token_s=earlier.first_token_s or later.first_token_s,
        tokens_per_s=later.tokens_per_s or earlier.tokens_per_s,
        is_estimated=earlier.is_estimated or later.is_estimated,
        accepted_prediction_tokens=(
            earlier.accepted_prediction_tokens + later.accepted_prediction_tokens
        ),
        rejected_prediction_tokens=(
            earlier.rejected_prediction_tokens + later.rejected_prediction_tokens
        ),
    )
