"""Prefills the prompts that are likely to come, one chunk at a time."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from mlxchat.core.errors import UserError
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.cache.disk_cache import MIN_TOKENS, DiskCache
from mlxchat.engine.cache.prefix_cache import MAX_ENTRIES, PrefixCache
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.prompt_encoder import EncodedPrompt
from mlxchat.engine.speculative.speculator import Speculator


@dataclass(eq=False)
class PrefetchJob:
    request: GenerationRequest
    disk_cache: DiskCache | None
    tokens: list[int] | None = None  # encoded when it first runs, since most are superseded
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
        spare_bytes = budget_bytes - self._runner.cache_spec.estimate_bytes(len(tokens))
        if spare_bytes < 0:
            return
        key = prefetch.request.cache_key
        entry = self._prefix_cache.acquire(key, tokens, prefetch.disk_cache, spare_bytes)
        initial_length = len(entry.cache.tokens)
        if initial_length < len(tokens):
            entry.cache.add_prompt_checkpoint(len(tokens))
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
        entry.prompt_length = len(entry.cache.tokens)
        self._prefix_cache.release(entry)
