"""The layers of a model's KV cache, and the memory that they take."""

import contextlib
import copy
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models.cache import KVCache, RotatingKVCache, make_prompt_cache

from mlxchat.engine.cache.kv_cache import PromptCache, flatten_layers
from mlxchat.engine.cache.quantization import find_outlier_layers
from mlxchat.models.cache_layout import CacheLayout

ALLOCATION_STEP = KVCache.step


class CacheSpec:
    """`kv_bits` applies to the full-attention layers that support and tolerate it."""

    def __init__(self, model: Module, kv_bits: int | None = None) -> None:
        self._empty_layers: list[Any] = make_prompt_cache(model)
        layers, vocabulary_size = _trace(model, self._empty_layers)
        attention_layers = [layer for layer in flatten_layers(layers) if _has_keys(layer)]
        arrays = [array for layer in attention_layers for array in (layer.keys, layer.values)]
        self._float_bits = 8 * max((array.itemsize for array in arrays), default=2)
        group_size = 32 if any(array.shape[-1] % 64 for array in arrays) else 64

        indices = self._find_quantizable_layers(model, layers, group_size)
        if kv_bits and indices:
            indices -= find_outlier_layers(model, indices, group_size, vocabulary_size)
            self._empty_layers = self._quantize_layers(indices, group_size, kv_bits)
        self._kv_bits = kv_bits
        self.layout = _measure_layout(layers, indices, group_size)
        self.supports_batching = all(
            hasattr(layer, "merge") for layer in flatten_layers(self._empty_layers)
        )

    def create_cache(self) -> PromptCache:
        return PromptCache(self._empty_layers)

    def estimate_bytes(self, length: int) -> int:
        """The size of a cache of `length` tokens, without its checkpoints."""
        return self.layout.estimate_bytes(length, self._float_bits, self._kv_bits)

    def estimate_checkpoint_bytes(self, length: int) -> int:
        return self.layout.estimate_checkpoint_bytes(length, self._float_bits)

    def _find_quantizable_layers(
        self, model: Module, layers: list[Any], group_size: int
    ) -> set[int]:
        indices = {i for i, layer in enumerate(layers) if type(layer) is KVCache and layer.size()}
        # An attention that has sinks, or reads the cache's arrays itself, raises one of these.
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            _trace(model, self._quantize_layers(indices, group_size, 8))
            return indices
        return set()

    def _quantize_layers(self, indices: set[int], group_size: int, bits: int) -> list[Any]:
        return [
            layer.to_quantized(group_size, bits) if index in indices else layer
            for index, layer in enumerate(self._empty_layers)
        ]


def _trace(model: Module, empty_layers: list[Any]) -> tuple[list[Any], int]:
    """The layers after one token, and the vocabulary size. The pass is never evaluated."""
    layers = copy.deepcopy(empty_layers)
    return layers, model(mx.array([[0]]), cache=layers).shape[-1]


def _measure_layout(layers: list[Any], quantizable: set[int], group_size: int) -> CacheLayout:
    filled = [layer for layer in flatten_layers(layers) if not layer.empty()]
    windows = [layer for layer in filled if isinstance(layer, RotatingKVCache)]
    full_bytes = _count_token_bytes([a for a in filled if _has_keys(a) and a not in windows])
    return CacheLayout(
        bytes_per_token=full_bytes,
        window_bytes_per_token=_count_token_bytes(windows),
        window_size=max((layer.max_size for layer in windows), default=0),
        state_bytes=sum(layer.nbytes for layer in filled if not _has_keys(layer)),
        unquantized_bytes_per_token=full_bytes
        - _count_token_bytes([layers[index] for index in quantizable]),
        group_size=group_size,
    )


def _count_token_bytes(layers: list[Any]) -> int:
    """In 16 bits, as `CacheLayout` counts them."""
    return sum(2 * layer.nbytes // (layer.keys.itemsize * layer.keys.shape[2]) for layer in layers)


def _has_keys(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None
