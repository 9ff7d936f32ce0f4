"""The hidden states of a cache's last tokens, from their pass until a proposer takes them."""

import mlx.core as mx


class HiddenStateQueue:
    def __init__(self) -> None:
        self._chunks: list[mx.array] = []
        self.row_count = 0

    @property
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self._chunks)

    def append(self, rows: mx.array) -> None:
        self._chunks.append(rows)
        self.row_count += len(rows)

    def copy(self) -> "HiddenStateQueue":
        queue = HiddenStateQueue()
        queue._chunks, queue.row_count = list(self._chunks), self.row_count
        return queue

    def take_first(self, row_count: int) -> mx.array:
        rows = mx.concatenate(self._chunks)
        self.row_count -= row_count
        self._chunks = [rows[row_count:]] if self.row_count else []
        return rows[:row_count] if self.row_count else rows

    def drop_last(self, row_count: int) -> None:
        expected_count = max(self.row_count - row_count, 0)
        while self.row_count > expected_count:
            chunk = self._chunks.pop()
            self.row_count -= len(chunk)
            if self.row_count < expected_count:
                self.append(chunk[: expected_count - self.row_count])
