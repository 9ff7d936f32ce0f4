"""A model's memory use, and the context length that fits."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy
from mlxchat.models.cache_layout import CacheLayout, derive_cache_layout, get_positive_int
from mlxchat.models.hardware import Machine
from mlxchat.utils.formatting import format_bytes

MIN_CONTEXT = 8192  # below this, a lower tier is preferred to a shorter context
MIN_USABLE_CONTEXT = 1024  # the shortest --context that an error message suggests
# A running reply needs one near the end of its prompt, and a rollback point. The engine keeps
# further checkpoints only while its budget has room.
RESERVED_CHECKPOINTS = 2
_CONTEXT_STEP = 256
NGRAM_INDEX_BYTES_PER_TOKEN = 1300  # of text in which no n-gram repeats
_RUNTIME_OVERHEAD_BYTES = 500_000_000
_CONTEXT_LENGTH_KEYS = (
    *("max_position_embeddings", "n_positions", "max_seq_len"),
    *("max_sequence_length", "seq_length", "model_max_length"),
)


@dataclass(frozen=True)
class MemoryFootprint:
    weight_bytes: int  # on disk
    cache_layout: CacheLayout
    max_context: int
    bits: int  # of the weights
    kv_bits: int | None = None  # of a quantized KV cache
    draft_bytes_per_token: int = 0  # of a trained drafter's cache, in 16 bits

    def estimate_weight_bytes(self, machine: Machine) -> int:
        is_upcast = machine.backend == "CPU" and self.bits == 16
        return self.weight_bytes * (2 if is_upcast else 1)

    def estimate_cache_bytes(self, token_count: int, machine: Machine) -> int:
        """All that one chat holds: its KV cache, checkpoints and proposers' state."""
        float_bits = 32 if machine.backend == "CPU" or self.bits == 32 else 16
        draft_bytes = token_count * self.draft_bytes_per_token * float_bits // 16
        layout = self.cache_layout
        return (
            layout.estimate_bytes(token_count, float_bits, self.kv_bits)
            + RESERVED_CHECKPOINTS * layout.estimate_checkpoint_bytes(token_count, float_bits)
            + token_count * NGRAM_INDEX_BYTES_PER_TOKEN
            + draft_bytes
        )

    def estimate_total_bytes(self, token_count: int, machine: Machine) -> int:
        """Sum the weights, the cache, and an overhead for libraries and activations."""
        weight_bytes = self.estimate_weight_bytes(machine)
        overhead_bytes = _RUNTIME_OVERHEAD_BYTES + weight_bytes // 20
        return weight_bytes + self.estimate_cache_bytes(token_count, machine) + overhead_bytes

    def get_min_context(self, requested_context: int | None) -> int:
        return min(MIN_CONTEXT, self.max_context, requested_context or MIN_CONTEXT)

    def estimate_min_bytes(self, requested_context: int | None, machine: Machine) -> int:
        return self.estimate_total_bytes(self.get_min_context(requested_context), machine)

    def fits_in_memory(self, requested_context: int | None, machine: Machine) -> bool:
        return self.estimate_min_bytes(requested_context, machine) <= machine.memory_limit

    def find_max_context(self, budget_bytes: int, machine: Machine) -> int:
        """Return `max_context` if it fits in `budget_bytes`, else a multiple of 256 that does."""
        lengths = range(_CONTEXT_STEP, self.max_context + _CONTEXT_STEP, _CONTEXT_STEP)
        step_count = bisect_right(
            lengths, budget_bytes, key=lambda length: self.estimate_total_bytes(length, machine)
        )
        return min(step_count * _CONTEXT_STEP, self.max_context)


def derive_footprint(config: dict[str, Any], weight_bytes: int, float_bits: int) -> MemoryFootprint:
    """`float_bits` is the width of the stored weights, if they are not quantized."""
    if isinstance(config.get("text_config"), dict):
        config = config | config["text_config"]
    quantization = config.get("quantization") or config.get("quantization_config")
    if isinstance(quantization, dict):
        bits = get_positive_int(quantization, "bits") or (4 if "fp4" in str(quantization) else 8)
    else:
        bits = float_bits
    max_context = get_positive_int(config, *_CONTEXT_LENGTH_KEYS) or MIN_CONTEXT
    return MemoryFootprint(weight_bytes, derive_cache_layout(config), max_context, bits)


def create_too_large_error(
    label: str,
    footprint: MemoryFootprint,
    requested_context: int | None,
    machine: Machine,
    *alternatives: Remedy,
) -> UserError:
    remedies = [*alternatives, Remedy("use", {"server": "URL"})]
    context = footprint.find_max_context(machine.memory_limit, machine)
    if context >= MIN_USABLE_CONTEXT:
        remedies.insert(0, Remedy("use", {"context": context}))
    required_bytes = footprint.estimate_min_bytes(requested_context, machine)
    return UserError(
        f"{label} is too large: it needs {format_bytes(required_bytes)} of memory, "
        f"and this {machine} can give a model {format_bytes(machine.memory_limit)}.",
        remedies=remedies,
    )
