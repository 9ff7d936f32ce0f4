"""Decides which sequences run, under one memory budget for all KV caches."""

import math
from collections.abc import Callable, Hashable
from functools import partial

from mlxchat.core.events import Progress, Stage
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.cache.prefix_cache import CacheEntry, PrefixCache
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.sequence import Sequence
from mlxchat.engine.tokens import count_common_prefix

MAX_RUNNING = 16
# Reserving each reply's maximum length would rule out batches on a small Mac. A sequence is
# admitted with this much space to grow, and the newest is preempted if they outgrow the budget.
RESERVED_TOKENS = 1024
QUEUED = Progress("Waiting for other replies to finish", stage=Stage.QUEUED)


class Scheduler:
    def __init__(
        self,
        runner: ModelRunner,
        prefix_cache: PrefixCache,
        predict_shared_lengths: Callable[[GenerationRequest, list[int]], list[int]],
    ) -> None:
        self._predict_shared_lengths = predict_shared_lengths
        self._runner, self._prefix_cache = runner, prefix_cache
        self.budget_bytes: float = math.inf
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []  # oldest first
        self._notified: set[Sequence] = set()
        # A proposer's state may outgrow its estimate, so a preempted sequence would be admitted
        # and preempted forever unless another had to end first.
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
        """A sequence to prefill for one chunk, if any, and the sequences to decode otherwise."""
        self._preempt()
        self._admit()
        spare_bytes = self.budget_bytes - self._estimate_bytes(self.running)
        self._prefix_cache.free_memory(spare_bytes, [s.entry for s in self.running])
        prefilling = [s for s in self.running if s.needs_prefill]
        decoding = [s for s in self.running if s not in prefilling]
        # A first token needs a pass of its own, after which the sequence joins the batch.
        if starting := [s for s in decoding if not s.sampled_tokens]:
            return None, starting[:1]
        if prefilling and (self._decode_credit <= 0 or not decoding):
            return min(prefilling, key=lambda s: s.uncomputed_tokens), decoding
        return None, decoding

    def get_cache_entries(self) -> list[CacheEntry]:
        return [*self._prefix_cache.entries, *(sequence.entry for sequence in self.running)]

    def share_prefix(self, sequence: Sequence) -> bool:
        """Copy a longer prefix of its tokens from another cache, if there is one."""
        entry, tokens = sequence.entry, sequence.tokens
        if not (source := entry.find_source(self.get_cache_entries(), tokens)):
            return False
        gain = source.cache.count_reusable(tokens) - len(entry.cache.tokens)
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
                partial(self._predict_shared_lengths, sequence.request, sequence.tokens),
            )
            sequence.entry.prompt_length = len(sequence.tokens)
            self.running.append(sequence)
            if not sequence.sampled_tokens:
                sequence.cached_tokens = len(sequence.entry.cache.tokens)
            self.share_prefix(sequence)
            self._record_divergences(sequence)
            sequence.report_prefill()
        for sequence in set(self.waiting) - self._notified:
            sequence.output.events.append(QUEUED)
            self._notified.add(sequence)

    def _record_divergences(self, sequence: Sequence) -> None:
        """Whichever of two running prompts is read first leaves a checkpoint for the other."""
        for other in self.running:
            if sequence.entry.can_share_with(other.entry):
                shared_length = count_common_prefix(sequence.tokens, other.tokens)
                for member in (sequence, other):
                    member.entry.record_divergence(shared_length, member.prompt_length)

    def _preempt(self) -> None:
        """A preempted sequence resumes with the same tokens, since noise is keyed by position."""
        while len(self.running) > 1 and self._estimate_bytes(self.running) > self.budget_bytes:
            sequence = self.running[-1]
            self.remove(sequence)
            del sequence.entry
            self.waiting.insert(0, sequence)
            self._is_admission_paused = True

    def _estimate_bytes(self, sequences: list[Sequence], reserved_tokens: int = 0) -> int:
        lengths = [
            len(s.tokens) + min(reserved_tokens, s.output.remaining_tokens) for s in sequences
        ]
        total_bytes = sum(
            self._prefix_cache.estimate_bytes(length, s.entry if s in self.running else None)
            for s, length in zip(sequences, lengths, strict=True)
        )
        spec = self._runner.cache_spec
        if spec.supports_batching and len(lengths) > 1:  # padded to the longest sequence
            longest_bytes = spec.estimate_bytes(max(lengths))
            total_bytes += sum(longest_bytes - spec.estimate_bytes(length) for length in lengths)
        return total_bytes
