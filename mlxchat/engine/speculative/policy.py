"""Chooses among proposers and draft lengths, from measured passes. It runs no model.

Costs are in plain steps of the target model, and speeds in tokens per plain step.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mlxchat.engine.speculative.cost_model import CostModel
from mlxchat.engine.speculative.proposer import Proposer, TokenProposal

DECAY = 0.98  # a pass
# The prior that starts each trial. A drafter that loses this surplus is paused. A smaller one
# would pause a good drafter after three rejected drafts in a row.
PRIOR_TOKENS, PRIOR_COST = 32.0, 22.0
# A drafter that gains a third fails some trials from variance alone, so the first pause is short.
FIRST_PAUSE_PASSES, _PAUSE_GROWTH, _MAX_PAUSE_PASSES = 48, 4, 12_288
MAX_FAILED_TRIALS = 4
SUCCESSFUL_TRIAL_PASSES = 100
TYPICAL_ACCEPTANCE_RATE = 0.8
# Text that n-grams can predict is easy for a drafter too, which then beats its own average.
_EASY_TEXT_MARGIN = 1.6
_PAUSED_MARGIN = 1.2
# Of two noisy estimates the higher is likely too high, so a later free proposer must win clearly.
_FREE_PROPOSER_MARGIN = 1.2
_SLOPE_SPAN = 4  # the cost curve has steps, so its slope is taken over this many tokens


class Candidate(NamedTuple):
    """A draft, with the expected result of the pass that verifies it."""

    tokens: list[int]
    expected_tokens: float
    cost: float

    @property
    def speed(self) -> float:
        return self.expected_tokens / self.cost


NO_DRAFT = Candidate([], 1.0, 1.0)


class DrafterRecord:
    """A drafter's recent rounds, beside what those rounds would have given without it."""

    _tokens: float
    _cost: float
    _alternative_tokens: float
    _alternative_cost: float
    _trial_passes: int

    def __init__(self) -> None:
        self.step_cost = 0.1  # of drafting one token
        self.paused_passes = self.failed_trials = 0
        self.failed_trial_speed = 0.0
        self._start_trial()

    @property
    def speed(self) -> float:
        """With the drafter's own time included."""
        return self._tokens / self._cost

    def record_round(
        self, token_count: int, cost: float, step_cost: float, alternative: Candidate
    ) -> None:
        self.step_cost += (step_cost - self.step_cost) / 8
        self._tokens = self._tokens * DECAY + token_count
        self._cost = self._cost * DECAY + cost
        self._alternative_tokens = self._alternative_tokens * DECAY + alternative.expected_tokens
        self._alternative_cost = self._alternative_cost * DECAY + alternative.cost
        self._trial_passes += 1
        if self._trial_passes >= SUCCESSFUL_TRIAL_PASSES:
            self.failed_trials = 0
        if self.speed < self._alternative_tokens / self._alternative_cost:
            self.paused_passes = min(
                FIRST_PAUSE_PASSES * _PAUSE_GROWTH**self.failed_trials, _MAX_PAUSE_PASSES
            )
            self.failed_trials += 1
            self.failed_trial_speed = self.speed
            self._start_trial()

    def _start_trial(self) -> None:
        self._tokens, self._cost, self._trial_passes = PRIOR_TOKENS, PRIOR_COST, 0
        self._alternative_tokens = self._alternative_cost = PRIOR_COST


class _DrafterRound(NamedTuple):
    proposer: Proposer[Any]
    proposed_count: int
    seconds: float
    alternative: Candidate


