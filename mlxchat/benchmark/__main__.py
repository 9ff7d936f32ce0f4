"""Prints the comparison with mlx-lm, given a model directory and a number of runs."""

import argparse
import itertools
import sys
from pathlib import Path

from mlxchat.benchmark.engine_benchmark import EngineBenchmark
from mlxchat.benchmark.speculation_benchmark import (
    compute_speeds,
    measure_cost_curve,
    run_with_drafts,
    time_peer_tokens,
)
from mlxchat.benchmark.statistics import TABLE_HEADER, Comparison
from mlxchat.benchmark.workloads import NEW_TEXT_PROMPTS, create_sampled_request
from mlxchat.core.errors import UserError
from mlxchat.engine.engine import Engine
from mlxchat.utils.sanitize import sanitize_line

CONTEXT_LENGTH = 8192
DRAFTED_TOKEN_COUNT = 200


def compare_drafter(engine: Engine, run_count: int) -> tuple[Comparison, str]:
    """The gain over mlx-lm's plain decoding, and a sentence on the drafter's acceptance."""
    comparison = Comparison("decoding new text with the draft model", "tokens/s", [], [])
    warm_up_request = create_sampled_request(NEW_TEXT_PROMPTS[-1], 50)
    runs = [run_with_drafts(engine, warm_up_request)]
    time_peer_tokens(engine, warm_up_request, 8)
    for prompt in itertools.islice(itertools.cycle(NEW_TEXT_PROMPTS), run_count):
        request = create_sampled_request(prompt, DRAFTED_TOKEN_COUNT)
        runs.append(run := run_with_drafts(engine, request))
        peer_times = time_peer_tokens(engine, request, len(run.tokens))
        ours, peer = compute_speeds(run.token_times, peer_times)
        comparison.ours.append(ours)
        comparison.peer.append(peer)
    drafter = engine.speculator.drafter
    assert drafter
    token_count = sum(len(run.token_times) - 1 for run in runs)
    pass_count = sum(len(run.draft_lengths) for run in runs)
    return comparison, (
        f"Draft model: {drafter.accepted_count / max(drafter.checked_count, 1):.0%} of "
        f"{drafter.checked_count:,} tokens accepted; {token_count / pass_count:.2f} tokens a pass."
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model_directory", type=Path)
    parser.add_argument("run_count", type=int)
    parser.add_argument("--draft-directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=EngineBenchmark.ROWS)
    arguments = parser.parse_args()
    directory, run_count = arguments.model_directory, arguments.run_count
    print(TABLE_HEADER)
    drafter_summary = None
    if arguments.draft_directory:
        engine = Engine(directory, CONTEXT_LENGTH, draft_directory=arguments.draft_directory)
        if engine.drafter_notice:
            drafter_summary = sanitize_line(engine.drafter_notice.text)
        else:
            comparison, drafter_summary = compare_drafter(engine, run_count)
            print(comparison, flush=True)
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
    if drafter_summary:
        print(drafter_summary)
    print(f"Greedy replies that differed from mlx-lm's: {benchmark.mismatch_count}.")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"mlxchat: {error}")
