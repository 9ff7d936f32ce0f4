import dataclasses

import mlx.core as mx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.core.errors import UserError
from mlxchat.core.events import Progress, ReplyFinished, Stage
from mlxchat.engine import memory, prompt_encoder, scheduler
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.engine import Engine
from tests.support.architectures import HYBRID_CONFIGS
from tests.support.engine import ALWAYS_DRAFT, NEVER_DRAFT
from tests.support.replies import create_request, create_turn

TEXT = "the quick brown fox jumps over the lazy dog, " * 20


def create_keyed_request(prompt, key, **options):
    options = {"seed": 0, "max_tokens": 20, "loop_guard": False} | options
    return dataclasses.replace(create_request(prompt, **options), cache_key=key)


requests = st.builds(
    create_keyed_request,
    st.builds(
        lambda length, edit: TEXT[:length] + edit, st.integers(0, 120), st.text("ab", max_size=9)
    ),
    st.sampled_from(["a", "b", None]),
    temp=st.sampled_from([0, 0.6, 1.5]),
    top_p=st.sampled_from([0.5, 0.95]),
    seed=st.integers(0, 9),
    max_tokens=st.integers(1, 30),
    think_budget=st.none() | st.integers(0, 9),
)
actions = st.tuples(
    st.sampled_from(["add", "add", "add", "prefetch", "abort", "end_reasoning", "release"]),
    requests,
    st.integers(0, 5),  # steps that follow it
)


@pytest.mark.parametrize(
    "options", [{}, {"kv_bits": 8}, *({"architecture": name} for name in HYBRID_CONFIGS)], ids=str
)
@settings(max_examples=12)
@given(st.lists(actions, min_size=3, max_size=9), st.booleans(), st.sampled_from([None, 1, 3]))
def test_any_schedule_matches_cold_single_runs(
    load_random_model, options, script, drafts, capacity
):
    harness = load_random_model(**options).reset(ALWAYS_DRAFT if drafts else NEVER_DRAFT)
    engine, aborted = harness.engine, {}
    engine.cache_budget_bytes = capacity and capacity * engine.prefix_cache.estimate_bytes(164)
    for index, (action, request, step_count) in enumerate(script):
        active = [s.request_id for s in engine.scheduler.running + engine.scheduler.waiting]
        if action == "add":
            harness.add_request(request)
        elif action == "prefetch":
            engine.add_prefetch(request)
        elif action == "release":
            engine.release_cache(request.cache_key)
        elif active and action == "end_reasoning":
            engine.end_reasoning(active[index % len(active)])
        elif active:
            engine.abort_request(request_id := active[index % len(active)])
            aborted[request_id] = len(harness.events[request_id])
        for _ in range(step_count):
            harness.step()
    harness.run_until_idle()
    for request_id, sequence in harness.sequences.items():
        harness.assert_matches_cold_run(request_id)
        events = harness.events[request_id]
        if request_id in aborted:
            assert len(events) == aborted[request_id]
        else:
            assert [event for event in events if isinstance(event, ReplyFinished)] == events[-1:]
            assert events[-1].usage.completion_tokens <= sequence.request.stopping.max_tokens


@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
def test_batch_gives_the_tokens_of_single_runs(load_random_model, architecture, monkeypatch):
    harness = load_random_model(architecture, dtype="float32")
    batch = [
        create_keyed_request(TEXT[n : 30 * n + 5], None, seed=n, temp=n / 2, max_tokens=75 - n)
        for n in range(3)
    ]
    expected = [harness.reset().run_request(request).new_tokens for request in batch]
    harness.reset()
    batch_sizes = []
    monkeypatch.setattr(
        harness.engine.runner,
        "model",
        lambda tokens, cache: batch_sizes.append(len(tokens)) or harness.model(tokens, cache=cache),
    )
    request_ids = [harness.add_request(request) for request in batch]
    harness.run_until_idle()
    assert [harness.get_result(request_id).new_tokens for request_id in request_ids] == expected
    assert batch_sizes.count(3) > 60


