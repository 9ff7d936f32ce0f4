"""The layers of a model's KV cache, and the memory that they take."""

import copy
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models.cache import KVCache, RotatingKVCache, make_prompt_cache

from mlxchat.core.errors import UserError
from mlxchat.engine.cache.kv_cache import PromptCache, flatten_layers

ALLOCATION_STEP = KVCache.step


class CacheSpec:
    def __init__(self, model: Module, kv_bits: int | None = None) -> None:
        self._empty_layers: list[Any] = make_prompt_cache(model)
        layers = self._trace(model)
        if kv_bits:
            layers = self._quantize(model, layers, kv_bits)
        self.supports_batching = all(hasattr(layer, "merge") for layer in layers)
        self._recurrent_bytes = 0
        self._attention_layers: list[tuple[int, int | None]] = []  # bytes a token, window
        for layer in (layer for layer in layers if not layer.empty()):
            if hasattr(layer, "keys"):
                capacity = (layer.keys[0] if hasattr(layer, "bits") else layer.keys).shape[2]
                window = layer.max_size if isinstance(layer, RotatingKVCache) else None
                self._attention_layers.append((layer.nbytes // capacity, window))
            else:
                self._recurrent_bytes += layer.nbytes

    def create_cache(self) -> PromptCache:
        return PromptCache(self._empty_layers)

    def estimate_bytes(self, length: int) -> int:
        """The size of a cache of `length` tokens, without its checkpoints."""
        sizes = (size * min(length, window or length) for size, window in self._attention_layers)
        return self._recurrent_bytes + sum(sizes)

    def _trace(self, model: Module) -> list[Any]:
        """The layers after one token. The pass is never evaluated: shapes are enough."""
        layers = copy.deepcopy(self._empty_layers)
        model(mx.array([[0]]), cache=layers)
        return flatten_layers(layers)

    def _quantize(self, model: Module, traced: list[Any], bits: int) -> list[Any]:
        """Only full-attention layers grow without a limit, and mlx-lm quantizes only those."""
        full: list[Any] = [
            layer for layer in traced if type(layer) is KVCache and not layer.empty()
        ]
        widths = [array.shape[-1] for layer in full for array in (layer.keys, layer.values)]
        group_size = 32 if any(width % 64 for width in widths) else 64
        self._empty_layers = [
            layer.to_quantized(group_size, bits) if type(layer) is KVCache else layer
            for layer in self._empty_layers
        ]
        try:
            return self._trace(model)
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(
                f"This model's attention does not support a quantized KV cache ({error}). "
                "Leave out --kv-bits."
            ) from error
