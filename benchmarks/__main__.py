"""`make bench`: every benchmark with a target, in turn. Takes over an hour on two cores.

python -m benchmarks [--model NAME]

A benchmark whose input is not part of the project is skipped, with the reason, if it is missing.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.model_files import DEFAULT_MODEL
from tests.support.recorded import R1


def list_commands(model):
    """Each is a module and its arguments. A `Path` is a required input."""
    traces_path = R1 / "traces.jsonl"
    return [
        ("mlxchat", "bench", "--model", model),
        ("benchmarks.programs", "--model", model),
        ("benchmarks.api", "--model", model),
        ("benchmarks.protocols", "--model", model, "--runs", "11"),
        ("benchmarks.agent",),
        ("benchmarks.prose", "--model", model),
        ("benchmarks.architectures",),
        ("benchmarks.draft_model",),
        ("benchmarks.trained_drafters",),
        ("benchmarks.draft_pass", "--model", model),
        ("benchmarks.rollback",),
        ("benchmarks.graph_building",),
        ("benchmarks.kv_quantization",),
        ("benchmarks.time_to_answer", R1 / "math-7b.jsonl.xz", R1 / "qwen-1.5b" / "tokenizer.json"),
        ("benchmarks.window", traces_path, R1.parent / "bench"),
        ("benchmarks.long_context", R1.parent / "xquad", R1 / "qwen-1.5b", "--model", model),
        ("benchmarks.documents",),
        ("benchmarks.apply",),
        ("benchmarks.view_cost", traces_path),
    ]


def run_module(module, *arguments):
    """False if it failed."""
    print(f"\n## python -m {module}\n", flush=True)
    missing_paths = [path for path in arguments if isinstance(path, Path) and not path.exists()]
    if missing_paths:
        print(
            f"Skipped: {missing_paths[0]} is missing. It is not part of the project; "
            "MLXCHAT_R1_DATA names the directory of R1's recorded replies."
        )
        return True
    return subprocess.run([sys.executable, "-m", module, *arguments]).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a size or a Hub repo")
    model = parser.parse_args().model
    if not run_module("mlxchat", "models", "pull", model):
        sys.exit(1)
    if failed_modules := [
        command[0] for command in list_commands(model) if not run_module(*command)
    ]:
        sys.exit(f"\nFailed: {', '.join(failed_modules)}")


if __name__ == "__main__":
    main()
