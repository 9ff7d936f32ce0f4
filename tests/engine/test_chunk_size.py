"""Prefill on modelled devices, whose chunks take a fixed time plus a time for each token."""

import math
import random

import pytest

from mlxchat.engine.chunk_size import MAX_ATTENTION_SCORES, MAX_SECONDS, ChunkSizer
from tests.support.replies import create_request

MLX_LM_CHUNK_SIZE = 2048
DEVICES = [(0.15, 272), (0.02, 3000), (0.5, 100), (0.05, 60), (0, 500)]  # fixed seconds, tokens/s


def simulate_prefill(sizer, get_seconds, token_count, is_exclusive):
    """The duration of each chunk."""
    durations, position = [], 0
    while position < token_count:
        size = min(sizer.select_size(position, is_exclusive), token_count - position)
        durations.append(get_seconds(size))
        sizer.record(size, durations[-1])
        position += size
    return durations


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize(("fixed_seconds", "token_rate"), DEVICES)
def test_exclusive_prefill_is_as_fast_as_mlx_lm(fixed_seconds, token_rate, noise):
    token_count, rng = 8000, random.Random(0)

    def get_seconds(size):
        return (fixed_seconds + size / token_rate) * rng.uniform(1, 1 + noise)

    durations = simulate_prefill(ChunkSizer(), get_seconds, token_count, is_exclusive=True)
    peer_chunk_count = math.ceil(token_count / MLX_LM_CHUNK_SIZE)
    extra_seconds = (len(durations) - peer_chunk_count) * fixed_seconds
    assert extra_seconds < 0.05 * sum(durations)
    assert max(durations) < 1.2 * MAX_SECONDS


@pytest.mark.parametrize(("fixed_seconds", "token_rate"), DEVICES)
def test_interleaved_chunks_stay_short_after_exclusive_ones(fixed_seconds, token_rate):
    def get_seconds(size):
        return fixed_seconds + size / token_rate

    sizer = ChunkSizer()
    simulate_prefill(sizer, get_seconds, 5000, is_exclusive=True)
    durations = simulate_prefill(sizer, get_seconds, 5000, is_exclusive=False)
    assert max(durations) <= max(0.35, 2 * fixed_seconds) + 32 / token_rate


def test_exclusive_chunks_stay_short_without_a_fixed_cost():
    durations = simulate_prefill(ChunkSizer(), lambda size: size / 500, 5000, is_exclusive=True)
    assert max(durations) < 0.5


def test_attention_scores_are_bounded_in_a_long_context():
    sizer = ChunkSizer()
    simulate_prefill(sizer, lambda size: 0.15 + size / 1e5, 5000, is_exclusive=True)
    assert sizer.select_size(1000, is_exclusive=True) == 2048
    assert sizer.select_size(2**16, is_exclusive=True) * 2**16 <= MAX_ATTENTION_SCORES


def test_only_a_request_that_delays_no_reply_is_exclusive(load_random_model):
    harness, flags = load_random_model(), []
    harness.engine.runner.chunk_sizer.select_size = lambda _, flag: flags.append(flag) or 64

    def collect_flags():
        flags.clear()
        harness.run_until_idle()
        return set(flags)

    harness.add_request(create_request("a" * 200, max_tokens=1))
    assert collect_flags() == {True}
    harness.engine.add_prefetch(create_request("b" * 200))
    assert collect_flags() == {False}
    decoding_id = harness.add_request(create_request("Go", max_tokens=10**4, loop_guard=False))
    reading = harness.sequences[harness.add_request(create_request("c" * 200, max_tokens=1))]
    flags.clear()
    while not reading.sampled_tokens:
        harness.step()
    harness.engine.abort_request(decoding_id)
    assert set(flags) == {False}
