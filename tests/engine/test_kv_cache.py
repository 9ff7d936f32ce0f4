import os

import mlx.core as mx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlx_lm.models.cache import ArraysCache

from mlxchat.engine.cache.batch_cache import BatchCache
from mlxchat.engine.cache.cache_spec import ALLOCATION_STEP
from mlxchat.engine.cache.disk_cache import FILENAME, DiskCache, compute_fingerprint
from mlxchat.engine.cache.kv_cache import MAX_CHECKPOINTS, PromptCache
from mlxchat.engine.tokens import count_common_prefix
from tests.support.architectures import HYBRID_CONFIGS
from tests.support.engine import assert_logits_close

token_lists = st.lists(st.integers(65, 68), max_size=40)
# Keep this many tokens, append these, and prefill this many chunks.
edits = st.lists(st.tuples(st.integers(0, 80), token_lists, st.integers(0, 2)), max_size=4)


def create_cache(harness, tokens=()):
    cache = harness.engine.runner.cache_spec.create_cache()
    if tokens:
        compute_last_logits(harness, cache, list(tokens))
    return cache


def compute_last_logits(harness, cache, tokens):
    cache.truncate_to_prefix(tokens)
    while len(cache.tokens) < len(tokens) - 1:
        harness.engine.runner.prefill_chunk(cache, tokens)
    return harness.engine.runner.forward(cache, tokens[-1:])[-1]


def assert_equals_cold_cache(harness, cache, tokens):
    expected = harness.compute_cold_logits(tokens)[-1]
    assert_logits_close(compute_last_logits(harness, cache, tokens), expected)


@given(token_lists, token_lists)
def test_count_common_prefix(first, second):
    expected = len(os.path.commonprefix([first, second]))  # noqa: RUF071
    assert count_common_prefix(first, second) == expected


@pytest.mark.parametrize(
    "options",
    [{}, {"bits": 8}, {"bits": 4}, {"kv_bits": 8}, *({"architecture": a} for a in HYBRID_CONFIGS)],
    ids=str,
)
@settings(max_examples=12)
@given(edits)
def test_warm_cache_equals_cold_cache(load_random_model, options, steps):
    harness = load_random_model(**options)
    cache, tokens = create_cache(harness), [1]
    for kept_count, appended, chunk_count in steps:
        tokens = [*tokens[:kept_count], *appended, 2]
        cache.truncate_to_prefix(tokens)
        for _ in range(chunk_count):
            if len(cache.tokens) < len(tokens) - 1:
                harness.engine.runner.prefill_chunk(cache, tokens)
    assert_equals_cold_cache(harness, cache, [*tokens, 3])


@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
def test_comparison_detects_a_wrong_cache(load_random_model, architecture):
    harness = load_random_model(architecture)
    cache = create_cache(harness, [1, 2, 3, 4, 5])
    cache.tokens[1:4] = [7, 8, 9]
    with pytest.raises(AssertionError):
        assert_equals_cold_cache(harness, cache, [1, 7, 8, 9, 5, 6])


def test_only_new_tokens_are_prefilled(load_random_model):
    harness, tokens = load_random_model(), [1, 2, 3, 9, 9, 9]
    cache = create_cache(harness, [1, 2, 3, 4, 5])
    cache.truncate_to_prefix(tokens)
    assert len(cache.tokens) == 3
    harness.engine.runner.prefill_chunk(cache, tokens)
    assert len(cache.tokens) == 5


def test_pooled_buffers_are_released_when_the_cache_grows(load_random_model):
    harness = load_random_model()
    runner, cache = harness.engine.runner, create_cache(harness)
    mx.eval(runner.forward(cache, [1] * (ALLOCATION_STEP - 2)))
    mx.synchronize()
    runner.forward(cache, [1])
    pooled_bytes = mx.get_cache_memory()
    runner.forward(cache, [1])
    assert mx.get_cache_memory() < pooled_bytes / 10


@pytest.mark.parametrize("architecture", HYBRID_CONFIGS)
def test_untrimmable_cache_is_extended_or_restored(load_random_model, architecture):
    harness, tokens = load_random_model(architecture), [n % 200 for n in range(500)]
    cache = create_cache(harness, tokens)
    assert len(cache.checkpoints) == MAX_CHECKPOINTS
    assert cache.count_reusable([*tokens, 5]) == 500
    assert_equals_cold_cache(harness, cache, [*tokens, 5])
    assert cache.count_reusable([*tokens[:490], 5]) >= 484
    assert 150 < cache.count_reusable(tokens[:280]) < 280
    assert_equals_cold_cache(harness, cache, tokens[:280])
    assert cache.count_reusable([0, 1, 9]) == 0
    assert_equals_cold_cache(harness, cache, [0, 1, 9])


@pytest.mark.parametrize("architecture", ["qwen2", *HYBRID_CONFIGS])
def test_estimate_matches_the_real_cache(load_random_model, architecture):
    harness = load_random_model(architecture)
    cache = create_cache(harness, [1] * 250)
    estimate = harness.engine.runner.cache_spec.estimate_bytes(ALLOCATION_STEP)
    assert estimate == cache.nbytes - cache.checkpoint_bytes


