"""One sequence's KV cache: truncate it to the longest common prefix, then process the rest."""

import copy
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map
from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, QuantizedKVCache, RotatingKVCache

from mlxchat.engine.cache.hidden_state_queue import HiddenStateQueue
from mlxchat.engine.cache.rewind import PassRecord
from mlxchat.engine.chunk_size import TILE_SIZE
from mlxchat.engine.memory import count_bytes
from mlxchat.engine.tokens import count_common_prefix

MAX_CHECKPOINTS = 6
MAX_BRANCH_CHECKPOINTS = 3
# The next turn's prompt may differ from the previous prompt in this many final tokens.
PROMPT_SUFFIX_TOKENS = 12
# A checkpoint before that suffix splits a pass in two, which is not worth it for fewer tokens.
MAX_UNSPLIT_TOKENS = 24


@dataclass(frozen=True)
class Checkpoint:
    """The states, after `length` tokens, of the layers that cannot be trimmed."""

    length: int
    states: list[Any]

    @cached_property
    def nbytes(self) -> int:
        return count_bytes(self.states)


def flatten_layers(layers: list[Any]) -> list[Any]:
    groups = (layer.caches if isinstance(layer, CacheList) else [layer] for layer in layers)
    return list(itertools.chain.from_iterable(groups))


def is_trimmable(layer: Any) -> bool:
    """Sliding-window and recurrent layers overwrite their history, so they need checkpoints."""
    return type(layer) in (KVCache, QuantizedKVCache)