class DraftPolicy:
    def __init__(self, cost_model: CostModel | None = None) -> None:
        self.cost_model = cost_model or CostModel()
        self._records: dict[str, DrafterRecord] = defaultdict(DrafterRecord)
        self._rounds: list[_DrafterRound] = []  # of the pass in flight

    def select_draft(
        self,
        proposers: Iterable[Proposer[Any]],
        propose: Callable[[Proposer[Any]], TokenProposal],
        is_pass_pending: bool = False,
        needs_replay: bool = False,
    ) -> list[int] | None:
        """None if no draft pays; empty if one does, but must wait for the pending pass.

        `proposers` are in order of cost. With `needs_replay`, a rejection takes a second pass.
        """
        best, self._rounds = NO_DRAFT, []
        for proposer in proposers:
            if not proposer.weights_bytes:
                proposal = propose(proposer)
                length = self.cost_model.select_length(proposal.probabilities, needs_replay)
                candidate = self._create_candidate(proposal, length, needs_replay)
                min_speed = _FREE_PROPOSER_MARGIN * best.speed if best.tokens else 0
                if candidate.tokens and candidate.speed > min_speed:
                    best = candidate
            elif self._should_run(self._records[proposer.fingerprint], best):
                if is_pass_pending:
                    return []
                best = self._run_drafter(proposer, propose, best, needs_replay)
        return ([] if is_pass_pending else best.tokens) if best.tokens else None

    def should_extend(self, proposer: Proposer[Any], probabilities: list[float]) -> bool:
        """Whether one more draft token is expected to give more than its time would elsewhere."""
        record, length = self._records[proposer.fingerprint], len(probabilities)
        get_cost = self.cost_model.get_pass_cost
        slope = max(get_cost(length + _SLOPE_SPAN) - get_cost(length), 0) / _SLOPE_SPAN
        expected_gain = probabilities[-1] * TYPICAL_ACCEPTANCE_RATE
        return expected_gain > record.speed * (record.step_cost + slope)

    def record_pass(self, draft_length: int, seconds: float, new_tokens: Sequence[int]) -> None:
        """`seconds` includes the time of the drafters."""
        rounds, self._rounds = self._rounds, []
        verify_seconds = seconds - sum(drafter_round.seconds for drafter_round in rounds)
        for proposer, proposed_count, draft_seconds, alternative in rounds:
            step_seconds = self.cost_model.plain_step_seconds
            assert step_seconds
            proposer.record_outcome(new_tokens)
            record = self._records[proposer.fingerprint]
            # Capped, so that one slow pass, as when a kernel is compiled, cannot pause the drafter.
            max_draft_cost = 1 + 3 * record.step_cost * proposed_count
            max_verify_cost = 2 * self.cost_model.get_pass_cost(draft_length)
            draft_cost = min(draft_seconds / step_seconds, max_draft_cost)
            cost = draft_cost + min(verify_seconds / step_seconds, max_verify_cost)
            record.record_round(len(new_tokens), cost, draft_cost / proposed_count, alternative)
        self.cost_model.record_pass(draft_length, verify_seconds, len(new_tokens))

    def should_catch_up(self, proposer: Proposer[Any]) -> bool:
        """Whether a drafter should read the tokens that it missed, behind the pass in flight."""
        is_paused = self._records[proposer.fingerprint].paused_passes > 0
        return bool(proposer.weights_bytes) and not is_paused and not self._rounds

    def is_unhelpful(self, proposer: Proposer[Any]) -> bool:
        return self._records[proposer.fingerprint].failed_trials >= MAX_FAILED_TRIALS

    def _should_run(self, record: DrafterRecord, best: Candidate) -> bool:
        """A long copy is left to the proposer that found it, which costs nothing."""
        record.paused_passes = max(record.paused_passes - 1, 0)
        if self.cost_model.needs_plain_step:
            return False
        if record.paused_passes:  # losing to a copy says nothing against it on new text
            return record.failed_trial_speed > _PAUSED_MARGIN * best.speed
        return record.speed * _EASY_TEXT_MARGIN > best.speed

    def _run_drafter(
        self,
        proposer: Proposer[Any],
        propose: Callable[[Proposer[Any]], TokenProposal],
        alternative: Candidate,
        needs_replay: bool,
    ) -> Candidate:
        start_time, proposal = time.perf_counter(), propose(proposer)
        if not proposal.tokens:
            return alternative
        seconds = time.perf_counter() - start_time
        self._rounds.append(_DrafterRound(proposer, len(proposal.tokens), seconds, alternative))
        # The draft is paid for, so only the cost of verifying it decides how much is used.
        candidates = [
            self._create_candidate(proposal, length, needs_replay)
            for length in range(len(proposal.tokens), 0, -1)
        ]
        candidates += [alternative] if alternative.tokens else []
        speed = self._records[proposer.fingerprint].speed
        return max(candidates, key=lambda c: c.expected_tokens - speed * c.cost)

    def _create_candidate(
        self, proposal: TokenProposal, length: int, needs_replay: bool
    ) -> Candidate:
        tokens, probabilities = proposal.tokens[:length], proposal.probabilities[:length]
        cost = self.cost_model.get_pass_cost(length)
        if needs_replay and probabilities:
            cost *= 2 - probabilities[-1]
        return Candidate(tokens, 1 + sum(probabilities), cost)
