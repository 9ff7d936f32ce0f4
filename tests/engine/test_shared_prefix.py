"""An agent's long prompt is read once, on every kind of cache. A token is a byte here."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.core.request import GenerationRequest, SamplingParams, StoppingParams, ToolSpec
from mlxchat.engine.cache.prefix_cache import MAX_ENTRIES
from tests.support.architectures import HYBRID_CONFIGS, create_hybrid_model
from tests.support.engine import EngineHarness
from tests.support.models import CONTROL_TOKENS, write_tokenizer

ARCHITECTURES = ["qwen2", *HYBRID_CONFIGS]
TOOLS_FIRST_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    '{# Qwen3: <|im_start|> <tool_call> {"name": " tool_call.name #}'
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}assistant: "
)


def create_text(seed, length):
    return "".join(random.Random(seed).choices("abcdefgh ", k=length))


PREFIX = create_text(0, 800)
MIN_REUSED_TOKENS = 0.98 * len(PREFIX)


def create_request(system, *texts, **fields):
    """`texts` alternate between the user and the assistant."""
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]
    return GenerationRequest(messages, SamplingParams(0), StoppingParams(2), **fields)


def count_cached_tokens(harness, request):
    return harness.run_request(request).usage.cached_tokens


def count_read_tokens(harness, monkeypatch):
    """A list that gets the number of tokens in each pass."""
    counts, forward = [], harness.engine.runner.forward

    def record_pass(cache, tokens, *arguments, **options):
        counts.append(len(tokens))
        return forward(cache, tokens, *arguments, **options)

    monkeypatch.setattr(harness.engine.runner, "forward", record_pass)
    return counts


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_second_question_reuses_the_system_prompt(load_random_model, architecture):
    harness = load_random_model(architecture)
    requests = [create_request(PREFIX, create_text(n, n)) for n in (500, 3, 40, 200, 15)]
    cached_counts = [count_cached_tokens(harness, request) for request in requests]
    assert min(cached_counts[1:]) >= MIN_REUSED_TOKENS
    harness.assert_matches_cold_run(max(harness.sequences))


@pytest.mark.parametrize("architecture", HYBRID_CONFIGS)
@pytest.mark.parametrize("is_in_system_prompt", [False, True])
def test_third_question_reuses_a_prefix_that_ends_inside_a_message(
    load_random_model, architecture, is_in_system_prompt
):
    harness = load_random_model(architecture)
    endings = [f"{start} {create_text(start, 90)}" for start in ("Why is", "Why do", "How", "Is")]
    requests = [
        create_request(PREFIX + ending, "Go")
        if is_in_system_prompt
        else create_request(None, PREFIX + ending)
        for ending in endings
    ]
    cached_counts = [count_cached_tokens(harness, request) for request in requests]
    assert min(cached_counts[2:]) >= MIN_REUSED_TOKENS
    harness.assert_matches_cold_run(max(harness.sequences))


def test_prefix_outlasts_the_checkpoints_of_a_long_chat(load_random_model):
    harness, texts = load_random_model("qwen3_5"), []
    for index in range(8):
        texts += [create_text(index + 1, 90), "Yes."]
        harness.run_request(create_request(PREFIX[:300], *texts[:-1]))
    assert count_cached_tokens(harness, create_request(PREFIX[:300], "New question")) >= 298


def test_first_subagent_reuses_a_system_prompt_that_it_extends(load_random_model):
    harness = load_random_model("qwen3_5")
    harness.run_request(create_request(PREFIX, create_text(1, 99)))
    request = create_request(f"{PREFIX}\nYou only search files.", create_text(2, 99))
    assert count_cached_tokens(harness, request) >= MIN_REUSED_TOKENS


def test_tools_are_reused_with_another_system_prompt(tmp_path):
    write_tokenizer(create_hybrid_model(tmp_path, "qwen3_5"), TOOLS_FIRST_TEMPLATE, CONTROL_TOKENS)
    harness, tools = EngineHarness(tmp_path), [ToolSpec("search", PREFIX, {"type": "object"})]
    first, second = (create_request(create_text(n, 300), "Go", tools=tools) for n in (1, 2))
    harness.run_request(first)
    result = harness.run_request(second)
    assert result.usage.cached_tokens >= result.usage.prompt_tokens - 350 > len(PREFIX)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_simultaneous_subagents_read_their_prefix_once(
    load_random_model, architecture, monkeypatch
):
    harness = load_random_model(architecture)
    read_counts = count_read_tokens(harness, monkeypatch)
    lengths = 200, 100, 150
    for length in lengths:
        request_id = harness.add_request(create_request(PREFIX + create_text(length, length), "Go"))
    harness.run_until_idle()
    assert sum(read_counts) < len(PREFIX) + sum(lengths) + 60
    harness.assert_matches_cold_run(request_id)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5"])
@pytest.mark.parametrize("has_small_budget", [False, True])
def test_side_requests_do_not_evict_the_prefix(load_random_model, architecture, has_small_budget):
    harness, prefix = load_random_model(architecture), PREFIX * 2
    engine = harness.engine
    harness.run_request(create_request(prefix, "Fix the bug in the parser."))
    if has_small_budget:
        engine.cache_budget_bytes = engine.cache_bytes + 2 * engine.prefix_cache.estimate_bytes(60)
    for index in range(MAX_ENTRIES + 4):
        harness.run_request(create_request(None, create_text(index + 1, 30)))
    assert count_cached_tokens(harness, create_request(prefix, "Next")) >= 0.98 * len(prefix)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5"])
def test_prefix_is_reused_where_only_one_cache_fits(load_random_model, architecture):
    harness = load_random_model(architecture)
    engine = harness.engine
    engine.cache_budget_bytes = int(1.1 * engine.prefix_cache.estimate_bytes(len(PREFIX)))
    requests = [create_request(PREFIX, create_text(seed, 60)) for seed in (1, 2)]
    assert [count_cached_tokens(harness, request) for request in requests][1] >= MIN_REUSED_TOKENS
    assert len(engine.prefix_cache.entries) == 1


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_5"])
def test_prefetch_that_a_request_overtook_reads_nothing(
    load_random_model, architecture, monkeypatch
):
    harness, history = load_random_model(architecture), (PREFIX, "Go", "Done.")
    harness.run_request(create_request(*history[:2]))
    harness.engine.add_prefetch(create_request(*history, ""))
    harness.add_request(create_request(*history, create_text(1, 100)))
    while harness.engine.has_requests:
        harness.step()
    read_counts = count_read_tokens(harness, monkeypatch)
    harness.run_until_idle()
    assert read_counts == [] and len(harness.engine.prefix_cache.entries) == 1


def test_request_continues_its_entry_after_a_wrong_prefetch(load_random_model):
    harness = load_random_model()
    harness.run_request(create_request(PREFIX, "Go"))
    harness.engine.add_prefetch(create_request(PREFIX, "Go", create_text(1, 50), ""))
    harness.run_until_idle()
    [entry] = harness.engine.prefix_cache.entries
    harness.run_request(create_request(PREFIX, "Go", "Another reply", "Next"))
    assert harness.engine.prefix_cache.entries == [entry]


def test_new_chat_prefetches_only_what_no_other_chat_has_read(load_random_model, monkeypatch):
    harness = load_random_model("gemma4_text")
    harness.engine.add_prefetch(create_request(PREFIX, create_text(1, 99), cache_key="a"))
    harness.run_until_idle()
    read_counts = count_read_tokens(harness, monkeypatch)
    harness.engine.add_prefetch(create_request(PREFIX, "Why?", cache_key="b"))
    harness.run_until_idle()
    assert 0 < sum(read_counts) < 20


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@settings(max_examples=4)
@given(
    st.lists(
        st.tuples(st.integers(260, 420), st.sampled_from(["a", None]), st.booleans()),
        min_size=3,
        max_size=4,
    ),
    st.sampled_from([1.0, 1.3, 2.5]),
)
def test_all_that_is_held_fits_the_budget(load_random_model, architecture, script, capacity):
    harness = load_random_model(architecture)
    engine = harness.engine
    engine.cache_budget_bytes = int(capacity * engine.prefix_cache.estimate_bytes(500))
    for length, key, is_prefetch in script:
        request = create_request(PREFIX[:length], create_text(length, 40), cache_key=key)
        if is_prefetch:
            engine.add_prefetch(request)
        else:
            harness.add_request(replace(request, stopping=StoppingParams(5)))
        while engine.has_work:
            harness.step()
            assert engine.cache_bytes <= engine.cache_budget_bytes
    for request_id in harness.sequences:
        harness.assert_matches_cold_run(request_id)


@pytest.mark.parametrize("architecture", ["gpt_oss", "gemma4_text"])
def test_checkpoint_holds_one_window_and_not_its_chunk(load_random_model, architecture):
    harness = load_random_model(architecture)
    harness.run_request(create_request(None, PREFIX))
    [entry] = harness.engine.prefix_cache.entries
    expected_bytes = harness.engine.runner.cache_spec.estimate_checkpoint_bytes(len(PREFIX))
    assert {checkpoint.nbytes for checkpoint in entry.cache.checkpoints} == {expected_bytes}
