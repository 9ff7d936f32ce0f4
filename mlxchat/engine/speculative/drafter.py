"""A draft model as the decoder uses it: when it drafts, and what it learns from each pass."""

import time

from mlxchat.engine.cache.kv_cache import PromptCache
from mlxchat.engine.sequence import Sequence
from mlxchat.engine.speculative.draft_model import DraftModel, DraftModelProposer
from mlxchat.engine.speculative.drafter_policy import DrafterPolicy
from mlxchat.engine.speculative.speculator import Speculator


class Drafter:
    def __init__(self, model: DraftModel, is_optional: bool) -> None:
        """A drafter that `is_optional` is unloaded if it does not help."""
        self.model, self.is_optional, self.policy = model, is_optional, DrafterPolicy()
        self._proposer: DraftModelProposer | None = None  # of the pass in flight
        self._draft_seconds = 0.0

    def should_draft(self, speculator: Speculator) -> bool:
        is_measured = speculator.cost_model.plain_step_seconds is not None
        return is_measured and self.policy.should_draft(speculator.expected_speed)

    def select_draft(self, sequence: Sequence, speculator: Speculator) -> list[int]:
        start_time, cost_model = time.perf_counter(), speculator.cost_model
        proposer = DraftModelProposer(
            self.model,
            self._get_cache(sequence),
            sequence.sampler,
            lambda probabilities: self.policy.should_extend(probabilities, cost_model),
        )
        draft = proposer.propose_tokens(sequence.tokens, sequence.output.remaining_tokens - 1)
        self._proposer = proposer if draft.tokens else None
        self._draft_seconds = time.perf_counter() - start_time
        if not draft.tokens:
            return []
        # The draft is paid for, so only the cost of verifying it decides how much is used.
        length = max(
            range(1, len(draft.tokens) + 1),
            key=lambda n: (
                sum(draft.probabilities[:n]) - self.policy.speed * cost_model.get_pass_cost(n)
            ),
        )
        return draft.tokens[:length]

    def queue_prefill(self, sequence: Sequence) -> None:
        """Catch up on the prompt, and on n-gram drafts, behind the target's pass in flight."""
        if not self._proposer and not self.policy.is_paused:
            self.model.queue_prefill(self._get_cache(sequence), sequence.tokens)

    def record_pass(
        self, speculator: Speculator, draft_length: int, seconds: float, token_count: int
    ) -> float:
        """Returns the part of `seconds` that the target model took."""
        proposer, self._proposer = self._proposer, None
        step_seconds = speculator.cost_model.plain_step_seconds
        if not proposer or not step_seconds:
            return seconds
        proposer.record_outcome(draft_length, token_count - 1)
        verify_seconds = seconds - self._draft_seconds
        # Capped, so that one slow pass cannot pause the drafter.
        verify_cost = min(
            verify_seconds / step_seconds, 2 * speculator.cost_model.get_pass_cost(draft_length)
        )
        self.policy.record_pass(
            proposer.proposed_count, self._draft_seconds / step_seconds, verify_cost, token_count
        )
        return verify_seconds

    def _get_cache(self, sequence: Sequence) -> PromptCache:
        assert sequence.entry.draft_cache
        return sequence.entry.draft_cache
