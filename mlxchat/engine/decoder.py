"""One decoding step: a batch when several sequences run, a verified draft when one does."""

import time

import mlx.core as mx

from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.sampler import Sample
from mlxchat.engine.sequence import Sequence
from mlxchat.engine.speculative.cost_model import DRAFT_LENGTHS
from mlxchat.engine.speculative.speculator import OBSERVATION_INTERVAL, Speculator

# An overlapped pass is wasted when its input token is resampled.
MAX_RESAMPLED_SHARE = 0.03


class Decoder:
    def __init__(self, runner: ModelRunner, speculator: Speculator) -> None:
        self._runner, self._speculator = runner, speculator
        self._previous_step_end = 0.0

    def step(self, sequences: list[Sequence]) -> None:
        """Sample at least one token for each sequence."""
        first = sequences[0]
        was_pending, initial_count = first.pending_sample is not None, first.sampled_tokens
        start_time = self._previous_step_end if was_pending else time.perf_counter()
        can_draft = len(sequences) == 1 and initial_count > 0 and first.uncomputed_tokens <= 1
        draft = self._select_draft(first) if can_draft else None
        # A draft starts from the last token, so a pending pass is finished with none behind it.
        overlaps = draft is None and all(map(_should_overlap, sequences))
        draft, initial_length = draft or [], len(first.tokens)

        self._launch([s for s in sequences if not s.pending_sample], draft)
        samples = [s.pending_sample for s in sequences if s.pending_sample]
        if overlaps:
            self._launch_batch(
                sequences, mx.concatenate([sample.tokens for sample in samples]), True
            )
        if len(sequences) == 1:
            self._speculator.catch_up(first.entry, first.tokens, is_idle=False)
        for sequence, sample in zip(sequences, samples, strict=True):
            self._accept(sequence, sample, draft, overlaps)
            if not sequence.is_finished:
                self._speculator.observe(sequence.entry, sequence.tokens, OBSERVATION_INTERVAL)

        seconds = time.perf_counter() - start_time
        self._runner.pass_selector.run_due_trial()
        self._previous_step_end = time.perf_counter()
        if can_draft and was_pending == overlaps:  # any other step spans more or less than a pass
            new_tokens = first.tokens[initial_length:][: first.sampled_tokens - initial_count]
            self._speculator.policy.record_pass(len(draft), seconds, new_tokens)

    def _synchronize_cache(self, sequence: Sequence) -> None:
        """Discard whatever the cache holds that the sequence does not."""
        cache, tokens = sequence.entry.cache, sequence.tokens
        if sequence.deferred_token is not None:  # a probe continues from the last token
            tokens = [*tokens, sequence.deferred_token]
        if cache.count_reusable(tokens) < len(cache.tokens):
            self._runner.detach(cache)
            cache.truncate_to_prefix(tokens)

    def _select_draft(self, sequence: Sequence) -> list[int] | None:
        max_length = min(sequence.output.remaining_tokens - 1, DRAFT_LENGTHS[-1])
        draft = self._speculator.select_draft(sequence, max_length) if max_length > 0 else None
        if not draft:
            return draft
        return draft[: self._runner.limit_row_count(sequence.entry.cache, len(draft) + 1) - 1]

    def _launch(self, sequences: list[Sequence], draft: list[int]) -> None:
        """Start the passes whose input tokens are known."""
        batch = [s for s in sequences if s.uncomputed_tokens == 1 and not draft]
        for sequence in (s for s in sequences if s not in batch):
            cache = sequence.entry.cache
            if cache.next_logits is not None and not sequence.uncomputed_tokens:
                _start_sampling([sequence], [cache.next_logits])
                cache.next_logits = None
                continue
            tokens = sequence.tokens[len(cache.tokens) :] + draft
            logits = self._runner.forward(cache, tokens, is_device_idle=True, has_draft=bool(draft))
            _start_sampling([sequence], [logits[-len(draft) - 1 :]], draft=draft)
        if batch:
            self._launch_batch(batch, mx.array([s.tokens[-1] for s in batch], mx.uint32), False)
            for sequence in batch:
                sequence.entry.cache.tokens.append(sequence.tokens[-1])

    def _launch_batch(
        self, sequences: list[Sequence], tokens: mx.array, is_lookahead: bool
    ) -> None:
        """With `is_lookahead`, `tokens` are still being computed, so the device never idles."""
        logits = self._runner.forward_batch([s.entry.cache for s in sequences], tokens)
        _start_sampling(sequences, logits, is_lookahead)

    def _accept(self, sequence: Sequence, sample: Sample, draft: list[int], overlaps: bool) -> None:
        length = len(sequence.tokens)
        sequence.accept_sample(sample, draft)
        if overlaps:
            input_token, _ = sample.rows[0]
            sequence.entry.cache.tokens.append(input_token)
            if sequence.tokens[length:] == [input_token]:
                return
        sequence.pending_sample = None
        if (overlaps or draft) and not sequence.is_finished:
            self._synchronize_cache(sequence)


def _start_sampling(
    sequences: list[Sequence],
    logits: list[mx.array],
    is_lookahead: bool = False,
    draft: list[int] | None = None,
) -> None:
    arrays = []
    for sequence, rows in zip(sequences, logits, strict=True):
        sampler, previous = sequence.sampler, sequence.pending_sample
        pending_tokens = previous.tokens if previous and is_lookahead else None
        adjusted = sampler.adjust_logits(rows, sequence.tokens, pending_tokens, draft or ())
        sample = sampler.sample(adjusted, len(sequence.tokens) + is_lookahead)
        sequence.pending_sample = sample
        arrays += [sample.tokens, sample.accepted]
    mx.async_eval(arrays)


def _should_overlap(sequence: Sequence) -> bool:
    """Never before the first token, which must not wait for a second pass to be queued."""
    is_predictable = sequence.resampled_tokens <= 1 + MAX_RESAMPLED_SHARE * sequence.sampled_tokens
    return is_predictable and sequence.sampled_tokens > 0 and sequence.output.remaining_tokens > 1