def test_abort_stops_only_its_own_request(load_random_model):
    harness = load_random_model()
    first, second = (harness.add_request(create_keyed_request("Go", key)) for key in "ab")
    for _ in range(8):
        harness.step()
    harness.engine.abort_request(second)
    harness.run_until_idle()
    assert harness.get_result(first).usage.completion_tokens == 20
    assert not isinstance(harness.events[second][-1], ReplyFinished)


def test_long_prompt_does_not_stall_other_requests(load_random_model):
    harness = load_random_model()
    long = harness.sequences[harness.add_request(create_keyed_request(TEXT, "a"))]
    for _ in range(3):
        harness.step()
    short = harness.sequences[harness.add_request(create_keyed_request("Go", "b", max_tokens=99))]
    while not long.sampled_tokens:
        harness.step()
    assert short.sampled_tokens >= 10


def test_prefetch_yields_to_requests_and_then_resumes(load_random_model):
    harness = load_random_model()
    harness.engine.add_prefetch(request := create_keyed_request(TEXT, "a"))
    harness.step()
    [entry] = harness.engine.prefix_cache.entries
    harness.add_request(create_keyed_request("Go", "b"))
    while harness.engine.has_requests:
        assert len(entry.cache.tokens) == 64
        harness.step()
    harness.run_until_idle()
    usage = harness.run_request(request).usage
    assert usage.cached_tokens == usage.prompt_tokens


@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
def test_follow_up_retry_and_reopened_chat_reuse_the_cache(
    load_random_model, architecture, tmp_path
):
    harness, disk_cache = load_random_model(architecture), DiskCache(tmp_path, 10**9)
    (tmp_path / "a").mkdir()
    first = harness.run_request(create_keyed_request(TEXT[:300], "a", max_tokens=80), disk_cache)
    follow_up = create_keyed_request("Why?", "a", history=[create_turn(TEXT[:300], "Yes.")])
    for is_reopened in (False, False, True):
        if is_reopened:
            harness.engine.save_caches()
            harness.reset()
        result = harness.run_request(follow_up, disk_cache)
        assert result.usage.cached_tokens >= first.usage.prompt_tokens - 16
        harness.assert_matches_cold_run(result.sequence.request_id)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5"])
def test_requests_with_one_prompt_share_its_prefill(load_random_model, architecture):
    harness = load_random_model(architecture)
    request_ids = [
        harness.add_request(create_keyed_request(TEXT[:200], "a", seed=n)) for n in range(3)
    ]
    harness.run_until_idle()
    cached = [harness.get_result(request_id).usage.cached_tokens for request_id in request_ids]
    assert cached[0] == 0 and min(cached[1:]) > 180
    for request_id in request_ids:
        harness.assert_matches_cold_run(request_id)


def test_api_clients_and_chats_share_no_prefix(load_random_model):
    harness = load_random_model()
    cached = [
        harness.run_request(create_keyed_request(TEXT[:99], key)).usage.cached_tokens
        for key in ("a", None, "b", None)
    ]
    assert cached[:2] == [0, 0] and min(cached[2:]) > 99


def test_least_recently_used_cache_is_evicted_first(load_random_model):
    harness = load_random_model()
    engine = harness.engine
    engine.cache_budget_bytes = engine.prefix_cache.estimate_bytes(22) + 700_000
    for key in "abcad":
        harness.run_request(create_keyed_request(key, key))
        assert engine.cache_bytes <= engine.cache_budget_bytes
    assert [entry.key for entry in engine.prefix_cache.entries] == ["c", "a", "d"]


