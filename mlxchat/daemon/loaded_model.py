"""One loaded model and its running requests. The engine is imported here, on first use."""

import contextlib
import ctypes
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from mlxchat.core.request import GenerationRequest
from mlxchat.daemon.client_state import ClientState
from mlxchat.daemon.memory_budget import MemoryUsage
from mlxchat.protocol import rpc

if TYPE_CHECKING:
    from mlxchat.engine.cache.disk_cache import DiskCache

FINAL_PREFETCH_SECONDS = 2.0

RequestKey = tuple[ClientState, int]


class LoadedModel:
    def __init__(self, options: rpc.ModelOptions) -> None:
        from mlxchat.daemon.reply_history import ReplyHistory
        from mlxchat.engine.engine import Engine

        spec = options.spec
        self.options, self._fingerprints = options, _compute_fingerprints(spec)
        self.engine = Engine(
            spec.directory,
            options.context_length,
            kv_bits=spec.kv_bits,
            draft_directory=spec.draft_directory,
            is_drafter_optional=spec.is_drafter_optional,
            should_compile=spec.should_compile,
        )
        vocabulary_size = self.engine.encoder.tokenizer.vocab_size
        self._reply_history = ReplyHistory(self.engine.fingerprint, vocabulary_size)
        self.cache_layout = self.engine.runner.cache_spec.layout
        self._overhead_bytes = options.base_bytes - self.engine.weights_bytes
        self.reservations: dict[RequestKey, int] = {}  # cache bytes of each running request
        self.last_used = time.monotonic()
        self.protected_until = 0.0  # no eviction before this time
        self.keep_alive_seconds = 0.0  # of the last client that left
        self._last_save_failure = 0.0

    @property
    def base_bytes(self) -> int:
        """Memory without any KV cache. It shrinks when the engine unloads its draft model."""
        return self.engine.weights_bytes + self._overhead_bytes

    def serves(self, spec: rpc.ModelSpec) -> bool:
        if not self.cache_layout.supports_quantization:
            spec = msgspec.structs.replace(spec, kv_bits=self.options.spec.kv_bits)
        return spec.accepts(self.options.spec)

    def is_stale(self) -> bool:
        """Whether the files were replaced. A model whose files were deleted remains usable."""
        spec = self.options.spec
        with contextlib.suppress(OSError):
            return spec.directory.is_dir() and _compute_fingerprints(spec) != self._fingerprints
        return False

    def get_memory_usage(self, *added_reservations: int) -> MemoryUsage:
        reservations = [*self.reservations.values(), *added_reservations]
        if time.monotonic() < self.protected_until:
            reservations.append(0)  # for the request that is about to arrive
        largest_bytes = max((e.nbytes for e in self.engine.prefix_cache.entries), default=0)
        return MemoryUsage(self.base_bytes, self.engine.cache_bytes, reservations, largest_bytes)

    def get_status(self, client_count: int) -> rpc.ModelStatus:
        cache_bytes = self.engine.cache_bytes
        return rpc.ModelStatus(
            model=self.options.name,
            label=self.options.label,
            directory=self.options.spec.directory,
            pid=os.getpid(),
            memory_bytes=self.engine.weights_bytes + cache_bytes,
            cache_bytes=cache_bytes,
            context=self.engine.context_length,
            clients=client_count,
            requests=len(self.reservations),
        )

    def add_request(
        self, key: RequestKey, request: GenerationRequest, options: rpc.DiskCacheOptions | None
    ) -> None:
        """Only a saved chat reads or extends the reply history; an API request never does."""
        history = None
        if request.cache_key and options and options.max_bytes:
            history = self._reply_history
            history.attach(options.root_directory)
        self.engine.add_request(key, request, create_disk_cache(options), history)

    def refresh_reply_history(self) -> None:
        with contextlib.suppress(MemoryError, RuntimeError):  # its thread cannot start
            self._reply_history.refresh_table()

    def save_caches(self, should_yield: Callable[[], bool] = lambda: False) -> None:
        """A disk cache only saves time, so a failure is ignored. The next use allows a retry."""
        if not self.engine.has_unsaved_caches or self._last_save_failure >= self.last_used:
            return
        try:
            self.engine.save_caches(should_yield)
        except Exception:
            self._last_save_failure = time.monotonic()

    def flush_caches(self) -> None:
        """Write the disk caches, after a short prefetch so that they include the last answer."""
        engine, deadline = self.engine, time.monotonic() + FINAL_PREFETCH_SECONDS
        with contextlib.suppress(Exception):  # a cache that a failed pass has changed is not saved
            while engine.has_unsaved_caches and engine.has_work and time.monotonic() < deadline:
                engine.step()
            engine.save_caches(lambda: False)

    def close(self) -> None:
        self.engine.close()
        with contextlib.suppress(AttributeError):  # only glibc has it, and only glibc needs it
            ctypes.CDLL(None).malloc_trim(0)


def create_disk_cache(options: rpc.DiskCacheOptions | None) -> "DiskCache | None":
    from mlxchat.engine.cache.disk_cache import DiskCache

    return DiskCache(options.root_directory, options.max_bytes) if options else None


def _compute_fingerprints(spec: rpc.ModelSpec) -> list[str]:
    from mlxchat.engine.cache.disk_cache import compute_fingerprint

    directories: list[Path | None] = [spec.directory, spec.draft_directory]
    return [compute_fingerprint(directory) for directory in directories if directory]
