"""Sizes prefill chunks from their measured durations."""

# An abort, or a request that overtakes a prefetch, waits for the chunk in flight.
TARGET_SECONDS = 0.35
TILE_SIZE = 32  # Metal multiplies in tiles of 32 rows, so a smaller chunk takes as long
MAX_CHUNK_SIZE = 2048
THROUGHPUT_TOLERANCE = 0.95


class ChunkSizer:
    def __init__(self) -> None:
        self.size = self._min_size = TILE_SIZE
        self._measurement_before_shrink: tuple[int, float] | None = None  # size, tokens a second

    def record(self, size: int, seconds: float) -> None:
        if size != self.size:
            return
        throughput, previous_measurement, self._measurement_before_shrink = (
            size / seconds,
            self._measurement_before_shrink,
            None,
        )
        if previous_measurement and throughput < previous_measurement[1] * THROUGHPUT_TOLERANCE:
            self.size = self._min_size = previous_measurement[0]
        elif seconds > 2 * TARGET_SECONDS and size > self._min_size:
            self._measurement_before_shrink = size, throughput
            self.size = max(size // 2 // TILE_SIZE * TILE_SIZE, self._min_size)
        elif seconds < TARGET_SECONDS:
            # Fixed costs make a larger chunk take less than proportionally longer.
            tile_count = round(size * min(TARGET_SECONDS / seconds, 4) / TILE_SIZE + 0.25)
            self.size = min(tile_count * TILE_SIZE, MAX_CHUNK_SIZE)
