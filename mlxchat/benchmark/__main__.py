"""Prints the comparison with mlx-lm, given a model directory and a number of runs."""

import argparse
import itertools
import sys
from pathlib import Path

from mlxchat.benchmark.engine_benchmark import EngineBenchmark
from mlxchat.benchmark.speculation_benchmark import (
    measure_cost_curve,
    measure_peer_speed,
    run_with_drafter,
)
from mlxchat.benchmark.statistics import TABLE_HEADER, Comparison
from mlxchat.benchmark.workloads import NEW_TEXT_PROMPTS, create_sampled_request
from mlxchat.core.errors import UserError
from mlxchat.engine.engine import Engine

CONTEXT_LENGTH = 8192


def compare_drafter(engine: Engine, run_count: int) -> Comparison:
    comparison = Comparison("decoding new text with the draft model", "tokens/s", [], [])
    for prompt in itertools.islice(itertools.cycle(NEW_TEXT_PROMPTS), run_count):
        request = create_sampled_request(prompt, 200)
        run = run_with_drafter(engine, request)
        comparison.ours.append(run.token_count / run.seconds)
        comparison.peer.append(measure_peer_speed(engine, request, 50))
    return comparison


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model_directory", type=Path)
    parser.add_argument("run_count", type=int)
    parser.add_argument("--draft-directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=EngineBenchmark.ROWS)
    arguments = parser.parse_args()
    directory, run_count = arguments.model_directory, arguments.run_count
    print(TABLE_HEADER)
    if arguments.draft_directory:
        engine = Engine(directory, CONTEXT_LENGTH, draft_directory=arguments.draft_directory)
        print(compare_drafter(engine, run_count), flush=True)
        engine.close()
    engine = Engine(directory, CONTEXT_LENGTH)
    benchmark = EngineBenchmark(engine, run_count)
    for name in arguments.only or benchmark.ROWS:
        print(getattr(benchmark, f"compare_{name}")(), flush=True)
    costs = (
        f"{count} rows {cost:.2f}"
        for count, cost in measure_cost_curve(engine).items()
        if count > 1
    )
    print(f"\nCost of one pass, in plain steps: {', '.join(costs)}.")
    print(f"Greedy replies that differed from mlx-lm's: {benchmark.mismatch_count}.")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"mlxchat: {error}")
