import pytest

from benchmarks.decode_simulation import COST_CURVES, interpolate_costs, simulate_decoding
from mlxchat.engine.speculative.cost_model import DRAFT_LENGTHS, CostModel
from mlxchat.engine.speculative.ngram import NgramProposer

LIKELY_DRAFT = [0.97**length for length in range(1, 32)]


def run_passes(cost_model, pass_count, token_cost, probabilities=LIKELY_DRAFT, step_seconds=0.02):
    for _ in range(pass_count):
        length = cost_model.select_length(probabilities)
        seconds = step_seconds * (1 + token_cost * length)
        cost_model.record_pass(length, seconds, 1 + sum(probabilities[:length]))
    return length


@pytest.mark.parametrize(("token_cost", "expected"), [(0.01, DRAFT_LENGTHS[-1]), (1.0, 0)])
def test_draft_length_follows_the_cost_of_verification(token_cost, expected):
    assert run_passes(CostModel(), 40, token_cost) == expected


def test_faster_baseline_does_not_make_drafts_look_free():
    cost_model = CostModel()
    assert run_passes(cost_model, 50, 0.01, step_seconds=1.0) == DRAFT_LENGTHS[-1]
    assert run_passes(cost_model, 400, 1.0, step_seconds=0.02) == 0
    assert cost_model.plain_step_seconds == 0.02


def test_cost_of_any_length_is_learned():
    cost_model = CostModel()
    assert cost_model.plain_step_seconds is None
    for length in [0, 0, 0, *range(32)] * 20:
        cost_model.record_pass(length, 0.02 * (1 + 0.2 * length), 1)
    for length in range(32):
        assert cost_model.get_pass_cost(length) == pytest.approx(1 + 0.2 * length, rel=0.1)


@pytest.mark.parametrize("curve", COST_CURVES)
def test_rejected_drafts_have_low_overhead(curve):
    reply = [int(digit) for digit in str(7**3000)]
    costs = interpolate_costs(COST_CURVES[curve])
    timeline = simulate_decoding([0], reply, costs, NgramProposer())
    assert len(reply) / timeline.total_steps > 0.97


@pytest.mark.parametrize("pass_cost", [2, 3])
def test_doubtful_drafts_are_tried_late_and_seldom(pass_cost):
    """Prose has drafts of several lengths that look worth a try, and are rejected."""
    drafts = [[0.5, 0.3, 0.2, 0.1, 0.1], [0.3], [0.4, 0.2, 0.1], [0.3, 0.2]]
    cost_model, draft_positions = CostModel(), []
    for position in range(110):
        length = cost_model.select_length(drafts[position % len(drafts)])
        if length:
            draft_positions.append(position)
        cost_model.record_pass(length, 0.02 * (pass_cost if length else 1), 1)
    assert draft_positions[0] == 100 and len(draft_positions) <= 2


@pytest.mark.parametrize(("last_length", "expected_length"), [(0, 0), (1, 1)])
def test_draft_that_breaks_even_is_used_only_after_a_draft(last_length, expected_length):
    cost_model = CostModel()
    for length in [0, 0, 0, *[1] * 15, last_length]:
        cost_model.record_pass(length, 0.02 * (1 + 0.2 * length), 1 + length)
    assert cost_model.select_length([0.19]) == expected_length
