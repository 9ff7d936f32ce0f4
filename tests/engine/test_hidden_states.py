"""A drafter that reads hidden states receives those of one cold pass, whatever happened before."""

import dataclasses
from types import SimpleNamespace

import mlx.core as mx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.layer_capture import FINAL_NORM, capture_hidden_states
from mlxchat.engine.speculative.drafter import Drafter
from mlxchat.engine.speculative.target import Target
from tests.support.architectures import HYBRID_CONFIGS
from tests.support.engine import EngineHarness, assert_logits_close
from tests.support.replies import create_request, create_turn

ARCHITECTURES = ["qwen2", *HYBRID_CONFIGS]
TEXT = "the quick brown fox jumps over the lazy dog, " * 8


class RecordedRows:
    nbytes = 0

    def __init__(self):
        self.rows = []

    def truncate(self, length):
        del self.rows[length:]

    def save(self, length):
        return self.rows[:length]

    def restore(self, saved):
        self.rows = list(saved)


class RecordingDrafter(Drafter):
    """It drafts the last token again, and checks its rows at each round."""

    capture_layers = (0, FINAL_NORM)

    def __init__(self, directory, target):
        super().__init__(directory, SimpleNamespace(parameters=lambda: [mx.zeros(1)]))
        self._target, self.rounds = target, []

    def create_state(self):
        return RecordedRows()

    def observe(self, state, tokens, start, hidden_states):
        assert start == len(state.rows) and start + len(hidden_states) < len(tokens)
        state.rows += list(hidden_states)

    def extend_draft(self, state, draft):
        assert draft.cache.layers and draft.cache.tokens == draft.context[:-1]
        self.rounds.append((draft.context[:-1], list(state.rows)))
        _, normalized = mx.split(state.rows[-1], 2)
        draft.sample(self._target.compute_logits(mx.stack([normalized] * 2)))


@pytest.fixture(scope="module")
def load_pair(load_random_model):
    def load(architecture):
        directory = load_random_model(architecture, dtype="float32").directory
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("mlxchat.engine.engine.load_drafter", RecordingDrafter)
            return EngineHarness(directory, draft_directory=directory).use_only_drafter()

    return load


def create_keyed_request(prompt, key="a", **options):
    options = {"seed": 0, "temp": 1, "top_p": 0.6, "max_tokens": 12, "loop_guard": False} | options
    return dataclasses.replace(create_request(prompt, **options), cache_key=key)


def compute_cold_states(harness, tokens, capture_layers):
    return capture_hidden_states(
        harness.model, capture_layers, lambda: harness.compute_cold_logits(tokens)
    )


def assert_last_rounds_match_cold_passes(harness):
    drafter = harness.engine.speculator.drafter
    assert drafter.rounds
    for tokens, rows in drafter.rounds[-2:]:
        _, expected = compute_cold_states(harness, tokens, drafter.capture_layers)
        assert_logits_close(mx.stack(rows), expected[0])
    drafter.rounds.clear()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_final_states_give_the_logits_of_the_model(load_random_model, architecture):
    harness = load_random_model(architecture)
    target = Target(harness.model, harness.tokenizer)
    layers = list(target.backbone.layers)
    logits, states = compute_cold_states(harness, [5, 6, 7], (FINAL_NORM, len(layers) - 1))
    normalized, raw = mx.split(states[0], 2, axis=-1)
    assert_logits_close(target.compute_logits(normalized), logits)
    assert mx.array_equal(target.backbone.norm(raw), normalized)
    assert list(map(id, target.backbone.layers)) == list(map(id, layers))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_states_survive_a_follow_up_a_shared_prefix_and_a_restart(
    load_pair, architecture, tmp_path
):
    harness, disk_cache = load_pair(architecture), DiskCache(tmp_path, 10**9)
    (tmp_path / "a").mkdir()
    harness.run_request(create_keyed_request(TEXT), disk_cache)
    assert_last_rounds_match_cold_passes(harness)
    follow_up = create_keyed_request("Why?", history=[create_turn(TEXT, "Yes.")])
    for key, is_reopened in (("a", False), ("b", False), ("a", True)):
        if is_reopened:
            harness.engine.save_caches()
            harness.reset().use_only_drafter()
        result = harness.run_request(dataclasses.replace(follow_up, cache_key=key), disk_cache)
        assert result.usage.cached_tokens > 300
        assert_last_rounds_match_cold_passes(harness)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5"])
def test_drafter_resumes_after_a_batch(load_pair, architecture):
    harness = load_pair(architecture)
    request_id = harness.add_request(create_keyed_request("Go", max_tokens=90))
    harness.add_request(create_keyed_request("Stop", "b", max_tokens=75))
    harness.run_until_idle()
    assert len(harness.engine.speculator.drafter.rounds[-1][0]) > 85
    assert_last_rounds_match_cold_passes(harness)
    harness.assert_matches_cold_run(request_id)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5", "gemma4_text"])
@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(0, 90), st.sampled_from("ab"), st.integers(0, 6)),
        min_size=2,
        max_size=5,
    )
)
def test_any_schedule_gives_the_states_of_a_cold_pass(load_pair, architecture, script):
    harness = load_pair(architecture)
    for is_prefetch, length, key, step_count in script:
        request = create_keyed_request(TEXT[:length], key, think_budget=step_count)
        (harness.engine.add_prefetch if is_prefetch else harness.add_request)(request)
        for _ in range(step_count):
            harness.step()
    harness.run_until_idle()
    harness.run_request(create_keyed_request(TEXT[:70]))
    assert_last_rounds_match_cold_passes(harness)
