"""What an 8-bit KV cache does to perplexity, on this project's own manual.

python -m benchmarks.kv_quantization [--model NAME]
"""

import argparse
import math
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn

from benchmarks.model_files import DEFAULT_MODEL, get_model_directory
from mlxchat.engine.engine import Engine

PAGES = ("chatting.md", "models.md", "thinking.md", "tools.md")
PAGE_TOKENS, CHUNK_SIZE = 256, 128


def compute_perplexity(engine, texts):
    losses = []
    for text in texts:
        tokens = engine.encoder.encode(text)[: PAGE_TOKENS + 1]
        cache = engine.runner.cache_spec.create_cache()
        for start in range(0, len(tokens) - 1, CHUNK_SIZE):
            chunk = tokens[start : start + CHUNK_SIZE + 1]
            logits = engine.runner.forward(cache, chunk[:-1]).astype(mx.float32)
            losses += nn.losses.cross_entropy(logits, mx.array(chunk[1:])).tolist()
    return math.exp(sum(losses) / len(losses)), len(losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    directory = get_model_directory(parser.parse_args().model)
    texts = [(Path(__file__).parents[1] / "docs" / page).read_text("utf-8") for page in PAGES]
    for kv_bits in (None, 8):
        engine = Engine(directory, PAGE_TOKENS, kv_bits=kv_bits)
        perplexity, token_count = compute_perplexity(engine, texts)
        print(f"kv_bits {kv_bits}: perplexity {perplexity:.3f} over {token_count:,} tokens")
        engine.close()


if __name__ == "__main__":
    main()
