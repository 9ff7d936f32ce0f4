"""The parts of the target model that a drafter shares."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxchat.engine.layer_capture import get_language_model


@dataclass(frozen=True)
class Target:
    model: Any
    tokenizer: TokenizerWrapper

    @property
    def language_model(self) -> Any:
        return get_language_model(self.model)

    @property
    def backbone(self) -> Any:
        return self.language_model.model

    @property
    def args(self) -> Any:
        return self.language_model.args

    def embed_tokens(self, tokens: mx.array) -> mx.array:
        embeddings: mx.array = self.backbone.embed_tokens(tokens)
        return embeddings

    def compute_logits(self, hidden_states: mx.array) -> mx.array:
        """Apply the output head to `hidden_states`, which are already normalized."""
        head = self.language_model.get("lm_head") or self.backbone.embed_tokens.as_linear
        logits: mx.array = head(hidden_states)
        softcap = getattr(self.args, "final_logit_softcapping", None)
        return mx.tanh(logits / softcap) * softcap if softcap else logits
