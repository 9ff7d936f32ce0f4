"""Recurrent and sliding-window models beside mlx-lm, with random weights and SmolLM2's tokenizer.

python -m benchmarks.architectures [--runs N] [ARCHITECTURE ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.model_files import DEFAULT_MODEL, get_model_directory, write_random_model

SHAPE = {
    "vocab_size": 49152,
    "eos_token_id": 2,
    "max_position_embeddings": 32768,
    "hidden_size": 768,
    "intermediate_size": 2048,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "tie_word_embeddings": False,  # a tied random model repeats one token
}
CONFIGS = {
    "qwen3_5": {
        "linear_num_value_heads": 8,
        "linear_num_key_heads": 4,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
    },
    "gpt_oss": {
        "max_position_embeddings": 131072,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "intermediate_size": 768,
    },
    "gemma4_text": {
        "num_kv_shared_layers": 0,
        "sliding_window_pattern": 6,
        "global_head_dim": 128,
        "hidden_size_per_layer_input": 0,
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", default="3")
    parser.add_argument("architectures", nargs="*", default=list(CONFIGS))
    options = parser.parse_args()
    tokenizer_directory = get_model_directory(DEFAULT_MODEL)
    for name in options.architectures:
        print(f"\n### {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            config = {"model_type": name} | SHAPE | CONFIGS[name]
            write_random_model(Path(directory), config, tokenizer_directory)
            for arguments in (
                ["benchmarks.programs", "--model", directory, "--runs", options.runs, "follow_up"],
                ["mlxchat.benchmark", directory, options.runs, "--only", "reopened", "plain"],
            ):
                subprocess.run([sys.executable, "-m", *arguments], check=True)


if __name__ == "__main__":
    main()
