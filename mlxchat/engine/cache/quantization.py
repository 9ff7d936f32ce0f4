"""Finds the layers whose attention a quantized KV cache would damage."""

from collections.abc import Collection

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module
from mlx_lm.models.cache import make_prompt_cache

# The largest range of a quantization group, in standard deviations of a typical key channel.
# Gaussian keys have 5, and SmolLM2's up to 35. Qwen2's largest key biases give hundreds.
MAX_KEY_RANGE = 50
_SAMPLE_SHAPE = (8, 4)  # sequences, and tokens in each


def find_outlier_layers(
    model: Module, indices: Collection[int], group_size: int, vocabulary_size: int
) -> set[int]:
    """Those of `indices` whose keys have outlier channels, measured in one small pass.

    A group's range sets its quantization step. A large bias or norm weight widens that range,
    until the step exceeds the differences between tokens' keys, on which attention depends.
    """
    layers = make_prompt_cache(model)
    tokens = np.random.default_rng(0).integers(vocabulary_size, size=_SAMPLE_SHAPE)
    model(mx.array(tokens), cache=layers)
    # Keys at one position, or the rotary embedding would make a constant bias vary.
    keys = {index: layers[index].keys[:, :, _SAMPLE_SHAPE[1] - 1] for index in indices}
    mx.eval(keys)
    return {
        index
        for index, samples in keys.items()
        if _has_outliers(np.array(samples.astype(mx.float32)), group_size)
    }


def _has_outliers(keys: np.ndarray, group_size: int) -> bool:
    """The axes of `keys` are sample, head and channel."""
    ranges = np.ptp(keys.reshape(*keys.shape[:2], -1, group_size), axis=-1)
    rms_ranges = np.sqrt(np.square(ranges).mean(axis=(0, 2)))
    deviations = np.median(keys.std(axis=0, ddof=1), axis=-1)
    return bool((rms_ranges > MAX_KEY_RANGE * deviations).any())
