"""Runs the real engine in the test's own process."""

import itertools
from collections import defaultdict
from types import SimpleNamespace

import mlx.core as mx

from mlxchat.core.chat import Notice, ToolCall
from mlxchat.core.events import AnswerDelta, ReasoningDelta
from mlxchat.engine.engine import Engine
from mlxchat.engine.sampler import Sampler
from mlxchat.engine.scheduler import Scheduler
from mlxchat.engine.speculative.policy import DraftPolicy
from tests.support.replies import create_request


def create_cost_model(select_length):
    """A cost model that ignores timings, so that no test depends on them."""
    return SimpleNamespace(
        select_length=lambda probabilities, *_, **__: select_length(probabilities),
        get_pass_cost=lambda length: 1.0,
        needs_plain_step=False,
        plain_step_seconds=1e6,  # so that a draft model costs nothing
        record_pass=lambda *_, **__: None,
    )


NEVER_DRAFT = create_cost_model(lambda probabilities: 0)
ALWAYS_DRAFT = create_cost_model(len)


class RequestResult:
    def __init__(self, events, sequence):
        self.events, self.sequence = events, sequence
        self.reasoning = "".join(
            event.text for event in events if isinstance(event, ReasoningDelta)
        )
        self.answer = "".join(event.text for event in events if isinstance(event, AnswerDelta))
        self.notices = [event.kind for event in events if isinstance(event, Notice)]
        self.calls = [
            (event.name, event.arguments) for event in events if isinstance(event, ToolCall)
        ]
        self.finish_reason, self.usage = events[-1].finish_reason, events[-1].usage
        self.new_tokens = sequence.tokens[sequence.prompt_length :]


class EngineHarness:
    def __init__(self, directory, context_length=131072, **options):
        self.directory = directory
        self.engine = Engine(directory, context_length, **{"should_compile": False} | options)
        self.model, self.tokenizer = self.engine.runner.model, self.engine.encoder.tokenizer
        self.engine.runner.submits_in_parts = True  # as on a GPU
        self._ids = itertools.count()
        # Prefill and decoding share measured time, so a stall would change the order of steps.
        scheduler = self.engine.scheduler
        scheduler.record_prefill = lambda sequence, _: Scheduler.record_prefill(
            scheduler, sequence, 1
        )
        scheduler.record_decode = lambda _: Scheduler.record_decode(scheduler, 1)
        self.reset()

    def reset(self, cost_model=NEVER_DRAFT):
        """Forget every request and cache, so that tests can share the loaded model."""
        scheduler = self.engine.scheduler
        for sequence in scheduler.waiting + scheduler.running:
            self.engine.abort_request(sequence.request_id)
        self.engine.prefetcher.queue.clear()
        self.engine.prefix_cache.entries.clear()
        self.engine.cache_budget_bytes = None
        self.engine.runner.chunk_sizer = SimpleNamespace(
            select_size=lambda *_: 64, record=lambda *_: None
        )
        self.engine.speculator.policy = DraftPolicy(cost_model)
        self.events, self.sequences, self._samples = defaultdict(list), {}, defaultdict(list)
        return self

    def always_draft(self):
        self.engine.speculator.policy.cost_model = ALWAYS_DRAFT
        return self

    def use_only_drafter(self):
        """Until `reset`, the drafter drafts at every pass, at its full length."""
        speculator = self.engine.speculator
        speculator.proposers = [speculator.drafter]
        speculator.policy.should_extend = lambda *_: True
        speculator.policy._should_run = lambda *_: True
        return self.always_draft()

    def add_request(self, request, disk_cache=None):
        request_id = next(self._ids)
        self.engine.add_request(request_id, request, disk_cache)
        sequence = self.sequences[request_id] = self.engine.scheduler.get_sequence(request_id)
        resolve_token = sequence._resolve_token

        def record_token(sample, row):
            token = resolve_token(sample, row)
            self._samples[request_id].append((sample.position + row, sample.logits[row], token))
            return token

        sequence._resolve_token = record_token
        return request_id

    def step(self):
        for request_id, event in self.engine.step():
            self.events[request_id].append(event)

    def run_until_idle(self):
        while self.engine.has_work:
            self.step()

    def get_result(self, request_id):
        return RequestResult(self.events[request_id], self.sequences[request_id])

    def run_request(self, request, disk_cache=None):
        request_id = self.add_request(request, disk_cache)
        self.run_until_idle()
        return self.get_result(request_id)

    def generate(self, prompt="Go", **options):
        return self.run_request(create_request(prompt, **options))

    def get_cached_text(self):
        return self.tokenizer.decode(self.engine.prefix_cache.entries[-1].cache.tokens)

    def compute_cold_logits(self, tokens):
        cache = self.engine.runner.cache_spec.create_cache()
        return self.model(mx.array([tokens]), cache=cache.layers)[0]

    def assert_matches_cold_run(self, request_id):
        """Each token came from the logits of one cold pass, and from its own position's noise.

        Comparing tokens would fail on floating-point ties, which are common in 16 bits.
        """
        sequence, samples = self.sequences[request_id], self._samples[request_id]
        if not samples:
            return
        positions, logits, tokens = zip(*samples, strict=True)
        expected = self.compute_cold_logits(sequence.tokens)[mx.array(positions) - 1]
        assert_logits_close(mx.stack(logits), expected)
        sampler = Sampler(sequence.request.sampling)
        for position, row, token in zip(positions, logits, tokens, strict=True):
            assert sampler.resolve_token(sampler.sample(row[None], position), 0) == token


def assert_logits_close(actual, expected):
    tolerance = 0.01 if expected.dtype == mx.float32 else 0.08
    assert mx.abs(actual - expected).max().item() <= tolerance * mx.abs(expected).max().item()
