"""A model that no recording covers shows previews only after its replies have confirmed them."""

import dataclasses

import pytest

from mlxchat.core.events import AnswerPreview
from mlxchat.engine import answer_prober
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.probe_record import ProbeRecord
from mlxchat.generation import early_exit
from tests.support.engine import EngineHarness
from tests.support.models import create_once_reconsidering_model
from tests.support.replies import create_request


@pytest.fixture
def load_model(tmp_path, monkeypatch):
    monkeypatch.setattr(answer_prober, "MIN_DEFAULT_PARAMETER_COUNT", 1000)
    monkeypatch.setattr(early_exit, "_INITIAL_PROBE_COST", 1)
    return lambda probe_answer="42", **options: EngineHarness(
        create_once_reconsidering_model(
            tmp_path / "m", probe_answer, r"So \boxed{42} km.", **options
        )
    )


def run_reply(harness, disk_cache=None, answer_preview=None, **settings):
    request = create_request("What is 6 * 7?", loop_guard=False, **settings)
    request = dataclasses.replace(request, answer_preview=answer_preview)
    return harness.run_request(request, disk_cache)


def get_previews(result):
    return [event.answer for event in result.events if isinstance(event, AnswerPreview)]


def test_previews_appear_after_five_agreements_and_survive_a_restart(load_model, tmp_path):
    harness, disk_cache = load_model(), DiskCache(tmp_path, 0)
    results = [run_reply(harness, disk_cache) for _ in range(5)]
    assert not any(map(get_previews, results))
    assert get_previews(run_reply(EngineHarness(harness.directory), disk_cache)) == ["42"]


def test_reply_that_did_not_end_by_itself_is_not_counted(load_model, tmp_path):
    harness, disk_cache = load_model(), DiskCache(tmp_path, 0)
    reasoning_tokens = run_reply(harness, disk_cache).usage.reasoning_tokens
    assert run_reply(harness, disk_cache, think_budget=reasoning_tokens - 1).notices
    assert run_reply(harness, disk_cache, early_exit=True).notices == ["early_exit"]
    run_reply(harness)  # an unsaved chat writes nothing
    [record_path] = tmp_path.glob("*.probes")
    assert record_path.read_bytes() == b"+"


def test_probing_stops_after_two_misses_unless_it_is_requested(load_model):
    harness = load_model("41")
    probers = [run_reply(harness).sequence.prober for _ in range(3)]
    assert [prober is not None for prober in probers] == [True, True, False]
    assert get_previews(run_reply(harness, answer_preview=True)) == ["41"]


def test_confident_probe_that_goes_on_reasoning_shows_nothing(load_model):
    assert not get_previews(run_reply(load_model(closes_reasoning=False), answer_preview=True))


@pytest.mark.parametrize(("agreements_between", "has_failed"), [(18, True), (19, False)])
def test_only_two_misses_within_twenty_replies_fail_the_check(agreements_between, has_failed):
    record = ProbeRecord("model")
    for is_agreement in [False, *[True] * agreements_between, False]:
        record.add_outcome(is_agreement, should_save=False)
    assert (record.has_failed, record.has_passed) == (has_failed, not has_failed)
