"""Measures memory, and wires it so that macOS cannot page it out."""

import functools
import math
import time
from typing import Any

import mlx.core as mx
from mlx.utils import tree_reduce

MAX_POOLED_BYTES = 256 * 2**20  # freed buffers that MLX may keep for reuse
# A buffer allocated past the limit stays unwired, so the limit is raised before it is reached.
WIRED_MARGIN_BYTES = 256 * 2**20
WIRED_IDLE_SECONDS = 180.0  # longer than most pauses in a conversation
_IMPLICIT_WIRING_SECONDS = 2.0  # macOS wires what the GPU reads for this long, whatever the limit


def count_bytes(tree: Any) -> int:
    """The size of the arrays in nested lists, tuples and dicts."""
    return int(tree_reduce(lambda total, leaf: total + getattr(leaf, "nbytes", 0), tree, 0))


@functools.cache
def _get_working_set_bytes() -> int:
    """Only Metal reports one. Wiring more than this can panic the kernel."""
    return int(mx.device_info().get("max_recommended_working_set_size", 0))


class WiredMemory:
    """Wires the memory in use, from a pass until a long pause. The limit belongs to the process."""

    def __init__(self) -> None:
        self.max_bytes: float = math.inf  # 0 turns wiring off
        self._limit = 0
        self._last_used = -math.inf

    @property
    def nbytes(self) -> int:
        """How much of this process's memory macOS now counts as wired."""
        is_in_use = time.monotonic() - self._last_used < _IMPLICIT_WIRING_SECONDS
        return mx.get_active_memory() if is_in_use else min(mx.get_active_memory(), self._limit)

    def wire(self) -> None:
        """Call this before each pass."""
        self._last_used, limit = time.monotonic(), self._limit
        if (required_bytes := mx.get_active_memory() + WIRED_MARGIN_BYTES) > limit:
            limit = required_bytes + WIRED_MARGIN_BYTES
        self._set_limit(int(max(0, min(limit, self.max_bytes, _get_working_set_bytes()))))

    def unwire(self) -> None:
        self._set_limit(0)

    def unwire_if_idle(self) -> None:
        if time.monotonic() - self._last_used >= WIRED_IDLE_SECONDS:
            self.unwire()

    def _set_limit(self, limit: int) -> None:
        if limit != self._limit:
            mx.synchronize()  # the limit must not change during a pass
            mx.set_wired_limit(limit)
            self._limit = limit


wired_memory = WiredMemory()
