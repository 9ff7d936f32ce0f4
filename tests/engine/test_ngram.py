import random
import tracemalloc
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.engine.speculative import ngram
from mlxchat.engine.speculative.ngram import NgramProposer, NgramState
from mlxchat.engine.speculative.ngram_table import TOKEN_BITS, NgramTable
from mlxchat.engine.tokens import count_common_prefix

TOKEN_LISTS = st.lists(st.integers(0, 3), max_size=30)


@given(st.lists(TOKEN_LISTS, min_size=1, max_size=4))
def test_proposer_evicts_removed_tokens_once_they_exceed_the_limit(monkeypatch, chats):
    monkeypatch.setattr(ngram, "_MAX_STALE_TOKENS", 0)
    edited = NgramState()
    for previous_tokens, tokens in pairwise([[], *chats]):
        edited.truncate(count_common_prefix(previous_tokens, tokens))
        draft = edited.propose_tokens(tokens, 8)
    assert draft.tokens[:1] == NgramState().propose_tokens(chats[-1], 8).tokens[:1]


@given(TOKEN_LISTS, TOKEN_LISTS)
def test_incremental_index_equals_one_built_at_once(prefix, suffix):
    tokens, proposer = list(prefix), NgramState([1, 2])
    for token in suffix:
        proposer.propose_tokens(tokens, 0)
        tokens.append(token)
    draft = proposer.propose_tokens(tokens, 8)
    assert draft == NgramState([1, 2]).propose_tokens(tokens, 8)
    assert draft.probabilities == sorted(draft.probabilities, reverse=True)


def test_proposer_continues_a_quotation():
    draft = NgramState().propose_tokens([*range(100), 500, *range(10, 40)], 8)
    assert draft.tokens == list(range(40, 48))


def test_retry_is_drafted_from_the_replaced_reply():
    proposer = NgramState()
    proposer.propose_tokens(list(range(100)), 0)
    proposer.truncate(30)
    assert proposer.propose_tokens(list(range(30)), 4).tokens == [30, 31, 32, 33]


def test_context_that_differs_only_in_digits_matches():
    tokens = [50, 51, 1, 52, 53, 99, 50, 51, 2]
    assert NgramState(digit_tokens=range(10)).propose_tokens(tokens, 2).tokens == [52, 53]
    assert NgramState().propose_tokens(tokens, 2).tokens == []


@pytest.mark.parametrize("copy_probability", [0.5, 0.95])
def test_probabilities_are_calibrated(copy_probability):
    generator, proposer, tokens = random.Random(0), NgramState(), list(range(20))
    expected_count = accepted_count = 0
    for _ in range(3000):
        draft = proposer.propose_tokens(tokens, 1)
        is_copy = generator.random() < copy_probability
        tokens.append((tokens[-1] + 1) % 20 if is_copy else generator.randrange(20))
        expected_count += sum(draft.probabilities)
        accepted_count += draft.tokens == tokens[-1:]
    assert expected_count == pytest.approx(accepted_count, rel=0.05)


@given(st.lists(st.sampled_from([0, 1, 200_000]), min_size=2, max_size=40), st.integers(0, 37))
def test_table_votes_for_the_most_frequent_next_token(tokens, index):
    token, votes = tokens[index % (len(tokens) - 1)], {}
    unseen_predecessor = 7 << TOKEN_BITS
    NgramTable([np.array(tokens, np.uint32)]).add_votes(unseen_predecessor | token, votes)
    counts = Counter(second for first, second in pairwise(tokens) if first == token)
    [winner] = votes
    assert counts[winner] == max(counts.values())


def test_history_drafts_text_that_the_chat_does_not_hold():
    reply = [150_000 + index for index in range(20)]
    history = NgramTable([np.array([*reply, 5, *reply[3:6], 6, 7] * 9, np.uint32)])
    assert NgramState().propose_tokens(reply[:6], 3, history).tokens == reply[6:9]


@pytest.mark.parametrize("vocabulary_size", [20, 2000, 150_000])
def test_reported_bytes_match_the_allocated_bytes(vocabulary_size):
    tokens, state = random.Random(0).choices(range(vocabulary_size), k=3000), NgramState()
    tracemalloc.start()
    state.index_tokens(tokens)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert state.nbytes == pytest.approx(allocated_bytes, rel=0.25)
    assert state.nbytes <= NgramProposer().estimate_bytes(len(tokens))
