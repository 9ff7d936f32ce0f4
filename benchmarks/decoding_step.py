"""Plain decoding on a GPU beside mlx-lm, with random weights of the R1 distills' shapes.

python -m benchmarks.decoding_step TOKENIZER_DIRECTORY
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import mlx.core as mx

from benchmarks.model_files import write_random_model
from mlxchat.benchmark.speculation_benchmark import measure_peer_speed
from mlxchat.benchmark.statistics import TABLE_HEADER, compare_runs
from mlxchat.core.request import GenerationRequest, SamplingParams, StoppingParams
from mlxchat.engine.engine import Engine

FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
SHAPES = {"1.5b": (1536, 8960, 12, 2, 151936), "7b": (3584, 18944, 28, 4, 152064)}
CONFIG = {
    "model_type": "qwen2",
    "num_hidden_layers": 28,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "eos_token_id": 151643,
}
TOKEN_COUNT = 200


def create_config(size):
    return CONFIG | dict(zip(FIELDS, SHAPES[size], strict=True))


def compare_decoding(engine, name, context_length, run_count):
    """Both sides sample at R1's temperature and top-p. Random text gives n-grams no match."""
    request = GenerationRequest(
        [{"role": "user", "content": " go" * context_length}],
        SamplingParams(0.6, 0.95, 0),
        StoppingParams(TOKEN_COUNT * 4, detect_repetition=False),
    )

    def measure_ours():
        engine.release_cache(None)
        engine.add_request(0, request)
        sequence = engine.scheduler.get_sequence(0)
        while not sequence.sampled_tokens:
            engine.step()
        start_time = time.perf_counter()
        while sequence.sampled_tokens < TOKEN_COUNT and not sequence.is_finished:
            engine.step()
        seconds = time.perf_counter() - start_time
        engine.abort_request(0)
        mx.synchronize()
        return (sequence.sampled_tokens - 1) / seconds

    def measure_peer():
        return measure_peer_speed(engine, request, TOKEN_COUNT)

    measure_ours(), measure_peer()  # compiles the kernels
    is_compiled = 1 in engine.runner.pass_selector.compiled_row_counts
    name = f"{name}, {context_length:,} tokens of context, {'' if is_compiled else 'not '}compiled"
    return compare_runs(name, "tokens/s", measure_ours, measure_peer, run_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer_directory", type=Path, help="holds R1's tokenizer files")
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--bits", nargs="+", type=int, default=[4, 8, 16])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-compile", action="store_true", help="turn the compiled pass off")
    options = parser.parse_args()
    print(TABLE_HEADER)
    for size, bits in itertools.product(options.sizes, options.bits):
        with tempfile.TemporaryDirectory() as directory:
            write_random_model(
                Path(directory), create_config(size), options.tokenizer_directory, bits
            )
            engine = Engine(Path(directory), 16384, should_compile=not options.no_compile)
        for context_length in (500, 8000):
            name = f"{size} at {bits} bits"
            print(compare_decoding(engine, name, context_length, options.runs), flush=True)
        engine.close()


if __name__ == "__main__":
    main()
