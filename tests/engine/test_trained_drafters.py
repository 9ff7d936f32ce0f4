"""Trained drafters give their reference's logits, and never change what the target writes.

scripts/record_drafter_references.py records the references.
"""

import dataclasses
import functools
import itertools
import json
import shutil

import mlx.core as mx
import numpy as np
import pytest

from mlxchat.core.request import SamplingParams
from mlxchat.engine.answer_prober import AnswerProber
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.layer_capture import capture_hidden_states
from mlxchat.engine.sampler import Sampler
from mlxchat.engine.speculative.drafter import Draft
from mlxchat.engine.speculative.proposer import DraftRequest, TokenProposal
from tests.support import trained_drafters as support
from tests.support.engine import EngineHarness
from tests.support.models import CONTROL_TOKENS, PREFILLING_TEMPLATE, write_tokenizer
from tests.support.replies import create_request

KINDS = ["mtp", "dflash", "dflash2", "assistant"]

pytestmark = pytest.mark.skipif(
    mx.default_device() != mx.cpu, reason="a GPU quantizes the drafter, which changes its logits"
)


@pytest.fixture(scope="module")
def create_pair(tmp_path_factory):
    return functools.cache(lambda name: support.PAIRS[name](tmp_path_factory.mktemp(name)))


@pytest.fixture
def load_pair(create_pair, monkeypatch):
    monkeypatch.setattr("mlxchat.engine.speculative.drafter.MAX_DRAFT_LENGTH", support.DRAFT_LENGTH)

    def load(name, **options):
        target_directory, draft_directory = create_pair(name)
        harness = EngineHarness(target_directory, draft_directory=draft_directory, **options)
        return harness.use_only_drafter()

    return load


@pytest.fixture
def draft_logits(monkeypatch):
    """The logits of each round, by the sequence that it followed."""
    rounds, sample = {}, Draft.sample

    def record_logits(draft, logits):
        if not draft.step_count:
            rounds[tuple(draft.context)] = []
        rounds[tuple(draft.context)].extend(logits)
        return sample(draft, logits)

    monkeypatch.setattr(Draft, "sample", record_logits)
    return rounds


@pytest.fixture
def disk_cache(tmp_path):
    (tmp_path / "caches" / "chat").mkdir(parents=True)
    return DiskCache(tmp_path / "caches", 2**30)


def create_chat_request(messages, key="chat", **options):
    options = {"temp": 0, "max_tokens": support.REPLY_LENGTH, "loop_guard": False} | options
    return dataclasses.replace(create_request("", **options), messages=messages, cache_key=key)


def script_acceptance(harness, get_reply):
    """Replace each draft's first tokens with the reply's, since a random drafter is rarely right.

    The rounds accept 1, 0, 3 and 2 tokens in turn.
    """
    drafter, counts = harness.engine.speculator.drafter, itertools.cycle([1, 0, 3, 2])
    propose = drafter.propose

    def propose_scripted(state, request):
        proposal = propose(state, request)
        prompt_length = harness.engine.scheduler.running[0].prompt_length
        tokens = get_reply()[len(request.tokens) - prompt_length :]
        tokens = tokens[: min(next(counts), len(proposal.tokens))]
        return TokenProposal(tokens + proposal.tokens[len(tokens) :], [1.0] * len(proposal.tokens))

    drafter.propose = propose_scripted


def assert_rounds_match_reference(name, turn, result, draft_logits, min_round_count=5):
    references, prompt_length = np.load(support.REFERENCE_PATH), result.sequence.prompt_length
    assert result.new_tokens == references[f"{name}.replies"][turn].tolist()
    round_count = 0
    for index in range(support.REPLY_LENGTH):
        rows = draft_logits.get(tuple(result.sequence.tokens[: prompt_length + index + 1]), [])
        if len(rows) == support.DRAFT_LENGTH:  # a shorter block has other logits
            tokens, logits = support.summarize_logits(mx.stack(rows))
            expected_logits = references[f"{name}.draft_logits"][turn, index]
            np.testing.assert_allclose(logits, expected_logits, atol=0.003, rtol=0.002)
            assert (tokens[:, 0] == references[f"{name}.draft_tokens"][turn, index, :, 0]).all()
            round_count += 1
    assert round_count >= min_round_count


