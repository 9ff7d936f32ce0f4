"""Temperature, then top-k, top-p and min-p, without sorting the vocabulary.

A token is drawn from the whole distribution and rejected if a filter excludes it, which gives
exactly the filtered distribution. The noise depends only on the seed and the position, so a token
is the same in a draft, in a batch or alone.
"""

import secrets
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import mlx.core as mx
import numpy as np

from mlxchat.core.request import SamplingParams
from mlxchat.engine.logits_adjuster import LogitsAdjuster

CANDIDATE_COUNT = 2  # at top-p 0.95, both are rejected once in 400 tokens
BLOCK_SIZE = 128


@dataclass(frozen=True)
class Sample:
    """A token for each row of `logits`. The arrays may not be evaluated yet."""

    logits: mx.array
    position: int  # of the first row's token in the sequence
    tokens: mx.array
    accepted: mx.array
    stream: int = 0

    @cached_property
    def rows(self) -> list[tuple[int, bool]]:
        """Waits for the device."""
        tokens, accepted = self.tokens.tolist(), self.accepted.tolist()
        return list(zip(cast(list[int], tokens), cast(list[bool], accepted), strict=True))


class Sampler:
    def __init__(self, params: SamplingParams, adjuster: LogitsAdjuster | None = None) -> None:
        self.adjust_logits = (adjuster or LogitsAdjuster(params)).adjust_logits
        self._temperature = 1.0 if params.temperature is None else params.temperature
        self._top_p = 1.0 if params.top_p is None else params.top_p
        self._top_k, self._min_p = params.top_k or 0, params.min_p or 0.0
        self._seed = secrets.randbits(63) if params.seed is None else params.seed
        self.is_greedy = self._temperature < 1e-6 or self._top_p < 1e-6

    def sample(self, logits: mx.array, position: int, stream: int = 0) -> Sample:
        """`logits` come from `adjust_logits`. Each `stream` has independent noise."""
        if self.is_greedy:
            tokens, accepted = mx.argmax(logits, axis=-1), mx.array([True] * len(logits))
        else:
            probabilities = self.compute_probabilities(logits)
            tokens, accepted = self._draw(probabilities, probabilities, position, stream, 0)
        return Sample(logits, position, tokens, accepted, stream)

    def resolve_token(self, sample: Sample, row: int) -> int:
        """The row's token, redrawn if rejected. Only a more probable token can then pass."""
        token, is_accepted = sample.rows[row]
        if is_accepted:
            return token
        probabilities, attempt = self.compute_probabilities(sample.logits[row : row + 1]), 0
        while not is_accepted:
            attempt += 1
            weights = mx.where(probabilities > probabilities[0, token], probabilities, 0)
            position = sample.position + row
            tokens, accepted = self._draw(weights, probabilities, position, sample.stream, attempt)
            mx.eval(tokens, accepted)
            token, is_accepted = int(tokens[0]), bool(accepted[0])
        return token

    def compute_probabilities(self, logits: mx.array) -> mx.array:
        scale = 1 if self.is_greedy else 1 / self._temperature
        probabilities = mx.softmax(logits.astype(mx.float32) * scale, axis=-1)
        if padding := -probabilities.shape[1] % BLOCK_SIZE:
            return mx.pad(probabilities, [(0, 0), (0, padding)])
        return probabilities

    def _draw(
        self, weights: mx.array, probabilities: mx.array, position: int, stream: int, attempt: int
    ) -> tuple[mx.array, mx.array]:
        # The exponential form of Gumbel-max sampling: among blocks, then within the block.
        row_count = len(weights)
        blocks = weights.reshape(row_count, -1, BLOCK_SIZE)
        positions = range(position, position + row_count)
        noise = self._generate_noise(positions, stream, attempt, BLOCK_SIZE + blocks.shape[1])
        block = mx.argmax(blocks.sum(axis=-1)[:, None] * noise[..., BLOCK_SIZE:], axis=-1)
        within_block = blocks[mx.arange(row_count)[:, None], block]
        candidates = block * BLOCK_SIZE + mx.argmax(within_block * noise[..., :BLOCK_SIZE], axis=-1)
        rejected = self._apply_filters(probabilities, candidates)
        tokens = mx.where(rejected[:, 0], candidates[:, 1], candidates[:, 0])
        return tokens, ~rejected.all(axis=-1)

    def _apply_filters(self, probabilities: mx.array, candidates: mx.array) -> mx.array:
        """Which candidates are rejected. NaN fails each comparison, so it cannot cause a loop."""
        candidate_probabilities = mx.take_along_axis(probabilities, candidates, axis=-1)
        is_higher = probabilities[:, None] > candidate_probabilities[..., None]
        rejected = mx.zeros(candidates.shape, mx.bool_)
        if self._top_p < 1:
            rejected |= (is_higher * probabilities[:, None]).sum(axis=-1) >= self._top_p
        if self._top_k:
            rejected |= is_higher.sum(axis=-1) >= self._top_k
        if self._min_p:
            threshold = self._min_p * probabilities.max(axis=-1, keepdims=True)
            rejected |= candidate_probabilities < threshold
        return rejected

    def _generate_noise(self, positions: range, stream: int, attempt: int, size: int) -> mx.array:
        # Candidates vary fastest, so models whose vocabularies differ in padding share the noise.
        rows = [
            np.random.default_rng([position, stream, attempt, self._seed % 2**64])
            .standard_exponential((size, CANDIDATE_COUNT), dtype=np.float32)
            .T
            for position in positions
        ]
        return mx.array(np.ascontiguousarray(1 / np.maximum(np.stack(rows), 1e-30)))
