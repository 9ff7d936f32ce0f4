"""Prefills the prompts that are likely to come, one chunk at a time."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlxchat.core.errors import UserError
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.cache.disk_cache import MIN_TOKENS, DiskCache
from mlxchat.engine.cache.prefix_cache import MAX_ENTRIES, PrefixCache
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.prompt_encoder import EncodedPrompt
from mlxchat.engine.shared_prefix import predict_shared_lengths
from mlxchat.engine.speculative.speculator import Speculator
from mlxchat.engine.tokens import count_common_prefix

# A request with no key is predicted with empty tool results or an empty question at its end.
MAX_PLACEHOLDER_TOKENS = 64


@dataclass(eq=False)
class PrefetchJob:
    request: GenerationRequest
    disk_cache: DiskCache | None
    tokens: list[int] | None = None  # encoded when it first runs, since most are superseded
    shared_lengths: list[int] | None = None
    processed_tokens: int = 0


class Prefetcher:
    def __init__(
        self,
        runner: ModelRunner,
        prefix_cache: PrefixCache,
        speculator: Speculator,
        encode_prompt: Callable[[GenerationRequest], EncodedPrompt],
    ) -> None:
        self._runner, self._prefix_cache, self._encode_prompt = runner, prefix_cache, encode_prompt
        self._speculator = speculator
        self.queue: deque[PrefetchJob] = deque(maxlen=MAX_ENTRIES)

    def add(self, request: GenerationRequest, disk_cache: DiskCache | None) -> None:
        self.cancel(request.cache_key)
        self.queue.append(PrefetchJob(request, disk_cache))

    def cancel(self, cache_key: str | None) -> None:
        for prefetch in list(self.queue):
            if cache_key is not None and prefetch.request.cache_key == cache_key:
                self.queue.remove(prefetch)

    def step(self, budget_bytes: float) -> None:
        """Work on the newest prefetch."""
        prefetch = self.queue.pop()
        try:
            tokens = prefetch.tokens = (
                prefetch.tokens or self._encode_prompt(prefetch.request).tokens
            )
        except UserError:
            return  # the user is told if they send the message
        key = prefetch.request.cache_key
        spare_bytes = budget_bytes - self._prefix_cache.estimate_bytes(len(tokens))
        if spare_bytes < 0 or (key is None and self._is_superseded(tokens)):
            return
        predict = partial(self._predict_shared_lengths, prefetch, tokens)
        entry = self._prefix_cache.acquire(key, tokens, prefetch.disk_cache, spare_bytes, predict)
        initial_length = len(entry.cache.tokens)
        if initial_length < len(tokens):
            if entry.cache.needs_prefill(len(tokens)):
                self._runner.prefill_chunk(entry.cache, tokens)
            else:
                self._runner.prefill_remainder(entry.cache, tokens)
            self._speculator.observe(entry, tokens)
            self.queue.append(prefetch)
            prefetch.processed_tokens += len(entry.cache.tokens) - initial_length
            # A few typed words are not worth rewriting the file.
            entry.is_dirty |= prefetch.processed_tokens >= MIN_TOKENS and bool(entry.disk_cache)
        elif self._speculator.catch_up(entry, tokens):
            self.queue.append(prefetch)
        # A request still continues this entry if it departs from what was only predicted.
        entry.prompt_length = min(entry.prompt_length or len(tokens), len(entry.cache.tokens))
        self._prefix_cache.free_memory(spare_bytes, [entry])
        self._prefix_cache.release(entry)

    def _predict_shared_lengths(self, prefetch: PrefetchJob, tokens: list[int]) -> list[int]:
        if prefetch.shared_lengths is None:
            request = prefetch.request
            prefetch.shared_lengths = predict_shared_lengths(self._encode_prompt, request, tokens)
        return prefetch.shared_lengths

    def _is_superseded(self, tokens: list[int]) -> bool:
        """Whether the request that a prefetch with no key predicts has already run."""
        return any(
            entry.key is None
            and entry.prompt_length > len(tokens)
            and count_common_prefix(entry.cache.tokens, tokens)
            >= max(len(tokens) - MAX_PLACEHOLDER_TOKENS, len(tokens) * 3 // 4)
            for entry in self._prefix_cache.entries
        )
