"""A draft pass that is submitted in parts, beside the same pass submitted whole.

python -m benchmarks.draft_pass [--model NAME]
"""

import argparse
import time

import mlx.core as mx

from benchmarks.model_files import DEFAULT_MODEL, get_model_directory
from mlxchat.benchmark.statistics import TABLE_HEADER, compare_runs
from mlxchat.engine.engine import Engine

CONTEXT_TOKENS = list(range(100, 400))
DRAFT_TOKENS = [11, 12, 13, 14]
RUN_COUNT = 100


def compare_submissions(runner):
    runner.submits_in_parts = True
    cache = runner.cache_spec.create_cache()
    mx.eval(runner.forward(cache, CONTEXT_TOKENS))

    def time_pass(is_device_idle):
        start_time = time.perf_counter()
        mx.eval(runner.forward(cache, DRAFT_TOKENS, is_device_idle))
        milliseconds = (time.perf_counter() - start_time) * 1000
        cache.truncate_to_prefix([*CONTEXT_TOKENS, 0])
        return milliseconds

    name = f"a pass of {len(DRAFT_TOKENS)} rows in parts; peer: whole"
    return compare_runs(name, "ms", lambda: time_pass(True), lambda: time_pass(False), RUN_COUNT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    engine = Engine(get_model_directory(parser.parse_args().model), 1024)
    print(TABLE_HEADER, compare_submissions(engine.runner), sep="\n")


if __name__ == "__main__":
    main()