def test_request_waits_until_its_cache_fits(load_random_model):
    harness = load_random_model()
    harness.engine.cache_budget_bytes = harness.engine.runner.cache_spec.estimate_bytes(400)
    _, second = (harness.add_request(create_keyed_request("Go", key)) for key in "ab")
    while harness.engine.has_work:
        harness.step()
        assert len(harness.engine.scheduler.running) <= 1
    stages = [event.stage for event in harness.events[second] if isinstance(event, Progress)]
    assert stages[:2] == [Stage.QUEUED, Stage.PREFILL]
    assert harness.get_result(second).usage.completion_tokens == 20
    with pytest.raises(UserError, match="KV cache needs"):
        harness.add_request(create_keyed_request(TEXT, "c"))


def test_preempted_request_resumes_with_the_same_tokens(load_random_model, monkeypatch):
    harness = load_random_model()
    monkeypatch.setattr(scheduler, "RESERVED_TOKENS", 0)
    harness.engine.cache_budget_bytes = 2 * harness.engine.prefix_cache.estimate_bytes(34)
    request_ids = [harness.add_request(create_keyed_request(k, k, max_tokens=60)) for k in "ab"]
    harness.run_until_idle()
    assert scheduler.QUEUED in harness.events[request_ids[1]][5:]
    for request_id in request_ids:
        assert harness.get_result(request_id).usage.completion_tokens == 60
        harness.assert_matches_cold_run(request_id)


def test_released_chat_leaves_memory_even_while_it_runs(load_random_model):
    harness = load_random_model()
    harness.run_request(create_keyed_request("Go", "a"))
    harness.add_request(create_keyed_request("Go", "b"))
    harness.step()
    assert harness.engine.cache_keys == {"a", "b"}
    for key in "ab":
        harness.engine.release_cache(key)
    harness.run_until_idle()
    assert (harness.engine.cache_keys, harness.engine.cache_bytes) == (set(), 0)
    assert not harness.engine.encoder._tokens_by_segment


def test_wired_limit_follows_the_cache_within_the_working_set(load_random_model, monkeypatch):
    harness, limits, gigabyte = load_random_model(), [], 2**30
    monkeypatch.setattr(memory.wired_memory, "max_bytes", 12 * gigabyte)
    monkeypatch.setattr(memory.wired_memory, "_limit", 0)
    monkeypatch.setattr(memory, "_get_working_set_bytes", lambda: 10 * gigabyte)
    monkeypatch.setattr(mx, "set_wired_limit", limits.append)
    sequence = harness.sequences[harness.add_request(create_keyed_request("", "a", max_tokens=40))]

    def get_active_memory():
        return 4 * gigabyte + sequence.sampled_tokens * gigabyte // 4

    monkeypatch.setattr(mx, "get_active_memory", get_active_memory)
    while harness.engine.has_requests:
        harness.step()
        assert min(get_active_memory(), 10 * gigabyte) <= limits[-1] <= 10 * gigabyte
    harness.run_until_idle()
    assert limits[0] < 5 * gigabyte and limits[-1] == 10 * gigabyte


def test_request_is_not_preempted_and_admitted_in_a_cycle(load_random_model):
    """The budget fits both requests, but not the checkpoints that the second one then creates."""
    harness = load_random_model("qwen3_5")
    engine = harness.engine
    first = harness.add_request(create_keyed_request(TEXT[:30], "a", max_tokens=40))
    while not harness.sequences[first].sampled_tokens:
        harness.step()
    second = harness.add_request(create_keyed_request(TEXT[9:300], "b", max_tokens=2))
    sequences = list(harness.sequences.values())
    engine.cache_budget_bytes = engine.scheduler._estimate_bytes(sequences, 40)
    for _ in range(200):
        harness.step()
    assert not engine.has_requests
    assert harness.get_result(second).usage.completion_tokens == 2


def test_released_chat_leaves_memory_even_while_it_waits(load_random_model):
    harness = load_random_model()
    harness.add_request(create_keyed_request("Go", "a"))
    harness.engine.release_cache("a")
    harness.run_until_idle()
    assert harness.engine.cache_keys == set()


