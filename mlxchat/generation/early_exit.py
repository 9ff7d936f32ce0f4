"""When to probe a model's reasoning for its answer, and when to preview or accept that answer.

The method is DEER (Yang et al., "Dynamic Early Exit in Reasoning Models"). A probe replaces a
trigger token (see ProbeRule) with PROBE_SUFFIX, decodes greedily, and is then rolled back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from mlxchat.core.chat import Notice
from mlxchat.core.probe_rule import ProbeRule
from mlxchat.generation.final_answer import read_braced_text
from mlxchat.generation.math_equivalence import are_answers_equivalent

PROBE_SUFFIX = "\n**Final Answer**\n\\boxed"
MAX_PROBE_TOKENS = 20
EARLY_EXIT = Notice(
    "early_exit", "Thinking was closed early, with the answer that the model was sure of."
)
NOT_A_MATH_QUESTION, NO_PROBE_TRIGGER, SERVER_CANNOT_PROBE = (
    Notice("early_exit_ignored", f"Early exit had no effect: {cause}.")
    for cause in (
        "it applies only to a math question with a short answer",
        'it probes the reasoning at each "Wait", and this reply had none',
        "it needs a local model, and this chat uses a server",
    )
)

_MIN_TRIGGER_GAP = 60  # tokens; a model that reconsiders more often than this is rarely sure
_INITIAL_PROBE_COST = 10  # in decoded tokens, until a probe has been measured
# With early exit the budget counts tokens, so that a seed gives the same reply on any clock.
_TOKEN_SHARE_PER_TIME_SHARE = 2 / 3  # a probe's tokens have no drafts


@dataclass(frozen=True)
class ProbeResult:
    answer: str | None  # LaTeX; None if the box did not close
    confidence: float
    token_count: int
    closes_reasoning: bool = False  # the model wrote its end marker after the box


def is_probe_finished(text: str, token_count: int) -> bool:
    """`text` is what the model has decoded after PROBE_SUFFIX."""
    return token_count >= MAX_PROBE_TOKENS or read_braced_text(text) is not None


def create_probe_result(text: str, probabilities: Sequence[float]) -> ProbeResult:
    """`probabilities` are those of the decoded tokens, at temperature 1."""
    answer = (read_braced_text(text) or "").strip() or None
    # The first token is the opening brace, which says little about the answer.
    return ProbeResult(answer, fmean(probabilities[1:] or [0.0]), len(probabilities))


def format_accepted_answer(answer: str) -> str:
    """Return the text that ends the reasoning when `answer` is accepted, before the end marker."""
    return f"{PROBE_SUFFIX}{{{answer}}}\n"


class ProbePolicy:
    """The probing state of one reply."""

    def __init__(self, rule: ProbeRule, early_exit: bool = False) -> None:
        self.preview: str | None = None  # the provisional answer
        self._rule, self._early_exit = rule, early_exit
        self._last_trigger_position = 0
        self._last_answer = ""
        self._repeat_count = 0
        self._probe_count = 0
        self._probe_tokens = 0
        self._probe_seconds = 0.0

    @property
    def should_exit(self) -> bool:
        """Whether to close the reasoning now, with `preview` as its answer."""
        return self._early_exit and self.preview is not None

    def should_probe(self, position: int, decode_seconds: float) -> bool:
        """Call once for each trigger token in the reasoning.

        `position` counts the reply's tokens before it, and `decode_seconds` is the time that they
        took, without probes.
        """
        gap, self._last_trigger_position = position - self._last_trigger_position, position
        if gap < _MIN_TRIGGER_GAP:
            return False
        if self._early_exit:
            time_share = self._probe_tokens / position / _TOKEN_SHARE_PER_TIME_SHARE
        elif decode_seconds > 0:
            time_share = self._probe_seconds / decode_seconds
        else:
            return False
        if not self._probe_count:
            return _INITIAL_PROBE_COST / position <= self._rule.max_time_share
        return time_share + time_share / self._probe_count <= self._rule.max_time_share

    def needs_closing_check(self, result: ProbeResult) -> bool:
        """Whether the outcome depends on `closes_reasoning`, which costs more tokens to learn."""
        is_shown = self.preview is not None and self._count_repeats(result) > 0
        return self._rule.requires_closed_reasoning and not is_shown and self._is_confident(result)

    def record_probe(self, result: ProbeResult, seconds: float) -> None:
        """Show a confident answer, and withdraw a preview that `result` contradicts."""
        self._probe_count += 1
        self._probe_tokens += result.token_count
        self._probe_seconds += seconds
        repeat_count = self._count_repeats(result)
        if self.preview is None or not repeat_count:
            is_closed = result.closes_reasoning or not self._rule.requires_closed_reasoning
            self.preview = result.answer if is_closed and self._is_confident(result) else None
        self._last_answer, self._repeat_count = result.answer or "", repeat_count

    def _count_repeats(self, result: ProbeResult) -> int:
        is_repeated = are_answers_equivalent(result.answer or "", self._last_answer)
        return self._repeat_count + 1 if is_repeated else 0

    def _is_confident(self, result: ProbeResult) -> bool:
        max_uncertainty = self._rule.max_preview_uncertainty
        if self._early_exit:
            limits = self._rule.max_exit_uncertainties
            max_uncertainty = limits[min(self._count_repeats(result), len(limits) - 1)]
        return bool(result.answer) and 1 - result.confidence <= max_uncertainty
