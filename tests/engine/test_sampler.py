from collections import Counter

import mlx.core as mx
import numpy as np
import pytest

from mlxchat.core.request import SamplingParams
from mlxchat.engine.sampler import Sampler
from tests.support.distributions import assert_drawn_from, compute_reference_distribution

LOGITS = mx.array(np.random.default_rng(1).normal(0, 1.5, 700), mx.float32)


def sample_rows(logits, **params):
    sampler = Sampler(SamplingParams(seed=7, **params))
    sample = sampler.sample(logits, 0)
    return [sampler.resolve_token(sample, row) for row in range(len(logits))]


@pytest.mark.parametrize(
    "params",
    [
        {"temperature": 0.6, "top_p": 0.95},
        {"temperature": 1, "top_p": 1},
        {"temperature": 1, "top_p": 0.5},
        {"temperature": 2, "top_p": 0.1},
        {"temperature": 0.5, "top_p": 0.01},
        {"temperature": 1, "top_p": 1, "top_k": 64},
        {"temperature": 1, "top_p": 1, "min_p": 0.05},
        {"temperature": 0.8, "top_p": 0.6, "top_k": 30, "min_p": 0.02},
    ],
    ids=str,
)
def test_distribution_is_exact(params):
    tokens = sample_rows(mx.tile(LOGITS, (1500, 1)), **params)
    expected = compute_reference_distribution(LOGITS, **params)
    assert_drawn_from(Counter(tokens), dict(enumerate(expected)))


def test_statistical_test_detects_a_wrong_temperature():
    tokens = sample_rows(mx.tile(LOGITS, (1500, 1)), temperature=0.7, top_p=1)
    expected = compute_reference_distribution(LOGITS, 0.6)
    with pytest.raises(AssertionError):
        assert_drawn_from(Counter(tokens), dict(enumerate(expected)))


def test_nan_logits_do_not_hang():
    logits = mx.full((2, 300), float("nan"))
    assert len(sample_rows(logits, temperature=0.6, top_p=0.5, top_k=3, min_p=0.1)) == 2


def test_vocabulary_padding_does_not_change_the_noise():
    logits = mx.tile(LOGITS, (50, 1))
    padded = mx.pad(logits, [(0, 0), (0, 128)], constant_values=-100)
    params = {"temperature": 1, "top_p": 0.95}
    assert sample_rows(padded, **params) == sample_rows(logits, **params)