def test_quantized_cache_is_smaller_and_nearly_the_same(load_random_model):
    plain, quantized, tokens = load_random_model(), load_random_model(kv_bits=8), list(range(90))
    assert create_cache(quantized, tokens).nbytes < 0.55 * create_cache(plain, tokens).nbytes
    difference = quantized.compute_cold_logits(tokens) - plain.compute_cold_logits(tokens)
    assert 0 < mx.abs(difference).mean().item() < 0.3


class TestDiskCache:
    tokens = tuple(n * 7 % 250 for n in range(300))

    @pytest.fixture(autouse=True)
    def save_cache(self, load_random_model, tmp_path):
        self.harness, self.root = load_random_model(), tmp_path / "kv"
        self.path = self.root / "chat" / FILENAME
        self.path.parent.mkdir(parents=True)
        self.cache = create_cache(self.harness, [*self.tokens, 8, 8, 8])
        self.cache.truncate_to_prefix([*self.tokens, 9])
        self.save()

    def save(self, key="chat", max_bytes=10**9, should_yield=bool):
        return DiskCache(self.root, max_bytes).save(key, self.cache, "weights", should_yield)

    def restore(self, fingerprint="weights", prompt=tokens):
        cache = create_cache(self.harness)
        DiskCache(self.root, 10**9).restore("chat", cache, fingerprint, list(prompt))
        return cache

    def test_restored_cache_equals_cold_cache(self):
        cache = self.restore()
        assert cache.tokens == list(self.tokens)
        assert_equals_cold_cache(self.harness, cache, [*self.tokens[:290], 1, 2])
        assert self.path.stat().st_mode & 0o077 == 0

    @pytest.mark.parametrize(
        "options", [{"kv_bits": 8}, *({"architecture": a} for a in HYBRID_CONFIGS)], ids=str
    )
    def test_every_kind_of_layer_is_restored(self, load_random_model, options):
        self.harness = load_random_model(**options)
        self.cache, prompt = create_cache(self.harness, self.tokens), [*self.tokens[:290], 1, 2]
        self.save()
        cache = self.restore(prompt=prompt)
        assert cache.count_reusable(prompt) >= 284
        assert_equals_cold_cache(self.harness, cache, prompt)

    def test_16_bit_values_are_unchanged(self):
        for layer in self.cache.layers:
            layer.keys, layer.values = (a.astype(mx.bfloat16) for a in (layer.keys, layer.values))
        self.save()
        values = self.restore().layers[-1].values
        assert values.dtype == mx.bfloat16
        assert mx.array_equal(values, self.cache.layers[-1].values[:, :, : len(self.tokens)])

    def test_other_weights_and_other_tokens_are_ignored(self):
        assert self.restore(fingerprint="others").tokens == []
        assert self.restore(prompt=self.tokens[::-1]).tokens == []

    @settings(max_examples=40)
    @given(st.floats(0, 0.9999), st.booleans())
    def test_corrupt_file_is_ignored(self, fraction, is_truncated):
        self.save()
        data = bytearray(self.path.read_bytes())
        offset = int(fraction**4 * len(data))  # often in the header
        data[offset] ^= 1
        self.path.write_bytes(data[:offset] if is_truncated else data)
        assert self.restore().tokens == []

    def test_interrupted_save_keeps_the_old_file(self):
        contents = self.path.read_bytes()
        self.cache.truncate_to_prefix(list(self.tokens[:280]))
        assert not self.save(should_yield=lambda: True)
        assert (list(self.path.parent.iterdir()), self.path.read_bytes()) == ([self.path], contents)

    def test_oldest_files_are_evicted_over_the_limit(self):
        max_bytes = int(self.path.stat().st_size * 2.5)
        os.utime(self.path, (0, 0))
        for key in ("second", "third"):
            (self.root / key).mkdir()
            self.save(key, max_bytes)
        assert {file.parent.name for file in self.root.glob("*/*")} == {"second", "third"}

    def test_nothing_is_written_for_a_deleted_chat(self):
        self.save("deleted")
        assert not (self.root / "deleted").exists()

    def test_fingerprint_changes_with_the_weights(self, load_random_model):
        directory = self.harness.directory
        fingerprint = compute_fingerprint(directory)
        assert fingerprint != compute_fingerprint(load_random_model(bits=4).directory)
        os.utime(directory / "model.safetensors", (1, 1))
        assert compute_fingerprint(directory) != fingerprint


def test_recurrent_state_does_not_keep_its_batch_in_memory():
    initial_bytes = mx.get_active_memory()
    caches = [PromptCache([ArraysCache(1)]) for _ in range(8)]
    for cache in caches:
        cache.layers[0][0] = mx.ones((1, 2**18))
    BatchCache(caches).split()
    del caches
    mx.synchronize()
    assert mx.get_active_memory() - initial_bytes < 4 * cache.nbytes
