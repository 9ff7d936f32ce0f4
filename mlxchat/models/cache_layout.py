"""The size of the cache that mlx-lm builds for a model.

The engine measures it at load. Until then it is approximated from config.json, for listing
models and choosing a tier without importing MLX.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

_FLOAT16_BYTES, _FLOAT32_BYTES = 2, 4
_MAX_LAYER_COUNT = 10_000
_FALLBACK_BYTES_PER_TOKEN = 128 * 1024  # an 8B Llama's, for a config with no known shape
# mlx-lm's defaults: every Nth layer has full attention, where the config omits the layer types.
_DEFAULT_FULL_ATTENTION_INTERVALS = {"gemma3": 6, "gemma3_text": 6}


class _LayerKind(Enum):
    FULL = auto()
    SLIDING = auto()
    RECURRENT = auto()
    STATELESS = auto()


_LAYER_KINDS_BY_NAME = {
    "sliding_attention": _LayerKind.SLIDING,
    **dict.fromkeys(("linear_attention", "mamba", "conv", "M"), _LayerKind.RECURRENT),
    **dict.fromkeys(("mlp", "moe", "-", "E"), _LayerKind.STATELESS),
}


@dataclass(frozen=True)
class CacheLayout:
    """Sizes are summed over the layers, for a model that computes in 16 bits."""

    bytes_per_token: int  # full-attention and latent layers, which grow with the context
    window_bytes_per_token: int = 0  # sliding-window layers, which stop growing at window_size
    window_size: int = 0
    state_bytes: int = 0  # recurrent layers, whose size is constant
    unquantized_bytes_per_token: int = 0  # the part of bytes_per_token that kv_bits leaves as it is
    group_size: int = 64  # quantized values that share a scale and a bias

    @property
    def supports_quantization(self) -> bool:
        return self.unquantized_bytes_per_token < self.bytes_per_token

    def estimate_bytes(self, token_count: int, float_bits: int, kv_bits: int | None) -> int:
        """The size of the layers, without checkpoints."""
        stored_bits = kv_bits + 2 * float_bits / self.group_size if kv_bits else float_bits
        quantized_bytes = self.bytes_per_token - self.unquantized_bytes_per_token
        token_bits = quantized_bytes * stored_bits + self.unquantized_bytes_per_token * float_bits
        full_bytes = int(token_count * token_bits / 16)
        return full_bytes + self.estimate_checkpoint_bytes(token_count, float_bits)

    def estimate_checkpoint_bytes(self, token_count: int, float_bits: int) -> int:
        """The size of the layers that cannot be trimmed, which mlx-lm never quantizes."""
        window_bytes = min(token_count, self.window_size) * self.window_bytes_per_token
        return window_bytes * float_bits // 16 + self.state_bytes


def derive_cache_layout(config: dict[str, Any]) -> CacheLayout:
    layer_counts = Counter(_list_layer_kinds(config))
    full_bytes = layer_counts[_LayerKind.FULL] * _count_full_attention_values(config)
    window_bytes = layer_counts[_LayerKind.SLIDING] * _count_key_value_values(config)
    state_bytes = layer_counts[_LayerKind.RECURRENT] * _estimate_recurrent_bytes(config)
    if not (full_bytes or window_bytes or state_bytes):
        return CacheLayout(_FALLBACK_BYTES_PER_TOKEN)
    # These come with attention that mlx-lm may be unable to quantize: sinks, latent or shared keys.
    is_unquantized = window_bytes or get_positive_int(config, "kv_lora_rank")
    return CacheLayout(
        bytes_per_token=full_bytes * _FLOAT16_BYTES,
        window_bytes_per_token=window_bytes * _FLOAT16_BYTES,
        window_size=get_positive_int(config, "sliding_window") if window_bytes else 0,
        state_bytes=state_bytes,
        unquantized_bytes_per_token=full_bytes * _FLOAT16_BYTES if is_unquantized else 0,
    )


def get_positive_int(config: dict[str, Any], *keys: str) -> int:
    """Return the value of the first of `keys` that holds a positive number, or 0."""
    for key in keys:
        with suppress(ValueError):
            if 1 <= (value := float(str(config.get(key)))) < 2**40:
                return int(value)
    return 0


def _list_layer_kinds(config: dict[str, Any]) -> list[_LayerKind]:
    layer_count = get_positive_int(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers")
    layer_count = min(layer_count, _MAX_LAYER_COUNT)
    if get_positive_int(config, "state_size") and not _count_key_value_values(config):  # Mamba
        return [_LayerKind.RECURRENT] * layer_count

    name_keys = ("hybrid_override_pattern", "layers_block_type", "layer_types")
    names = next(filter(None, map(config.get, name_keys)), None)
    if isinstance(names, list | str):
        kinds = [_LAYER_KINDS_BY_NAME.get(str(name), _LayerKind.FULL) for name in names]
    else:
        linear_interval = get_positive_int(config, "full_attention_interval")
        other_kind = _LayerKind.RECURRENT if linear_interval else _LayerKind.SLIDING
        interval = linear_interval or get_positive_int(config, "sliding_window_pattern")
        interval = interval or _DEFAULT_FULL_ATTENTION_INTERVALS.get(
            str(config.get("model_type")), 1
        )
        kinds = [
            other_kind if (index + 1) % interval else _LayerKind.FULL
            for index in range(layer_count)
        ]
    if not get_positive_int(config, "sliding_window"):
        kinds = [_LayerKind.FULL if kind is _LayerKind.SLIDING else kind for kind in kinds]
    # Gemma's last layers read the caches of earlier layers.
    return kinds[: max(0, len(kinds) - get_positive_int(config, "num_kv_shared_layers"))]


def _count_key_value_values(config: dict[str, Any]) -> int:
    """Count the values that one attention layer caches per token."""
    head_count = get_positive_int(config, "num_attention_heads", "n_head", "n_heads")
    hidden_size = get_positive_int(config, "hidden_size", "n_embd", "d_model")
    head_size = get_positive_int(config, "head_dim") or (head_count and hidden_size // head_count)
    return 2 * (get_positive_int(config, "num_key_value_heads") or head_count) * head_size


def _count_full_attention_values(config: dict[str, Any]) -> int:
    if latent_size := get_positive_int(config, "kv_lora_rank"):
        return latent_size + get_positive_int(config, "qk_rope_head_dim")
    if head_size := get_positive_int(config, "global_head_dim"):  # Gemma 4
        keys = ["num_global_key_value_heads"] if config.get("attention_k_eq_v") else []
        return 2 * get_positive_int(config, *keys, "num_key_value_heads") * head_size
    return _count_key_value_values(config)


def _estimate_recurrent_bytes(config: dict[str, Any]) -> int:
    """Estimate one recurrent layer: a float32 state, and the last inputs of its convolution."""

    def get_size(*keys: str) -> int:
        return get_positive_int(config, *keys)

    kernel_size = get_size("linear_conv_kernel_dim", "conv_kernel", "mamba_d_conv", "conv_L_cache")
    if value_head_count := get_size("linear_num_value_heads"):  # Gated DeltaNet
        state_size = get_size("linear_key_head_dim")
        inner_size = value_head_count * get_size("linear_value_head_dim")
        group_count = get_size("linear_num_key_heads")
    else:  # Mamba, or a convolution alone
        state_size = get_size("ssm_state_size", "mamba_d_state", "state_size")
        inner_size = get_size("mamba_num_heads", "mamba_n_heads") * get_size(
            "mamba_head_dim", "mamba_d_head"
        ) or get_size("hidden_size") * (get_size("expand", "mamba_expand") or 1)
        group_count = get_size("n_groups", "mamba_n_groups")
    convolution_values = max(0, kernel_size - 1) * (inner_size + 2 * group_count * state_size)
    return inner_size * state_size * _FLOAT32_BYTES + convolution_values * _FLOAT16_BYTES
