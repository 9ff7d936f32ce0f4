"""A round whose draft is rejected, beside its verifying pass, on models with random weights.

python -m benchmarks.rollback [--runs N] [--rows N] [--kept-rows N] [ARCHITECTURE ...]
"""

import argparse
import time

import mlx.core as mx

from benchmarks.architectures import CONFIGS, SHAPE
from benchmarks.model_files import create_random_model
from mlxchat.benchmark.statistics import TABLE_HEADER, Comparison
from mlxchat.engine.model_runner import ModelRunner

CONTEXT = list(range(600))  # longer than each sliding window


def compare_rounds(architecture, row_count, kept_count, run_count):
    """Each run times one pass, and then its rollback, by rewinding and by a replay."""
    runner = ModelRunner(
        create_random_model({"model_type": architecture} | SHAPE | CONFIGS[architecture])
    )
    cache = runner.cache_spec.create_cache()
    while len(cache.tokens) < len(CONTEXT) - 1:
        runner.prefill_chunk(cache, CONTEXT)

    def time_evaluation(action):
        start_time = time.perf_counter()
        mx.eval(action() or [], [layer.state for layer in cache.layers])
        return (time.perf_counter() - start_time) * 1000

    def time_round(is_replayed):
        rows, tokens = [1] * row_count, cache.tokens + [1] * kept_count
        if is_replayed:
            cache.set_rollback_point(cache.layers)
        pass_ms = time_evaluation(lambda: [runner.forward(cache, rows, has_draft=not is_replayed)])
        rollback_ms = time_evaluation(lambda: cache.truncate_to_prefix([*tokens, 2]))
        if is_replayed:
            rollback_ms += time_evaluation(lambda: [runner.forward(cache, rows[:kept_count])])
        assert cache.tokens == tokens
        return pass_ms + rollback_ms, pass_ms

    for is_replayed in (False, True):
        time_round(is_replayed)  # compiles the kernels
        rounds, passes = zip(*(time_round(is_replayed) for _ in range(run_count)), strict=True)
        name = f"{architecture}, {'replayed' if is_replayed else 'rewound'}; peer: its pass alone"
        yield Comparison(name, "ms", list(rounds), list(passes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--kept-rows", type=int, default=4)
    parser.add_argument("architectures", nargs="*", default=list(CONFIGS))
    options = parser.parse_args()
    print(TABLE_HEADER)
    for name in options.architectures:
        for comparison in compare_rounds(name, options.rows, options.kept_rows, options.runs):
            print(comparison, flush=True)


if __name__ == "__main__":
    main()
