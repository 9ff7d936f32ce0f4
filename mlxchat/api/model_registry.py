"""Maps the model ids of requests to local backends. An id is never used as a path."""

import asyncio
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from mlxchat.backends.base import Backend, ProgressCallback
from mlxchat.backends.local import LocalBackend
from mlxchat.core.config import Settings
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.models.hardware import Machine, detect_machine
from mlxchat.models.listing import ModelListEntry, list_models
from mlxchat.models.selection import select_model

_MAX_ID_LENGTH = 300  # longer than any repo or directory name


class ModelRegistry:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._machine: Machine | None = None
        self._default_id: str | None = None
        self._names_by_id: dict[str, str] = {}  # the values are repos and absolute directories
        self._ids_by_size: dict[str, str] = {}
        self._has_listed = False
        self._backends: dict[str, Backend] = {}
        self._context_lengths: dict[str, int | None] = {}

    async def load_default(self, on_progress: ProgressCallback) -> str:
        """Returns the id of the model. Only one that the user named is downloaded."""
        settings = self._settings
        if not settings.model:
            settings = replace(settings, model=await asyncio.to_thread(self._select_default))
        backend = LocalBackend(settings)
        try:
            info = await backend.load(on_progress)
            self._default_id = _get_model_id(info.name)
            self._names_by_id[self._default_id] = info.name
            await self.load_model(self._default_id)  # with a backend that cannot download
        finally:
            await backend.close()
        return self._default_id

    async def list_ids(self) -> list[str]:
        """The models on disk, the default one first."""
        await self._refresh_model_ids()
        return list(self._names_by_id)

    def get_context_length(self, model_id: str) -> int | None:
        """None until the model has been loaded."""
        return self._context_lengths.get(model_id)

    async def find_id(self, requested_id: str | None) -> str:
        """A model on disk takes precedence over an alias."""
        name = (requested_id or "")[:_MAX_ID_LENGTH]
        target = self._find_alias_target(name)

        def resolve_name() -> str | None:
            return self._get_id(name) or (None if target is None else self._get_id(target))

        if not self._has_listed or not resolve_name():
            await self._refresh_model_ids()
        if not (model_id := resolve_name()):
            raise UserError(
                f"There is no model '{target or name}' on disk. /v1/models lists them, and "
                "'mlxchat models pull NAME' downloads another. 'mlxchat serve --model-alias NAME' "
                "answers a request for NAME with the default model.",
                ErrorCode.MODEL_NOT_FOUND,
            )
        return model_id

    async def load_model(self, model_id: str) -> Backend:
        if model_id not in self._backends:
            settings = replace(self._settings, model=self._names_by_id[model_id], bits=None)
            self._backends[model_id] = LocalBackend(settings, allow_download=False)
        backend = self._backends[model_id]
        self._context_lengths[model_id] = (await backend.load(lambda progress: None)).context
        return backend

    async def close(self) -> None:
        await asyncio.gather(*(backend.close() for backend in self._backends.values()))

    def _find_alias_target(self, name: str) -> str | None:
        """The name that the first matching alias maps to; empty for the default model."""
        for alias in self._settings.model_alias:
            pattern, _, target = alias.partition("=")
            if fnmatchcase(name.lower(), pattern.strip().lower()):
                return target.strip()
        return None

    def _get_id(self, requested_id: str) -> str | None:
        if not requested_id:
            return self._default_id
        if requested_id in self._names_by_id:
            return requested_id
        ids_by_name = {model_id.lower(): model_id for model_id in self._names_by_id}
        return (self._ids_by_size | ids_by_name).get(requested_id.lower())

    async def _refresh_model_ids(self) -> None:
        entries = await asyncio.to_thread(self._list_downloaded)
        names_by_id = {
            key: name for key, name in self._names_by_id.items() if key == self._default_id
        }
        ids_by_size: dict[str, str] = {}
        for entry in entries:
            model_id = _get_model_id(entry.name)
            names_by_id.setdefault(model_id, entry.name)
            if entry.size and (entry.size not in ids_by_size or model_id == self._default_id):
                ids_by_size[entry.size] = model_id
        self._names_by_id, self._ids_by_size = names_by_id, ids_by_size
        self._has_listed = True

    def _list_downloaded(self) -> list[ModelListEntry]:
        self._machine = self._machine or detect_machine()
        return [entry for entry in list_models(self._machine) if entry.downloaded and entry.fits]

    def _select_default(self) -> str:
        if not (entries := self._list_downloaded()):
            raise UserError("No model is downloaded. Name one, as in 'mlxchat serve --model 7b'.")
        if not any(entry.size for entry in entries):
            return entries[0].name
        assert self._machine
        settings = self._settings
        selection = select_model(None, settings.bits, settings.context, self._machine)
        return selection.name if selection.directory else entries[0].name


def _get_model_id(name: str) -> str:
    """A directory is listed under its own name, so that no client learns a path."""
    return Path(name).name if Path(name).is_absolute() else name
