"""Hand-wired trained drafters, beside `dflash` and `mlx-vlm` on the same files.

PYTHONPATH=references python -m benchmarks.trained_drafters [--drafters mtp dflash] [--runs N]

`drafter_references.py` says how to install the peers, and `wired_drafters.py` describes the models.
Decoding is greedy, and is timed from the first token to the last. Every reply is checked.
"""

import argparse
import importlib.util
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks import wired_drafters
from benchmarks.drafter_references import DFlashReference, VlmReference
from benchmarks.model_files import DEFAULT_MODEL, get_model_directory
from mlxchat.benchmark.speculation_benchmark import compute_speeds, run_with_drafts
from mlxchat.benchmark.statistics import TABLE_HEADER, Comparison
from mlxchat.benchmark.workloads import CODE, create_request
from mlxchat.engine.engine import Engine

DRAFTERS = {
    "mtp": (wired_drafters.write_mtp_head, [VlmReference]),
    "dflash": (wired_drafters.write_dflash, [DFlashReference, VlmReference]),
    "dflash2": (
        partial(wired_drafters.write_dflash, is_version_2=True),
        [DFlashReference, VlmReference],
    ),
}
WORKLOADS = ("new text", "an edit")
TEXT_SPACING = 200  # between the starts of two runs' texts in the cycle


class Workloads:
    """Each request is about another part of the cycle, so that nothing is learned from the last."""

    def __init__(self, tokenizer, token_count):
        self._tokenizer, self._token_count = tokenizer, token_count
        self._cycle = wired_drafters.list_cycle_tokens(tokenizer).tolist()
        # The tokens of `CODE` that the edit of `mlxchat bench` replaces.
        pieces = [tokenizer.decode([token]) for token in tokenizer.encode(CODE)]
        self._edited_indices = [i for i, text in enumerate(pieces) if "order" in text]

    def create(self, name, run_index):
        """Return a request and the tokens of its reply."""
        start = (run_index * len(WORKLOADS) + WORKLOADS.index(name)) * TEXT_SPACING
        tokens = self._cycle[start : start + self._token_count + 1]
        prompt = "Go on."
        if name == "an edit":
            old_tokens = [
                self._cycle[-1] if index in self._edited_indices else token
                for index, token in enumerate(tokens)
            ]
            prompt = f"Rename the variable in this code.\n\n{self._tokenizer.decode(old_tokens)}"
        prefix = f"Here:{self._tokenizer.decode(tokens[:1])}"
        return create_request(prompt, prefix, self._token_count), tokens[1:]


def measure_engine(engine, request, expected_tokens):
    run = run_with_drafts(engine, request)
    assert run.tokens == expected_tokens
    return compute_speeds(run.token_times)[0]


def measure_drafting_share(engine, request):
    """The share of a reply's time outside the target's passes, which a free drafter would save."""
    select_draft, durations = engine.speculator.select_draft, []

    def time_selection(*arguments):
        start_time, draft = time.perf_counter(), select_draft(*arguments)
        durations.append(time.perf_counter() - start_time)
        return draft

    with patch.object(engine.speculator, "select_draft", time_selection):
        times = run_with_drafts(engine, request).token_times
    return sum(durations) / (times[-1] - times[0])


def measure_peer(peer, block_size, engine, request, expected_tokens):
    prompt, tokens, times = engine.encode_prompt(request).tokens, [], []
    for token in peer.generate_tokens(prompt, len(expected_tokens), block_size):
        tokens.append(token)
        times.append(time.perf_counter())
    assert tokens == expected_tokens
    return compute_speeds(times)[0]


def find_best_block_size(peer, engine, workloads, block_sizes):
    """The peers ignore the prompt's text, so one block size suits both workloads."""
    request, tokens = workloads.create(WORKLOADS[0], 0)
    measure_peer(peer, block_sizes[0], engine, request, tokens[:8])  # warms up
    speeds = {size: measure_peer(peer, size, engine, request, tokens) for size in block_sizes}
    summary = ", ".join(f"{size}: {speed:.1f}" for size, speed in speeds.items())
    print(f"{peer.package}, tokens/s by block size: {summary}", file=sys.stderr)
    return max(speeds, key=speeds.get)


def compare_drafter(name, target_directory, draft_directory, options):
    engine = Engine(target_directory, 4096, draft_directory=draft_directory)
    workloads = Workloads(engine.encoder.tokenizer, options.tokens)
    sides = {"mlxchat": partial(measure_engine, engine)}
    for peer in (create(target_directory, draft_directory) for create in DRAFTERS[name][1]):
        size = find_best_block_size(peer, engine, workloads, options.block_sizes)
        sides[f"{peer.package} at block size {size}"] = partial(measure_peer, peer, size, engine)
    for workload in WORKLOADS:  # the engine measures this machine's costs
        measure_engine(engine, *workloads.create(workload, 0))
    for workload in WORKLOADS:
        speeds = {side: [] for side in sides}
        for run_index in range(1, options.runs + 1):
            for side in list(sides)[:: 1 if run_index % 2 else -1]:
                speeds[side].append(sides[side](*workloads.create(workload, run_index)))
        ours = speeds.pop("mlxchat")
        for side, peer_speeds in speeds.items():
            label = f"{name}, {workload}, beside {side}"
            print(Comparison(label, "tokens/s", ours, peer_speeds), flush=True)
        share = measure_drafting_share(engine, workloads.create(workload, options.runs + 1)[0])
        print(f"{name}, {workload}: drafting takes {share:.0%} of the time", file=sys.stderr)
    engine.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drafters", nargs="+", choices=DRAFTERS, default=list(DRAFTERS))
    parser.add_argument("--runs", type=int, choices=range(1, 8), metavar="N", default=7)
    parser.add_argument("--tokens", type=int, default=160)
    parser.add_argument("--block-sizes", nargs="+", type=int, default=[2, 3, 4, 6, 8, 12, 16])
    options = parser.parse_args()
    if not all(importlib.util.find_spec(peer.package) for peer in (DFlashReference, VlmReference)):
        print("Skipped: the peers are not installed. See benchmarks/drafter_references.py.")
        return
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory() as root:
        target_directory = Path(root, "target")
        config = wired_drafters.write_target(target_directory, get_model_directory(DEFAULT_MODEL))
        for name in options.drafters:
            DRAFTERS[name][0](Path(root, name), config)
            compare_drafter(name, target_directory, Path(root, name), options)


if __name__ == "__main__":
    main()
