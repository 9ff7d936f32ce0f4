import mlx.core as mx
import pytest

from mlxchat.core.request import AssistantPrefix
from mlxchat.engine.compiled import pass_selector
from mlxchat.engine.compiled.dense_pass import DensePass
from mlxchat.engine.memory import count_bytes
from tests.support.architectures import create_hybrid_model
from tests.support.engine import ALWAYS_DRAFT, NEVER_DRAFT, EngineHarness, assert_logits_close

OPTIONS = {"prefix": AssistantPrefix("", "one two"), "loop_guard": False, "max_tokens": 40}


@pytest.fixture(autouse=True)
def always_compile(monkeypatch):
    """So that no test depends on timings."""
    for name in ("FIRST_TRIAL_PASSES", "MIN_HOST_SHARE", "MIN_SPEEDUP"):
        monkeypatch.setattr(pass_selector, name, 0)
    monkeypatch.setattr(pass_selector, "_TIMED_PAIR_COUNT", 1)


@pytest.fixture
def harness(load_random_model):
    return EngineHarness(load_random_model().directory, should_compile=True)


def generate_and_check(harness, cost_model=NEVER_DRAFT):
    result = harness.reset(cost_model).generate(temp=0.7, seed=5, **OPTIONS)
    harness.assert_matches_cold_run(result.sequence.request_id)
    return harness.engine.runner.pass_selector


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"kv_bits": 8}], ids=str)
def test_compiled_reply_matches_a_cold_pass(load_random_model, options):
    directory = load_random_model(bits=options.get("bits", 16)).directory
    harness = EngineHarness(directory, should_compile=True, kv_bits=options.get("kv_bits"))
    assert 1 in generate_and_check(harness).compiled_row_counts
    selector = generate_and_check(harness, ALWAYS_DRAFT)
    assert selector.is_enabled and len(selector.compiled_row_counts) > 1


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "smollm3"])
def test_other_architectures_give_the_logits_of_the_model(tmp_path, model_type):
    config = {"num_hidden_layers": 4, "rms_norm_eps": 1e-6, "rope_theta": 1e4}
    harness = EngineHarness(create_hybrid_model(tmp_path, model_type, **config))
    expected = harness.compute_cold_logits([3, 4, 5, 6, 7])
    mx.eval(expected)
    dense_pass = DensePass(harness.model)
    layers = harness.engine.runner.cache_spec.create_cache().layers
    logits = [
        dense_pass(mx.array([tokens]), layers, length)[0]
        for tokens, length in (([3, 4], 0), ([5], 2), ([6, 7], 3))
    ]
    assert_logits_close(mx.concatenate(logits), expected)
    assert_logits_close(harness.compute_cold_logits([3, 4, 5, 6, 7]), expected)


def test_fused_projections_add_no_memory(harness):
    mx.synchronize()
    initial_bytes, dense_pass = mx.get_active_memory(), DensePass(harness.model)
    mx.synchronize()
    fused_bytes = count_bytes([layer.parameters() for layer in dense_pass._gate_up_projections])
    assert mx.get_active_memory() - initial_bytes < 0.1 * fused_bytes


def test_slower_compiled_pass_is_not_used(harness, monkeypatch):
    monkeypatch.setattr(pass_selector, "MIN_SPEEDUP", 1e9)
    selector = generate_and_check(harness)
    assert selector.speedups and not selector.compiled_row_counts


def test_wrong_logits_turn_it_off(harness, monkeypatch):
    monkeypatch.setattr("mlxchat.engine.compiled.dense_pass.swiglu", lambda gate, up: 1e3 * up)
    assert not generate_and_check(harness).is_enabled


def test_error_within_a_pass_turns_it_off_and_loses_nothing(harness):
    selector = generate_and_check(harness)
    selector._dense_pass._segments[0] = None  # after the first layer's cache has grown
    assert not generate_and_check(harness).is_enabled


def test_setting_and_unknown_architectures_leave_it_off(load_random_model):
    assert not generate_and_check(load_random_model()).compiled_row_counts
    hybrid = EngineHarness(load_random_model("gpt_oss").directory, should_compile=True)
    assert not hybrid.engine.runner.pass_selector.is_enabled
