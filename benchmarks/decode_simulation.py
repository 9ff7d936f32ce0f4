"""Simulates decoding a recorded reply with the product's proposers and draft policy.

No model runs: a pass returns the recorded tokens, and takes the time that a cost curve states.
"""

import random
from dataclasses import dataclass

import numpy as np

from mlxchat.engine.speculative.copy_proposer import CopyProposer
from mlxchat.engine.speculative.cost_model import DRAFT_LENGTHS
from mlxchat.engine.speculative.ngram import NgramProposer
from mlxchat.engine.speculative.policy import DraftPolicy
from mlxchat.engine.speculative.proposer import VoteSource
from mlxchat.engine.tokens import count_common_prefix

# The cost of a pass by its number of rows, in plain steps. docs/speed.md gives the sources.
COST_CURVES = {
    "M4 Pro": {1: 1.0, 2: 1.03, 4: 1.25, 8: 1.3, 16: 2.0},
    "M4 Pro, older MLX": {1: 1.0, 2: 1.25, 4: 1.6, 8: 2.8},
    "M3 Ultra, older MLX": {1: 1.0, 2: 1.8, 4: 3.3, 8: 6.1},
    "x86 CPU": {1: 1.0, 2: 1.4, 4: 1.9, 8: 2.1},
}
TIMING_NOISE = 0.08  # of the durations that the cost model sees


def interpolate_costs(curve: dict[int, float], draft_overhead: float = 0.0) -> list[float]:
    """Return the cost by draft length. A curve continues at its mean or its last slope."""
    last_rows, max_rows = max(curve), DRAFT_LENGTHS[-1] + 1
    previous_rows = sorted(curve)[-2]
    slope = max(
        (curve[last_rows] - 1) / (last_rows - 1),
        (curve[last_rows] - curve[previous_rows]) / (last_rows - previous_rows),
    )
    points = curve | {max_rows: curve[last_rows] + slope * (max_rows - last_rows)}
    costs = np.interp(range(1, max_rows + 1), list(points), list(points.values()))
    return [1.0, *(costs[1:] + draft_overhead).tolist()]


@dataclass(frozen=True)
class DecodeTimeline:
    elapsed_steps: list[float]  # by token count: when that many tokens were decoded
    pass_count: int

    @property
    def total_steps(self) -> float:
        return self.elapsed_steps[-1]


def simulate_decoding(
    prompt: list[int],
    reply: list[int],
    costs: list[float],
    ngram_proposer: NgramProposer,
    history: VoteSource | None = None,
) -> DecodeTimeline:
    """Start with no cost measured, as the first reply after a launch does."""
    policy, noise, copy_proposer = DraftPolicy(), random.Random(0), CopyProposer()
    ngram_state, copy_state = ngram_proposer.create_state(), copy_proposer.create_state()
    tokens, elapsed_steps, pass_count = list(prompt), [0.0], 0
    has_pending_pass = False

    def propose(proposer):
        if proposer is copy_proposer:
            return copy_proposer.propose_tokens(copy_state, tokens, DRAFT_LENGTHS[-1])
        return ngram_state.propose_tokens(tokens, DRAFT_LENGTHS[-1], history)

    while (position := len(tokens) - len(prompt)) < len(reply):
        draft = policy.select_draft([ngram_proposer, copy_proposer], propose, has_pending_pass)
        # As in engine/decoder.py: a plain step queues the next pass, which then takes no draft.
        was_pending, has_pending_pass = has_pending_pass, draft is None
        draft = draft or []
        accepted_count = count_common_prefix(draft, reply[position : position + len(draft)])
        new_tokens = reply[position : position + accepted_count + 1]
        cost = costs[len(draft)]
        if was_pending == has_pending_pass:
            seconds = cost * noise.gauss(1, TIMING_NOISE)
            policy.record_pass(len(draft), seconds, new_tokens)
        tokens += new_tokens
        elapsed_steps += [elapsed_steps[-1] + cost] * len(new_tokens)
        pass_count += 1
    return DecodeTimeline(elapsed_steps, pass_count)
