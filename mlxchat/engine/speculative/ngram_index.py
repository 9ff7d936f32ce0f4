"""Counts the tokens that follow each n-gram of a growing sequence."""

import sys
from collections.abc import Collection, Mapping, Sequence

from mlxchat.engine.speculative.ngram_table import TOKEN_BITS

_COUNT_DECAY = 0.8  # per occurrence of an n-gram, so that recent continuations count more

# An n-gram's two leading next tokens, each followed by its count, then the count of all tokens.
_NextTokenCounts = tuple[int, float, int, float, float]
_COUNTS_BYTES = 20  # an n-gram's share of those tuples, measured with tracemalloc


class NgramIndex:
    """A context is the last tokens packed into one integer, the newest in the lowest bits."""

    def __init__(
        self, weights_by_order: Mapping[int, float], equivalent_tokens: Collection[int] = ()
    ) -> None:
        """All `equivalent_tokens` count as the same token in a context."""
        self.context = 0
        self._nbytes: int | None = None  # None after a change
        self._max_order = max(weights_by_order)
        self._context_mask: int = 2 ** (self._max_order * TOKEN_BITS) - 1
        self._aliases = dict.fromkeys(equivalent_tokens, min(equivalent_tokens, default=0))
        self._levels: list[tuple[int, float, dict[int, _NextTokenCounts]]] = [
            (2 ** (order * TOKEN_BITS) - 1, weight, {})
            for order, weight in sorted(weights_by_order.items())
        ]

    @property
    def nbytes(self) -> int:
        if self._nbytes is None:
            self._nbytes = sum(
                sys.getsizeof(counts) + len(counts) * (sys.getsizeof(mask) + _COUNTS_BYTES)
                for mask, _, counts in self._levels
            )
        return self._nbytes

    def extend_context(self, context: int, token: int) -> int:
        return (context << TOKEN_BITS | self._aliases.get(token, token)) & self._context_mask

    def reset_context(self, tokens: Sequence[int]) -> None:
        """Continue after `tokens`. The counts are kept."""
        self.context = 0
        for token in tokens[-self._max_order :]:
            self.context = self.extend_context(self.context, token)

    def clear(self) -> None:
        self._nbytes = None
        for _, _, counts_by_ngram in self._levels:
            counts_by_ngram.clear()

    def add_tokens(self, tokens: Sequence[int]) -> None:
        context = self.context
        for token in tokens:
            initial_counts = (token, 1.0, token, 0.0, 1.0)  # shared by all new n-grams
            for mask, _, counts_by_ngram in self._levels:
                ngram = context & mask
                counts = counts_by_ngram.get(ngram)
                counts_by_ngram[ngram] = _add_token(counts, token) if counts else initial_counts
            context = self.extend_context(context, token)
        self.context, self._nbytes = context, None

    def add_votes(self, context: int, votes: dict[int, float]) -> int:
        """Vote for what follows `context`, and return the number of orders that matched."""
        for level, (mask, weight, counts_by_ngram) in enumerate(self._levels):
            if (counts := counts_by_ngram.get(context & mask)) is None:
                return level  # no longer n-gram can be present
            first_token, first_count, second_token, second_count, total_count = counts
            scale = weight / (total_count + 1)
            votes[first_token] = votes.get(first_token, 0.0) + first_count * scale
            if second_count:
                votes[second_token] = votes.get(second_token, 0.0) + second_count * scale
        return len(self._levels)


def _add_token(counts: _NextTokenCounts, token: int) -> _NextTokenCounts:
    first_token, first_count, second_token, second_count, total_count = counts
    first_count, second_count = first_count * _COUNT_DECAY, second_count * _COUNT_DECAY
    total_count = total_count * _COUNT_DECAY + 1
    if token == first_token:
        return token, first_count + 1, second_token, second_count, total_count
    token_count = second_count + 1 if token == second_token else 1.0
    if token_count >= first_count:
        return token, token_count, first_token, first_count, total_count
    return first_token, first_count, token, token_count, total_count
