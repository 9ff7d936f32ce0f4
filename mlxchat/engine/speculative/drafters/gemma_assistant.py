"""Gemma 4's assistant: a few decoder layers that read the target's own keys and values."""

from pathlib import Path
from typing import Any, cast

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models.cache import KVCache, QuantizedKVCache, RotatingKVCache
from mlx_lm.models.gemma4_text import DecoderLayer, ModelArgs

from mlxchat.engine.layer_capture import FINAL_NORM
from mlxchat.engine.speculative.drafter import Draft
from mlxchat.engine.speculative.drafters._trained import (
    TrainedDrafter,
    TrainedDrafterState,
    check_compatibility,
    should_take_step,
)
from mlxchat.engine.speculative.target import Target
from mlxchat.models.drafter_config import get_drafter_type

KeysAndValues = tuple[mx.array, mx.array]


class Backbone(Module):
    def __init__(self, args: ModelArgs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.embed_tokens = Embedding(args.vocab_size, args.hidden_size)
        self.layers = [DecoderLayer(args, index) for index in range(args.num_hidden_layers)]
        self.norm = RMSNorm(args.hidden_size, args.rms_norm_eps)


class ClusteredHead(Module):
    """The smaller assistants score only the tokens of the best few clusters."""

    def __init__(self, config: dict[str, Any], args: ModelArgs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.selected_count = config.get("centroid_intermediate_top_k", 32)
        self.centroids = Linear(args.hidden_size, config.get("num_centroids", 2048), bias=False)
        self.token_ordering = mx.zeros((args.vocab_size,), mx.int32)

    def __call__(self, hidden_state: mx.array, embedding: Embedding) -> mx.array:
        """Return the logits for one vector."""
        scores = self.centroids(hidden_state)
        clusters = mx.argpartition(scores, -self.selected_count)[-self.selected_count :]
        tokens = self.token_ordering.reshape(len(scores), -1)[clusters].flatten()
        excluded = mx.full(self.token_ordering.shape, -mx.inf, hidden_state.dtype)
        return mx.put_along_axis(excluded, tokens, embedding(tokens) @ hidden_state, 0)


class Assistant(Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        args = ModelArgs.from_dict(config["text_config"])
        args.num_kv_shared_layers, args.hidden_size_per_layer_input = args.num_hidden_layers, 0
        target_width = config["backbone_hidden_size"]
        self.pre_projection = Linear(2 * target_width, args.hidden_size, bias=False)
        self.model = Backbone(args)
        self.post_projection = Linear(args.hidden_size, target_width, bias=False)
        if not config.get("tie_word_embeddings", True):
            self.lm_head = Linear(args.hidden_size, args.vocab_size, bias=False)
        if config.get("use_ordered_embeddings"):
            self.masked_embedding = ClusteredHead(config, args)

    def __call__(
        self, inputs: mx.array, shared_caches: dict[str, KeysAndValues], position: int
    ) -> mx.array:
        row: mx.array = self.pre_projection(inputs)
        for layer in self.model.layers:
            row = layer(row, shared_kv=shared_caches[layer.layer_type], offset=position)[0]
        return cast(mx.array, self.model.norm(row))

    def compute_logits(self, row: mx.array) -> mx.array:
        if "masked_embedding" in self:
            return self.masked_embedding(row[0, 0], self.model.embed_tokens)[None]
        logits: mx.array = self.get("lm_head", self.model.embed_tokens.as_linear)(row[0])
        return logits

    def sanitize(self, weights: dict[str, mx.array]) -> dict[str, mx.array]:
        if "lm_head" not in self:
            weights.pop("lm_head.weight", None)
        return weights


class AssistantDrafter(TrainedDrafter[Assistant]):
    def __init__(self, directory: Path, config: dict[str, Any], target: Target) -> None:
        args = ModelArgs.from_dict(config["text_config"])
        check_compatibility(
            directory,
            target,
            hidden_size=config["backbone_hidden_size"],
            vocab_size=args.vocab_size,
            head_dim=args.head_dim,
            global_head_dim=args.global_head_dim,
        )
        super().__init__(directory, Assistant, target)
        self.capture_layers = (FINAL_NORM,)

    def encode_context(
        self, hidden_states: mx.array, next_tokens: mx.array, layers: list[KVCache]
    ) -> mx.array:
        return hidden_states

    def extend_draft(self, state: TrainedDrafterState, draft: Draft) -> None:
        if (hidden_state := state.last_row) is None:
            return
        # The last cache of each layer type. The target's final layers may have none of their own.
        caches = dict(zip(self.target.args.layer_types, draft.cache.layers, strict=False))
        shared_caches = {layer_type: _read_cache(cache) for layer_type, cache in caches.items()}
        token = mx.array(draft.context[-1:])
        while True:
            embedding = self.target.embed_tokens(token[None]) * self.target.backbone.embed_scale
            inputs = mx.concatenate([embedding, hidden_state], axis=-1)
            row = self.module(inputs, shared_caches, position=state.end - 1)
            token = draft.sample(self.module.compute_logits(row))
            if not should_take_step(draft):
                return
            hidden_state = self.module.post_projection(row)


def _read_cache(cache: Any) -> KeysAndValues:
    keys, values = cache.keys_and_values()
    if isinstance(cache, QuantizedKVCache):
        keys, values = (
            mx.dequantize(packed, scales, biases, cache.group_size, cache.bits)
            for packed, scales, biases in (keys, values)
        )
    elif isinstance(cache, RotatingKVCache):  # the window includes the drafted position
        keys, values = (
            cache._temporal_order(array)[:, :, 1 - cache.max_size :]
            for array in (cache.keys, cache.values)
        )
    return keys, values


def matches_config(config: dict[str, Any]) -> bool:
    return get_drafter_type(config) == "gemma4_assistant"


load_drafter = AssistantDrafter
