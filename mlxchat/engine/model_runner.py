"""Runs the model's passes: prefill chunks, draft verification and batched decoding."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxchat.engine.cache.batch_cache import BatchCache
from mlxchat.engine.cache.cache_spec import ALLOCATION_STEP, CacheSpec
from mlxchat.engine.cache.kv_cache import PromptCache
from mlxchat.engine.cache.rewind import PassRecorder
from mlxchat.engine.chunk_size import ChunkSizer
from mlxchat.engine.compiled.pass_selector import PassSelector
from mlxchat.engine.layer_capture import capture_hidden_states, get_language_model

# In a batch, or with layers that cannot be rewound, a rollback replays from a rollback point.
ROLLBACK_INTERVAL = 64
LAYERS_PER_SUBMISSION = 2  # about what Metal puts in one command buffer anyway
# Metal's attention for up to 8 rows is fused only if the rows times the query heads of one key
# head are at most 32, or there are at least 128 keys. Unfused, it rounds its scores to 16 bits,
# which Qwen2's large keys tolerate badly.
_SHORT_PASS_ROWS, _MAX_GROUPED_ROWS, _MIN_SPLIT_KEYS = 8, 32, 128


class _SubmittingLayers(list[Any]):
    """Cache layers that submit a pass to the device in parts, as the model iterates over them."""

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self)):
            if index % LAYERS_PER_SUBMISSION == 1:
                mx.async_eval(self[index - 1].state)
            yield self[index]


class ModelRunner:
    """`forward` and `forward_batch` return logits that are not evaluated yet."""

    def __init__(
        self, model: Module, kv_bits: int | None = None, should_compile: bool = False
    ) -> None:
        self.model, self.cache_spec = model, CacheSpec(model, kv_bits)
        self.chunk_sizer = ChunkSizer()
        # On the CPU, BLAS takes every core, and a host that works meanwhile only slows it.
        self.submits_in_parts = mx.default_device() != mx.cpu
        self.capture_layers: tuple[int, ...] = ()  # each pass queues their outputs on its caches
        self.pass_selector = PassSelector(model, self.cache_spec, should_compile)
        self._pass_recorder = PassRecorder(model, self.cache_spec.create_cache().layers)
        self._batch: BatchCache | None = None
        args = getattr(get_language_model(model), "args", None)
        head_count = getattr(args, "num_attention_heads", 1)
        group_size = head_count // (getattr(args, "num_key_value_heads", None) or head_count)
        self._max_grouped_rows = max(_MAX_GROUPED_ROWS // group_size, 1)

    @property
    def needs_replay(self) -> bool:
        """Whether the accepted part of a rejected draft takes a second pass."""
        return not self._pass_recorder.is_supported

    @property
    def batch_bytes(self) -> int:
        return sum(layer.nbytes for layer in self._batch.layers) if self._batch else 0

    def limit_row_count(self, cache: PromptCache, row_count: int) -> int:
        """The most of `row_count` rows that one pass can add with fused attention on Metal."""
        if row_count <= _SHORT_PASS_ROWS and len(cache.tokens) + row_count < _MIN_SPLIT_KEYS:
            return min(row_count, self._max_grouped_rows)
        return row_count

    def detach(self, cache: PromptCache) -> None:
        """Give `cache` its own layers again, if it is part of a batch."""
        if self._batch and cache in self._batch.members:
            self._split_batch()

    def prefill_chunk(
        self,
        cache: PromptCache,
        tokens: list[int],
        prompt_length: int | None = None,
        is_exclusive: bool = False,
    ) -> None:
        """Process the next chunk of `tokens`, never the last token.

        Tokens after `prompt_length` replay a reply. They get no checkpoint, since the next prompt
        omits the reasoning, and only the last checkpoint is saved to disk.
        """
        start, prompt_length = len(cache.tokens), prompt_length or len(tokens)
        size = self.chunk_sizer.select_size(start, is_exclusive)
        chunk = tokens[start : min(start + size, cache.get_chunk_limit(prompt_length, len(tokens)))]
        start_time = time.perf_counter()
        self.forward(cache, chunk)
        cache.compact_layers()
        mx.eval([layer.state for layer in cache.layers])
        self.chunk_sizer.record(len(chunk), time.perf_counter() - start_time)
        cache.add_prompt_checkpoint(prompt_length)

    def prefill_remainder(self, cache: PromptCache, tokens: list[int]) -> None:
        """Process the rest of `tokens` and keep the last logits, so that no pass is left."""
        logits = self.forward(cache, tokens[len(cache.tokens) :])
        cache.next_logits = mx.contiguous(logits[-1:])
        cache.compact_layers()
        mx.eval(cache.next_logits, [layer.state for layer in cache.layers])

    def forward(
        self,
        cache: PromptCache,
        tokens: list[int] | mx.array,
        is_device_idle: bool = False,
        has_draft: bool = False,
    ) -> mx.array:
        """The logits after each token. The caller appends an array's ids to `cache.tokens`.

        With `is_device_idle`, the first layers run while the host builds the graph of the rest.
        A pass that `has_draft`, or whose ids are an array, can be rolled back.
        """
        if (row_count := self.limit_row_count(cache, len(tokens))) < len(tokens):
            parts = tokens[:row_count], tokens[row_count:]
            return mx.concatenate([self.forward(cache, part, is_device_idle) for part in parts])
        self.detach(cache)
        cache.next_logits = None
        cache.discard_pass_record()
        _release_outgrown_buffers(len(cache.tokens), row_count)
        should_submit = is_device_idle and self.submits_in_parts
        layers = _SubmittingLayers(cache.layers) if should_submit else cache.layers
        run_pass = partial(self._run_model, [cache], mx.array(tokens)[None], layers)
        may_roll_back = cache.needs_checkpoints and (has_draft or isinstance(tokens, mx.array))
        if may_roll_back and not self.needs_replay:
            logits, cache.rollback_point = self._pass_recorder.record_pass(
                cache.layers, len(cache.tokens), row_count, run_pass
            )
        else:
            if may_roll_back and (
                has_draft or cache.count_since_restore_point() >= ROLLBACK_INTERVAL
            ):
                cache.set_rollback_point(cache.layers)
            logits = run_pass()
        if isinstance(tokens, list):
            cache.tokens += tokens
        return logits[0]

    def forward_batch(self, caches: list[PromptCache], tokens: mx.array) -> list[mx.array]:
        """One row of logits for each cache. The caller appends the ids to each `cache.tokens`."""
        if len(caches) == 1 or not self.cache_spec.supports_batching:
            return [self.forward(cache, tokens[row : row + 1]) for row, cache in enumerate(caches)]
        if not self._batch or self._batch.members != caches:
            self._split_batch()
            self._batch = BatchCache(caches)
        for row, cache in enumerate(caches):
            cache.next_logits = None
            cache.discard_pass_record()
            if cache.count_since_restore_point() >= ROLLBACK_INTERVAL:
                self._batch.set_rollback_point(row)
        _release_outgrown_buffers(max(len(cache.tokens) for cache in caches), 1)
        return list(self._run_model(caches, tokens[:, None], self._batch.layers))

    def _run_model(
        self, caches: list[PromptCache], tokens: mx.array, layers: list[Any]
    ) -> mx.array:
        run_pass: Callable[[], mx.array] = partial(self.model, tokens, cache=layers)
        if not self.capture_layers:
            if len(caches) > 1:
                return run_pass()
            logits = self.pass_selector.run_compiled(tokens, layers, len(caches[0].tokens))
            return run_pass() if logits is None else logits
        logits, hidden_states = capture_hidden_states(self.model, self.capture_layers, run_pass)
        for row, cache in enumerate(caches):
            cache.hidden_states.append(hidden_states[row])
        return logits

    def _split_batch(self) -> None:
        if self._batch:
            self._batch.split()
            self._batch = None


def _release_outgrown_buffers(length: int, new_token_count: int) -> None:
    """MLX pools freed buffers by size, and a cache that grows never needs those sizes again."""
    if length % ALLOCATION_STEP + new_token_count >= ALLOCATION_STEP:
        mx.clear_cache()
