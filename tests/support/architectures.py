"""Tiny random models of the real architectures whose KV caches cannot be trimmed."""

import importlib
import json

import mlx.core as mx
from mlx.utils import tree_flatten

from tests.support.models import create_random_model

_SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
}
HYBRID_CONFIGS = {
    "qwen3_5": {
        "num_hidden_layers": 2,
        "full_attention_interval": 2,
        "linear_num_value_heads": 2,
        "linear_num_key_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
    "gpt_oss": {
        "num_hidden_layers": 2,
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
        "sliding_window": 24,
    },
    "gemma4_text": {
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "sliding_window_pattern": 2,
        "sliding_window": 24,
        "global_head_dim": 64,
        "hidden_size_per_layer_input": 0,
    },
}


def create_hybrid_model(directory, architecture, dtype="float32", **overrides):
    """It has the tokenizer of `create_random_model`, and never samples a control token."""
    base = json.loads((create_random_model(directory) / "config.json").read_text())
    config = {key: base[key] for key in ("vocab_size", "eos_token_id", "max_position_embeddings")}
    config |= {"model_type": architecture, "tie_word_embeddings": False, "torch_dtype": dtype}
    config |= _SHAPE | HYBRID_CONFIGS.get(architecture, {}) | overrides
    module = importlib.import_module(f"mlx_lm.models.{architecture}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(json.loads(json.dumps(config))))
    weights = dict(tree_flatten(model.parameters()))
    head = next(array for name, array in weights.items() if name.endswith("lm_head.weight"))
    head *= 8
    head[256:] = 0
    weights = {name: array.astype(getattr(mx, dtype)) for name, array in weights.items()}
    mx.save_safetensors(str(directory / "model.safetensors"), weights)
    (directory / "config.json").write_text(json.dumps(config))
    return directory
