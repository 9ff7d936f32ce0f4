"""Drafts with a small language model that has the target's tokenizer, or with a PARD model."""

from pathlib import Path
from typing import Any

import mlx.core as mx

from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy
from mlxchat.engine.cache.kv_cache import PromptCache
from mlxchat.engine.model_loader import DISABLE_DRAFTER, load_draft_model
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.speculative.drafter import Draft, Drafter
from mlxchat.engine.speculative.target import Target

# The drafter sees the start of the sequence and a window of its end. The window moves in steps,
# since each move needs a prefill.
HEAD_TOKENS, MIN_WINDOW_TOKENS, WINDOW_STEP = 256, 1024, 2048
BLOCK_LENGTH = 7  # of a PARD draft
MAX_UNCOMPUTED_TOKENS = 32  # a drafter that is further behind catches up before it drafts
CATCH_UP_CHUNK_SIZE = 256


def matches_config(config: dict[str, Any]) -> bool:
    return True


def load_drafter(directory: Path, config: dict[str, Any], target: Target) -> "SmallModelDrafter":
    return SmallModelDrafter(directory, config, target)


def _count_skipped_tokens(length: int) -> int:
    return max(0, length - HEAD_TOKENS - MIN_WINDOW_TOKENS) // WINDOW_STEP * WINDOW_STEP


class SmallModelState:
    """Its positions are not the target's, so the drafter truncates it by comparing tokens."""

    def __init__(self, cache: PromptCache) -> None:
        self.cache = cache

    @property
    def nbytes(self) -> int:
        return self.cache.nbytes

    def truncate(self, length: int) -> None:
        if length < len(self.cache.tokens):
            self.cache.truncate_to_prefix(self.cache.tokens[: length + 1])

    def save(self, length: int) -> Any:
        tokens = self.cache.tokens[:length]
        return [tokens, self.cache.get_states(len(tokens))] if tokens else None

    def restore(self, saved: Any) -> None:
        self.cache.set_states(*saved)


class SmallModelDrafter(Drafter[SmallModelState]):
    def __init__(self, directory: Path, config: dict[str, Any], target: Target) -> None:
        model = load_draft_model(directory, target.tokenizer)
        super().__init__(directory, model)
        self.runner = ModelRunner(model)
        if self.runner.cache_spec.create_cache().needs_checkpoints:
            raise UserError(
                f"The draft model {directory} has sliding-window or recurrent layers, which cannot "
                "be rolled back at every pass.",
                remedies=[Remedy("choose another"), DISABLE_DRAFTER],
            )
        self._vocabulary_size = len(target.tokenizer.get_vocab())
        # PARD drafts a block in one pass, from copies of this token.
        self._mask_token: int | None = config.get("pard_token")

    def create_state(self) -> SmallModelState:
        return SmallModelState(self.runner.cache_spec.create_cache())

    def estimate_bytes(self, length: int) -> int:
        max_length = HEAD_TOKENS + MIN_WINDOW_TOKENS + WINDOW_STEP
        return self.runner.cache_spec.estimate_bytes(min(length, max_length))

    def catch_up(self, state: SmallModelState, tokens: list[int], is_idle: bool) -> bool:
        cache, context = state.cache, self._prepare_context(state, tokens)
        uncomputed_tokens = context[len(cache.tokens) : -1]
        if is_idle and uncomputed_tokens:
            self.runner.prefill_chunk(cache, context)
        elif len(uncomputed_tokens) >= MAX_UNCOMPUTED_TOKENS // 2:
            self.runner.forward(cache, uncomputed_tokens[:CATCH_UP_CHUNK_SIZE])
            mx.async_eval([layer.state for layer in cache.layers])
        else:
            return False
        return True

    def extend_draft(self, state: SmallModelState, draft: Draft) -> None:
        inputs = self._prepare_context(state, draft.context)[len(state.cache.tokens) :]
        if len(inputs) > MAX_UNCOMPUTED_TOKENS:
            return
        if self._mask_token is not None:
            masks = [self._mask_token] * (min(BLOCK_LENGTH, draft.max_length) - 1)
            draft.sample(self._compute_logits(state, inputs + masks, len(masks) + 1))
            return
        draft.sample(self._compute_logits(state, inputs, 1))
        while draft.should_extend():
            draft.sample(self._compute_logits(state, draft.tokens[-1:], 1))

    def _prepare_context(self, state: SmallModelState, tokens: list[int]) -> list[int]:
        """The drafter's input for `tokens`, with its cache truncated to a prefix of that."""
        context = tokens[:HEAD_TOKENS] + tokens[HEAD_TOKENS + _count_skipped_tokens(len(tokens)) :]
        if max(context) >= self._vocabulary_size:  # the target's padding rows
            context = [min(token, self._vocabulary_size - 1) for token in context]
        state.cache.truncate_to_prefix(context)
        return context

    def _compute_logits(
        self, state: SmallModelState, inputs: list[int], row_count: int
    ) -> mx.array:
        return self.runner.forward(state.cache, inputs)[-row_count:, : self._vocabulary_size]