class PromptCache:
    """mlx-lm's per-layer caches, with the token ids that they hold."""

    def __init__(self, empty_layers: list[Any]) -> None:
        self.empty_layers = empty_layers
        self.needs_checkpoints = not all(map(is_trimmable, flatten_layers(empty_layers)))
        self.clear()

    def clear(self) -> None:
        self.layers: list[Any] = copy.deepcopy(self.empty_layers)
        self.tokens: list[int] = []
        self.checkpoints: list[Checkpoint] = []  # within prompts, in ascending order
        self.rollback_point: Checkpoint | PassRecord | None = None  # follows decoding
        # Lengths after which other prompts diverge. Prefill leaves a checkpoint at each.
        self.branch_points: set[int] = set()
        self.next_logits: mx.array | None = None  # after `tokens`, if a prefetch computed them
        self.hidden_states = HiddenStateQueue()  # of the last of `tokens`

    @property
    def observed_length(self) -> int:
        """The number of tokens whose hidden states, if they are captured, a proposer has taken."""
        return len(self.tokens) - self.hidden_states.row_count

    @property
    def nbytes(self) -> int:
        layers = (layer for layer in flatten_layers(self.layers) if not layer.empty())
        return self.checkpoint_bytes + sum(layer.nbytes for layer in layers)

    @property
    def checkpoint_bytes(self) -> int:
        return sum(checkpoint.nbytes for checkpoint in self._get_restore_points())

    @property
    def spare_checkpoint_bytes(self) -> int:
        """The size of the checkpoints that `drop_checkpoint` can drop."""
        return sum(checkpoint.nbytes for checkpoint in self.checkpoints[:-1])

    def count_reusable(self, tokens: list[int]) -> int:
        """How many of `tokens` need no pass. The last one does, unless its logits are kept."""
        if self.next_logits is not None and self.tokens == tokens:
            return len(tokens)
        length = min(count_common_prefix(self.tokens, tokens), len(tokens) - 1)
        if length == len(self.tokens) or not self.needs_checkpoints:
            return length
        if isinstance(self.rollback_point, PassRecord) and length >= self.rollback_point.length:
            return length
        return max((c.length for c in self._get_restore_points() if c.length <= length), default=0)

    def needs_prefill(self, length: int) -> bool:
        """False once the rest of `length` tokens fits the pass that computes their last logits."""
        max_remainder = MAX_UNSPLIT_TOKENS if self.needs_checkpoints else TILE_SIZE
        return length - len(self.tokens) > max_remainder

    def get_chunk_limit(self, prompt_length: int, length: int) -> int:
        """Where a chunk must end, in `length` tokens: at a checkpoint, or before the last."""
        start = len(self.tokens)
        if not self.needs_checkpoints or start >= prompt_length - MAX_UNSPLIT_TOKENS:
            return length - 1
        next_turn_start = prompt_length - PROMPT_SUFFIX_TOKENS
        return min([next_turn_start, *(point for point in self.branch_points if point > start)])

    def compact_layers(self) -> None:
        """After a chunk, windows and recurrent states hold or refer to the whole chunk."""
        for layer in flatten_layers(self.layers):
            if isinstance(layer, ArraysCache):
                layer.cache = [a if a is None else mx.contiguous(a) for a in layer.cache]
            elif isinstance(layer, RotatingKVCache) and layer.offset > layer.max_size:
                assert layer.keys is not None
                excess = layer.keys.shape[2] - layer.max_size
                layer.keys = layer._trim(excess, layer.keys)
                layer.values = layer._trim(excess, layer.values)
                layer._idx -= excess

    def truncate_to_prefix(self, tokens: list[int]) -> None:
        length = self.count_reusable(tokens)
        if length == len(self.tokens):
            return
        if not length:
            self.clear()
            return
        self.hidden_states.drop_last(len(self.tokens) - length)
        # Trimming only moves an offset, and the scheduler counts tokens and not capacity.
        should_shrink = len(self.tokens) - length > KVCache.step
        self.set_states(self.tokens[:length], self._get_states(length, slice_arrays=should_shrink))
        if should_shrink:
            mx.async_eval([layer.state for layer in self.layers])

    def copy_prefix(self, source: "PromptCache", tokens: list[int]) -> None:
        """Replace the contents with the part of `source` that is a prefix of `tokens`."""
        length = source.count_reusable(tokens)
        self.checkpoints, self.rollback_point = list(source.checkpoints), None
        self.branch_points |= {point for point in source.branch_points if point <= length}
        self.set_states(tokens[:length], source.get_states(length))
        self.hidden_states = source.hidden_states.copy()
        self.hidden_states.drop_last(len(source.tokens) - length)
        if length == len(tokens):
            self.next_logits = source.next_logits
        else:
            self.add_checkpoint()

    def get_states(self, length: int) -> list[Any]:
        """Each layer's state after `length` tokens, with no data from any later token."""
        return self._get_states(length, slice_arrays=True)

    def set_states(self, tokens: list[int], states: list[Any]) -> None:
        for layer, state in zip(flatten_layers(self.layers), states, strict=True):
            layer.state = state
        self.tokens, self.next_logits = tokens, None
        self.checkpoints = [c for c in self.checkpoints if c.length <= len(tokens)]
        if self.rollback_point and self.rollback_point.length > len(tokens):
            self.rollback_point = None
        self.discard_pass_record()

    def discard_pass_record(self) -> None:
        """Call before the layers change."""
        if isinstance(self.rollback_point, PassRecord):
            self.rollback_point = None

    def add_checkpoint(self) -> None:
        checkpoints = self.checkpoints
        if not self.needs_checkpoints or (
            checkpoints and checkpoints[-1].length == len(self.tokens)
        ):
            return
        checkpoints.append(self._create_checkpoint(self.layers))
        if len(checkpoints) > MAX_CHECKPOINTS:
            branch_count = sum(c.length in self.branch_points for c in checkpoints)
            self.drop_checkpoint(at_branch_point=branch_count > MAX_BRANCH_CHECKPOINTS)

    def drop_checkpoint(self, at_branch_point: bool) -> bool:
        """Drop the one of that kind that is closest to its predecessor, and never the last."""
        lengths = [0, *(checkpoint.length for checkpoint in self.checkpoints[:-1])]
        gaps = [
            (end - start, index)
            for index, (start, end) in enumerate(itertools.pairwise(lengths))
            if (end in self.branch_points) == at_branch_point
        ]
        if gaps:
            # The newest is probably where this prompt resumed, and where the next will.
            del self.checkpoints[min(gaps[:-1] or gaps)[1]]
        return bool(gaps)

    def add_branch_point(self, shared_length: int, margin: int) -> None:
        """Keep a checkpoint about `margin` tokens before `shared_length`, unless that is past."""
        known_points = {checkpoint.length for checkpoint in self.checkpoints} | self.branch_points
        close_points = [p for p in known_points if 0 <= shared_length - p <= 2 * margin]
        if close_points or shared_length - margin > len(self.tokens):
            self.branch_points.add(min(close_points, default=shared_length - margin))

    def add_prompt_checkpoint(self, prompt_length: int) -> None:
        """Add one only at a position from which the next turn's prompt can resume."""
        if 0 < len(self.tokens) <= prompt_length - PROMPT_SUFFIX_TOKENS:
            self.add_checkpoint()

    def set_rollback_point(self, layers: list[Any]) -> None:
        self.rollback_point = self._create_checkpoint(layers)

    def count_since_restore_point(self) -> int:
        """How many tokens a rollback would have to replay."""
        if not self.needs_checkpoints:
            return 0
        return len(self.tokens) - max((c.length for c in self._get_restore_points()), default=0)

    def _get_restore_points(self) -> list[Checkpoint | PassRecord]:
        return [*self.checkpoints, *filter(None, [self.rollback_point])]

    def _create_checkpoint(self, layers: list[Any]) -> Checkpoint:
        # Copies of MLX arrays share their buffers until one of them is written.
        states = [None if is_trimmable(layer) else layer.state for layer in flatten_layers(layers)]
        return Checkpoint(len(self.tokens), copy.deepcopy(states))

    def _get_untrimmable_states(self, length: int) -> list[Any]:
        for point in self._get_restore_points():
            if isinstance(point, Checkpoint):
                if point.length == length:
                    return copy.deepcopy(point.states)
            elif point.length <= length < len(self.tokens):
                return point.compute_states(self.layers, length)
        return self._create_checkpoint(self.layers).states

    def _get_states(self, length: int, slice_arrays: bool) -> list[Any]:
        states = self._get_untrimmable_states(length)
        for index, layer in enumerate(flatten_layers(self.layers)):
            if is_trimmable(layer):
                keys, values, _, *quantization = layer.state
                if slice_arrays and keys is not None:
                    keys, values = tree_map(lambda a: _copy_rows(a, length), (keys, values))
                states[index] = keys, values, length, *quantization
        return states


def _copy_rows(array: mx.array, length: int) -> mx.array:
    return mx.contiguous(array[..., :length, :])
