"""What the drafters that read the target's hidden states share: loading, and their state."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, cast

import mlx.core as mx
from mlx_lm.models.cache import KVCache

from mlxchat.core.errors import UserError
from mlxchat.engine.cache.cache_spec import ALLOCATION_STEP
from mlxchat.engine.model_loader import ModuleT, load_drafter_module
from mlxchat.engine.speculative.drafter import Draft, Drafter
from mlxchat.engine.speculative.target import Target


class TrainedDrafterState:
    """Keys and values for the target's positions from `start` to `end`, exclusive.

    Rotary embeddings are relative, so the first row has offset 0 even if `start` is not 0.
    """

    def __init__(self, layer_count: int) -> None:
        self.layers = [KVCache() for _ in range(layer_count)]
        self.start = self.end = 0
        self.last_row: mx.array | None = None  # the next draft's input, for position `end - 1`

    @property
    def nbytes(self) -> int:
        row_bytes = 0 if self.last_row is None else self.last_row.nbytes
        return row_bytes + sum(layer.nbytes for layer in self.layers)

    def truncate(self, length: int) -> None:
        if length < self.end:
            self.start, self.end, self.last_row = min(self.start, length), length, None
        for layer in self.layers:
            layer.offset = self.end - self.start

    def save(self, length: int) -> Any:
        row_count = min(length, self.end) - self.start
        if row_count <= 0 or not self.layers:
            return None
        arrays = [
            [layer.keys[:, :, :row_count], layer.values[:, :, :row_count]]
            for layer in cast(list[Any], self.layers)
        ]
        return [self.start, row_count, arrays]

    def restore(self, saved: Any) -> None:
        self.start, row_count, arrays = saved
        self.end, self.last_row = self.start + row_count, None
        for layer, (keys, values) in zip(self.layers, arrays, strict=True):
            layer.state = keys[:], values[:], row_count


class TrainedDrafter(Drafter[TrainedDrafterState], Generic[ModuleT]):
    """`cached_layer_count` layers each store `values_per_row` values for a target position."""

    cached_layer_count = values_per_row = 0

    def __init__(
        self, directory: Path, module_class: Callable[[dict[str, Any]], ModuleT], target: Target
    ) -> None:
        self._dtype = target.embed_tokens(mx.array([0])).dtype
        self.module, self.target = load_drafter_module(directory, module_class, self._dtype), target
        super().__init__(directory, self.module)

    def create_state(self) -> TrainedDrafterState:
        return TrainedDrafterState(self.cached_layer_count)

    def estimate_bytes(self, length: int) -> int:
        value_count = (length + ALLOCATION_STEP) * self.cached_layer_count * self.values_per_row
        return value_count * self._dtype.size

    def observe(
        self, state: TrainedDrafterState, tokens: list[int], start: int, hidden_states: mx.array
    ) -> None:
        if start != state.end:
            state.truncate(0)
            state.start = start
        state.end = start + len(hidden_states)
        next_tokens = mx.array([tokens[start + 1 : state.end + 1]])
        rows = self.encode_context(hidden_states[None], next_tokens, state.layers)
        state.last_row = mx.contiguous(rows[:, -1:])
        mx.async_eval(state.last_row, [(layer.keys, layer.values) for layer in state.layers])

    @abstractmethod
    def encode_context(
        self, hidden_states: mx.array, next_tokens: mx.array, layers: list[KVCache]
    ) -> mx.array:
        """Append the rows to `layers`, and return them in the form that a draft starts from."""


def should_take_step(draft: Draft) -> bool:
    """Whether a drafter that samples one token a step goes on. Only unplanned steps wait."""
    return draft.step_count < draft.planned_length or draft.should_extend()


def check_compatibility(directory: Path, target: Target, **expected_values: Any) -> None:
    """Each keyword names a field of the target's config, and gives the drafter's value or None."""
    for name, expected in expected_values.items():
        if expected is not None and (actual := getattr(target.args, name, None)) != expected:
            raise UserError(
                f"{directory} was trained for another model: its {name} is {expected}, "
                f"and this model's is {actual}."
            )
