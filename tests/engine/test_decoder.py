import itertools
from collections import Counter

import mlx.core as mx
import pytest
from mlx_lm.generate import generate_step

from mlxchat.core.request import AssistantPrefix
from tests.support.architectures import HYBRID_CONFIGS
from tests.support.distributions import assert_drawn_from, compute_reference_distribution
from tests.support.engine import ALWAYS_DRAFT, NEVER_DRAFT, assert_logits_close, create_cost_model

# With the reasoning closed, no token is forced near the limit.
ANSWERING = {"prefix": AssistantPrefix("", "one two"), "loop_guard": False}


@pytest.mark.parametrize("top_p", [0.6, 0.95])
@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
def test_seed_gives_the_same_reply_with_any_drafts(load_random_model, architecture, top_p):
    harness = load_random_model(architecture, dtype="float32")

    def generate(seed, cost_model, max_tokens=70):
        options = {"temp": 0.7, "top_p": top_p, "seed": seed, "max_tokens": max_tokens}
        return harness.reset(cost_model).generate(**options, **ANSWERING)

    lengths = itertools.cycle([0, 0, 3, 0, 1, 31])
    varying_cost_model = create_cost_model(lambda probabilities: next(lengths))
    expected, drafted = generate(5, NEVER_DRAFT).new_tokens, generate(5, ALWAYS_DRAFT)
    assert drafted.sequence.rejected_draft_tokens
    assert expected == drafted.new_tokens == generate(5, varying_cost_model).new_tokens
    assert expected[:15] != generate(6, NEVER_DRAFT, 15).new_tokens


@pytest.mark.parametrize(
    "options",
    [{}, {"bits": 8}, {"bits": 4}, *({"architecture": name} for name in HYBRID_CONFIGS)],
    ids=str,
)
def test_greedy_decoding_equals_mlx_lm(load_random_model, options):
    harness = load_random_model(dtype="float32", **options)
    for cost_model in (ALWAYS_DRAFT, NEVER_DRAFT):
        result = harness.reset(cost_model).generate("one two", temp=0, max_tokens=50, **ANSWERING)
        prompt = mx.array(result.sequence.tokens[: result.usage.prompt_tokens])
        expected = [token for token, _ in generate_step(prompt, harness.model, max_tokens=50)]
        assert result.new_tokens == expected


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5", "gpt_oss"])
def test_an_idle_device_starts_before_the_graph_is_built(
    load_random_model, monkeypatch, architecture
):
    harness = load_random_model(architecture)
    cache = harness.engine.runner.cache_spec.create_cache()
    empty_flags, async_eval = [], mx.async_eval

    def record_submission(arrays):
        empty_flags.append([layer.empty() for layer in cache.layers])
        async_eval(arrays)

    monkeypatch.setattr(mx, "async_eval", record_submission)
    logits = harness.engine.runner.forward(cache, [5, 6, 7], is_device_idle=True)
    assert empty_flags == [[False, True]]
    assert_logits_close(logits, harness.compute_cold_logits([5, 6, 7]))


def test_speculation_keeps_the_distribution(load_random_model, monkeypatch):
    harness = load_random_model(dtype="float32")
    prompt = harness.generate(max_tokens=1, **ANSWERING).sequence.tokens[:-1]
    probabilities = {(): 1.0}
    for _ in range(3):
        probabilities = {
            (*prefix, token): prefix_probability * probability
            for prefix, prefix_probability in probabilities.items()
            for token, probability in enumerate(
                compute_reference_distribution(
                    harness.compute_cold_logits([*prompt, *prefix])[-1], 2.5, 0.6
                )
            )
            if probability
        }
    draft = list(max(probabilities, key=probabilities.get)[1:])  # often accepted, often not
    monkeypatch.setattr(harness.engine.decoder, "_select_draft", lambda sequence: draft)
    counts = Counter(
        tuple(
            harness.generate(temp=2.5, top_p=0.6, seed=seed, max_tokens=3, **ANSWERING).new_tokens
        )
        for seed in range(400)
    )
    assert len(counts) > 4
    assert_drawn_from(counts, Counter(probabilities))


@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
def test_passes_overlap(load_random_model, architecture, monkeypatch):
    harness, pending = load_random_model(architecture), []
    step = harness.engine.decoder.step
    monkeypatch.setattr(
        harness.engine.decoder,
        "step",
        lambda sequences: (step(sequences), pending.append(bool(sequences[0].pending_sample))),
    )
    harness.generate(temp=0, max_tokens=20, **ANSWERING)
    assert pending == [False, *[True] * 18, False]
