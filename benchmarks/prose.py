"""New prose beside mlx-lm, in short pairs. Each reply starts with no draft cost measured.

python -m benchmarks.prose [--model NAME] [--pairs N] [--tokens N]
"""

import argparse
from dataclasses import replace

from benchmarks.model_files import DEFAULT_MODEL, get_model_directory
from mlxchat.benchmark.engine_benchmark import EngineBenchmark
from mlxchat.benchmark.statistics import TABLE_HEADER
from mlxchat.benchmark.workloads import PROSE
from mlxchat.core.request import StoppingParams
from mlxchat.engine.engine import Engine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("--tokens", type=int, default=PROSE.stopping.max_tokens)
    options = parser.parse_args()
    benchmark = EngineBenchmark(Engine(get_model_directory(options.model), 4096), options.pairs)
    request = replace(PROSE, stopping=StoppingParams(options.tokens))
    print(TABLE_HEADER)
    print(benchmark._compare_decoding(f"{options.tokens} tokens of new prose", request))


if __name__ == "__main__":
    main()
