"""Compares the measured and derived layouts with the caches of tiny random models."""

import importlib

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten

from mlxchat.engine.cache.cache_spec import CacheSpec
from mlxchat.models.memory_estimate import derive_footprint

BASE_CONFIG = {
    **{"vocab_size": 32, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 4},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64},
    **{"rms_norm_eps": 1e-6, "rope_theta": 10000.0, "max_position_embeddings": 4096},
    "tie_word_embeddings": True,
}
ALTERNATING_LAYERS = {"layer_types": ["sliding_attention", "full_attention"] * 2}
LATENT_ATTENTION = {"kv_lora_rank": 32, "q_lora_rank": 16, "qk_rope_head_dim": 8}
LATENT_ATTENTION |= {"qk_nope_head_dim": 16, "v_head_dim": 16, "num_key_value_heads": 2}
CONFIGS = {
    "qwen3": {"sliding_window": 16, **ALTERNATING_LAYERS},
    "llama": {"sliding_window": 16, **ALTERNATING_LAYERS},
    "gpt_oss": {"sliding_window": 16, "num_local_experts": 2, "num_experts_per_tok": 1}
    | ALTERNATING_LAYERS,
    "gemma3_text": {"sliding_window": 16, "num_hidden_layers": 6},
    "gemma4_text": {"sliding_window": 16, "sliding_window_pattern": 2, "num_hidden_layers": 6}
    | {"num_kv_shared_layers": 2, "global_head_dim": 128, "num_key_value_heads": 2}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "vocab_size_per_layer_input": 32},
    "qwen3_5": {"full_attention_interval": 2, "linear_conv_kernel_dim": 4}
    | {"linear_num_value_heads": 2, "linear_num_key_heads": 1}
    | {"linear_key_head_dim": 32, "linear_value_head_dim": 32},
    "nemotron_h": {"hybrid_override_pattern": "M-*M", "mamba_num_heads": 4, "mamba_head_dim": 16}
    | {"ssm_state_size": 32, "conv_kernel": 4, "n_groups": 2, "layer_norm_epsilon": 1e-5}
    | dict.fromkeys(("attention_bias", "mamba_proj_bias", "mlp_bias", "use_bias"), False)
    | {"use_conv_bias": True},
    "deepseek_v3": LATENT_ATTENTION,
    "deepseek_v2": LATENT_ATTENTION | {"rope_scaling": {"factor": 1}},
}
# mlx-lm departs from what their configs suggest, which only a measurement shows.
UNDERIVABLE_MODEL_TYPES = ("qwen3", "deepseek_v2")
TOKEN_COUNT = 256  # mlx-lm allocates in steps of 256


def create_model(config):
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    model = module.Model(module.ModelArgs.from_dict(config))
    model.set_dtype(mx.float16)
    return model.eval()


def fill_cache(model, spec):
    layers = spec.create_cache().layers
    model(mx.zeros((1, TOKEN_COUNT - 1), mx.int32), cache=layers)
    model(mx.zeros((1, 1), mx.int32), cache=layers)
    return layers


def count_cache_bytes(cache):
    arrays = [array for _, array in tree_flatten([layer.state for layer in cache])]
    return sum(array.nbytes for array in arrays if isinstance(array, mx.array))


@pytest.mark.parametrize("kv_bits", [None, 8])
@pytest.mark.parametrize("model_type", CONFIGS)
def test_layout_matches_the_real_cache(model_type, kv_bits):
    config = BASE_CONFIG | CONFIGS[model_type] | {"model_type": model_type}
    model = create_model(config)
    spec = CacheSpec(model, kv_bits)
    expected_bytes = count_cache_bytes(fill_cache(model, spec))
    assert spec.estimate_bytes(TOKEN_COUNT) == expected_bytes
    if model_type not in UNDERIVABLE_MODEL_TYPES:
        layout = derive_footprint(config, 0, 16).cache_layout
        derived_bytes = layout.estimate_bytes(TOKEN_COUNT, 16, kv_bits)
        assert derived_bytes >= expected_bytes if kv_bits else derived_bytes == expected_bytes
