"""A compiled pass for dense models with Llama's layer structure.

What lies between two attention calls depends only on the number of rows, and is compiled. The
attention and the cache update stay outside: a compiled graph would need a fixed cache size and a
mask array, with which Metal leaves its fused attention kernel at 5 to 8 rows.
"""

import copy
from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.activations import swiglu
from mlx_lm.models.base import scaled_dot_product_attention

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
_QUANTIZATION_FIELDS = ("bits", "group_size", "mode")


class DensePass:
    """It is called as the model is, for one sequence whose layers all have full attention."""

    def __init__(self, model: Any) -> None:
        self._model, self._blocks = model, model.model.layers
        self._qkv_projections, self._gate_up_projections = [], []
        for block in self._blocks:
            attention, mlp = block.self_attn, block.mlp
            self._qkv_projections.append(
                _fuse_projections(attention.q_proj, attention.k_proj, attention.v_proj)
            )
            self._gate_up_projections.append(_fuse_projections(mlp.gate_proj, mlp.up_proj))
        self._scale = self._blocks[0].self_attn.scale
        self._first_segment = mx.compile(partial(self._start_block, 0))
        self._segments = [
            mx.compile(partial(self._run_segment, index)) for index in range(len(self._blocks))
        ]

    def __call__(self, tokens: mx.array, cache: Iterable[Any], length: int) -> mx.array:
        """The layers of `cache` hold `length` tokens."""
        offset = mx.array(length)
        mask: Any = "causal" if tokens.size > 1 else None
        hidden, *heads = self._first_segment(self._model.model.embed_tokens(tokens), offset)
        end = length + tokens.size
        new_rows, all_rows = np.s_[:, :, length:end], np.s_[:, :, :end]
        for layer, segment in zip(cache, self._segments, strict=True):
            queries, keys, values = heads
            if not hasattr(layer, "bits") and length and end <= layer.keys.shape[2]:
                # What `update_and_fetch` does while the buffers have space, in half of its time.
                layer.keys[new_rows], layer.values[new_rows], layer.offset = keys, values, end
                keys, values = layer.keys[all_rows], layer.values[all_rows]
            else:
                keys, values = layer.update_and_fetch(keys, values)
            attended = scaled_dot_product_attention(queries, keys, values, layer, self._scale, mask)
            hidden, *heads = segment(hidden, attended, offset)
        logits: mx.array = hidden
        return logits

    def _start_block(self, index: int, hidden: mx.array, offset: mx.array) -> list[mx.array]:
        """`hidden`, and the block's queries, keys and values."""
        block = self._blocks[index]
        attention, head_count = block.self_attn, block.self_attn.n_heads
        projected = self._qkv_projections[index](block.input_layernorm(hidden))
        heads = projected.reshape(1, hidden.shape[1], head_count + 2 * attention.n_kv_heads, -1)
        rotated, values = mx.split(heads.swapaxes(1, 2), [head_count + attention.n_kv_heads], 1)
        if "q_norm" not in attention:
            return [
                hidden,
                *mx.split(attention.rope(rotated, offset=offset), [head_count], 1),
                values,
            ]
        queries, keys = mx.split(rotated, [head_count], 1)
        queries = attention.rope(attention.q_norm(queries), offset=offset)
        return [hidden, queries, attention.rope(attention.k_norm(keys), offset=offset), values]

    def _run_segment(
        self, index: int, hidden: mx.array, attended: mx.array, offset: mx.array
    ) -> list[mx.array]:
        """Finish a block and start the next, or compute the logits after the last."""
        block, backbone = self._blocks[index], self._model.model
        hidden = hidden + block.self_attn.o_proj(attended.swapaxes(1, 2).flatten(2))
        projected = self._gate_up_projections[index](block.post_attention_layernorm(hidden))
        hidden = hidden + block.mlp.down_proj(swiglu(*mx.split(projected, 2, -1)))
        if index + 1 < len(self._blocks):
            return self._start_block(index + 1, hidden, offset)
        head = self._model.get("lm_head") or backbone.embed_tokens.as_linear
        return [head(backbone.norm(hidden))]


def _fuse_projections(*projections: Any) -> Any:
    """One layer with the outputs of all. They keep views of its arrays, so no memory is added."""
    formats = {
        (type(layer), *sorted(layer), *(getattr(layer, f, None) for f in _QUANTIZATION_FIELDS))
        for layer in projections
    }
    if len(formats) > 1:
        raise ValueError("the projections differ in their quantization")
    fused = copy.copy(projections[0])
    for name in list(fused):
        parts = [layer[name] for layer in projections]
        fused[name] = mx.concatenate(parts)
        views = mx.split(fused[name], list(accumulate(map(len, parts[:-1]))))
        mx.eval(fused[name], views)
        for layer, view in zip(projections, views, strict=True):
            layer[name] = view
    return fused
