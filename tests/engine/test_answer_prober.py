import dataclasses

import pytest

from mlxchat.core.events import AnswerPreview
from mlxchat.core.probe_rule import R1_PROBE_RULE, ProbeRule
from mlxchat.engine import answer_prober
from mlxchat.generation.early_exit import ProbePolicy, ProbeResult
from tests.support.architectures import HYBRID_CONFIGS
from tests.support.engine import ALWAYS_DRAFT, NEVER_DRAFT
from tests.support.replies import create_request

QUESTION = "What is the value of $3 + 4x$ when $x = 2$?"


def create_probed_request(prompt=QUESTION, answer_preview=True, early_exit=False):
    request = create_request(prompt, temp=1, seed=2, max_tokens=120, loop_guard=False)
    stopping = dataclasses.replace(request.stopping, early_exit=early_exit)
    return dataclasses.replace(request, answer_preview=answer_preview, stopping=stopping)


@pytest.fixture
def probe_answers(monkeypatch):
    """Random weights never say "Wait" or box an answer: probe at each 10th token, and script it."""
    answers = ["11", "11", "12", None]
    monkeypatch.setattr(ProbeRule, "is_trigger", lambda _, text: True)
    monkeypatch.setattr(answer_prober, "is_probe_finished", lambda text, count: count == 3)
    monkeypatch.setattr(ProbePolicy, "should_probe", lambda _, n, seconds: n in (10, 20, 30, 40))
    monkeypatch.setattr(
        answer_prober, "create_probe_result", lambda *_: ProbeResult(answers.pop(0), 1.0, 3, True)
    )
    monkeypatch.setattr(ProbePolicy, "needs_closing_check", lambda *_: False)
    return answers


@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
@pytest.mark.parametrize("cost_model", [NEVER_DRAFT, ALWAYS_DRAFT])
def test_probes_do_not_change_the_reply(load_random_model, probe_answers, cost_model, architecture):
    harness = load_random_model(architecture, dtype="float32")
    expected = harness.run_request(create_probed_request(answer_preview=False)).new_tokens
    result = harness.reset(cost_model).run_request(create_probed_request())
    assert result.new_tokens == expected
    assert [event.answer for event in result.events if isinstance(event, AnswerPreview)] == [
        "11",
        "12",
        None,
    ]


@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
def test_probes_in_a_batch_do_not_change_the_reply(
    load_random_model, probe_answers, monkeypatch, architecture
):
    harness = load_random_model(architecture, dtype="float32")
    expected = harness.run_request(create_probed_request(answer_preview=False)).new_tokens
    # With no overlapped pass to take back, the cache is still in the batch when the probe starts.
    monkeypatch.setattr("mlxchat.engine.decoder._should_overlap", lambda _: False)
    request_id = harness.reset(NEVER_DRAFT).add_request(create_probed_request())
    harness.add_request(create_probed_request("Write a poem.", answer_preview=False))
    harness.run_until_idle()
    assert harness.get_result(request_id).new_tokens == expected and not probe_answers


def test_early_exit_states_the_answer_and_closes_the_reasoning(load_random_model, probe_answers):
    harness = load_random_model()
    result = harness.run_request(create_probed_request(answer_preview=False, early_exit=True))
    assert result.reasoning.endswith("\\boxed{11}") and result.notices[0] == "early_exit"
    assert result.answer
    harness.assert_matches_cold_run(result.sequence.request_id)


@pytest.mark.parametrize("accept_preview", [True, False])
def test_only_accepting_adds_the_preview(load_random_model, probe_answers, accept_preview):
    harness = load_random_model()
    request_id = harness.add_request(create_probed_request())
    while harness.sequences[request_id].output.completion_tokens < 15:
        harness.step()
    harness.engine.end_reasoning(request_id, accept_preview)
    harness.run_until_idle()
    result = harness.get_result(request_id)
    assert result.reasoning.endswith("\\boxed{11}") == accept_preview
    assert result.notices[0] == ("early_exit" if accept_preview else "answer_now")
    harness.assert_matches_cold_run(request_id)


@pytest.mark.parametrize(
    "options", [{"prompt": "Write a poem about rain."}, {"answer_preview": None}], ids=str
)
def test_no_probe_for_prose_or_by_default_on_a_small_model(
    load_random_model, probe_answers, options
):
    load_random_model().run_request(create_probed_request(**options))
    assert len(probe_answers) == 4


def test_preview_is_on_by_default_for_a_large_verified_model(
    load_random_model, probe_answers, monkeypatch
):
    monkeypatch.setattr(answer_prober, "MIN_DEFAULT_PARAMETER_COUNT", 1000)
    result = load_random_model().run_request(create_probed_request(answer_preview=None))
    assert AnswerPreview("11") in result.events


@pytest.mark.parametrize(
    ("text", "trigger", "expected_text"), [("So.\n", "W", "So.\n\n"), ("So.", " ", "So. \n")]
)
def test_probe_tokenizes_the_text_and_the_suffix_together(
    load_random_model, text, trigger, expected_text
):
    engine = load_random_model().engine
    encode, cache = engine.encoder.encode, engine.runner.cache_spec.create_cache()
    prober = answer_prober.AnswerProber(engine.runner, engine.encoder, R1_PROBE_RULE, False)
    engine.runner.forward(cache, encode(text))
    prober.probe(cache, encode(text), *encode(trigger))
    expected = encode(expected_text + "**Final Answer**\n\\boxed")
    assert cache.tokens[: len(expected)] == expected
