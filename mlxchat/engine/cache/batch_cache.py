"""Several sequences' KV caches, merged so that one pass serves them all."""

from typing import Any

import mlx.core as mx
from mlx.utils import tree_map
from mlx_lm.models.cache import ArraysCache

from mlxchat.engine.cache.kv_cache import PromptCache, flatten_layers, is_trimmable


class BatchCache:
    """Owns its members' layers until `split`. Layers move one at a time, to bound peak memory."""

    def __init__(self, members: list[PromptCache]) -> None:
        self.members = members
        self.layers: list[Any] = []
        while members[0].layers:
            layers = [member.layers.pop(0) for member in members]
            self.layers.append(_evaluate(layers[0].merge(layers)))

    def split(self) -> None:
        while self.layers:
            layer = self.layers.pop(0)
            for row, member in enumerate(self.members):
                member.layers.append(_extract_row(layer, row))

    def set_rollback_point(self, row: int) -> None:
        layers = [
            empty if is_trimmable(empty) else _extract_row(layer, row)
            for layer, empty in zip(
                flatten_layers(self.layers),
                flatten_layers(self.members[row].empty_layers),
                strict=True,
            )
        ]
        self.members[row].set_rollback_point(layers)


def _extract_row(layer: Any, row: int) -> Any:
    """mlx-lm extracts a recurrent state as a view, which would keep the whole batch in memory."""
    extracted = layer.extract(row)
    for recurrent in flatten_layers([extracted]):
        if isinstance(recurrent, ArraysCache):
            recurrent.cache = tree_map(mx.contiguous, recurrent.cache)
    return _evaluate(extracted)


def _evaluate(layer: Any) -> Any:
    """An unevaluated copy would keep its source in memory."""
    mx.async_eval(layer.state)
    return layer
