"""The loaded models: which clients use each, and when one is loaded, evicted or unloaded."""

import math
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import psutil

from mlxchat.core.errors import UserError
from mlxchat.daemon.client_state import ClientState
from mlxchat.daemon.errors import convert_exception
from mlxchat.daemon.loaded_model import LoadedModel
from mlxchat.daemon.memory_budget import compute_cache_budgets, select_evictions
from mlxchat.models import hardware
from mlxchat.protocol import rpc

if TYPE_CHECKING:
    from mlxchat.engine.memory import WiredMemory

LOAD_PROTECTION_SECONDS = 1.0  # for the request that follows a load to arrive


class ModelPool:
    """Other threads may use `device_info`, `statuses` and `detect_machine`."""

    def __init__(self) -> None:
        self.device_info: Future[dict[str, Any]] = Future()
        self.statuses: list[rpc.ModelStatus] = []
        self.models: list[LoadedModel] = []
        self._clients: set[ClientState] = set()

    def detect_machine(self) -> hardware.Machine:
        """Raises UserError where MLX cannot run. Call it after `device_info` is done."""
        if error := self.device_info.exception():
            raise hardware.get_platform_error() or UserError(str(convert_exception(error)))
        # The resident size may omit GPU buffers, and the models' sizes omit the libraries.
        model_bytes = sum(status.memory_bytes for status in self.statuses)
        own_bytes = max(model_bytes, psutil.Process().memory_info().rss)
        wired_bytes = _get_wired_memory().nbytes if self.statuses else 0
        return hardware.detect_machine(self.device_info.result(), own_bytes, wired_bytes)

    def deselect_model(self, client: ClientState, keep_alive_seconds: float) -> None:
        for model in self.models:
            if client in self._get_clients(model):
                model.last_used, model.keep_alive_seconds = time.monotonic(), keep_alive_seconds
                model.protected_until = 0.0
        self._clients.discard(client)

    def _get_clients(self, model: LoadedModel) -> list[ClientState]:
        return [c for c in self._clients if c.options and model.serves(c.options.spec)]

    def release_cache(self, cache_key: str | None) -> None:
        for model in self.models:
            model.engine.release_cache(cache_key)

    def find_model(self, options: rpc.ModelOptions) -> LoadedModel | None:
        """The model with the files now on disk. An idle copy of older files is unloaded."""
        for model in [m for m in self.models if m.serves(options.spec)]:
            if not model.is_stale():
                return model
            if not model.reservations:
                self.unload_model(model)
        return None

    def unload_model(self, model: LoadedModel) -> None:
        self.models.remove(model)
        model.close()
        self.publish_statuses()

    def assign_budgets(self, target: LoadedModel, added_bytes: int) -> None:
        usages = [
            model.get_memory_usage(added_bytes) if model is target else model.get_memory_usage()
            for model in self.models
        ]
        spare_bytes = self.detect_machine().spare_memory
        budgets = compute_cache_budgets(usages, spare_bytes)
        for model, budget in zip(self.models, budgets, strict=True):
            model.engine.cache_budget_bytes = budget
        # The limit belongs to the process, so one client's setting turns wiring off for all.
        is_wired = all(client.options.wire_memory for client in self._clients if client.options)
        _get_wired_memory().max_bytes = spare_bytes * (is_wired and hardware.supports_wiring())

    def unwire_if_idle(self) -> None:
        if self.models:
            _get_wired_memory().unwire_if_idle()

    def unload_expired_models(self) -> None:
        for model in list(self.models):
            timeouts = [
                client.options.idle_seconds or math.inf
                for client in self._get_clients(model)
                if client.options
            ]
            expiry_time = model.last_used + max(timeouts, default=model.keep_alive_seconds)
            if not model.reservations and time.monotonic() >= expiry_time:
                model.flush_caches()
                self.unload_model(model)

    def publish_statuses(self) -> None:
        self.statuses = [model.get_status(len(self._get_clients(model))) for model in self.models]

    def select_model(self, client: ClientState, options: rpc.ModelOptions) -> None:
        client.options = options
        self._clients.add(client)

    def load_model(self, options: rpc.ModelOptions) -> LoadedModel:
        model = LoadedModel(options)
        model.protected_until = time.monotonic() + LOAD_PROTECTION_SECONDS
        self.models.append(model)
        return model

    def free_memory(self, required_bytes: int, model: LoadedModel | None) -> bool:
        """Evict idle models other than `model`. False if a busy one must finish first."""
        others = sorted((m for m in self.models if m is not model), key=lambda m: m.last_used)
        if not others:
            return True
        usages = [other.get_memory_usage() for other in others]
        indices = select_evictions(required_bytes, usages, self.detect_machine().spare_memory)
        for index in indices or ():
            others[index].save_caches()
            self.unload_model(others[index])
        return indices is not None

    def fits_without_eviction(self, model: LoadedModel, cache_bytes: int) -> bool:
        usages = [other.get_memory_usage() for other in self.models if other is not model]
        required_bytes = model.base_bytes + cache_bytes
        return select_evictions(required_bytes, usages, self.detect_machine().spare_memory) == []


def _get_wired_memory() -> "WiredMemory":
    from mlxchat.engine.memory import wired_memory  # imports MLX

    return wired_memory
