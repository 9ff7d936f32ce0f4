"""An immutable table of the most frequent next token after each n-gram of some token arrays."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOKEN_BITS = 20
_TOKEN_MASK = 2**TOKEN_BITS - 1
_HASH_MODULUS = 2**40 - 87  # a prime small enough that NumPy's sums fit in 64 bits
_WEIGHTS_BY_ORDER = {1: 0.3, 2: 0.6, 3: 0.9, 4: 0.8, 6: 1.8}


class NgramTable:
    def __init__(self, sequences: Sequence[NDArray[np.uint32]]) -> None:
        tokens = np.concatenate([np.empty(0, np.uint32), *sequences]).astype(np.uint64)
        # Indexing a memoryview is several times faster than indexing an array.
        self._levels: list[tuple[Any, ...]] = [
            (
                2 ** (order * TOKEN_BITS) - 1,
                *(array.data for array in _build_level(tokens, order, weight)),
            )
            for order, weight in _WEIGHTS_BY_ORDER.items()
            if len(tokens) > order
        ]

    def add_votes(self, context: int, votes: dict[int, float]) -> None:
        """Vote for what follows `context`, which packs the last tokens, the newest lowest."""
        for mask, keys, tokens, weights in self._levels:
            key = (context & mask) % _HASH_MODULUS
            index = bisect_left(keys, key)
            if index == len(keys) or keys[index] != key:
                break  # no longer n-gram can be present
            token = tokens[index]
            votes[token] = votes.get(token, 0.0) + weights[index]


def _build_level(tokens: NDArray[np.uint64], order: int, weight: float) -> tuple[NDArray[Any], ...]:
    """Return the sorted context hashes, and each one's most frequent next token and its vote."""
    hashes = np.zeros(len(tokens) - order, np.uint64)
    for age in range(order):
        factor = pow(2, age * TOKEN_BITS, _HASH_MODULUS)
        hashes += tokens[order - 1 - age : len(tokens) - 1 - age] * factor
    pairs, counts = np.unique(
        (hashes % _HASH_MODULUS) << TOKEN_BITS | tokens[order:], return_counts=True
    )
    keys = pairs >> TOKEN_BITS
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    best = np.maximum.reduceat(counts.astype(np.uint64) << TOKEN_BITS | pairs & _TOKEN_MASK, starts)
    votes = weight * (best >> TOKEN_BITS) / (np.add.reduceat(counts, starts) + 1)
    return keys[starts], (best & _TOKEN_MASK).astype(np.uint32), votes.astype(np.float32)
