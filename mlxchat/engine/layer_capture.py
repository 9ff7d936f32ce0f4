"""Reads intermediate arrays out of a pass of an mlx-lm model, without changing its classes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mlx.core as mx

FINAL_NORM = -1  # as a layer index: the last layer's output after the model's final norm


def get_language_model(model: Any) -> Any:
    """The module with the output head. A multimodal model wraps it."""
    return getattr(model, "language_model", model)


class RecordedCall:
    """Replaces a module in its parent for one pass."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = self.module(*arguments, **options)
        self.input: mx.array = arguments[0]
        self.output: mx.array = result[0] if isinstance(result, tuple) else result
        return result


@contextmanager
def record_calls(slots: Sequence[tuple[Any, str | int]]) -> Iterator[list[RecordedCall]]:
    """A slot is a list or a module, and the key of the child module whose call is recorded."""
    calls = [RecordedCall(parent[key]) for parent, key in slots]
    for (parent, key), call in zip(slots, calls, strict=True):
        parent[key] = call
    try:
        yield calls
    finally:
        for (parent, key), call in zip(slots, calls, strict=True):
            parent[key] = call.module


def capture_hidden_states(
    model: Any, capture_layers: tuple[int, ...], run_pass: Callable[[], mx.array]
) -> tuple[mx.array, mx.array]:
    """The result of `run_pass`, and the outputs of `capture_layers` joined on the last axis."""
    backbone = get_language_model(model).model
    indices = sorted({index % len(backbone.layers) for index in capture_layers})
    with record_calls([(backbone.layers, index) for index in indices]) as calls:
        result = run_pass()
    outputs = [
        backbone.norm(calls[-1].output)
        if index == FINAL_NORM
        else calls[indices.index(index)].output
        for index in capture_layers
    ]
    return result, mx.concatenate(outputs, axis=-1)
