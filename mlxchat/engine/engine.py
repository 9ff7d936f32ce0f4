"""The inference engine for one model. One thread must own every engine of a process."""

import gc
import math
import string
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlx.core as mx

from mlxchat.core.chat import Notice
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.events import Event
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import AssistantPrefix, GenerationRequest
from mlxchat.engine.answer_prober import ProberFactory
from mlxchat.engine.cache.disk_cache import DiskCache, compute_fingerprint
from mlxchat.engine.cache.prefix_cache import PrefixCache
from mlxchat.engine.decoder import Decoder
from mlxchat.engine.logits_adjuster import LogitsAdjuster
from mlxchat.engine.logprobs import LogprobReporter
from mlxchat.engine.memory import count_bytes, wired_memory
from mlxchat.engine.model_loader import load_model
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.output_processor import OutputProcessor
from mlxchat.engine.prefetcher import Prefetcher
from mlxchat.engine.prompt_encoder import EncodedPrompt, PromptEncoder
from mlxchat.engine.raw_prompt import encode_raw_prompt
from mlxchat.engine.sampler import Sampler
from mlxchat.engine.scheduler import Scheduler
from mlxchat.engine.sequence import Sequence
from mlxchat.engine.shared_prefix import predict_shared_lengths
from mlxchat.engine.speculative.drafter import Drafter
from mlxchat.engine.speculative.drafters import load_drafter
from mlxchat.engine.speculative.proposer import ReplyCorpus
from mlxchat.engine.speculative.speculator import Speculator
from mlxchat.engine.speculative.target import Target
from mlxchat.generation.generation_config import read_generation_config
from mlxchat.generation.stopping import ANSWER_NOW
from mlxchat.models.validation import holds_trained_drafter
from mlxchat.utils.formatting import format_bytes

if TYPE_CHECKING:
    from mlxchat.engine.grammar import GrammarCompiler


