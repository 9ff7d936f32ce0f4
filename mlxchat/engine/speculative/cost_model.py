"""Selects the draft length from the measured cost of verification on this machine.

Costs are in plain steps: the duration of a pass over the duration of a pass without a draft.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, chain
from statistics import median_low

DRAFT_LENGTHS = (1, 2, 3, 5, 7, 11, 15, 23, 31)  # with the input token, round numbers of rows

_MAX_SAMPLE_COUNT = 15
_MIN_PLAIN_SAMPLE_COUNT = 3
_MIN_DRAFT_SAMPLE_COUNT = 2  # the first pass of a length may include kernel compilation
_SAMPLE_LIFETIME_PASSES = 1500  # costs drift with temperature, load and context length
_TIMING_NOISE = 0.1
_MIN_SPEEDUP = 1.02
# A plain step queues the pass after it, which then takes no draft. So after a draft, one that
# loses a little is better than a plain step.
_MIN_SPEEDUP_AFTER_DRAFT = 0.95
_PLAIN_STEP_INTERVAL = 200  # passes; the baseline is measured even if drafts always win
_STALE_BASELINE_RATIO = 0.7  # a plain step this much faster invalidates the earlier ones
# Unmeasured lengths are tried only while the balance of saved steps is above its minimum.
_MIN_BALANCE, _MAX_BALANCE, _BALANCE_INCREMENT = -1.5, 20.0, 0.01
_INITIAL_COST_SLOPE = 0.1
_CAUTIOUS_BALANCE = -0.5
# A rejected first draft costs up to five plain steps, which only a longer run can amortize. Until
# then the first must promise enough tokens to pay on any machine.
_AMORTIZING_PASS_COUNT, _MIN_FIRST_DRAFT_TOKENS = 100, 2.5


class CostModel:
    def __init__(self) -> None:
        self.plain_step_seconds: float | None = None  # None until measured
        self._plain_samples = deque[float](maxlen=_MAX_SAMPLE_COUNT)
        self._cost_samples = {
            length: deque[float](maxlen=_MAX_SAMPLE_COUNT) for length in DRAFT_LENGTHS
        }
        self._measured_costs: dict[int, float] = {}
        self._costs: dict[int, float] = {}  # measured or extrapolated, for all DRAFT_LENGTHS
        self._last_pass_by_length = dict.fromkeys((0, *DRAFT_LENGTHS), 0)
        self._pass_count = 0
        self._balance = 0.0
        self._update_costs()

    @property
    def needs_plain_step(self) -> bool:
        passes_since_plain_step = self._pass_count - self._last_pass_by_length[0]
        is_baseline_due = (passes_since_plain_step + 1) % _PLAIN_STEP_INTERVAL == 0
        return self.plain_step_seconds is None or is_baseline_due

    def get_pass_cost(self, draft_length: int) -> float:
        """Return the cost of verifying `draft_length` tokens, up to the last of DRAFT_LENGTHS."""
        if not draft_length:
            return 1.0
        index = bisect_left(DRAFT_LENGTHS, draft_length)
        upper_length = DRAFT_LENGTHS[index]
        if upper_length == draft_length:
            return self._costs[draft_length]
        lower_length = DRAFT_LENGTHS[index - 1]
        lower_cost, upper_cost = self._costs[lower_length], self._costs[upper_length]
        fraction = (draft_length - lower_length) / (upper_length - lower_length)
        return lower_cost + fraction * (upper_cost - lower_cost)

    def record_pass(self, draft_length: int, seconds: float, token_count: int) -> None:
        """`token_count` is the number of tokens that the pass added to the sequence."""
        self._pass_count += 1
        self._balance = min(self._balance + _BALANCE_INCREMENT, _MAX_BALANCE)
        if not draft_length:
            self._record_plain_step(seconds)
        elif self.plain_step_seconds:
            cost = seconds / self.plain_step_seconds
            self._balance += token_count - cost
            # Any other length counts as a proportional sample of the next listed one.
            length = DRAFT_LENGTHS[bisect_left(DRAFT_LENGTHS, draft_length)]
            self._record_cost(length, cost * self._costs[length] / self.get_pass_cost(draft_length))
        self._update_costs()

    def select_length(self, probabilities: Sequence[float], needs_replay: bool = False) -> int:
        """Return the draft length, possibly 0, with the most expected tokens per second.

        With `needs_replay`, a rejected draft costs a second pass over its accepted part.
        """
        if self.needs_plain_step or self._is_premature(probabilities):
            return 0
        follows_draft = self._last_pass_by_length[0] < self._pass_count
        best_length, best_speed = 0, _MIN_SPEEDUP_AFTER_DRAFT if follows_draft else _MIN_SPEEDUP
        expected_tokens = list(accumulate(probabilities, initial=1.0))
        for length, cost in self._costs.items():
            if length > len(probabilities):
                break
            if needs_replay:
                cost *= 2 - probabilities[length - 1]
            speed = expected_tokens[length] / cost
            if speed > best_speed and (
                length in self._measured_costs or self._balance > _MIN_BALANCE
            ):
                best_length, best_speed = length, speed
        return best_length

    def _is_premature(self, probabilities: Sequence[float]) -> bool:
        is_first = not any(self._cost_samples.values())
        is_early = self._pass_count < _AMORTIZING_PASS_COUNT
        return is_first and is_early and 1 + sum(probabilities) < _MIN_FIRST_DRAFT_TOKENS

    def _record_plain_step(self, seconds: float) -> None:
        samples = self._plain_samples
        if self.plain_step_seconds and seconds < _STALE_BASELINE_RATIO * self.plain_step_seconds:
            samples.clear()
        samples.append(seconds)
        self._last_pass_by_length[0] = self._pass_count
        is_measured = len(samples) >= _MIN_PLAIN_SAMPLE_COUNT
        self.plain_step_seconds = median_low(samples) if is_measured else None

    def _record_cost(self, length: int, cost: float) -> None:
        samples = self._cost_samples[length]
        samples.append(cost)
        self._last_pass_by_length[length] = self._pass_count
        if len(samples) >= _MIN_DRAFT_SAMPLE_COUNT:
            # Optimistic while samples are few, so that two slow passes do not rule a length out.
            noise_discount = 1 - _TIMING_NOISE / len(samples)
            self._measured_costs[length] = max(1.0, median_low(samples) * noise_discount)

    def _update_costs(self) -> None:
        """Expire old samples, and extrapolate the lengths without any.

        While drafts have lost time, a single sample bounds the cost of its length and of the
        shorter ones. Otherwise each of them would be tried twice, at the same loss.
        """
        cost, shorter_length = 1.0, 0
        for length in DRAFT_LENGTHS:
            if self._pass_count - self._last_pass_by_length[length] > _SAMPLE_LIFETIME_PASSES:
                self._cost_samples[length].clear()
                self._measured_costs.pop(length, None)
            if length in self._measured_costs:
                cost = self._measured_costs[length]
            else:
                # Half of the slope so far: low enough that the length is tried.
                slope = (cost - 1) / shorter_length if shorter_length > 1 else _INITIAL_COST_SLOPE
                cost += 0.5 * slope * (length - shorter_length)
                if self._balance < _CAUTIOUS_BALANCE:
                    cost = max(cost, self._get_sampled_cost(length))
            self._costs[length], shorter_length = cost, length

    def _get_sampled_cost(self, min_length: int) -> float:
        """The least sample of `min_length` or a longer draft, or 1."""
        samples = (s for length, s in self._cost_samples.items() if length >= min_length)
        return min(chain.from_iterable(samples), default=1.0)
