import mlx.core as mx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mlxchat.core.request import AssistantPrefix
from mlxchat.engine.cache import rewind
from tests.support.architectures import HYBRID_CONFIGS, create_hybrid_model
from tests.support.engine import ALWAYS_DRAFT, EngineHarness, assert_logits_close

OPTIONS = {"prefix": AssistantPrefix("", "one two"), "loop_guard": False, "seed": 5}
# The rows of a pass, and how many of them are taken back. The test models' window is 24.
rounds = st.lists(st.tuples(st.sampled_from([1, 1, 2, 5, 30]), st.integers(0, 5)), max_size=8)


def count_rows(harness, monkeypatch):
    row_counts = []
    monkeypatch.setattr(
        harness.engine.runner,
        "model",
        lambda tokens, cache: row_counts.append(tokens.size) or harness.model(tokens, cache=cache),
    )
    return row_counts


@pytest.mark.parametrize("architecture", HYBRID_CONFIGS)
@settings(max_examples=15)
@given(st.integers(1, 30), rounds)
@example(23, [(1, 1), (1, 0), (1, 1), (2, 2), (1, 0), (1, 1), (5, 5), (5, 4)])
def test_rewound_cache_equals_a_cold_cache(load_random_model, architecture, length, script):
    harness = load_random_model(architecture)
    runner, tokens = harness.engine.runner, list(range(length))
    cache, other = runner.cache_spec.create_cache(), runner.cache_spec.create_cache()
    runner.forward(cache, tokens)
    for index, (row_count, dropped_count) in enumerate(script):
        rows = [50 + 20 * index + row for row in range(row_count)]
        runner.forward(cache, rows, has_draft=True)
        tokens += rows[: max(row_count - dropped_count, 0)]
        cache.truncate_to_prefix([*tokens, 255])
        assert cache.tokens == tokens
    other.copy_prefix(cache, [*tokens, 255])
    expected = harness.compute_cold_logits([*tokens, 7, 8])[-2:]
    assert_logits_close(runner.forward(other, [7, 8]), expected)
    batched_logits = runner.forward_batch([cache, other], mx.array([7, 9]))[0]
    runner.detach(cache)
    assert_logits_close(batched_logits, expected[:1])


@pytest.mark.parametrize("architecture", HYBRID_CONFIGS)
def test_no_accepted_token_is_computed_twice(load_random_model, architecture, monkeypatch):
    harness = load_random_model(architecture).reset(ALWAYS_DRAFT)
    row_counts = count_rows(harness, monkeypatch)
    result = harness.generate(temp=0.7, max_tokens=70, **OPTIONS)
    sequence = result.sequence
    assert sequence.rejected_draft_tokens
    discarded_count = sequence.rejected_draft_tokens + sequence.resampled_tokens
    assert sum(row_counts) <= len(sequence.tokens) + discarded_count
    harness.assert_matches_cold_run(sequence.request_id)


def test_unknown_recurrent_layer_is_replayed(load_random_model, monkeypatch):
    known = load_random_model("qwen3_5", dtype="float32").reset(ALWAYS_DRAFT)
    monkeypatch.setattr(rewind, "_KNOWN_RECURRENT_CLASS", ("other", "Other"))
    unknown = EngineHarness(known.directory).always_draft()
    assert unknown.engine.runner.needs_replay and not known.engine.runner.needs_replay
    expected, actual = (h.generate(temp=0.7, max_tokens=70, **OPTIONS) for h in (known, unknown))
    assert actual.new_tokens == expected.new_tokens and actual.sequence.rejected_draft_tokens


def test_short_pass_keeps_to_the_shapes_that_metal_fuses(tmp_path, monkeypatch):
    """With six query heads to a key head, as R1 1.5B has, Metal fuses five rows, or over eight."""
    harness = EngineHarness(create_hybrid_model(tmp_path, "gpt_oss", num_attention_heads=6))
    runner, row_counts = harness.engine.runner, count_rows(harness, monkeypatch)
    cache = runner.cache_spec.create_cache()
    logits = [runner.forward(cache, list(range(count))) for count in (8, 5, 9, 99, 7)]
    assert row_counts == [5, 3, 5, 9, 99, 7]
    assert_logits_close(mx.concatenate(logits), harness.compute_cold_logits(cache.tokens))
    row_counts.clear()
    monkeypatch.setattr(harness.engine.speculator, "select_draft", lambda *_: [1] * 7)
    result = harness.generate(max_tokens=9, **OPTIONS)
    assert row_counts[-8:-1] == [5] * 7
    harness.assert_matches_cold_run(result.sequence.request_id)
