"""Takes back the last rows of a pass from sliding-window and recurrent layers, with no new pass."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx.nn.layers.activations import silu
from mlx_lm.models.cache import ArraysCache, KVCache, QuantizedKVCache, RotatingKVCache

from mlxchat.engine.layer_capture import get_language_model, record_calls
from mlxchat.engine.memory import count_bytes

_KNOWN_RECURRENT_CLASS = ("qwen3_5", "GatedDeltaNet")  # the last part of its module, and its name
_RECORDED_MODULES = ("conv1d", "in_proj_a", "in_proj_b")


@dataclass(frozen=True)
class _RecurrentPass:
    module: Any
    initial_state: list[Any]  # the convolution's window, and the recurrence's matrix
    inputs: list[mx.array]  # the convolution's input and output, then the two gates' inputs

    def compute_state(self, row_count: int) -> list[Any]:
        if not row_count:
            return list(self.initial_state)
        module = self.module
        rerun = _compile_recurrence(
            type(module).__module__, module.num_k_heads, module.head_k_dim, module.head_v_dim
        )
        return rerun(row_count, self.initial_state[1], module.A_log, module.dt_bias, *self.inputs)


@functools.cache
def _compile_recurrence(
    module_name: str, key_head_count: int, key_size: int, value_size: int
) -> Callable[..., list[mx.array]]:
    """One compiled function serves every layer, so the host builds each graph only once."""
    library = sys.modules[module_name]

    def rerun(
        row_count: int, matrix: mx.array | None, decay: mx.array, bias: mx.array, *inputs: mx.array
    ) -> list[mx.array]:
        window_size = inputs[0].shape[1] - inputs[1].shape[1]
        window = mx.contiguous(inputs[0][:, row_count : row_count + window_size])
        convolved, a, b = (array[:, :row_count] for array in inputs[1:])
        key_width = key_head_count * key_size
        _, k, v = mx.split(silu(convolved), [key_width, 2 * key_width], axis=-1)
        k, v = k.reshape(1, row_count, -1, key_size), v.reshape(1, row_count, -1, value_size)
        _, k = library.normalize_qk(k, k, inv_scale=key_size**-0.5, eps=1e-6)
        # The queries decide only the output, which is not needed.
        return [window, library.gated_delta_update(k, k, v, a, b, decay, bias, matrix)[1]]

    return mx.compile(rerun)


@dataclass(frozen=True)
class PassRecord:
    """What restores any row of a cache's last pass. Another pass makes it invalid."""

    length: int  # of the cache before the pass
    row_count: int
    recurrent_passes: dict[int, _RecurrentPass]  # by layer index

    @functools.cached_property
    def nbytes(self) -> int:
        return count_bytes([(p.initial_state, p.inputs) for p in self.recurrent_passes.values()])

    def compute_states(self, layers: list[Any], length: int) -> list[Any]:
        """The state of each layer after `length` tokens; None for a layer that can be trimmed."""
        kept_count, states = length - self.length, list[Any]()
        for index, layer in enumerate(layers):
            if recurrent_pass := self.recurrent_passes.get(index):
                states.append((recurrent_pass.compute_state(kept_count), None, None))
            elif type(layer) is RotatingKVCache:
                states.append(_rewind_window(layer, self.row_count - kept_count))
            else:
                states.append(None)
        if self.recurrent_passes:
            mx.async_eval([states[index] for index in self.recurrent_passes])
        return states


def _rewind_window(layer: Any, dropped_count: int) -> Any:
    """A pass of several rows leaves the window in time order, and one of one row writes in place.

    A window never shrinks below its size, where mlx-lm would try to grow it. The row that then
    remains after the write index is the next to be overwritten, and is never attended to.
    """
    keys, values, offset, keep, max_size, write_index = layer.state
    end = write_index - dropped_count
    if write_index == keys.shape[2]:
        keys, values = (array[..., : max(end, max_size), :] for array in (keys, values))
    else:
        keys, values = mx.array(keys), mx.array(values)
    return keys, values, offset - dropped_count, keep, max_size, end


class PassRecorder:
    """`is_supported` is False for an architecture with any layer that it does not know."""

    def __init__(self, model: Any, layers: list[Any]) -> None:
        blocks = getattr(getattr(get_language_model(model), "model", None), "layers", [])
        self._modules = {
            index: block.linear_attn
            for index, (block, layer) in enumerate(zip(blocks, layers, strict=False))
            if type(layer) is ArraysCache and _is_known(getattr(block, "linear_attn", None))
        }
        self.is_supported = all(
            type(layer) in (KVCache, QuantizedKVCache)
            or (type(layer) is RotatingKVCache and not layer.keep)
            or index in self._modules
            for index, layer in enumerate(layers)
        )

    def record_pass(
        self, layers: list[Any], length: int, row_count: int, run_pass: Callable[[], mx.array]
    ) -> tuple[mx.array, PassRecord]:
        """`run_pass` adds `row_count` rows to `layers`, which hold `length` tokens."""
        initial_states = {index: list(layers[index].cache) for index in self._modules}
        modules = self._modules if row_count > 1 else {}  # one row has no state within it
        slots = [(module, name) for module in modules.values() for name in _RECORDED_MODULES]
        with record_calls(slots) as calls:
            logits = run_pass()
        inputs_by_index, remaining_calls = {}, iter(calls)
        for index, convolution, a, b in zip(modules, *[remaining_calls] * 3, strict=True):
            inputs_by_index[index] = [convolution.input, convolution.output, a.output, b.output]
        passes = {
            index: _RecurrentPass(module, initial_states[index], inputs_by_index.get(index, []))
            for index, module in self._modules.items()
        }
        return logits, PassRecord(length, row_count, passes)


def _is_known(module: Any) -> bool:
    module_type = type(module)
    return (module_type.__module__.rpartition(".")[2], module_type.__name__) == (
        _KNOWN_RECURRENT_CLASS
    )
