"""The engine beside mlx-lm's own loops, in one process with one copy of the weights."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm import stream_generate
from mlx_lm.generate import BatchGenerator
from mlx_lm.models.cache import load_prompt_cache, save_prompt_cache
from mlx_lm.sample_utils import make_sampler

from mlxchat.benchmark import workloads
from mlxchat.benchmark.statistics import Comparison, compare_runs
from mlxchat.core.chat import Usage
from mlxchat.core.events import AnswerDelta, ReasoningDelta, ReplyFinished
from mlxchat.core.request import GenerationRequest, SamplingParams, StoppingParams
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.engine import Engine
from mlxchat.engine.sampler import Sampler
from mlxchat.engine.speculative.policy import DraftPolicy

R1_VOCABULARY_SIZE = 151_936
CACHE_KEY = "benchmark"


class _NoDrafts(DraftPolicy):
    def select_draft(self, *arguments: Any, **options: Any) -> None:
        return None


class EngineBenchmark:
    ROWS = (
        "follow_up",
        "reopened",
        "edit",
        "quote",
        "prose",
        "plain",
        "batch",
        "batch_peer",
        "sampling",
    )

    def __init__(self, engine: Engine, run_count: int) -> None:
        self._engine, self._run_count = engine, run_count
        self._model, self._tokenizer = self._engine.runner.model, self._engine.encoder.tokenizer
        self.mismatch_count = 0
        self._decode_with_peer(self._encode(workloads.PROSE), 8)  # compiles kernels for both

    def compare_follow_up(self) -> Comparison:
        request = self._create_chat(1500, 300)
        # mlx_lm.chat keeps its cache, with the old reasoning, and appends the new message.
        suffix = self._tokenizer.apply_chat_template(
            request.messages[-1:], add_generation_prompt=True
        )
        history = self._encode(request)[: -len(suffix)]
        peer_cache = self._engine.runner.cache_spec.create_cache()
        while len(peer_cache.tokens) < len(history) - 1:
            self._engine.runner.prefill_chunk(peer_cache, history)

        def measure_ours() -> float:
            self._prefetch(request)  # as happens while the user types
            return self._generate(request)[1][0].first_token_s * 1000

        def measure_peer() -> float:
            cache = self._engine.runner.cache_spec.create_cache()
            cache.set_states(list(peer_cache.tokens), peer_cache.get_states(len(history) - 1))
            mx.eval(self._engine.runner.forward(cache, history[-1:]))  # allocates its buffers
            return self._time_peer_first_token(suffix, prompt_cache=cache.layers)

        name = "first token of a follow-up that was prefetched as it was typed"
        return compare_runs(name, "ms", measure_ours, measure_peer, self._run_count * 3)

    def compare_reopened(self) -> Comparison:
        """Each side loads the same tokens from a cache file of its own format."""
        request = self._create_chat(1700, 300)
        tokens, history = self._encode(request), request.messages[:-1]
        with tempfile.TemporaryDirectory() as root:
            disk_cache = DiskCache(Path(root), 2**40)
            (disk_cache.root_directory / CACHE_KEY).mkdir()
            self._reset()
            empty_message = workloads.create_user_message("")
            self._prefetch(replace(request, messages=[*history, empty_message]), disk_cache)
            self._engine.save_caches()
            peer_path = f"{root}/peer.safetensors"
            cache = self._engine.prefix_cache.entries[-1].cache
            cache.truncate_to_prefix(tokens)
            save_prompt_cache(peer_path, cache.layers)
            suffix = tokens[len(cache.tokens) :]

            def measure_ours() -> float:
                self._reset()
                return self._generate(request, disk_cache=disk_cache)[1][0].first_token_s * 1000

            def measure_peer() -> float:
                start_time, layers = time.perf_counter(), load_prompt_cache(peer_path)
                load_milliseconds = (time.perf_counter() - start_time) * 1000
                return load_milliseconds + self._time_peer_first_token(suffix, prompt_cache=layers)

            name = f"first token in a reopened chat of {len(tokens):,} tokens"
            return compare_runs(name, "ms", measure_ours, measure_peer, self._run_count)

    def compare_edit(self) -> Comparison:
        return self._compare_decoding("an edit of code in the prompt", workloads.EDIT)

    def compare_quote(self) -> Comparison:
        return self._compare_decoding("a quotation of the prompt", workloads.QUOTE)

    def compare_prose(self) -> Comparison:
        """It needs many runs, since one pair varies by more than the two sides differ."""
        return self._compare_decoding("new prose", workloads.PROSE, run_multiplier=10)

    def compare_plain(self) -> Comparison:
        """With no drafts, as for a model whose text never repeats."""
        request = workloads.PROSE

        def measure_ours() -> float:
            self._reset()
            self._engine.speculator.policy = _NoDrafts()
            return self._generate(request)[1][0].tokens_per_s

        def measure_peer() -> float:
            return self._decode_with_peer(self._encode(request), request.stopping.max_tokens)[1]

        run_count = self._run_count * 3
        return compare_runs(
            "decoding with no drafts", "tokens/s", measure_ours, measure_peer, run_count
        )

    def compare_batch(self) -> Comparison:
        def measure_serial() -> float:
            return self._measure_throughput(
                lambda: [usage for r in workloads.BATCH for usage in self._generate(r)[1]]
            )

        name = "four requests at once, beside one at a time"
        return compare_runs(name, "tokens/s", self._measure_batch, measure_serial, self._run_count)

    def compare_batch_peer(self) -> Comparison:
        def measure_peer() -> float:
            start_time, token_count = time.perf_counter(), 0
            generator = BatchGenerator(
                self._model, stop_tokens=[[token] for token in self._tokenizer.eos_token_ids]
            )
            limits = [request.stopping.max_tokens for request in workloads.BATCH]
            generator.insert([self._encode(request) for request in workloads.BATCH], limits)
            while responses := generator.next_generated():
                token_count += len(responses)
            generator.close()
            return token_count / (time.perf_counter() - start_time)

        name = "four requests at once, beside BatchGenerator"
        return compare_runs(name, "tokens/s", self._measure_batch, measure_peer, self._run_count)

    def compare_sampling(self) -> Comparison:
        logits = mx.random.normal((1, R1_VOCABULARY_SIZE), key=mx.random.key(0)) * 3
        sampler, peer_sampler = Sampler(SamplingParams(0.6, 0.95, 0)), make_sampler(0.6, 0.95)

        def sample_ours(position: int) -> object:
            sample = sampler.sample(logits, position)
            mx.eval(sample.tokens, sample.accepted)
            return sampler.resolve_token(sample, 0)

        def sample_peer(position: int) -> object:
            return peer_sampler(logits - mx.logsumexp(logits, keepdims=True)).item()

        def time_sampling(sample: Callable[[int], object]) -> float:
            sample(0)
            start_time = time.perf_counter()
            for position in range(100):
                sample(position)
            return (time.perf_counter() - start_time) * 10

        return compare_runs(
            f"sampling from {R1_VOCABULARY_SIZE:,} logits",
            "ms",
            lambda: time_sampling(sample_ours),
            lambda: time_sampling(sample_peer),
            self._run_count,
        )

    def _compare_decoding(
        self, name: str, request: GenerationRequest, run_multiplier: int = 1
    ) -> Comparison:
        texts = set[str]()

        def measure_ours() -> float:
            self._reset()
            text, [usage] = self._generate(request)
            texts.add(text.strip())
            return usage.tokens_per_s

        def measure_peer() -> float:
            text, speed = self._decode_with_peer(self._encode(request), request.stopping.max_tokens)
            texts.add(text.strip())
            return speed

        run_count = self._run_count * run_multiplier
        result = compare_runs(f"decoding {name}", "tokens/s", measure_ours, measure_peer, run_count)
        self.mismatch_count += len(texts) - 1
        return result

    def _measure_batch(self) -> float:
        return self._measure_throughput(lambda: self._generate(*workloads.BATCH)[1])

    def _measure_throughput(self, generate: Callable[[], list[Usage]]) -> float:
        self._reset()
        start_time = time.perf_counter()
        token_count = sum(usage.completion_tokens for usage in generate())
        return token_count / (time.perf_counter() - start_time)

    def _create_chat(self, prompt_length: int, answer_length: int) -> GenerationRequest:
        passage = self._engine.encoder.encode(workloads.PASSAGE + "\n\n") * 20
        messages = [
            workloads.create_user_message(self._tokenizer.decode(passage[:prompt_length])),
            {"role": "assistant", "content": self._tokenizer.decode(passage[:answer_length])},
            workloads.create_user_message(workloads.FOLLOW_UP),
        ]
        return GenerationRequest(
            messages, SamplingParams(0), StoppingParams(1), cache_key=CACHE_KEY
        )

    def _encode(self, request: GenerationRequest) -> list[int]:
        return self._engine.encode_prompt(request).tokens

    def _reset(self) -> None:
        """No run gains from the caches or measured costs of the one before."""
        for key in self._engine.cache_keys:
            self._engine.release_cache(key)
        self._engine.speculator.policy = DraftPolicy()

    def _prefetch(self, request: GenerationRequest, disk_cache: DiskCache | None = None) -> None:
        self._engine.add_prefetch(request, disk_cache)
        self._generate()

    def _generate(
        self, *requests: GenerationRequest, disk_cache: DiskCache | None = None
    ) -> tuple[str, list[Usage]]:
        for request_id, request in enumerate(requests):
            self._engine.add_request(request_id, request, disk_cache)
        events = []
        while self._engine.has_work:
            events += [event for _, event in self._engine.step()]
        mx.synchronize()
        text = "".join(e.text for e in events if isinstance(e, ReasoningDelta | AnswerDelta))
        return text, [event.usage for event in events if isinstance(event, ReplyFinished)]

    def _time_peer_first_token(self, tokens: list[int], **options: Any) -> float:
        start_time = time.perf_counter()
        stream = stream_generate(self._model, self._tokenizer, tokens, max_tokens=2, **options)
        arrival_times = [time.perf_counter() for _ in stream]
        return (arrival_times[0] - start_time) * 1000

    def _decode_with_peer(self, tokens: list[int], max_tokens: int) -> tuple[str, float]:
        stream = stream_generate(self._model, self._tokenizer, tokens, max_tokens=max_tokens)
        pieces = [(piece.text, time.perf_counter()) for piece in stream]
        seconds = pieces[-1][1] - pieces[0][1]
        return "".join(text for text, _ in pieces), max(len(pieces) - 1, 1) / (seconds or 1)
