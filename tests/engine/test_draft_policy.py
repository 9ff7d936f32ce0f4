from types import SimpleNamespace

import pytest

from mlxchat.engine.speculative import policy as policy_module
from mlxchat.engine.speculative.policy import DraftPolicy
from mlxchat.engine.speculative.proposer import TokenProposal

NGRAMS = SimpleNamespace(fingerprint="ngram", weights_bytes=0)
DRAFTER = SimpleNamespace(fingerprint="drafter", weights_bytes=1, record_outcome=lambda _: None)
NGRAM_TOKEN, DRAFTER_TOKEN = 1, 2


def create_proposal(token, rate, length):
    return TokenProposal([token] * length, [rate**count for count in range(1, length + 1)])


@pytest.fixture
def run_passes(monkeypatch):
    """A plain step takes a second, and each drafted or verified token a tenth of that."""
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(policy_module, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))

    def run(policy, pass_count, ngram_rate, drafter_rate, claimed_rate=None, draft_seconds=0.4):
        def propose(proposer):
            if proposer is NGRAMS:
                return create_proposal(NGRAM_TOKEN, ngram_rate, 31)
            clock.seconds += draft_seconds
            return create_proposal(DRAFTER_TOKEN, claimed_rate or drafter_rate, 4)

        token_count, drafts, first_time = 0.0, [], clock.seconds
        for _ in range(pass_count):
            start_time = clock.seconds
            drafts.append(draft := policy.select_draft([NGRAMS, DRAFTER], propose) or [])
            rate = drafter_rate if DRAFTER_TOKEN in draft else ngram_rate
            previous_count = int(token_count)
            token_count += sum(rate**count for count in range(len(draft) + 1))
            clock.seconds += 1 + 0.1 * len(draft)
            new_tokens = [0] * (int(token_count) - previous_count)
            policy.record_pass(len(draft), clock.seconds - start_time, new_tokens)
        return token_count / (clock.seconds - first_time), drafts

    return run


def test_new_text_goes_to_the_drafter_and_a_long_copy_to_ngrams(run_passes):
    policy = DraftPolicy()
    speed, drafts = run_passes(policy, 100, ngram_rate=0.1, drafter_rate=0.8)
    assert speed > 1.7 and drafts[-1] == [DRAFTER_TOKEN] * 4
    speed, drafts = run_passes(policy, 50, ngram_rate=0.99, drafter_rate=0.8)
    assert speed > 6 and drafts[-1] == [NGRAM_TOKEN] * 31


@pytest.mark.parametrize(("ngram_rate", "drafter_rate"), [(0.0, 0.0), (0.6, 0.5)])
def test_drafter_that_is_slower_than_ngrams_alone_costs_little_and_is_dropped(
    run_passes, monkeypatch, ngram_rate, drafter_rate
):
    policy = DraftPolicy()
    speed, _ = run_passes(policy, 2000, ngram_rate, drafter_rate, claimed_rate=0.8)
    assert policy.is_unhelpful(DRAFTER)
    monkeypatch.setattr(DraftPolicy, "_should_run", lambda *_: False)
    assert speed > 0.95 * run_passes(DraftPolicy(), 2000, ngram_rate, 0)[0]


def test_drafter_that_lost_to_a_copy_still_drafts_new_text(run_passes):
    policy = DraftPolicy()
    _, drafts = run_passes(policy, 100, ngram_rate=0.76, drafter_rate=0.72, claimed_rate=0.8)
    assert DRAFTER_TOKEN not in drafts[-1]
    _, drafts = run_passes(policy, 2, ngram_rate=0, drafter_rate=0.8)
    assert DRAFTER_TOKEN in drafts[0]


def test_a_few_rejected_drafts_do_not_pause_the_drafter(run_passes):
    _, drafts = run_passes(DraftPolicy(), 9, ngram_rate=0, drafter_rate=0, claimed_rate=0.8)
    assert DRAFTER_TOKEN in drafts[-1]


def test_one_slow_round_does_not_pause_the_drafter(run_passes):
    policy = DraftPolicy()
    run_passes(policy, 4, ngram_rate=0, drafter_rate=0.8, draft_seconds=100)
    _, drafts = run_passes(policy, 10, ngram_rate=0, drafter_rate=0.8)
    assert all(DRAFTER_TOKEN in draft for draft in drafts)


def test_drafter_resumes_soon_after_its_first_failed_trial(run_passes):
    policy = DraftPolicy()
    _, drafts = run_passes(policy, 20, ngram_rate=0, drafter_rate=0, claimed_rate=0.8)
    assert DRAFTER_TOKEN not in drafts[-1]
    _, drafts = run_passes(policy, 50, ngram_rate=0, drafter_rate=0.8)
    assert DRAFTER_TOKEN in drafts[-1]


def test_plain_step_is_measured_again_while_the_drafter_wins(run_passes):
    _, drafts = run_passes(DraftPolicy(), 300, ngram_rate=0, drafter_rate=0.9)
    assert drafts[10:].count([]) == 1


def test_drafting_stops_at_low_confidence():
    assert DraftPolicy().should_extend(DRAFTER, [0.95, 0.9])
    assert not DraftPolicy().should_extend(DRAFTER, [0.95, 0.1])
