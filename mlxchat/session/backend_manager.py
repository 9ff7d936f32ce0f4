"""Owns the backend that a session's settings select. Concurrent callers share one load."""

import asyncio

from mlxchat.backends.base import Backend, ProgressCallback
from mlxchat.backends.remote.credentials import Credentials
from mlxchat.core.config import Settings
from mlxchat.core.errors import UserError
from mlxchat.core.events import ModelInfo

# Settings, other than the model, that a backend reads only when it is created.
_BACKEND_KEYS = (
    *("server", "context", "kv_bits", "draft_model"),
    *("save", "cache_gb", "idle_minutes", "keep_alive_minutes"),
)


class BackendManager:
    def __init__(
        self, settings: Settings, credentials: Credentials, on_progress: ProgressCallback
    ) -> None:
        self._settings, self._credentials, self._on_progress = settings, credentials, on_progress
        self._backend: Backend | None = None
        self._load_task: asyncio.Task[ModelInfo] | None = None
        self._close_lock = asyncio.Lock()
        self.info: ModelInfo | None = None  # remains set after `unload`

    @property
    def backend(self) -> Backend:
        if not self._backend:
            self._backend = _create_backend(self._settings, self._credentials)
        return self._backend

    @property
    def is_loading(self) -> bool:
        return bool(self._load_task and not self._load_task.done())

    async def load(self) -> ModelInfo:
        """Cancelling the caller leaves the load running; `unload` and `close` cancel it."""
        if not self._load_task or self._load_task.done():
            self._load_task = asyncio.create_task(self._load_backend(self.backend))
            self._load_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        load_task = self._load_task
        await asyncio.wait([load_task])
        if load_task.cancelled():
            raise UserError("Loading was cancelled. Files that had arrived are kept.")
        return load_task.result()

    async def update_settings(self, settings: Settings) -> None:
        previous, self._settings = self._settings, settings
        current_names = {(previous.model, previous.bits), self.info and (self.info.name, None)}
        is_same_model = (settings.model, settings.bits) in current_names
        if not is_same_model or any(
            getattr(settings, key) != getattr(previous, key) for key in _BACKEND_KEYS
        ):
            backend, self._backend, self.info = self._backend, None, None
            await self._close_backend(backend, unload=False)

    async def unload(self) -> None:
        """Disconnect, and free a local model's memory unless another client uses it."""
        await self._close_backend(self._backend, unload=True)

    async def close(self) -> None:
        """Disconnect. A local model stays loaded for `keep_alive_minutes`."""
        await self._close_backend(self._backend, unload=False)

    async def _close_backend(self, backend: Backend | None, unload: bool) -> None:
        load_task, self._load_task = self._load_task, None
        async with self._close_lock:
            if load_task and load_task.cancel():
                await asyncio.wait([load_task])
            if backend:
                await backend.close(unload=unload)

    async def _load_backend(self, backend: Backend) -> ModelInfo:
        async with self._close_lock:
            pass  # a close in progress must not disconnect the new load
        self.info = await backend.load(self._on_progress)
        return self.info


def _create_backend(settings: Settings, credentials: Credentials) -> Backend:
    """Import only the backend that `settings` select."""
    if settings.server:
        from mlxchat.backends.remote.backend import RemoteBackend

        return RemoteBackend(settings.server, settings.model, credentials)
    from mlxchat.backends.local import LocalBackend

    return LocalBackend(settings)
