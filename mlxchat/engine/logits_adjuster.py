"""Applies a reply's penalties and the model's suppressed tokens, before any token is sampled."""

from collections.abc import Collection, Sequence

import mlx.core as mx
import numpy as np

from mlxchat.core.request import SamplingParams


class LogitsAdjuster:
    """A position's logits depend only on the tokens before it, in a draft, in a batch or alone."""

    def __init__(
        self,
        params: SamplingParams,
        prompt_length: int = 0,
        continued_tokens: Sequence[int] = (),
        exempt_tokens: Collection[int] = (),
        suppressed_tokens: Collection[int] = (),
    ) -> None:
        """`continued_tokens` are those of the reply that the prompt already holds."""
        self._presence = params.presence_penalty or 0.0
        self._frequency = params.frequency_penalty or 0.0
        self._repetition = params.repetition_penalty or 1.0
        self._has_penalty = (self._presence, self._frequency, self._repetition) != (0, 0, 1)
        self._exempt_tokens, self._suppressed_tokens = exempt_tokens, suppressed_tokens
        self._counted_length = prompt_length
        self._counts = np.bincount(np.array(continued_tokens, np.int64)).astype(np.float32)
        self._masks_by_size: dict[int, tuple[mx.array, mx.array]] = {}

    def adjust_logits(
        self,
        logits: mx.array,
        tokens: list[int],
        pending_tokens: mx.array | None = None,
        draft: Sequence[int] = (),
    ) -> mx.array:
        """Row `i` of `logits` follows `tokens`, `pending_tokens` and the first `i` of `draft`.

        `tokens` is the whole sequence, and only grows between calls.
        """
        if not self._has_penalty and not self._suppressed_tokens:
            return logits
        size = logits.shape[-1]  # a drafter's may lack the target's padding
        is_exempt, is_suppressed = self._get_masks(size)
        if self._has_penalty:
            counts = mx.array(self._count_tokens(tokens, size))
            if pending_tokens is not None:
                counts = counts + (pending_tokens[:, None] == mx.arange(size)).sum(axis=0)
            if draft:
                is_drafted = mx.array([-1, *draft])[:, None] == mx.arange(size)
                counts = counts + mx.cumsum(is_drafted.astype(mx.float32), axis=0)
            logits = self._penalize(logits.astype(mx.float32), counts, is_exempt)
        return mx.where(is_suppressed, -mx.inf, logits) if self._suppressed_tokens else logits

    def _penalize(self, logits: mx.array, counts: mx.array, is_exempt: mx.array) -> mx.array:
        """transformers' repetition penalty, and then OpenAI's two."""
        penalized = logits
        if self._repetition != 1:
            penalized = mx.where(logits > 0, logits / self._repetition, logits * self._repetition)
        penalized = penalized - (self._presence + self._frequency * counts)
        return mx.where((counts > 0) & ~is_exempt, penalized, logits)

    def _count_tokens(self, tokens: list[int], size: int) -> np.ndarray:
        new_tokens, self._counted_length = tokens[self._counted_length :], len(tokens)
        missing_count = max([size - 1, *new_tokens]) + 1 - len(self._counts)
        if missing_count > 0:
            self._counts = np.pad(self._counts, (0, missing_count))
        np.add.at(self._counts, new_tokens, 1)
        return self._counts[:size]

    def _get_masks(self, size: int) -> tuple[mx.array, mx.array]:
        if size not in self._masks_by_size:
            is_exempt, is_suppressed = (
                mx.array(np.isin(np.arange(size), list(tokens)).view(np.uint8), mx.bool_)
                for tokens in (self._exempt_tokens, self._suppressed_tokens)
            )
            self._masks_by_size[size] = is_exempt, is_suppressed
        return self._masks_by_size[size]
