"""Reads hidden states out of a pass of an mlx-lm model, without changing its classes."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

FINAL_NORM = -1  # as a layer index: the last layer's output after the model's final norm


def get_language_model(model: Any) -> Any:
    """The module with the output head. A multimodal model wraps it."""
    return getattr(model, "language_model", model)


class _RecordingLayer:
    """Takes a decoder layer's place in its model's list for one pass."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = self.layer(*arguments, **options)
        self.output: mx.array = result[0] if isinstance(result, tuple) else result
        return result


def capture_hidden_states(
    model: Any, capture_layers: tuple[int, ...], run_pass: Callable[[], mx.array]
) -> tuple[mx.array, mx.array]:
    """The result of `run_pass`, and the outputs of `capture_layers` joined on the last axis."""
    backbone = get_language_model(model).model
    layers = backbone.layers
    indices = [index % len(layers) for index in capture_layers]
    recorders = {index: _RecordingLayer(layers[index]) for index in indices}
    for index, recorder in recorders.items():
        layers[index] = recorder
    try:
        result = run_pass()
    finally:
        for index, recorder in recorders.items():
            layers[index] = recorder.layer
    outputs = [
        backbone.norm(recorders[index].output) if layer == FINAL_NORM else recorders[index].output
        for layer, index in zip(capture_layers, indices, strict=True)
    ]
    return result, mx.concatenate(outputs, axis=-1)