def get_reference_reply(name, turn):
    return np.load(support.REFERENCE_PATH)[f"{name}.replies"][turn].tolist()


@pytest.mark.parametrize("name", support.PAIRS)
def test_logits_match_the_reference_in_a_follow_up_and_a_reopened_chat(
    name, load_pair, draft_logits, disk_cache
):
    for turn, messages in enumerate(support.TURNS):
        if turn != 1:  # the last turn is in a new engine
            harness = load_pair(name)
            script_acceptance(harness, lambda: get_reference_reply(name, turn))  # noqa: B023
        result = harness.run_request(create_chat_request(messages), disk_cache)
        harness.engine.save_caches()
        assert_rounds_match_reference(name, turn, result, draft_logits)
        usage = result.usage
        assert usage.accepted_prediction_tokens >= 3 and usage.rejected_prediction_tokens >= 3
        assert usage.cached_tokens >= (0, 190, 256)[turn]


@pytest.mark.parametrize("name", KINDS)
def test_logits_match_the_reference_after_prefetching_and_an_edit(name, load_pair, draft_logits):
    harness, messages = load_pair(name), support.TURNS[1]
    for text in ("Who was it that steered the ferry through the fog?", messages[-1]["content"]):
        typed_messages = [*messages[:-1], {"role": "user", "content": text}]
        harness.engine.add_prefetch(create_chat_request(typed_messages))
        harness.run_until_idle()
    result = harness.run_request(create_chat_request(messages))
    assert result.usage.cached_tokens >= result.usage.prompt_tokens - 1
    assert_rounds_match_reference(name, 1, result, draft_logits)
    result = harness.run_request(create_chat_request(support.TURNS[0]))  # back to an earlier turn
    assert_rounds_match_reference(name, 0, result, draft_logits)


@pytest.mark.parametrize("name", KINDS)
def test_drafting_resumes_after_a_batch(name, load_pair, draft_logits):
    harness = load_pair(name)
    request_id = harness.add_request(create_chat_request(support.TURNS[0]))
    while not harness.sequences[request_id].sampled_tokens:
        harness.step()
    other_id = harness.add_request(create_request("Go", max_tokens=4, temp=0))
    harness.run_until_idle()
    assert harness.get_result(other_id).usage.rejected_prediction_tokens == 0  # it was batched
    assert_rounds_match_reference(name, 0, harness.get_result(request_id), draft_logits)


SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    "options", [{"top_p": 0.9}, {"top_k": 5, "presence_penalty": 1.5}, {"schema": SCHEMA}], ids=str
)
def test_seed_gives_the_same_reply_with_any_drafter_or_none(name, options, load_pair):
    request = create_request("Go", seed=3, temp=1, max_tokens=24, loop_guard=False, **options)
    harness = load_pair(name)
    expected_tokens = EngineHarness(harness.directory).run_request(request).new_tokens
    script_acceptance(harness, lambda: expected_tokens)
    result = harness.run_request(request)
    assert result.new_tokens == expected_tokens
    assert result.usage.accepted_prediction_tokens and result.usage.rejected_prediction_tokens


@pytest.mark.parametrize("name", KINDS)
def test_cache_that_was_saved_without_the_drafter_is_used(
    name, load_pair, draft_logits, disk_cache
):
    harness = load_pair(name)
    plain = EngineHarness(harness.directory)
    plain.run_request(create_chat_request(support.TURNS[1]), disk_cache)
    plain.engine.save_caches()
    result = harness.run_request(create_chat_request(support.TURNS[2]), disk_cache)
    assert result.usage.cached_tokens >= 256
    assert result.new_tokens == get_reference_reply(name, 2)
    assert len(draft_logits) >= 4


