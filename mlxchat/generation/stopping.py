"""Decides, token by token, when the reasoning must be closed and when the reply must stop."""

from mlxchat.core.chat import ZERO_BUDGET, FinishReason, Notice
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import StoppingParams
from mlxchat.generation.repetition import ProseRepetitionDetector, RepetitionDetector

# Near the token limit, the reasoning is closed to reserve this many tokens for the answer.
MIN_RESERVED_TOKENS, MAX_RESERVED_TOKENS = 256, 4096

ANSWER_NOW = Notice("answer_now", "Thinking was cut short at your request.")
ENDED_IN_REASONING = Notice(
    "ended_in_thought", "The model ended its turn while thinking, so it was made to answer."
)
REASONING_LOOP = Notice("loop", "Thinking was closed because the model was repeating itself.")
ANSWER_LOOP = Notice.with_remedies(
    "answer_loop",
    "The answer was stopped because the model was repeating itself.",
    Remedy("allow that with", {"loop_guard": False}),
)


class StoppingCriteria:
    """`available_tokens` is what the context leaves for the reply, if that is known."""

    def __init__(self, params: StoppingParams, available_tokens: int | None = None) -> None:
        limit = params.max_tokens
        self.token_limit = limit if available_tokens is None else min(limit, available_tokens)
        self.completion_tokens = self.reasoning_tokens = 0
        self._params = params
        self._is_limited_by_context = self.token_limit < params.max_tokens
        reserved_tokens = min(max(self.token_limit // 4, MIN_RESERVED_TOKENS), MAX_RESERVED_TOKENS)
        self._reasoning_limit = self.token_limit - min(reserved_tokens, self.token_limit // 2)
        # An answer often copies from the reasoning, so the two are measured separately.
        self._reasoning_detector = RepetitionDetector()
        self._answer_detector = ProseRepetitionDetector()
        self._hint_detector: RepetitionDetector | None = RepetitionDetector()
        self._has_reasoning_loop = self._has_answer_loop = self._has_pending_hint = False
        self._requested_end: Notice | None = None

    def add_token(self, text: str, is_reasoning: bool) -> None:
        self.completion_tokens += 1
        self.reasoning_tokens += is_reasoning
        if not self._params.detect_repetition:
            return
        if is_reasoning:
            self._has_reasoning_loop |= self._reasoning_detector.feed(text)
            return
        self._has_answer_loop |= self._answer_detector.feed(text)
        if self._hint_detector and self._hint_detector.feed(text):
            self._has_pending_hint, self._hint_detector = True, None

    def end_reasoning(self, notice: Notice = ANSWER_NOW) -> None:
        self._requested_end = notice

    def take_repetition_hint(self) -> bool:
        """True once, when the answer starts to look like a loop that the user may want to stop."""
        has_hint, self._has_pending_hint = self._has_pending_hint, False
        return has_hint

    def get_close_reason(self) -> Notice | None:
        """Why open reasoning must be closed now, if it must."""
        budget = self._params.reasoning_budget
        if self._requested_end:
            return self._requested_end
        if budget == 0:
            return ZERO_BUDGET
        if budget is not None and self.reasoning_tokens >= budget:
            text = f"Thinking was closed at its budget of {budget:,} tokens."
            return Notice("think_budget", text)
        if self._has_reasoning_loop:
            return REASONING_LOOP
        if self.completion_tokens >= self._reasoning_limit:
            limit = self._describe_limit()
            text = f"Thinking was closed to leave room for the answer within {limit}."
            return Notice("near_limit", text)
        return None

    def get_stop_reason(self) -> tuple[FinishReason, Notice] | None:
        if self._has_answer_loop:
            return "loop", ANSWER_LOOP
        if self.completion_tokens >= self.token_limit:
            return "length", self.create_length_notice()
        return None

    def create_length_notice(self) -> Notice:
        remedies = [Remedy("raise", {"max_tokens": None})]
        if self._is_limited_by_context:  # which may already be the model's maximum
            remedies = [Remedy("raise", {"context": None}), Remedy("start a new chat")]
        cause = f"The reply was cut off by {self._describe_limit()}."
        return Notice.with_remedies("length", cause, *remedies)

    def _describe_limit(self) -> str:
        if self._is_limited_by_context:
            return f"the {self.token_limit:,} tokens that the context leaves"
        return f"the limit of {self.token_limit:,} tokens"
