"""Measures memory, and wires it so that macOS cannot page it out."""

import functools
from typing import Any

import mlx.core as mx
from mlx.utils import tree_reduce

MAX_POOLED_BYTES = 256 * 2**20  # freed buffers that MLX may keep for reuse
# A buffer allocated past the limit stays unwired, so the limit is raised before it is reached.
WIRED_MARGIN_BYTES = 256 * 2**20


def count_bytes(tree: Any) -> int:
    """The size of the arrays in nested lists, tuples and dicts."""
    return int(tree_reduce(lambda total, leaf: total + getattr(leaf, "nbytes", 0), tree, 0))


@functools.cache
def _get_working_set_bytes() -> int:
    """Only Metal reports one. Wiring more than this can panic the kernel."""
    return int(mx.device_info().get("max_recommended_working_set_size", 0))


class WiredMemory:
    """Wires the memory in use while any engine has work. The limit belongs to the process."""

    def __init__(self) -> None:
        self.owners: set[object] = set()
        self._limit = 0

    def acquire(self, owner: object) -> None:
        self.owners.add(owner)
        required_bytes = mx.get_active_memory() + WIRED_MARGIN_BYTES
        if required_bytes > self._limit:
            self._set_limit(min(required_bytes + WIRED_MARGIN_BYTES, _get_working_set_bytes()))

    def release(self, owner: object) -> None:
        self.owners.discard(owner)
        if not self.owners:
            self._set_limit(0)

    def _set_limit(self, limit: int) -> None:
        if limit != self._limit:
            mx.synchronize()  # the limit must not change during a pass
            mx.set_wired_limit(limit)
            self._limit = limit


wired_memory = WiredMemory()
