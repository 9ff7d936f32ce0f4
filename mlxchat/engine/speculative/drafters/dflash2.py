"""DFlash 2: DFlash with convolutions over the block, and a selector that links its rows."""

from typing import Any, cast

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx_lm.models.cache import KVCache

from mlxchat.engine.speculative.drafter import Draft
from mlxchat.engine.speculative.drafters.dflash import DFlashDrafter, DFlashLayer, DFlashModel
from mlxchat.models.drafter_config import get_drafter_type


class DynamicConvolution(Module):
    """Causal convolutions before and after a sublayer, whose kernels depend on its input.

    A kernel is a static weight for each channel plus a projected weight for each group of channels.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        width, kernel_size = config["hidden_size"], config["conv_kernel_size"]
        self.group_size = config["conv_group_size"]
        self.base_kernel = mx.zeros((2, kernel_size, width))
        self.kernel_projection = Linear(width, self.base_kernel.size // self.group_size, bias=False)

    def __call__(self, block: mx.array, sublayer: Any, *arguments: Any) -> mx.array:
        static = mx.unflatten(self.base_kernel, -1, (-1, self.group_size))
        dynamic = mx.unflatten(self.kernel_projection(block), -1, (*static.shape[:-1], 1))
        kernels = (static + dynamic).flatten(-2)  # [batch, row, side, delay, channel]
        block = sublayer(_convolve_rows(block, kernels[:, :, 0]), *arguments)
        return _convolve_rows(block, kernels[:, :, 1])


def _convolve_rows(block: mx.array, kernels: mx.array) -> mx.array:
    output = block * kernels[:, :, 0]
    for delay in range(1, kernels.shape[2]):
        delayed = mx.pad(block, [(0, 0), (delay, 0), (0, 0)])[:, :-delay]
        output = output + delayed * kernels[:, :, delay]
    return output


class DFlash2Layer(DFlashLayer):
    def __init__(self, config: dict[str, Any], layer_index: int) -> None:
        super().__init__(config, layer_index)
        self.attention_conv, self.mlp_conv = DynamicConvolution(config), DynamicConvolution(config)

    def __call__(self, block: mx.array, cache: KVCache) -> mx.array:
        block = block + self.attention_conv(self.input_layernorm(block), self.self_attn, cache)
        return block + self.mlp_conv(self.post_attention_layernorm(block), self.mlp)


class CandidateSelector(Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.candidate_count, rank = config["selector_top_k"], config["selector_rank"]
        self.predecessor_codebook = Embedding(config["vocab_size"], rank)
        self.successor_codebook = Embedding(config["vocab_size"], rank)
        self.hidden_projection = Linear(config["hidden_size"], rank, bias=False)

    def sample_block(self, hidden_states: mx.array, logits: mx.array, draft: Draft) -> None:
        """Score each row's best candidates against the token that was sampled before it."""
        count = self.candidate_count
        candidates = mx.argpartition(logits, -count, axis=-1)[:, -count:]
        scores = mx.take_along_axis(logits, candidates, axis=-1)
        projections = self.hidden_projection(hidden_states)
        successors = self.successor_codebook(candidates) * projections[:, None]
        excluded = mx.full(logits.shape[1:], -mx.inf, logits.dtype)
        token = mx.array(draft.context[-1:])
        for row in range(len(logits)):
            row_scores = scores[row] + (successors[row] * self.predecessor_codebook(token)).sum(-1)
            token = draft.sample(mx.put_along_axis(excluded, candidates[row], row_scores, 0)[None])


class DFlash2Model(DFlashModel):
    layer_class = DFlash2Layer

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.candidate_selector = CandidateSelector(config | config["dflash_config"])

    def sanitize(self, weights: dict[str, mx.array]) -> dict[str, mx.array]:
        """The original checkpoints store the codebooks as bare parameters."""
        return {
            f"{name}.weight" if name.endswith("_codebook") else name: array
            for name, array in weights.items()
        }


class DFlash2Drafter(DFlashDrafter):
    module_class = DFlash2Model

    def sample_block(self, hidden_states: mx.array, draft: Draft) -> None:
        selector = cast(DFlash2Model, self.module).candidate_selector
        selector.sample_block(hidden_states, self.compute_logits(hidden_states), draft)


def matches_config(config: dict[str, Any]) -> bool:
    return get_drafter_type(config) == "dflash2"


load_drafter = DFlash2Drafter
