import json
from collections import Counter

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.request import AssistantPrefix, SamplingParams
from mlxchat.engine.logits_adjuster import LogitsAdjuster
from tests.support.engine import ALWAYS_DRAFT, NEVER_DRAFT, EngineHarness
from tests.support.models import create_random_model
from tests.support.replies import create_request

PENALTIES = {"presence_penalty": 1.5, "frequency_penalty": 0.4, "repetition_penalty": 1.3}
OPTIONS = {"prefix": AssistantPrefix("", "so"), "loop_guard": False, "max_tokens": 40, "seed": 1}
token_lists = st.lists(st.integers(0, 7), max_size=6)


def penalize(logits, reply, exempt_tokens=()):
    expected = np.array(logits, np.float32)
    for token, count in Counter(reply).items():
        if token not in exempt_tokens:
            expected[token] *= 1 / 1.3 if expected[token] > 0 else 1.3
            expected[token] -= 1.5 + 0.4 * count
    return expected


@given(token_lists, token_lists, token_lists, token_lists, token_lists)
def test_each_row_is_penalized_for_the_reply_before_it(prompt, continued, reply, pending, draft):
    logits = np.random.default_rng(0).normal(0, 3, (len(draft) + 1, 8)).astype(np.float32)
    adjuster = LogitsAdjuster(SamplingParams(**PENALTIES), len(prompt), continued, [0], [7, 99])
    adjuster.adjust_logits(mx.zeros((1, 5)), prompt + reply[:2])  # a drafter with fewer logits
    actual = adjuster.adjust_logits(
        mx.array(logits), prompt + reply, mx.array(pending, mx.uint32), draft
    )
    for index, row in enumerate(logits):
        expected = penalize(row, continued + reply + pending + draft[:index], exempt_tokens=[0])
        expected[7] = -np.inf
        np.testing.assert_allclose(actual[index], expected, atol=1e-5)


@pytest.mark.parametrize("cost_model", [NEVER_DRAFT, ALWAYS_DRAFT], ids=["plain", "drafts"])
def test_greedy_reply_follows_the_formulas(load_random_model, cost_model):
    harness = load_random_model(dtype="float32").reset(cost_model)
    result = harness.generate("one two", temp=0, **PENALTIES, **OPTIONS)
    logits = harness.compute_cold_logits(result.sequence.tokens)[result.usage.prompt_tokens - 1 :]
    continued, reply = harness.engine.encoder.encode("so"), result.new_tokens
    assert reply == [penalize(logits[n], continued + reply[:n]).argmax() for n in range(40)]
    assert reply != harness.generate("one two", temp=0, **OPTIONS).new_tokens


def test_seed_gives_the_same_reply_alone_in_a_batch_and_with_a_drafter(load_random_model):
    harness = load_random_model(dtype="float32")
    request = create_request("one two", temp=0.7, **PENALTIES, **OPTIONS)
    expected = harness.run_request(request).new_tokens
    request_id = harness.add_request(request)
    harness.generate("three", temp=1, **OPTIONS)
    assert harness.get_result(request_id).new_tokens == expected
    pair = EngineHarness(harness.directory, draft_directory=harness.directory).use_only_drafter()
    result = pair.run_request(request)
    assert result.new_tokens == expected
    assert result.usage.rejected_prediction_tokens == 0  # the drafter is penalized too


def test_control_tokens_are_exempt(load_random_model):
    harness = load_random_model()
    sequence = harness.sequences[harness.add_request(create_request(**PENALTIES))]
    encoder = harness.engine.encoder
    tokens = [*encoder.eos_tokens, encoder.reasoning_end_token, *encoder.encode("a")]
    logits = sequence.sampler.adjust_logits(mx.zeros((1, 300)), sequence.tokens + tokens)
    assert np.flatnonzero(logits[0]).tolist() == encoder.encode("a")


def test_model_supplies_its_penalty_and_its_suppressed_tokens(load_random_model, tmp_path):
    directory = create_random_model(tmp_path)
    usual_tokens = EngineHarness(directory).generate(temp=0, **OPTIONS).new_tokens
    config = {"suppress_tokens": sorted(set(usual_tokens)), "presence_penalty": 90}
    (directory / "generation_config.json").write_text(json.dumps(config))
    harness = EngineHarness(directory)
    for cost_model, temp in ((NEVER_DRAFT, 0), (ALWAYS_DRAFT, 1)):
        tokens = harness.reset(cost_model).generate(temp=temp, **OPTIONS).new_tokens
        assert len(set(tokens) - set(usual_tokens)) == len(tokens) == 40
    tokens = harness.generate(temp=0, presence_penalty=-2, **OPTIONS).new_tokens
    assert len(set(tokens)) < 40
