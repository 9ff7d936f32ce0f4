"""Sizes prefill chunks from their measured durations: a fixed cost, plus a cost for each token.

An abort or a new request waits for the chunk in flight, so a chunk is only as long as it must be
to amortize the fixed cost.
"""

TILE_SIZE = 32  # Metal multiplies in tiles of 32 rows, so a smaller chunk takes as long
MAX_CHUNK_SIZE = 2048
MIN_SECONDS, MAX_SECONDS = 0.35, 10.0
# The share of a chunk's duration that its fixed cost may take.
EXCLUSIVE_OVERHEAD, INTERLEAVED_OVERHEAD = 0.02, 0.5
# Unfused attention holds a score for each pair of a chunk's token and a cached token, in each head.
MAX_ATTENTION_SCORES = 2**24
_MAX_GROWTH = 4  # where the measurements do not bound the cost of a token


class ChunkSizer:
    def __init__(self) -> None:
        self._min_seconds_by_size: dict[int, float] = {}  # noise and context only add time
        self._fixed_seconds: float | None = None  # known once two sizes are measured
        self._last_size, self._last_seconds = 0, 0.0

    def select_size(self, cached_token_count: int, is_exclusive: bool) -> int:
        """With `is_exclusive`, a request waits for this prompt and no reply is being decoded."""
        if not self._last_size:
            return TILE_SIZE
        if self._fixed_seconds is None:
            scale = (MAX_SECONDS if is_exclusive else MIN_SECONDS) / self._last_seconds
            size = self._last_size * min(scale, _MAX_GROWTH)
        else:
            overhead = EXCLUSIVE_OVERHEAD if is_exclusive else INTERLEAVED_OVERHEAD
            seconds = min(max(self._fixed_seconds / overhead, MIN_SECONDS), MAX_SECONDS)
            variable_seconds = max(
                self._last_seconds - self._fixed_seconds, self._last_seconds / _MAX_GROWTH
            )
            size = self._last_size * (seconds - self._fixed_seconds) / variable_seconds
        size = min(size, MAX_CHUNK_SIZE, MAX_ATTENTION_SCORES / (cached_token_count + 1))
        return max(round(size / TILE_SIZE), 1) * TILE_SIZE

    def record(self, size: int, seconds: float) -> None:
        if size < TILE_SIZE:
            return
        self._last_size, self._last_seconds = size, seconds
        durations, rounded_size = self._min_seconds_by_size, round(size / TILE_SIZE) * TILE_SIZE
        durations[rounded_size] = min(durations.get(rounded_size, seconds), seconds)
        # Extrapolate to size 0, through the quickest chunk and the most efficient larger one.
        base_size = min(durations, key=durations.__getitem__)
        slopes = [
            (duration - durations[base_size]) / (other_size - base_size)
            for other_size, duration in durations.items()
            if other_size >= 2 * base_size
        ]
        self._fixed_seconds = (
            max(durations[base_size] - base_size * min(slopes), 0) if slopes else None
        )
