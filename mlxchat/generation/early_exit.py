"""When to probe an R1 model's reasoning for its answer, and when to preview or accept that answer.

The method is DEER (Yang et al., "Dynamic Early Exit in Reasoning Models"). A probe replaces a
trigger token (see ChatFormat) with PROBE_SUFFIX, decodes greedily, and is then rolled back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from mlxchat.core.chat import Notice
from mlxchat.generation.final_answer import normalize_answer, read_braced_text

PROBE_SUFFIX = "\n**Final Answer**\n\\boxed"
MAX_PROBE_TOKENS = 20
MAX_PROBE_TIME_SHARE = 0.03
EARLY_EXIT = Notice(
    "early_exit", "Thinking was closed early, with the answer that the model was sure of."
)

# A probe's uncertainty is 1 minus its confidence.
_MAX_PREVIEW_UNCERTAINTY = 0.002
# Early exit is stricter about a new answer, and less so with each further probe that repeats it.
_MAX_EXIT_UNCERTAINTIES = (0.001, 0.003, 0.009, 0.027, 0.05)

_MIN_TRIGGER_GAP = 60  # tokens; a model that reconsiders more often than this is rarely sure
_INITIAL_PROBE_COST = 10  # in decoded tokens, until a probe has been measured
# With early exit the budget counts tokens, so that a seed gives the same reply on any clock.
_MAX_PROBE_TOKEN_SHARE = 0.02


@dataclass(frozen=True)
class ProbeResult:
    answer: str | None  # LaTeX; None if the box did not close
    confidence: float
    token_count: int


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

    def __init__(self, early_exit: bool = False) -> None:
        self.preview: str | None = None  # the provisional answer
        self._early_exit = early_exit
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
            probe_cost_share, max_share = self._probe_tokens / position, _MAX_PROBE_TOKEN_SHARE
        elif decode_seconds > 0:
            probe_cost_share, max_share = self._probe_seconds / decode_seconds, MAX_PROBE_TIME_SHARE
        else:
            return False
        if not self._probe_count:
            return _INITIAL_PROBE_COST / position <= MAX_PROBE_TIME_SHARE
        return probe_cost_share + probe_cost_share / self._probe_count <= max_share

    def record_probe(self, result: ProbeResult, seconds: float) -> None:
        """Show a confident answer, and withdraw a preview that `result` contradicts."""
        self._probe_count += 1
        self._probe_tokens += result.token_count
        self._probe_seconds += seconds
        answer = normalize_answer(result.answer or "")
        is_repeated, self._last_answer = answer == self._last_answer, answer
        self._repeat_count = self._repeat_count + 1 if is_repeated else 0
        if self.preview is None or not is_repeated:
            is_confident = 1 - result.confidence <= self._get_max_uncertainty()
            self.preview = result.answer if answer and is_confident else None

    def _get_max_uncertainty(self) -> float:
        if not self._early_exit:
            return _MAX_PREVIEW_UNCERTAINTY
        return _MAX_EXIT_UNCERTAINTIES[min(self._repeat_count, len(_MAX_EXIT_UNCERTAINTIES) - 1)]
