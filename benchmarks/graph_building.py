"""The host's time to build the graph of a pass of R1 1.5B's shape at 4 bits. Nothing is evaluated.

The peer is the same runner with the compiled pass off, which calls the model as 0.2.0 does.

python -m benchmarks.graph_building [--runs N] [--rows N ...]
"""

import argparse
import time

import mlx.core as mx
from mlx.utils import tree_map

from benchmarks.decoding_step import create_config
from benchmarks.model_files import create_random_model
from mlxchat.benchmark.statistics import TABLE_HEADER, compare_runs
from mlxchat.engine.model_runner import ModelRunner

CONTEXT_LENGTH = 500


def compare_building(runner, row_count, run_count):
    args, cache = runner.model.args, runner.cache_spec.create_cache()
    head_size = args.hidden_size // args.num_attention_heads
    keys = mx.zeros((1, args.num_key_value_heads, 512, head_size), mx.bfloat16)

    def time_building(compiled_row_counts):
        runner.pass_selector.compiled_row_counts = compiled_row_counts
        states = [(mx.array(keys), mx.array(keys), CONTEXT_LENGTH) for _ in cache.layers]
        cache.set_states([0] * CONTEXT_LENGTH, states)
        start_time = time.perf_counter()
        logits = runner.forward(cache, [1] * row_count)
        milliseconds = (time.perf_counter() - start_time) * 1000
        assert len(logits) == row_count and runner.pass_selector.is_enabled
        return milliseconds

    time_building({row_count})  # traces it
    name = f"building a pass of {row_count} rows"
    return compare_runs(
        name, "ms", lambda: time_building({row_count}), lambda: time_building(set()), run_count
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--rows", type=int, nargs="+", default=[8, 1])
    options = parser.parse_args()
    model = create_random_model(create_config("1.5b"), mx.bfloat16, bits=4)
    model.update(tree_map(lambda a: mx.zeros(a.shape, a.dtype), model.parameters()))  # faster
    mx.eval(model.parameters())
    runner = ModelRunner(model, should_compile=True)
    print(TABLE_HEADER)
    for row_count in options.rows:
        print(compare_building(runner, row_count, options.runs), flush=True)


if __name__ == "__main__":
    main()
