import mlx.core as mx
import pytest
from mlx_lm.models import qwen2, qwen3
from mlx_lm.models.cache import KVCache

from mlxchat.engine.cache.cache_spec import CacheSpec

CONFIG = {
    **{"vocab_size": 64, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 4},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64},
    **{"rms_norm_eps": 1e-6, "rope_theta": 10000.0, "max_position_embeddings": 4096},
    **{"model_type": "any", "tie_word_embeddings": False},
}


def create_model(module, outlier_indices=(), outlier="dense_bias"):
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(CONFIG))
    for index in outlier_indices:
        attention = model.layers[index].self_attn
        if outlier == "dense_bias":
            bias = mx.random.normal((64,))
            attention.k_proj.bias = bias * 600 / mx.linalg.norm(bias)
        elif outlier == "sparse_bias":
            attention.k_proj.bias[31] = 600
        else:
            attention.k_norm.weight[31] = 200
    return model


def list_unquantized_layers(spec):
    return [i for i, layer in enumerate(spec.create_cache().layers) if type(layer) is KVCache]


@pytest.mark.parametrize("kv_bits", [8, 4])
@pytest.mark.parametrize(
    ("module", "outlier", "indices"),
    [
        (qwen2, "dense_bias", [0, 3]),
        (qwen2, "sparse_bias", [2]),
        (qwen3, "norm_weight", [0]),
        (qwen2, None, []),
    ],
)
def test_only_layers_with_outlier_keys_stay_unquantized(module, outlier, indices, kv_bits):
    spec = CacheSpec(create_model(module, indices, outlier), kv_bits)
    assert list_unquantized_layers(spec) == indices
    assert spec.layout.unquantized_bytes_per_token * 4 == spec.layout.bytes_per_token * len(indices)


def test_large_key_biases_do_not_change_the_quantized_logits():
    model = create_model(qwen2, [0, 3])
    tokens = mx.random.randint(0, 64, (1, 40))
    expected = model(tokens)

    def measure_error(layers):
        difference = model(tokens, cache=layers) - expected
        return (mx.linalg.norm(difference) / mx.linalg.norm(expected)).item()

    all_quantized_error = measure_error([KVCache().to_quantized(64, 8) for _ in model.layers])
    assert measure_error(CacheSpec(model, 8).create_cache().layers) < all_quantized_error / 5


def test_cache_stays_unquantized_where_attention_cannot_read_it(load_random_model):
    spec = load_random_model("gpt_oss", kv_bits=8).engine.runner.cache_spec
    assert list_unquantized_layers(spec) == [1] and not spec.layout.supports_quantization
