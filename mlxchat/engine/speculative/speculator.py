"""Decides what to draft for the next pass. It needs no MLX, so replays can run it."""

from mlxchat.engine.speculative.cost_model import DRAFT_LENGTHS, CostModel
from mlxchat.engine.speculative.proposer import Proposer


class Speculator:
    def __init__(self, cost_model: CostModel | None = None) -> None:
        self.cost_model = cost_model or CostModel()
        self.expected_speed = 1.0  # of the last draft, in tokens per plain step

    def select_draft(
        self, proposer: Proposer, tokens: list[int], max_length: int, needs_replay: bool = False
    ) -> list[int]:
        """With `needs_replay`, the accepted part of a rejected draft is processed again."""
        draft = proposer.propose_tokens(tokens, min(max_length, DRAFT_LENGTHS[-1]))
        length = self.cost_model.select_length(draft.probabilities, needs_replay)
        expected_tokens = 1 + sum(draft.probabilities[:length])
        self.expected_speed = expected_tokens / self.cost_model.get_pass_cost(length)
        return draft.tokens[:length]

    def record_pass(self, draft_length: int, seconds: float, token_count: int) -> None:
        self.cost_model.record_pass(draft_length, seconds, token_count)
