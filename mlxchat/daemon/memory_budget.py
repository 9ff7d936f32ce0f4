"""How loaded models share memory. These functions only compute; `ModelManager` acts."""

from collections.abc import Sequence
from dataclasses import dataclass

# Of the memory limit: the most that the caches of chats without a running request may take.
# The largest of them may exceed it, or a small request would evict an agent's long prompt.
MAX_RETAINED_CACHE_SHARE = 0.25


@dataclass(frozen=True)
class MemoryUsage:
    base_bytes: int  # weights and working memory
    cache_bytes: int  # KV caches in memory now
    reservations: Sequence[int]  # estimated final KV cache size of each running request
    largest_retained_bytes: int = 0  # the largest KV cache without a running request

    @property
    def total_bytes(self) -> int:
        return self.base_bytes + max(self.cache_bytes, sum(self.reservations))


def select_evictions(
    required_bytes: int, other_models: Sequence[MemoryUsage], limit_bytes: int
) -> list[int] | None:
    """The indices of the idle models to unload, or None if a busy model must finish first.

    `other_models` is ordered least recently used first. A model that runs alone is always
    admitted, since the client has checked that it fits the machine.
    """
    busy_bytes = sum(usage.total_bytes for usage in other_models if usage.reservations)
    if busy_bytes and required_bytes + busy_bytes > limit_bytes:
        return None
    excess_bytes = required_bytes + sum(usage.total_bytes for usage in other_models) - limit_bytes
    indices = []
    for index, usage in enumerate(other_models):
        if excess_bytes > 0 and not usage.reservations:
            indices.append(index)
            excess_bytes -= usage.total_bytes
    return indices


def compute_cache_budgets(models: Sequence[MemoryUsage], limit_bytes: int) -> list[int]:
    """Each model's cache budget. An idle model keeps what it holds.

    A busy model gets its largest reservation, so that each request can run alone. What remains
    is divided equally, for batching and for the caches of other chats.
    """
    budgets = [max(usage.reservations, default=usage.cache_bytes) for usage in models]
    spare_bytes = max(0, limit_bytes - sum(usage.base_bytes for usage in models) - sum(budgets))
    share_bytes = spare_bytes // max(1, sum(bool(usage.reservations) for usage in models))
    retained_bytes = int(limit_bytes * MAX_RETAINED_CACHE_SHARE) if limit_bytes > 0 else 0
    return [
        min(
            budget + share_bytes,
            sum(usage.reservations) + max(retained_bytes, usage.largest_retained_bytes),
        )
        if usage.reservations
        else budget
        for usage, budget in zip(models, budgets, strict=True)
    ]
