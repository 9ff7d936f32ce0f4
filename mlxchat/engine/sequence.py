"""The state of one request."""

import time
from collections.abc import Hashable, Iterable
from typing import Protocol

import mlx.core as mx

from mlxchat.core.chat import Notice, Usage
from mlxchat.core.errors import UserError
from mlxchat.core.events import Event, Progress, ReplyFinished, Stage
from mlxchat.core.request import GenerationRequest
from mlxchat.engine.answer_prober import AnswerProber
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.cache.prefix_cache import CacheEntry
from mlxchat.engine.logprobs import LogprobReporter
from mlxchat.engine.output_processor import OutputProcessor
from mlxchat.engine.sampler import Sample, Sampler
from mlxchat.engine.speculative.proposer import ReplyCorpus
from mlxchat.generation.early_exit import EARLY_EXIT

MIN_REPORTED_TOKENS = 128


class LogitsProcessor(Protocol):
    """A constraint on a sequence's tokens.

    It runs only when a sampled token is not allowed, so passes still overlap and drafts work.
    """

    def try_token(self, token: int) -> bool:
        """Advance past `token` and return True, or return False and keep the state."""

    def process_logits(self, logits: mx.array) -> mx.array:
        """`logits`, with every token that is not allowed set to negative infinity."""


class Sequence:
    entry: CacheEntry  # set while the sequence is running

    def __init__(
        self,
        request_id: Hashable,
        request: GenerationRequest,
        prompt_tokens: list[int],
        sampler: Sampler,
        output: OutputProcessor,
        disk_cache: DiskCache | None,
        arrival_time: float,
    ) -> None:
        self.request_id, self.request, self.disk_cache = request_id, request, disk_cache
        self.sampler, self.output = sampler, output
        self.logits_processor: LogitsProcessor | None = None
        self.logprob_reporter: LogprobReporter | None = None
        self.prober: AnswerProber | None = None
        self.deferred_token: int | None = None  # sampled, but not appended until a probe has run
        self.error: Exception | None = None
        self.history: ReplyCorpus | None = None
        self.is_cache_released = False  # its cache is then discarded when it stops running
        self.prompt_length = len(prompt_tokens)
        self.tokens = prompt_tokens + output.check_limits()
        self.pending_sample: Sample | None = None  # of the next token, from a pass in flight
        self.cached_tokens = 0
        self.sampled_tokens = self.resampled_tokens = 0
        self.accepted_draft_tokens = self.rejected_draft_tokens = 0
        self._arrival_time, self._first_token_time = arrival_time, 0.0

    @property
    def is_finished(self) -> bool:
        return self.output.finish_reason is not None or self.error is not None

    @property
    def uncomputed_tokens(self) -> int:
        """Tokens that a pass must process before the next one can be sampled."""
        return len(self.tokens) - len(self.entry.cache.tokens)

    @property
    def needs_prefill(self) -> bool:
        return self.entry.cache.needs_prefill(len(self.tokens))

    def accept_sample(self, sample: Sample, draft: list[int]) -> None:
        """Append the sample's tokens, up to the first that differs from `draft`."""
        accepted_count = 0
        for row, drafted in enumerate([*draft, None]):
            try:
                token = self._resolve_token(sample, row)
            except UserError as error:
                self.error = error
                return
            self._first_token_time = self._first_token_time or time.perf_counter()
            if self._should_probe(token):
                self.deferred_token = token
                break
            if self.append_token(token) != [drafted] or self.is_finished:
                break
            accepted_count += 1
        self.accepted_draft_tokens += accepted_count
        self.rejected_draft_tokens += len(draft) - accepted_count

    def append_token(self, token: int) -> list[int]:
        try:
            new_tokens = self.output.add_token(token)
        except Exception as error:  # a detokenizer or parser failure must not end the whole batch
            self.error = error
            return []
        self.tokens += new_tokens
        return new_tokens

    def end_reasoning(self, notice: Notice, final_tokens: Iterable[int] = ()) -> None:
        """Close the reasoning, after adding `final_tokens` to it."""
        length = len(self.tokens)
        for token in final_tokens:
            if self.output.is_reasoning and not self.is_finished:
                self.append_token(token)
        self.output.end_reasoning(notice)
        if not self.is_finished:
            self.tokens += self.output.check_limits()
        if len(self.tokens) > length:
            self.pending_sample = None

    def run_due_probe(self) -> None:
        """Probe in place of the deferred token, then exit early or append that token."""
        token, self.deferred_token = self.deferred_token, None
        if not self.prober or token is None:
            return
        cache = self.entry.cache
        preview_events = self.prober.probe(cache, self.tokens, token)
        cache.truncate_to_prefix([*self.tokens, token])
        if self.prober.policy.should_exit:
            self.accept_preview()
            return
        self.output.events += preview_events
        self.append_token(token)

    def accept_preview(self) -> None:
        if self.prober and (tokens := self.prober.encode_preview()):
            self.end_reasoning(EARLY_EXIT, tokens)

    def report_prefill(self) -> None:
        """Not for the short replay that follows a rollback in mid-reply."""
        if self.sampled_tokens and self.uncomputed_tokens < MIN_REPORTED_TOKENS:
            return
        progress = Progress(
            "Reading", len(self.entry.cache.tokens), len(self.tokens), Stage.PREFILL
        )
        self.output.events.append(progress)

    def drain_events(self) -> list[Event | Exception]:
        if self.prober:
            self.prober.observe_events(self.output.events)
            if self.output.finish_reason:
                self.output.events += self.prober.finish_reply()
        events: list[Event | Exception] = [*self.output.events]
        self.output.events.clear()
        if self.error:
            events.append(self.error)
        elif self.output.finish_reason:
            usage = self._get_usage()
            events.append(ReplyFinished(self.output.finish_reason, usage, self.output.stop_string))
        return events

    def _should_probe(self, token: int) -> bool:
        if not self.prober or not self.output.is_reasoning:
            return False
        elapsed_seconds = time.perf_counter() - self._first_token_time
        return self.prober.should_probe(token, self.output.completion_tokens, elapsed_seconds)

    def _resolve_token(self, sample: Sample, row: int) -> int:
        token = self.sampler.resolve_token(sample, row)
        if self.logits_processor and not self.logits_processor.try_token(token):
            logits = self.logits_processor.process_logits(sample.logits[row : row + 1])
            constrained = self.sampler.sample(logits, sample.position + row, stream=1)
            token = self.sampler.resolve_token(constrained, 0)
            self.logits_processor.try_token(token)
        if reporter := self.logprob_reporter:
            self.output.events.append(reporter.describe_token(sample.logits[row], token))
        self.sampled_tokens += 1
        self.resampled_tokens += token != sample.rows[row][0]
        return token

    def _get_usage(self) -> Usage:
        now, count = time.perf_counter(), self.output.completion_tokens
        first_token_time = self._first_token_time or now
        return Usage(
            prompt_tokens=self.prompt_length,
            cached_tokens=min(self.cached_tokens, self.prompt_length),
            completion_tokens=count,
            reasoning_tokens=self.output.reasoning_tokens,
            accepted_prediction_tokens=self.accepted_draft_tokens,
            rejected_prediction_tokens=self.rejected_draft_tokens,
            first_token_s=first_token_time - self._arrival_time,
            tokens_per_s=(count - 1) / (now - first_token_time) if self.sampled_tokens > 1 else 0.0,
        )
