"""A draft model on new text, beside mlx-lm's plain decoding and its own draft path.

python -m benchmarks.draft_model [--model NAME] [--draft-model NAME] [--tokens N] [--prompts N]

The sides are timed over the same number of tokens. mlx-lm has its command's draft length.
"""

import argparse
from statistics import geometric_mean

from mlx_lm.generate import setup_arg_parser

from benchmarks.decode_simulation import COST_CURVES, interpolate_costs
from benchmarks.model_files import DEFAULT_MODEL, get_model_directory
from mlxchat.benchmark.speculation_benchmark import (
    compute_speeds,
    run_with_drafts,
    time_peer_tokens,
)
from mlxchat.benchmark.workloads import NEW_TEXT_PROMPTS, create_sampled_request
from mlxchat.engine.engine import Engine

M4_PRO_COSTS = interpolate_costs(COST_CURVES["M4 Pro"])  # by draft length
M4_PRO_DRAFTER_STEP = 0.07


def compute_m4_pro_cost(run):
    """A simulation: this run's passes, priced on a cost curve that others measured."""
    verify_cost = sum(M4_PRO_COSTS[length] for length in run.draft_lengths)
    return verify_cost + run.drafter_steps * M4_PRO_DRAFTER_STEP


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--draft-model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=80)
    parser.add_argument("--prompts", type=int, default=len(NEW_TEXT_PROMPTS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    draft_directory = get_model_directory(options.draft_model)
    engine = Engine(get_model_directory(options.model), 4096, draft_directory=draft_directory)
    peer_options = {"draft_model": engine.speculator.drafter.runner.model}
    peer_options["num_draft_tokens"] = setup_arg_parser().get_default("num_draft_tokens")
    warm_up_request = create_sampled_request("Describe a harbour.", 24)
    run_with_drafts(engine, warm_up_request)
    time_peer_tokens(engine, warm_up_request, 24, **peer_options)
    print("| prompt | tokens a pass | over mlx-lm | over its draft path | priced on an M4 Pro |")
    print("|---|---|---|---|---|")
    runs, ratios = [], []
    for prompt in NEW_TEXT_PROMPTS[: options.prompts]:
        request = create_sampled_request(prompt, options.tokens, options.seed)
        plain_times = time_peer_tokens(engine, request, options.tokens)
        runs.append(run := run_with_drafts(engine, request))
        peer_times = time_peer_tokens(engine, request, options.tokens, **peer_options)
        speed, plain_speed, peer_speed = compute_speeds(run.token_times, plain_times, peer_times)
        ratios.append((speed / plain_speed, speed / peer_speed))
        print(format_row(prompt[:30], [run], *ratios[-1]), flush=True)
    print(format_row("all", runs, *map(geometric_mean, zip(*ratios, strict=True))))


def format_row(name, runs, plain_ratio, peer_ratio):
    token_count = sum(len(run.token_times) - 1 for run in runs)
    tokens_per_pass = token_count / sum(len(run.draft_lengths) for run in runs)
    priced_ratio = token_count / sum(map(compute_m4_pro_cost, runs))
    values = tokens_per_pass, plain_ratio, peer_ratio, priced_ratio
    return f"| {name} | " + " | ".join(f"{value:.2f}" for value in values) + " |"


if __name__ == "__main__":
    main()
