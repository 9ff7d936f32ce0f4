"""A draft model on new text, beside mlx-lm's plain decoding and its own draft path.

python -m benchmarks.draft_model [--model NAME] [--draft-model NAME] [--tokens N]
"""

import argparse
from statistics import geometric_mean

from benchmarks.decode_simulation import COST_CURVES, interpolate_costs
from benchmarks.model_files import DEFAULT_MODEL, get_model_directory
from mlxchat.benchmark.speculation_benchmark import measure_peer_speed, run_with_drafter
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
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    draft_directory = get_model_directory(options.draft_model)
    engine = Engine(get_model_directory(options.model), 4096, draft_directory=draft_directory)
    draft_model = engine.speculator.drafter.runner.model
    run_with_drafter(engine, create_sampled_request("Describe a harbour.", 24))  # measures costs
    print("| prompt | tokens a pass | over mlx-lm | over its draft path | priced on an M4 Pro |")
    print("|---|---|---|---|---|")
    runs, ratios = [], []
    for prompt in NEW_TEXT_PROMPTS:
        request = create_sampled_request(prompt, options.tokens, options.seed)
        plain_speed = measure_peer_speed(engine, request, 8)  # it does not depend on the text
        runs.append(run := run_with_drafter(engine, request))
        peer_speed = measure_peer_speed(
            engine, request, options.tokens * 2 // 5, draft_model=draft_model
        )
        speed = run.token_count / run.seconds
        ratios.append((speed / plain_speed, speed / peer_speed))
        print(format_row(prompt[:30], [run], *ratios[-1]), flush=True)
    print(format_row("all ten", runs, *map(geometric_mean, zip(*ratios, strict=True))))


def format_row(name, runs, plain_ratio, peer_ratio):
    token_count = sum(run.token_count for run in runs)
    tokens_per_pass = token_count / sum(len(run.draft_lengths) for run in runs)
    priced_ratio = token_count / sum(map(compute_m4_pro_cost, runs))
    values = tokens_per_pass, plain_ratio, peer_ratio, priced_ratio
    return f"| {name} | " + " | ".join(f"{value:.2f}" for value in values) + " |"


if __name__ == "__main__":
    main()
