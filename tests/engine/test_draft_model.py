import dataclasses

import pytest

from mlxchat.core.errors import UserError
from mlxchat.core.request import AssistantPrefix
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.speculative.drafter import MAX_DRAFT_LENGTH
from mlxchat.engine.speculative.drafters import small_model
from tests.support.engine import ALWAYS_DRAFT, EngineHarness, create_cost_model
from tests.support.models import create_random_model, create_scripted_model
from tests.support.replies import create_request

OPTIONS = {"prefix": AssistantPrefix("", "so"), "loop_guard": False, "max_tokens": 60, "seed": 3}


@pytest.fixture
def target(load_random_model):
    return load_random_model(dtype="float32")


def get_drafter_tokens(sequence):
    *_, state = sequence.entry.proposer_states.values()
    return state.cache.tokens


def load_pair(target, draft_directory, **options):
    return EngineHarness(target.directory, draft_directory=draft_directory, **options)


@pytest.mark.parametrize("temp", [0, 1.5])
@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5"])
def test_drafts_do_not_change_the_reply(load_random_model, architecture, temp):
    target = load_random_model(architecture, dtype="float32")
    expected = target.generate(temp=temp, **OPTIONS).new_tokens
    harness = load_pair(target, load_random_model(bits=4, dtype="float32").directory)
    result = harness.reset(ALWAYS_DRAFT).generate(temp=temp, **OPTIONS)
    assert result.new_tokens == expected
    assert result.usage.rejected_prediction_tokens > 0


def test_drafter_shares_the_noise_of_the_target(target):
    """With independent noise, even a copy of the target would usually be rejected."""
    usage = load_pair(target, target.directory).generate(temp=2, **OPTIONS).usage
    assert usage.accepted_prediction_tokens > 40


def test_block_drafter_uses_one_pass_and_keeps_no_mask_token(target, tmp_path, monkeypatch):
    expected = target.generate(temp=1, **OPTIONS).new_tokens
    harness, inputs = load_pair(target, create_random_model(tmp_path / "pard", pard_token=258)), []
    runner = harness.engine.speculator.drafter.runner
    forward = runner.forward

    def record_forward(cache, tokens):
        assert 258 not in cache.tokens[2:]
        inputs.append(tokens)
        return forward(cache, tokens)

    monkeypatch.setattr(runner, "forward", record_forward)
    result = harness.generate(temp=1, **OPTIONS)
    assert result.new_tokens == expected
    assert inputs[2][-6:] == [258] * 6 and inputs[2][-7] != 258
    assert result.usage.accepted_prediction_tokens > 20


def test_drafter_context_is_a_window(target, monkeypatch):
    for name in ("HEAD_TOKENS", "MIN_WINDOW_TOKENS", "WINDOW_STEP"):
        monkeypatch.setattr(small_model, name, 8)
    expected = target.generate(temp=1, **OPTIONS).new_tokens
    result = load_pair(target, target.directory).generate(temp=1, **OPTIONS)
    assert result.new_tokens == expected
    assert len(get_drafter_tokens(result.sequence)) <= 24 + MAX_DRAFT_LENGTH


def test_prefetch_and_disk_cache_cover_the_drafter(target, tmp_path):
    harness, disk_cache = load_pair(target, target.directory), DiskCache(tmp_path, 10**9)
    request = dataclasses.replace(create_request("word " * 80, **OPTIONS), cache_key="a")
    (tmp_path / "a").mkdir()
    harness.engine.add_prefetch(request, disk_cache)
    harness.run_until_idle()
    harness.engine.save_caches()
    request_id = harness.reset().add_request(request, disk_cache)
    sequence = harness.sequences[request_id]
    harness.step()
    assert get_drafter_tokens(sequence) == sequence.tokens[:-1]


def test_different_tokenizer_is_refused_by_name(target, tmp_path):
    other = create_scripted_model(tmp_path / "other-family", "Hm.</think>Done.")
    with pytest.raises(UserError, match=r"other-family has a different tokenizer"):
        load_pair(target, other)
    assert not load_pair(target, other, is_drafter_optional=True).engine.speculator.drafter


def test_optional_drafter_is_unloaded_when_it_does_not_help(target, monkeypatch):
    monkeypatch.setattr("mlxchat.engine.speculative.policy.FIRST_PAUSE_PASSES", 0)
    harness = load_pair(target, target.directory, is_drafter_optional=True)
    weights_bytes, cost_model = harness.engine.weights_bytes, create_cost_model(lambda _: 0)
    cost_model.plain_step_seconds = 1e-9  # so that drafting costs far more than it saves
    result = harness.reset(cost_model).generate(**OPTIONS | {"max_tokens": 200})
    assert result.usage.completion_tokens == 200
    assert not harness.engine.speculator.drafter
    assert harness.engine.weights_bytes < weights_bytes
