"""A backend for an OpenAI-compatible server."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from mlxchat.backends.base import BackendCapabilities, Generation, ProgressCallback
from mlxchat.backends.remote.capabilities import probe_server
from mlxchat.backends.remote.continuation import probe_prefill_mode
from mlxchat.backends.remote.credentials import Credentials
from mlxchat.backends.remote.generation import RemoteGeneration
from mlxchat.backends.remote.http_client import HttpClient
from mlxchat.backends.remote.model import RemoteModel
from mlxchat.backends.remote.prompt_fitter import estimate_prompt_tokens
from mlxchat.core.events import Event, ModelInfo, Progress
from mlxchat.core.request import GenerationRequest
from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.utils.sanitize import sanitize_line


class RemoteBackend:
    def __init__(self, url: str, model_name: str | None, credentials: Credentials) -> None:
        self._client = HttpClient(url, credentials)
        self._model_name = model_name
        self._model: RemoteModel | None = None
        self._probe_lock = asyncio.Lock()

    @property
    def capabilities(self) -> BackendCapabilities:
        if not self._model or not self._model.prefill_mode:
            return BackendCapabilities(is_probed=False)
        model = self._model
        return BackendCapabilities(model.can_continue_answer, model.can_continue_reasoning)

    async def probe_capabilities(self) -> None:
        await probe_prefill_mode(await self._get_model())

    async def load(self, on_progress: ProgressCallback) -> ModelInfo:
        host = self._client.host
        if self._model is None:
            on_progress(Progress(f"Connecting to {host}"))
        profile = (await self._get_model()).profile
        short_name = sanitize_line(profile.model_name.rstrip("/").rpartition("/")[2])
        return ModelInfo(
            profile.model_name,
            f"{short_name} · {host}",
            profile.context_length,
            served_models=profile.served_models,
        )

    def generate(self, request: GenerationRequest) -> Generation:
        generation: RemoteGeneration | None = None

        async def stream_events() -> AsyncGenerator[Event, None]:
            nonlocal generation
            generation = RemoteGeneration(await self._get_model(), request)
            async with aclosing(generation.stream_events()) as events:
                async for event in events:
                    yield event

        def end_reasoning(accept_preview: bool) -> None:
            if generation and not accept_preview:
                generation.end_reasoning()

        return Generation(stream_events(), end_reasoning)

    def prefetch(self, request: GenerationRequest) -> None:
        """Nothing of a chat goes to a server until the user sends it."""

    def release_cache(self, cache_key: str) -> None:
        """A server manages its own caches."""

    async def count_tokens(self, text: str) -> int:
        return estimate_tokens(text)

    async def count_prompt_tokens(self, request: GenerationRequest) -> int:
        return estimate_prompt_tokens(request, request.messages)

    async def close(self, *, unload: bool = False) -> None:
        self._model = None
        await self._client.close()

    async def _get_model(self) -> RemoteModel:
        async with self._probe_lock:
            if self._model is None:
                profile = await probe_server(self._client, self._model_name)
                self._model = RemoteModel(self._client, profile)
            return self._model