class Engine:
    def __init__(
        self,
        model_directory: Path,
        context_length: int,
        cache_budget_bytes: int | None = None,
        kv_bits: int | None = None,
        draft_directory: Path | None = None,
        is_drafter_optional: bool = False,
        should_compile: bool = True,
    ) -> None:
        self.context_length, self.cache_budget_bytes = context_length, cache_budget_bytes
        self.fingerprint = compute_fingerprint(model_directory)
        model, tokenizer = load_model(model_directory)
        self._target_bytes = count_bytes(model.parameters())
        self.encoder = PromptEncoder(tokenizer)
        self._config = read_generation_config(model_directory, self.encoder.chat_format.sampling)
        self.sampling_defaults = self._config.sampling
        self.runner = ModelRunner(model, kv_bits, should_compile)
        digit_tokens = [
            token for digit in string.digits for token in self.encoder.encode(digit)[-1:]
        ]
        self._is_drafter_optional = is_drafter_optional
        self.drafter_notice: Notice | None = None  # why it did not load; the first reply reports it
        drafter = self._load_drafter(draft_directory, Target(model, tokenizer))
        self.speculator = Speculator(self.runner, digit_tokens, drafter)
        self.prefix_cache = PrefixCache(
            self.runner.cache_spec,
            f"{self.fingerprint}:{kv_bits}",
            self.speculator.create_states,
            self.speculator.estimate_bytes,
        )
        self._prober_factory = ProberFactory(self.runner, self.encoder, self.fingerprint)
        self.scheduler = Scheduler(
            self.runner, self.prefix_cache, partial(predict_shared_lengths, self.encode_prompt)
        )
        self.decoder = Decoder(self.runner, self.speculator)
        self.prefetcher = Prefetcher(
            self.runner, self.prefix_cache, self.speculator, self.encode_prompt
        )

    @property
    def weights_bytes(self) -> int:
        return self._target_bytes + self.speculator.weights_bytes

    @property
    def has_requests(self) -> bool:
        return bool(self.scheduler.waiting or self.scheduler.running)

    @property
    def has_work(self) -> bool:
        return self.has_requests or bool(self.prefetcher.queue)

    @property
    def has_unsaved_caches(self) -> bool:
        return any(entry.is_dirty for entry in self.prefix_cache.entries)

    @property
    def cache_keys(self) -> set[str | None]:
        return {entry.key for entry in self.scheduler.get_cache_entries()}

    @property
    def cache_bytes(self) -> int:
        running_bytes = sum(sequence.entry.nbytes for sequence in self.scheduler.running)
        return running_bytes + self.runner.batch_bytes + self.prefix_cache.nbytes

    def add_request(
        self,
        request_id: Hashable,
        request: GenerationRequest,
        disk_cache: DiskCache | None = None,
        history: ReplyCorpus | None = None,
    ) -> None:
        """Raises UserError if the prompt cannot fit the context or the memory budget."""
        arrival_time, prompt = time.perf_counter(), self.encode_prompt(request)
        required_bytes = self.runner.cache_spec.estimate_bytes(len(prompt.tokens))
        if required_bytes > self._get_budget_bytes():
            raise UserError(
                f"The prompt's KV cache needs {format_bytes(required_bytes)}, and "
                f"{format_bytes(self._get_budget_bytes())} is free.",
                ErrorCode.OUT_OF_MEMORY,
                [Remedy("shorten it"), Remedy("lower", {"bits": None})],
            )
        output = OutputProcessor(request, prompt, self.encoder, self._get_context_length(request))
        request = replace(request, sampling=request.sampling.with_defaults(self.sampling_defaults))
        sampler = self._create_sampler(request, len(prompt.tokens))
        if all(message["role"] != "assistant" for message in request.messages):
            output.events += self._config.notices
        if self.drafter_notice:
            output.events.append(self.drafter_notice)
            self.drafter_notice = None
        sequence = Sequence(
            request_id, request, prompt.tokens, sampler, output, disk_cache, arrival_time
        )
        if request.response_schema is not None and request.tool_choice != "required":
            sequence.logits_processor = self._grammar_compiler.compile_schema(
                request, lambda: output.is_answering
            )
        if request.top_logprobs is not None:
            decode_token = self._grammar_compiler.decode_token
            sequence.logprob_reporter = LogprobReporter(request.top_logprobs, decode_token)
        record_directory = disk_cache.root_directory if disk_cache else None
        sequence.prober = self._prober_factory.create_prober(request, output, record_directory)
        sequence.history = history
        self.prefetcher.cancel(request.cache_key)
        self.scheduler.waiting.append(sequence)

    def add_prefetch(self, request: GenerationRequest, disk_cache: DiskCache | None = None) -> None:
        """Prefill a prompt that is likely to come, while no request runs."""
        self.prefetcher.add(request, disk_cache)

    def abort_request(self, request_id: Hashable) -> None:
        if sequence := self.scheduler.get_sequence(request_id):
            self.scheduler.remove(sequence)

    def end_reasoning(self, request_id: Hashable, accept_preview: bool = False) -> None:
        """With `accept_preview`, the reasoning ends by stating the provisional answer, if any."""
        sequence = self.scheduler.get_sequence(request_id)
        if not sequence or sequence.is_finished:
            return
        if accept_preview:
            sequence.accept_preview()
        else:
            sequence.end_reasoning(ANSWER_NOW)

    def step(self) -> list[tuple[Hashable, Event | Exception]]:
        """Run one prefill chunk or one decoding step. A request's last event is `ReplyFinished`."""
        if not self.has_work:
            return []
        wired_memory.wire()
        if not self.has_requests:
            self.prefetcher.step(self._get_budget_bytes())
            return []
        if outputs := self._collect_outputs():
            return outputs
        self.scheduler.budget_bytes = self._get_budget_bytes()
        prefilling, decoding = self.scheduler.schedule()
        if outputs := self._collect_outputs():
            return outputs
        start_time = time.perf_counter()
        if prefilling:
            if not self.scheduler.share_prefix(prefilling):
                cache = prefilling.entry.cache
                self.runner.prefill_chunk(
                    cache, prefilling.tokens, prefilling.prompt_length, is_exclusive=not decoding
                )
                self.speculator.observe(prefilling.entry, prefilling.tokens)
            prefilling.report_prefill()
            self.scheduler.record_prefill(prefilling, time.perf_counter() - start_time)
        else:
            self._decode(decoding)
            self.scheduler.record_decode(time.perf_counter() - start_time)
        return self._collect_outputs()

    def save_caches(self, should_yield: Callable[[], bool] = lambda: False) -> None:
        self.prefix_cache.save_all(should_yield)

    def release_cache(self, cache_key: str | None) -> None:
        """Forget everything about a key. A running request's cache goes when the request ends."""
        self.prefetcher.cancel(cache_key)
        self.prefix_cache.remove(cache_key)
        self.encoder.clear_cache()
        for sequence in self.scheduler.running + self.scheduler.waiting:
            sequence.is_cache_released |= sequence.request.cache_key == cache_key
        mx.clear_cache()

    def encode_prompt(self, request: GenerationRequest) -> EncodedPrompt:
        context_length = self._get_context_length(request)
        if request.raw_prompt is not None:
            return encode_raw_prompt(self.encoder, request.raw_prompt, context_length)
        return self.encoder.encode_request(request, context_length)

    def render_prompt(self, request: GenerationRequest) -> str:
        return str(self.encoder.tokenizer.decode(self.encode_prompt(request).tokens))

    def count_tokens(self, text: str) -> int:
        return self.encoder.count_tokens(text)

    def close(self) -> None:
        """Return the weights and caches to the system, whoever still refers to this engine."""
        mx.synchronize()
        wired_memory.unwire()
        vars(self).clear()
        gc.collect()
        mx.clear_cache()

    @cached_property
    def _grammar_compiler(self) -> "GrammarCompiler":
        from mlxchat.engine.grammar import GrammarCompiler

        return GrammarCompiler(self.encoder)  # takes about a second

    def _create_sampler(self, request: GenerationRequest, prompt_length: int) -> Sampler:
        encoder, prefix = self.encoder, request.assistant_prefix or AssistantPrefix()
        adjuster = LogitsAdjuster(
            request.sampling,
            prompt_length,
            continued_tokens=encoder.encode(prefix.reasoning) + encoder.encode(prefix.answer),
            exempt_tokens={
                *encoder.control_tokens,
                *encoder.encode(encoder.chat_format.markers.end),
            },
            suppressed_tokens=self._config.suppressed_tokens,
        )
        return Sampler(request.sampling, adjuster)

    def _load_drafter(self, directory: Path | None, target: Target) -> Drafter[Any] | None:
        """Only a language model that was named as the drafter keeps the model from loading."""
        try:
            return load_drafter(directory, target) if directory else None
        except UserError as error:
            if directory and not self._is_drafter_optional and not holds_trained_drafter(directory):
                raise
            self.drafter_notice = Notice("draft_model", f"The draft model is not used. {error}")
            return None

    def _decode(self, sequences: list[Sequence]) -> None:
        self.decoder.step(sequences)
        for sequence in sequences:
            if sequence.history and sequence.output.finish_reason == "stop":
                sequence.history.add_reply(
                    str(sequence.request.cache_key), sequence.tokens[sequence.prompt_length :]
                )
            sequence.run_due_probe()
        drafter = self.speculator.drafter
        if drafter and self._is_drafter_optional and self.speculator.policy.is_unhelpful(drafter):
            self.speculator.drop_drafter(self.scheduler.get_cache_entries())

    def _collect_outputs(self) -> list[tuple[Hashable, Event | Exception]]:
        outputs: list[tuple[Hashable, Event | Exception]] = []
        for sequence in self.scheduler.running + self.scheduler.waiting:
            outputs += [(sequence.request_id, event) for event in sequence.drain_events()]
            if sequence.is_finished:
                self.scheduler.remove(sequence)
        return outputs

    def _get_context_length(self, request: GenerationRequest) -> int:
        return min(self.context_length, request.context_length or self.context_length)

    def _get_budget_bytes(self) -> float:
        return math.inf if self.cache_budget_bytes is None else self.cache_budget_bytes