@pytest.mark.parametrize("architecture", HYBRID_CONFIGS)
def test_rollback_in_a_reply_keeps_the_prompt_checkpoint(load_random_model, architecture, tmp_path):
    harness, disk_cache = load_random_model(architecture), DiskCache(tmp_path, 10**9)
    (tmp_path / "a").mkdir()
    request_id = harness.add_request(
        create_keyed_request(TEXT[:300], "a", max_tokens=60), disk_cache
    )
    sequence = harness.sequences[request_id]
    while sequence.sampled_tokens < 40:
        harness.step()
    sequence.pending_sample = None  # as after a resampled token
    sequence.entry.cache.truncate_to_prefix(sequence.tokens)
    harness.run_until_idle()
    harness.assert_matches_cold_run(request_id)
    harness.engine.save_caches()
    follow_up = create_keyed_request("Why?", "a", history=[create_turn(TEXT[:300], "Yes.")])
    usage = harness.reset().run_request(follow_up, disk_cache).usage
    assert usage.cached_tokens >= sequence.prompt_length - 16


def test_truncated_cache_returns_its_memory(load_random_model):
    harness = load_random_model()
    harness.run_request(create_keyed_request(TEXT, "a", max_tokens=1))
    harness.run_request(create_keyed_request(TEXT[:20], "a", max_tokens=1))
    assert harness.engine.cache_bytes <= harness.engine.runner.cache_spec.estimate_bytes(400)


def test_encoded_prompts_are_cached_up_to_a_size_limit(load_random_model, monkeypatch):
    engine = load_random_model().engine
    monkeypatch.setattr(prompt_encoder, "MAX_CACHED_CHARACTERS", 3 * len(TEXT))
    for index in range(20):
        engine.encode_prompt(create_keyed_request(f"{index}{TEXT}", None))
    assert sum(map(len, engine.encoder._tokens_by_segment)) < 5 * len(TEXT)


def test_closed_engine_frees_its_weights_and_caches(load_random_model):
    engine = Engine(load_random_model().directory, 4096)
    engine.add_request(0, create_keyed_request(TEXT[:99], "a"))
    while engine.has_work:
        engine.step()
    mx.synchronize()
    kv_bytes = sum(entry.cache.nbytes for entry in engine.prefix_cache.entries)
    expected_bytes = mx.get_active_memory() - engine.weights_bytes - kv_bytes
    engine.close()
    assert mx.get_active_memory() <= expected_bytes and mx.get_cache_memory() == 0


def test_each_typed_word_costs_a_recurrent_model_about_one_pass(load_random_model, monkeypatch):
    harness, input_lengths = load_random_model("qwen3_5"), []
    harness.run_request(create_keyed_request(TEXT[:200], "a", max_tokens=1))
    monkeypatch.setattr(
        harness.engine.runner,
        "model",
        lambda tokens, cache: (
            input_lengths.append(tokens.size) or harness.model(tokens, cache=cache)
        ),
    )
    for length in range(202, 242, 2):
        harness.engine.add_prefetch(create_keyed_request(TEXT[:length], "a"))
        harness.run_until_idle()
    assert len(input_lengths) <= 24 and max(input_lengths) <= 24


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5"])
def test_prefetched_prompt_needs_no_pass_for_its_first_token(
    load_random_model, architecture, monkeypatch
):
    harness, request = load_random_model(architecture), create_keyed_request(TEXT[:50], "a", temp=1)
    harness.engine.add_prefetch(request)
    harness.run_until_idle()
    request_ids = [harness.add_request(request) for _ in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr(harness.engine.runner, "model", None)
        while not all(sequence.sampled_tokens for sequence in harness.sequences.values()):
            harness.step()
    harness.run_until_idle()
    for request_id in request_ids:
        harness.assert_matches_cold_run(request_id)
