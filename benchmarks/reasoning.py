"""A real model's reasoning with n-gram drafts, beside mlx-lm. On a CPU it takes about an hour.

python -m benchmarks.reasoning [--model NAME] [--tokens N]

Both sides sample at temperature 0.6 and top-p 0.95. The engine starts with no earlier replies and
no draft cost measured, as a new user's does.
"""

import argparse

from benchmarks.model_files import get_model_directory
from mlxchat.benchmark.speculation_benchmark import (
    compute_speeds,
    run_with_drafts,
    time_peer_tokens,
)
from mlxchat.benchmark.workloads import create_sampled_request
from mlxchat.engine.engine import Engine

PROBLEMS = (
    "How many positive integers below 1000 are divisible by 6 or by 10, but not by 15?",
    "The roots of x^2 - 7x + 5 = 0 are a and b. Find a^3 + b^3.",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--tokens", type=int, default=400)
    options = parser.parse_args()
    engine = Engine(get_model_directory(options.model), 4096)
    print("| problem | tokens a pass | mlxchat, tokens/s | mlx-lm | ratio |\n|---|---|---|---|---|")
    for problem in PROBLEMS:
        # The limit is far off, or the engine would close the reasoning to leave room for an answer.
        request = create_sampled_request(problem, 8 * options.tokens)
        peer_times = time_peer_tokens(engine, request, options.tokens)
        run = run_with_drafts(engine, request, options.tokens)
        speed, peer_speed = compute_speeds(run.token_times, peer_times)
        tokens_per_pass = (len(run.token_times) - 1) / len(run.draft_lengths)
        figures = (f"{x:.2f}" for x in (tokens_per_pass, speed, peer_speed, speed / peer_speed))
        print(f"| {problem[:30]} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
