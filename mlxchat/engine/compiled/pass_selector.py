"""Chooses between a model's own pass and the compiled one, by timing both on this machine."""

import logging
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import mlx.core as mx

from mlxchat.engine.cache.cache_spec import CacheSpec
from mlxchat.engine.compiled.dense_pass import MODEL_TYPES, DensePass

ROW_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)
FIRST_TRIAL_PASSES = 128  # a trial takes a dozen passes, which a short run would not win back
MIN_HOST_SHARE = 0.03  # of a pass; below it nothing is compiled, since little could be saved
MIN_SPEEDUP = 1.02
_TIMED_PAIR_COUNT = 5
_TRIAL_CONTEXT = list(range(32))
_LOGITS_TOLERANCE = 0.1  # of the largest logit: 16-bit rounding, but not a different model


class PassSelector:
    """Any error, or logits that differ from the model's, turns the compiled pass off for good."""

    def __init__(self, model: Any, cache_spec: CacheSpec, is_enabled: bool) -> None:
        self._model, self._cache_spec = model, cache_spec
        self.is_enabled = (
            is_enabled
            and getattr(model, "model_type", None) in MODEL_TYPES
            and not cache_spec.create_cache().needs_checkpoints
        )
        self.speedups: dict[bool, float] = {}  # by whether a pass has several rows
        self.compiled_row_counts: set[int] = set()
        self._pass_count = 0
        self._due_row_count: int | None = None

    def run_compiled(self, tokens: mx.array, layers: list[Any], length: int) -> mx.array | None:
        """The logits, or None if the model itself should run. `layers` hold `length` tokens."""
        row_count = tokens.size
        if not self.is_enabled or row_count not in ROW_COUNTS:
            return None
        if row_count not in self.compiled_row_counts:
            self._pass_count += 1
            may_be_faster = self.speedups.get(row_count > 1, MIN_SPEEDUP) >= MIN_SPEEDUP
            if may_be_faster and self._pass_count >= FIRST_TRIAL_PASSES:
                self._due_row_count = row_count
            return None
        try:
            return self._dense_pass(tokens, layers, length)
        except Exception as error:
            self._disable(error)
            for layer in layers[:]:  # a plain list, whose iteration submits nothing
                layer.offset = length
            return None

    def run_due_trial(self) -> None:
        """Call between steps, so that its time is not taken for that of a pass."""
        row_count, self._due_row_count = self._due_row_count, None
        if row_count:
            try:
                self.run_trial(row_count)
            except Exception as error:
                self._disable(error)

    def run_trial(self, row_count: int) -> None:
        """Each row count is checked; only the first of its kind is also timed."""
        cache, kind, length = self._cache_spec.create_cache(), row_count > 1, len(_TRIAL_CONTEXT)
        self._model(mx.array([_TRIAL_CONTEXT]), cache=cache.layers)
        mx.eval([layer.state for layer in cache.layers])
        mx.synchronize()

        def time_pass(run_pass: Callable[..., mx.array]) -> tuple[mx.array, float, float]:
            """The logits, the host's seconds to build the graph, and the seconds in all."""
            for layer in cache.layers:
                layer.offset = length
            start_time = time.perf_counter()
            logits = run_pass(mx.array([_TRIAL_CONTEXT[:row_count]]), cache=cache.layers)
            build_seconds = time.perf_counter() - start_time
            mx.eval(logits)
            return logits, build_seconds, time.perf_counter() - start_time

        expected, build_seconds, seconds = time_pass(self._model)
        if kind not in self.speedups and build_seconds < MIN_HOST_SHARE * seconds:
            self.speedups[kind] = 1.0
            return
        compiled = partial(self._dense_pass, length=length)
        difference = mx.abs(time_pass(compiled)[0] - expected).max()
        if not difference <= _LOGITS_TOLERANCE * mx.abs(expected).max():
            raise ValueError(f"its logits differ from the model's by {difference.item()}")
        if kind not in self.speedups:
            pairs = [
                (time_pass(self._model)[2], time_pass(compiled)[2])
                for _ in range(_TIMED_PAIR_COUNT)
            ]
            plain_seconds, compiled_seconds = map(min, zip(*pairs, strict=True))
            self.speedups[kind] = plain_seconds / compiled_seconds
        if self.speedups[kind] >= MIN_SPEEDUP:
            self.compiled_row_counts.add(row_count)

    @cached_property
    def _dense_pass(self) -> DensePass:
        return DensePass(self._model)

    def _disable(self, error: Exception) -> None:
        self.is_enabled = False
        logging.getLogger(__name__).warning("The compiled pass is off: %r", error)
