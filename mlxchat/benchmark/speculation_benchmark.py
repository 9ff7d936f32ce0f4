"""What verifying a draft costs on this machine, and what a draft model gains."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

import mlx.core as mx
from mlx_lm import stream_generate
from mlx_lm.sample_utils import make_sampler

from mlxchat.core.request import GenerationRequest
from mlxchat.engine.engine import Engine

ROW_COUNTS = (1, 2, 4, 8, 16)


def measure_cost_curve(engine: Engine, context_length: int = 256) -> dict[int, float]:
    """The cost of a pass over each number of rows, in plain steps."""
    runner, context = engine.runner, [1] * context_length
    cache = runner.cache_spec.create_cache()
    while len(cache.tokens) < context_length - 1:
        runner.prefill_chunk(cache, context)
    cache.add_checkpoint()
    durations: dict[int, list[float]] = {row_count: [] for row_count in ROW_COUNTS}
    for _ in range(5):
        for row_count, seconds in durations.items():
            cache.truncate_to_prefix(context)
            start_time = time.perf_counter()
            mx.eval(runner.forward(cache, [1] * row_count))
            seconds.append(time.perf_counter() - start_time)
    return {count: median(seconds) / median(durations[1]) for count, seconds in durations.items()}


@dataclass(frozen=True)
class DraftedRun:
    tokens: list[int]
    token_times: list[float]
    draft_lengths: list[int]  # one for each pass after the first token
    drafter_steps: int


def run_with_drafts(
    engine: Engine, request: GenerationRequest, max_tokens: float = math.inf
) -> DraftedRun:
    """The reply is aborted at `max_tokens`, which, unlike the request's limit, it cannot see."""

    def count_drafter_steps() -> int:
        return engine.speculator.drafter.step_count if engine.speculator.drafter else 0

    engine.add_request(0, request)
    sequence = engine.scheduler.get_sequence(0)
    assert sequence
    while not sequence.sampled_tokens:
        engine.step()
    initial_steps, draft_lengths, times = count_drafter_steps(), list[int](), [time.perf_counter()]
    while engine.has_requests and len(times) < max_tokens:
        engine.step()
        times += [time.perf_counter()] * (sequence.sampled_tokens - len(times))
        total = sequence.accepted_draft_tokens + sequence.rejected_draft_tokens
        draft_lengths.append(total - sum(draft_lengths))
    engine.abort_request(0)
    mx.synchronize()
    tokens = sequence.tokens[sequence.prompt_length :]
    return DraftedRun(tokens, times, draft_lengths, count_drafter_steps() - initial_steps)


def time_peer_tokens(
    engine: Engine, request: GenerationRequest, max_tokens: int, **options: Any
) -> list[float]:
    """The time of each of mlx-lm's tokens, at the request's temperature and top-p."""
    sampling = request.sampling
    stream: Iterator[Any] = stream_generate(
        engine.runner.model,
        engine.encoder.tokenizer,
        engine.encode_prompt(request).tokens,
        max_tokens=max_tokens,
        sampler=make_sampler(sampling.temperature or 0, sampling.top_p or 0),
        **options,
    )
    return [time.perf_counter() for _ in stream]


def measure_peer_speed(engine: Engine, request: GenerationRequest, max_tokens: int) -> float:
    return compute_speeds(time_peer_tokens(engine, request, max_tokens))[0]


def compute_speeds(*token_times: list[float]) -> list[float]:
    """Each reply's tokens a second after its first, over as many tokens as the shortest has."""
    count = min(map(len, token_times)) - 1
    return [count / (times[count] - times[0]) for times in token_times]
