"""Decides which sequences run, under one memory budget for all KV caches."""

import math
from collections.abc import Hashable

from mlxchat.core.events import Progress, Stage
from mlxchat.engine.cache.cache_spec import ALLOCATION_STEP
from mlxchat.engine.cache.prefix_cache import CacheEntry, PrefixCache
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.sequence import Sequence

MAX_RUNNING = 16
# Reserving each reply's maximum length would rule out batches on a small Mac. A sequence is
# admitted with this much space to grow, and the newest is preempted if they outgrow the budget.
RESERVED_TOKENS = 1024
MIN_SHARED_TOKENS = 8  # copying a shorter prefix from another cache saves nothing
QUEUED = Progress("Waiting for other replies to finish", stage=Stage.QUEUED)


class Scheduler:
    def __init__(self, runner: ModelRunner, prefix_cache: PrefixCache) -> None:
        self._runner, self._prefix_cache = runner, prefix_cache
        self.budget_bytes: float = math.inf
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []  # oldest first
        self._notified: set[Sequence] = set()
        # Admission cannot count the checkpoints and proposer states that a sequence will create, so
        # a preempted one would be admitted and preempted forever unless another had to end first.
        self._is_admission_paused = False
        self._decode_credit = 0.0  # seconds

    def get_sequence(self, request_id: Hashable) -> Sequence | None:
        return next((s for s in self.waiting + self.running if s.request_id == request_id), None)

    def remove(self, sequence: Sequence) -> None:
        self._notified.discard(sequence)
        if sequence in self.waiting:
            self.waiting.remove(sequence)
            return
        self.running.remove(sequence)
        self._is_admission_paused = False
        sequence.pending_sample, entry = None, sequence.entry
        self._runner.detach(entry.cache)
        entry.cache.rollback_point = None
        entry.is_dirty = entry.disk_cache is not None
        if not sequence.is_cache_released:
            self._prefix_cache.release(entry)

    def schedule(self) -> tuple[Sequence | None, list[Sequence]]:
        """Either a sequence to prefill for one chunk, or the sequences to decode for one step."""
        self._preempt()
        self._admit()
        self._prefix_cache.evict_to(self.budget_bytes - self._estimate_bytes(self.running))
        prefilling = [s for s in self.running if s.needs_prefill]
        decoding = [s for s in self.running if s not in prefilling]
        # A first token needs a pass of its own, after which the sequence joins the batch.
        if starting := [s for s in decoding if not s.sampled_tokens]:
            return None, starting[:1]
        if prefilling and (self._decode_credit <= 0 or not decoding):
            return min(prefilling, key=lambda s: s.uncomputed_tokens), []
        return None, decoding

    def get_cache_entries(self) -> list[CacheEntry]:
        return [*self._prefix_cache.entries, *(sequence.entry for sequence in self.running)]

    def share_prefix(self, sequence: Sequence) -> bool:
        """Copy a longer prefix of its tokens from another cache, if there is one."""
        entry, tokens = sequence.entry, sequence.tokens
        sources = [other for other in self.get_cache_entries() if entry.can_share_with(other)]
        source = max(sources, key=lambda other: other.cache.count_reusable(tokens), default=entry)
        gain = source.cache.count_reusable(tokens) - len(entry.cache.tokens)
        if gain < MIN_SHARED_TOKENS:
            return False
        self._runner.detach(source.cache)
        self._runner.detach(entry.cache)
        entry.copy_prefix(source, tokens)
        sequence.cached_tokens += 0 if sequence.sampled_tokens else gain
        return True

    def record_prefill(self, sequence: Sequence, seconds: float) -> None:
        """An unfinished prompt gets half of the time, and the decoding sequences the other half."""
        self._decode_credit = seconds if sequence.needs_prefill else 0.0

    def record_decode(self, seconds: float) -> None:
        self._decode_credit -= seconds

    def _admit(self) -> None:
        while self.waiting and len(self.running) < MAX_RUNNING and not self._is_admission_paused:
            sequences = [*self.running, self.waiting[0]]
            required_bytes = self._estimate_bytes(sequences, RESERVED_TOKENS)
            if self.running and required_bytes > self.budget_bytes:
                break
            sequence = self.waiting.pop(0)
            self._notified.discard(sequence)
            sequence.entry = self._prefix_cache.acquire(
                sequence.request.cache_key,
                sequence.tokens,
                sequence.disk_cache,
                self.budget_bytes - self._estimate_bytes(sequences),
            )
            self.running.append(sequence)
            if not sequence.sampled_tokens:
                sequence.cached_tokens = len(sequence.entry.cache.tokens)
            sequence.entry.cache.add_prompt_checkpoint(sequence.prompt_length)
            self.share_prefix(sequence)
            sequence.report_prefill()
        for sequence in set(self.waiting) - self._notified:
            sequence.output.events.append(QUEUED)
            self._notified.add(sequence)

    def _preempt(self) -> None:
        """A preempted sequence resumes with the same tokens, since noise is keyed by position."""
        if self._estimate_bytes(self.running) <= self.budget_bytes:
            return
        for sequence in self.running:
            del sequence.entry.cache.checkpoints[:-1]
        while len(self.running) > 1 and self._estimate_bytes(self.running) > self.budget_bytes:
            sequence = self.running[-1]
            self.remove(sequence)
            del sequence.entry
            self.waiting.insert(0, sequence)
            self._is_admission_paused = True

    def _estimate_bytes(self, sequences: list[Sequence], reserved_tokens: int = 0) -> int:
        spec = self._runner.cache_spec
        lengths = [
            len(s.tokens) + min(reserved_tokens, s.output.remaining_tokens) + ALLOCATION_STEP
            for s in sequences
        ]
        if spec.supports_batching and lengths:
            lengths = [max(lengths)] * len(lengths)  # a batch is padded to its longest sequence
        checkpoint_bytes = sum(s.entry.cache.checkpoint_bytes for s in self.running)
        proposer_bytes = sum(s.entry.proposer_bytes for s in self.running)
        return sum(map(spec.estimate_bytes, lengths)) + checkpoint_bytes + proposer_bytes
