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
from mlxchat.engine.chunk_size import ChunkSizer
from mlxchat.engine.layer_capture import capture_hidden_states

# A rollback point copies the sliding windows, and a rollback replays the tokens since the last.
ROLLBACK_INTERVAL = 64
LAYERS_PER_SUBMISSION = 2  # about what Metal puts in one command buffer anyway


class _SubmittingLayers(list[Any]):
    """Cache layers that submit a pass to the device in parts, as the model iterates over them."""

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self)):
            if index % LAYERS_PER_SUBMISSION == 1:
                mx.async_eval(self[index - 1].state)
            yield self[index]


class ModelRunner:
    """`forward` and `forward_batch` return logits that are not evaluated yet."""

    def __init__(self, model: Module, kv_bits: int | None = None) -> None:
        self.model, self.cache_spec = model, CacheSpec(model, kv_bits)
        self.chunk_sizer = ChunkSizer()
        self.capture_layers: tuple[int, ...] = ()  # each pass queues their outputs on its caches
        self._batch: BatchCache | None = None

    @property
    def batch_bytes(self) -> int:
        return sum(layer.nbytes for layer in self._batch.layers) if self._batch else 0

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
        self, cache: PromptCache, tokens: list[int] | mx.array, is_device_idle: bool = False
    ) -> mx.array:
        """The logits after each token. The caller appends an array's ids to `cache.tokens`.

        With `is_device_idle`, the first layers run while the host builds the graph of the rest.
        """
        self.detach(cache)
        cache.next_logits = None
        if isinstance(tokens, mx.array) and cache.count_since_restore_point() >= ROLLBACK_INTERVAL:
            cache.set_rollback_point(cache.layers)
        _release_outgrown_buffers(len(cache.tokens), len(tokens))
        layers = _SubmittingLayers(cache.layers) if is_device_idle else cache.layers
        logits = self._run_model([cache], mx.array(tokens)[None], layers)[0]
        if isinstance(tokens, list):
            cache.tokens += tokens
        return logits

    def forward_batch(self, caches: list[PromptCache], tokens: mx.array) -> list[mx.array]:
        """One row of logits for each cache. The caller appends the ids to each `cache.tokens`."""
        if len(caches) == 1 or not self.cache_spec.supports_batching:
            return [self.forward(cache, tokens[row : row + 1]) for row, cache in enumerate(caches)]
        if not self._batch or self._batch.members != caches:
            self._split_batch()
            self._batch = BatchCache(caches)
        for row, cache in enumerate(caches):
            cache.next_logits = None
            if cache.count_since_restore_point() >= ROLLBACK_INTERVAL:
                self._batch.set_rollback_point(row)
        _release_outgrown_buffers(max(len(cache.tokens) for cache in caches), 1)
        return list(self._run_model(caches, tokens[:, None], self._batch.layers))

    def _run_model(
        self, caches: list[PromptCache], tokens: mx.array, layers: list[Any]
    ) -> mx.array:
        run_pass: Callable[[], mx.array] = partial(self.model, tokens, cache=layers)
        if not self.capture_layers:
            return run_pass()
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
