import random

from mlxchat.engine.speculative.copy_proposer import CopyProposer

SOURCE = list(range(100, 160))


def propose_after_each_token(tokens, start):
    proposer = CopyProposer()
    state = proposer.create_state()
    return [
        proposer.propose_tokens(state, tokens[:end], 8) for end in range(start, len(tokens) + 1)
    ]


def test_copy_resumes_straight_after_a_replaced_token():
    proposal = propose_after_each_token([*SOURCE, 0, *SOURCE[:20], 7], len(SOURCE))[-1]
    assert proposal.tokens == SOURCE[21:29]
    assert proposal.probabilities[0] > 0.5


def test_copy_is_found_again_after_inserted_tokens():
    proposals = propose_after_each_token([*SOURCE, 0, *SOURCE[:20], 7, 8, 9, *SOURCE[20:24]], 80)
    assert proposals[-3].tokens == []
    assert proposals[-1].tokens[:2] == SOURCE[24:26]


def test_new_text_gets_no_draft():
    assert not any(proposal.tokens for proposal in propose_after_each_token(SOURCE, 1))


def test_copies_that_end_at_once_lower_the_probability():
    tokens = [
        token
        for index in range(60)
        for token in (1, 2, 3, 4, *range(10 + 4 * index, 14 + 4 * index))
    ]
    proposals = propose_after_each_token(tokens, 12)[::8]
    assert proposals[0].probabilities[0] == 0.5
    assert proposals[-1].tokens == []


def test_any_edits_leave_drafts_that_occur_in_the_sequence():
    rng, proposer, tokens, draft_count = random.Random(0), CopyProposer(), [0], 0
    state = proposer.create_state()
    for _ in range(500):
        if rng.random() < 0.1:
            del tokens[rng.randint(1, len(tokens)) :]
            state.truncate(len(tokens))
        tokens += rng.choices([0, 0xD800, 262_143], k=rng.randint(1, 5))
        draft, probabilities = proposer.propose_tokens(state, tokens, 6)
        assert len(draft) <= 6 and probabilities == sorted(probabilities, reverse=True)
        assert any(tokens[index : index + len(draft)] == draft for index in range(len(tokens)))
        draft_count += bool(draft)
    assert draft_count > 100
