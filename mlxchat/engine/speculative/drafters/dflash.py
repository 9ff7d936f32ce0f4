"""DFlash: drafts a block in one pass, from mask tokens that attend to the target's states."""

from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models.cache import KVCache
from mlx_lm.models.qwen3 import MLP
from mlx_lm.models.rope_utils import initialize_rope

from mlxchat.core.errors import UserError
from mlxchat.engine.speculative.drafter import Draft
from mlxchat.engine.speculative.drafters._trained import (
    TrainedDrafter,
    TrainedDrafterState,
    check_compatibility,
)
from mlxchat.engine.speculative.target import Target
from mlxchat.models.drafter_config import get_drafter_type

_DEFAULT_BLOCK_SIZE = 16
_SPARE_ROWS = 2  # a row costs less than the mean that the plan assumes, and may be a confident one


class BlockAttention(Module):
    """The block attends to the context, and to itself in both directions unless it is causal."""

    def __init__(self, config: dict[str, Any], layer_index: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        width, self.head_size = config["hidden_size"], config["head_dim"]
        query_size = config["num_attention_heads"] * self.head_size
        key_size = config["num_key_value_heads"] * self.head_size
        has_bias = config.get("attention_bias", False)
        self.q_proj, self.o_proj = (
            Linear(width, query_size, has_bias),
            Linear(query_size, width, has_bias),
        )
        self.k_proj, self.v_proj = (
            Linear(width, key_size, has_bias),
            Linear(width, key_size, has_bias),
        )
        self.q_norm = RMSNorm(self.head_size, config["rms_norm_eps"])
        self.k_norm = RMSNorm(self.head_size, config["rms_norm_eps"])
        rope_config = config.get("rope_parameters") or config.get("rope_scaling")
        base = config.get("rope_theta") or (rope_config or {}).get("rope_theta", 10000.0)
        self.rope = initialize_rope(
            self.head_size, base, False, rope_config, config["max_position_embeddings"]
        )
        layer_types = config.get("layer_types")
        is_sliding = bool(layer_types and layer_types[layer_index] == "sliding_attention")
        self.window_size: int | None = config["sliding_window"] if is_sliding else None
        self.is_causal = is_sliding if config.get("is_causal") is None else config["is_causal"]

    def append_rows(self, rows: mx.array, cache: KVCache) -> tuple[mx.array, mx.array]:
        """Return all keys and values."""
        keys = self.rope(self.k_norm(self._split_heads(self.k_proj(rows))), offset=cache.offset)
        keys, values = cache.update_and_fetch(keys, self._split_heads(self.v_proj(rows)))
        return keys, values

    def __call__(self, block: mx.array, cache: KVCache) -> mx.array:
        context_length, row_count = cache.offset, block.shape[1]
        queries = self.q_norm(self._split_heads(self.q_proj(block)))
        queries = self.rope(queries, offset=context_length)
        keys, values = self.append_rows(block, cache)
        mask: Any = "causal" if self.is_causal else None
        if self.window_size and context_length + row_count > self.window_size:
            start = max(0, context_length + 1 - self.window_size)
            keys, values = keys[:, :, start:], values[:, :, start:]
            positions = mx.arange(start, context_length + row_count)
            distances = positions[-row_count:, None] - positions
            mask = (distances < self.window_size) | (positions >= context_length)
            if self.is_causal:
                mask &= distances >= 0
        output = mx.fast.scaled_dot_product_attention(
            queries, keys, values, scale=self.head_size**-0.5, mask=mask
        )
        return self.o_proj(output.swapaxes(1, 2).flatten(2))

    def _split_heads(self, rows: mx.array) -> mx.array:
        return mx.unflatten(rows, -1, (-1, self.head_size)).swapaxes(1, 2)


class DFlashLayer(Module):
    def __init__(self, config: dict[str, Any], layer_index: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.self_attn = BlockAttention(config, layer_index)
        self.mlp = MLP(config["hidden_size"], config["intermediate_size"])
        self.input_layernorm = RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.post_attention_layernorm = RMSNorm(config["hidden_size"], config["rms_norm_eps"])

    def __call__(self, block: mx.array, cache: KVCache) -> mx.array:
        block = block + self.self_attn(self.input_layernorm(block), cache)
        return block + self.mlp(self.post_attention_layernorm(block))


class DFlashModel(Module):
    layer_class = DFlashLayer

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        config = config | config["dflash_config"]
        width = config["hidden_size"]
        self.fc = Linear(len(config["target_layer_ids"]) * width, width, bias=False)
        self.hidden_norm = RMSNorm(width, config["rms_norm_eps"])
        self.layers = [self.layer_class(config, i) for i in range(config["num_hidden_layers"])]
        self.norm = RMSNorm(width, config["rms_norm_eps"])


class DFlashDrafter(TrainedDrafter[DFlashModel]):
    module_class = DFlashModel

    def __init__(self, directory: Path, config: dict[str, Any], target: Target) -> None:
        config = config | config["dflash_config"]
        check_compatibility(
            directory,
            target,
            hidden_size=config["hidden_size"],
            vocab_size=config["vocab_size"],
            num_hidden_layers=config.get("num_target_layers"),
        )
        self.capture_layers = tuple(config["target_layer_ids"])
        for index in self.capture_layers:
            if not 0 <= index < len(target.backbone.layers):
                raise UserError(f"{directory} reads layer {index}, which this model does not have.")
        super().__init__(directory, self.module_class, target)
        self.cached_layer_count = config["num_hidden_layers"]
        self.values_per_row = 2 * config["num_key_value_heads"] * config["head_dim"]
        self._mask_token: int = config["mask_token_id"]
        self._mask_count: int = config.get("block_size", _DEFAULT_BLOCK_SIZE) - 1
        self._input_scale = getattr(target.backbone, "embed_scale", 1.0)
        self._input_scale *= config.get("input_embedding_scale", 1.0)
        self._output_scale = config.get("output_multiplier", 1.0)
        self._logit_cap = config.get("final_logit_softcapping")

    def encode_context(
        self, hidden_states: mx.array, next_tokens: mx.array, layers: list[KVCache]
    ) -> mx.array:
        rows: mx.array = self.module.hidden_norm(self.module.fc(hidden_states))
        for layer, cache in zip(self.module.layers, layers, strict=True):
            layer.self_attn.append_rows(rows, cache)
        return rows

    def extend_draft(self, state: TrainedDrafterState, draft: Draft) -> None:
        if state.end != len(draft.context) - 1:
            return
        state.truncate(state.end)
        mask_count = min(self._mask_count, draft.max_length, draft.planned_length + _SPARE_ROWS)
        tokens = draft.context[-1:] + [self._mask_token] * mask_count
        block = self.target.embed_tokens(mx.array([tokens])) * self._input_scale
        for layer, cache in zip(self.module.layers, state.layers, strict=True):
            block = layer(block, cache)
        self.sample_block(self.module.norm(block[0, 1:]), draft)

    def sample_block(self, hidden_states: mx.array, draft: Draft) -> None:
        draft.sample(self.compute_logits(hidden_states))

    def compute_logits(self, hidden_states: mx.array) -> mx.array:
        """The target's output head, with the drafter's own scale and cap."""
        head = getattr(self.target.language_model, "lm_head", None)
        logits: mx.array = (head or self.target.backbone.embed_tokens.as_linear)(hidden_states)
        if self._output_scale != 1:
            logits = logits * self._output_scale
        return mx.tanh(logits / self._logit_cap) * self._logit_cap if self._logit_cap else logits


def matches_config(config: dict[str, Any]) -> bool:
    return get_drafter_type(config) == "dflash"


load_drafter = DFlashDrafter