@pytest.mark.parametrize("name", KINDS)
def test_probes_and_a_thinking_budget_leave_the_drafts_unchanged(
    name, draft_logits, tmp_path, monkeypatch
):
    target_directory, draft_directory = support.PAIRS[name](tmp_path)
    write_tokenizer(target_directory, PREFILLING_TEMPLATE, CONTROL_TOKENS)
    request = create_request(
        "What is 6 * 7?", temp=0, think_budget=10, max_tokens=60, loop_guard=False
    )
    expected = EngineHarness(target_directory).run_request(request)
    assert 0 < expected.usage.reasoning_tokens < 20 < expected.usage.completion_tokens
    probed_positions = []

    def should_probe(prober, token, position, *_):
        is_due = position % 4 == 3 and position not in probed_positions
        probed_positions.extend([position] * is_due)
        return is_due

    monkeypatch.setattr(AnswerProber, "should_probe", should_probe)
    harness = EngineHarness(target_directory, draft_directory=draft_directory).use_only_drafter()
    result = harness.run_request(dataclasses.replace(request, answer_preview=True))
    assert probed_positions and result.new_tokens == expected.new_tokens
    context = list(draft_logits)[-2]
    logits = mx.stack(draft_logits[context])
    assert len(context) > result.sequence.prompt_length + result.usage.reasoning_tokens
    assert mx.allclose(
        logits,
        compute_cold_draft_logits(harness, list(context), len(logits), draft_logits),
        atol=0.005,
    )


def compute_cold_draft_logits(harness, tokens, length, draft_logits):
    drafter, cache = (
        harness.engine.speculator.drafter,
        harness.engine.runner.cache_spec.create_cache(),
    )
    _, hidden_states = capture_hidden_states(
        harness.model,
        drafter.capture_layers,
        lambda: harness.model(mx.array([tokens[:-1]]), cache=cache.layers),
    )
    state, sampler = drafter.create_state(), Sampler(SamplingParams(0))
    drafter.observe(state, tokens, 0, hidden_states[0])
    drafter.propose(state, DraftRequest(tokens, length, sampler, cache, None, lambda _: True))
    return mx.stack(draft_logits[tuple(tokens)])


@pytest.mark.parametrize("name", ["mtp", "dflash"])
def test_state_is_counted_in_the_memory_budget(name, load_pair):
    harness = load_pair(name)
    entry = harness.run_request(create_chat_request(support.TURNS[1])).sequence.entry
    drafter, length = harness.engine.speculator.drafter, len(entry.cache.tokens)
    state_bytes = entry.proposer_states[drafter.fingerprint].nbytes
    assert drafter.estimate_bytes(length) / 2 <= state_bytes <= drafter.estimate_bytes(length)
    assert harness.engine.cache_bytes >= entry.cache.nbytes + state_bytes
    plain = EngineHarness(harness.directory)
    assert harness.engine.weights_bytes == plain.engine.weights_bytes + drafter.weights_bytes


def test_assistant_reads_a_quantized_cache(load_pair, draft_logits):
    request = create_chat_request(support.TURNS[0], max_tokens=6)
    first_rows = []
    for kv_bits in (None, 8):
        load_pair("assistant", kv_bits=kv_bits).run_request(request)
        first_rows.append(draft_logits[min(draft_logits, key=len)][0])
    assert 0 < mx.abs(first_rows[0] - first_rows[1]).max().item() < 0.5


def edit_config(directory, **values):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize(
    ("name", "values", "expected_cause"),
    [
        ("mtp", {"text_config": support.QWEN | {"hidden_size": 128}}, "hidden_size is 128"),
        ("mtp", {"text_config": support.QWEN_MOE}, "Cannot load"),
        ("mtp", {"model_type": "other_mtp"}, "other_mtp"),
        ("dflash", {"num_target_layers": 36}, "num_hidden_layers is 36"),
        (
            "dflash",
            {"dflash_config": {"target_layer_ids": [0, 2, 9], "mask_token_id": 0}},
            "layer 9",
        ),
        ("dflash", {"dflash_config": {"target_layer_ids": [0, 2, 3]}}, "mask_token_id"),
        ("assistant", {}, "global_head_dim"),
    ],
)
def test_mismatched_drafter_is_reported_and_the_model_runs(
    name, values, expected_cause, create_pair, tmp_path
):
    target_directory, _ = create_pair("mtp")
    draft_directory = shutil.copytree(create_pair(name)[1], tmp_path / "drafter")
    edit_config(draft_directory, **values)
    result = EngineHarness(target_directory, draft_directory=draft_directory).generate(max_tokens=3)
    assert result.notices[0] == "draft_model" and expected_cause in result.events[0].text
    assert result.usage.completion_tokens == 3
