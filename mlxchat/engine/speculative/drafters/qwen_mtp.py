"""Qwen's multi-token prediction head: a decoder layer over a hidden state and the next token."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models.cache import KVCache
from mlx_lm.models.qwen3_5 import DecoderLayer, TextModelArgs

from mlxchat.core.errors import UserError
from mlxchat.engine.layer_capture import FINAL_NORM
from mlxchat.engine.speculative.drafter import Draft
from mlxchat.engine.speculative.drafters._trained import (
    TrainedDrafter,
    TrainedDrafterState,
    check_compatibility,
    should_take_step,
)
from mlxchat.engine.speculative.target import Target
from mlxchat.models.drafter_config import (
    MODEL_TYPES_WITH_MTP_HEAD,
    MTP_TENSOR_PREFIX,
    QWEN_MTP,
    get_drafter_type,
)
from mlxchat.models.validation import count_mtp_head_bytes


class MtpHead(Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        text_config = config.get("text_config", config)
        self.args = args = replace(TextModelArgs.from_dict(text_config), full_attention_interval=1)
        self.pre_fc_norm_embedding = RMSNorm(args.hidden_size, args.rms_norm_eps)
        self.pre_fc_norm_hidden = RMSNorm(args.hidden_size, args.rms_norm_eps)
        self.fc = Linear(2 * args.hidden_size, args.hidden_size, bias=False)
        layer_count = text_config.get("mtp_num_hidden_layers") or 1
        self.layers = [DecoderLayer(args, index) for index in range(layer_count)]
        self.norm = RMSNorm(args.hidden_size, args.rms_norm_eps)

    def combine_inputs(self, embeddings: mx.array, hidden_states: mx.array) -> mx.array:
        parts = [self.pre_fc_norm_embedding(embeddings), self.pre_fc_norm_hidden(hidden_states)]
        rows: mx.array = self.fc(mx.concatenate(parts, axis=-1))
        return rows

    def __call__(self, rows: mx.array, caches: list[KVCache]) -> mx.array:
        mask: Any = "causal" if rows.shape[1] > 1 else None
        for layer, cache in zip(self.layers, caches, strict=True):
            rows = layer(rows, mask, cache)
        return cast(mx.array, self.norm(rows))

    def sanitize(self, weights: dict[str, mx.array]) -> dict[str, mx.array]:
        if any(map(MTP_TENSOR_PREFIX.match, weights)):
            weights = _extract_head(weights)
        return _stack_experts(weights, self.args.num_experts)


class MtpDrafter(TrainedDrafter[MtpHead]):
    def __init__(self, directory: Path, config: dict[str, Any], target: Target) -> None:
        if config["model_type"] != QWEN_MTP and not count_mtp_head_bytes(directory):
            raise UserError(f"{directory} has no MTP head, and its recurrent layers cannot draft.")
        text_config = config.get("text_config", config)
        check_compatibility(
            directory,
            target,
            hidden_size=text_config.get("hidden_size"),
            vocab_size=text_config.get("vocab_size"),
        )
        super().__init__(directory, MtpHead, target)
        args = self.module.args
        self.capture_layers = (FINAL_NORM,)
        self.cached_layer_count = len(self.module.layers)
        self.values_per_row = 2 * args.num_key_value_heads * cast(int, args.head_dim)

    def encode_context(
        self, hidden_states: mx.array, next_tokens: mx.array, layers: list[KVCache]
    ) -> mx.array:
        rows = self.module.combine_inputs(self.target.embed_tokens(next_tokens), hidden_states)
        self.module(rows, layers)  # the output is unused, so only keys and values are computed
        return rows

    def extend_draft(self, state: TrainedDrafterState, draft: Draft) -> None:
        if (row := state.last_row) is None:
            return
        state.truncate(state.end)
        for layer in state.layers:
            layer.trim(1)  # the first step writes the last row again
        while True:
            hidden_state = self.module(row, state.layers)
            token = draft.sample(self.target.compute_logits(hidden_state)[0])
            if not should_take_step(draft):
                return
            row = self.module.combine_inputs(self.target.embed_tokens(token[None]), hidden_state)


def matches_config(config: dict[str, Any]) -> bool:
    is_whole_model = config.get("model_type") in MODEL_TYPES_WITH_MTP_HEAD
    return is_whole_model or get_drafter_type(config) == QWEN_MTP


load_drafter = MtpDrafter


def _extract_head(weights: dict[str, mx.array]) -> dict[str, mx.array]:
    """Select the head among a whole model's tensors.

    Qwen stores each norm's weight minus 1. A conversion to MLX adds it, and transposes conv1d.
    """
    is_converted = any(
        name.endswith("conv1d.weight") and array.shape[-1] == 1 for name, array in weights.items()
    )
    return {
        MTP_TENSOR_PREFIX.sub("", name): array + 1 if "norm" in name and not is_converted else array
        for name, array in weights.items()
        if MTP_TENSOR_PREFIX.match(name)
    }


def _stack_experts(weights: dict[str, mx.array], expert_count: int) -> dict[str, mx.array]:
    """Convert Qwen's two layouts, fused and one tensor per expert, to mlx-lm's `switch_mlp`."""
    converted = {}
    for name, array in weights.items():
        prefix, separator, suffix = name.partition(".experts.")
        if not separator:
            converted[name] = array
        elif suffix == "gate_up_proj":
            gate, up = map(mx.contiguous, mx.split(array, 2, axis=-2))
            converted[f"{prefix}.switch_mlp.gate_proj.weight"] = gate
            converted[f"{prefix}.switch_mlp.up_proj.weight"] = up
        elif suffix == "down_proj":
            converted[f"{prefix}.switch_mlp.down_proj.weight"] = array
        elif suffix.startswith("0."):
            suffix = suffix.removeprefix("0.")
            converted[f"{prefix}.switch_mlp.{suffix}"] = mx.stack(
                [weights[f"{prefix}.experts.{index}.{suffix}"] for index in range(expert_count)]
            )
    return converted
