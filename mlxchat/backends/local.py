"""Replies from a model on this machine, which the daemon runs."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mlxchat.backends.base import BackendCapabilities, Generation, ProgressCallback
from mlxchat.backends.daemon_client import DaemonClient
from mlxchat.core import paths
from mlxchat.core.config import Settings
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.events import Event, ModelInfo, Progress
from mlxchat.core.request import GenerationRequest, SamplingParams
from mlxchat.models import draft_models
from mlxchat.models.cache_layout import CacheLayout
from mlxchat.models.hardware import Machine
from mlxchat.models.selection import ModelSelection, select_model
from mlxchat.protocol import rpc
from mlxchat.protocol.openai import append_schema_instruction
from mlxchat.utils.power import prevent_sleep

_TEMPLATE_TOKENS = 1024  # an allowance for what a chat template adds to the messages


@dataclass(frozen=True)
class _Connection:
    """A client whose model has been selected and loaded."""

    client: DaemonClient
    selection: ModelSelection
    machine: Machine
    sampling_defaults: SamplingParams

    def prepare_request(self, request: GenerationRequest) -> GenerationRequest:
        # The grammar constrains only the answer, so the model must read what is asked for.
        # A schema without content is left out, since a small model would copy it.
        if (schema := request.response_schema) and schema != {"type": "object"}:
            messages = append_schema_instruction(request.messages, schema)
            request = dataclasses.replace(request, messages=messages)
        # The model is shared, and another client may have loaded it with a longer context.
        context = self.selection.context
        context_length = min(request.context_length or context, context)
        return dataclasses.replace(request, context_length=context_length)

    def estimate_cache_bytes(self, request: GenerationRequest, reply_tokens: int) -> int:
        """An upper bound, since no token is shorter than a byte."""
        token_count = len(rpc.encode_value(request)) + _TEMPLATE_TOKENS + reply_tokens
        assert self.selection.footprint
        return self.selection.footprint.estimate_cache_bytes(
            min(token_count, self.selection.context + _TEMPLATE_TOKENS), self.machine
        )


class LocalBackend:
    capabilities = BackendCapabilities()

    def __init__(self, settings: Settings, allow_download: bool = True) -> None:
        self._settings, self._allow_download = settings, allow_download
        self._connection: _Connection | None = None
        self._connect_lock = asyncio.Lock()
        self._draft_download_error: str | None = None  # a reload does not try it again
        self._measured_layouts: dict[Path, CacheLayout] = {}

    async def probe_capabilities(self) -> None:
        """A local model supports everything."""

    async def load(self, on_progress: ProgressCallback) -> ModelInfo:
        connection = await self._get_connection(on_progress)
        selection = connection.selection
        is_tier_selected = selection.size is not None and selection.name != self._settings.model
        should_report_reason = (
            selection.is_context_capped
            or selection.has_memory_pressure
            or selection.has_draft_failure
            or is_tier_selected
        )
        return ModelInfo(
            selection.name,
            selection.label,
            selection.context,
            selection.reason,
            should_report_reason,
            sampling_defaults=connection.sampling_defaults,
        )

    def generate(self, request: GenerationRequest) -> Generation:
        client: DaemonClient | None = None
        request_id = 0

        async def stream_events() -> AsyncGenerator[Event, None]:
            nonlocal client, request_id
            connection = await self._get_connection()
            client = connection.client
            command = rpc.Generate(
                connection.prepare_request(request),
                connection.estimate_cache_bytes(request, request.stopping.max_tokens),
                self._get_disk_cache_options(),
            )
            with client.open_request(command) as request_id, prevent_sleep():
                while isinstance(response := await client.receive(request_id), rpc.EventResponse):
                    yield rpc.decode_event(response)

        def end_reasoning(accept_preview: bool) -> None:
            if client:
                client.send(rpc.EndReasoning(accept_preview, request_id=request_id))

        return Generation(stream_events(), end_reasoning)

    def prefetch(self, request: GenerationRequest) -> None:
        if connection := self._connection:
            with contextlib.suppress(UserError):  # reported if the request is sent
                command = rpc.Prefetch(
                    connection.prepare_request(request),
                    connection.estimate_cache_bytes(request, reply_tokens=0),
                    self._get_disk_cache_options(),
                )
                connection.client.send(command)

    def release_cache(self, cache_key: str) -> None:
        if self._connection:
            self._connection.client.send(rpc.ReleaseCache(cache_key))

    async def count_tokens(self, text: str) -> int:
        connection = await self._get_connection()
        return int(await connection.client.call(rpc.CountTokens(text), int))

    async def count_prompt_tokens(self, request: GenerationRequest) -> int:
        connection = await self._get_connection()
        command = rpc.CountPromptTokens(connection.prepare_request(request))
        return int(await connection.client.call(command, int))

    async def render_prompt(self, request: GenerationRequest) -> str:
        """The prompt's tokens, decoded."""
        connection = await self._get_connection()
        command = rpc.RenderPrompt(connection.prepare_request(request))
        return str(await connection.client.call(command, str))

    async def close(self, *, unload: bool = False) -> None:
        connection, self._connection = self._connection, None
        if not connection:
            return
        try:
            if unload:
                with contextlib.suppress(UserError):  # then the daemon has exited
                    await connection.client.call(rpc.UnloadModel(), None)
        finally:
            await connection.client.disconnect()

    async def _get_connection(
        self, on_progress: ProgressCallback = lambda progress: None
    ) -> _Connection:
        async with self._connect_lock:
            if not self._connection or self._connection.client.error:
                await self.close()
                client = await DaemonClient.connect(on_progress)
                try:
                    self._connection = await self._load_model(client, on_progress)
                except BaseException:
                    await client.disconnect()
                    raise
            return self._connection

    async def _load_model(self, client: DaemonClient, on_progress: ProgressCallback) -> _Connection:
        settings = self._settings
        selection, machine = await self._select_and_download(client, on_progress)
        assert selection.directory and selection.footprint
        on_progress(Progress(f"Loading {selection.label}"))
        base_bytes = selection.footprint.estimate_total_bytes(0, machine)
        options = rpc.ModelOptions(
            rpc.ModelSpec(
                selection.directory,
                settings.kv_bits,
                selection.draft_directory,
                is_drafter_optional=settings.draft_model == "auto",
                should_compile=settings.compile_passes,
            ),
            selection.name,
            selection.label,
            selection.context,
            base_bytes + selection.draft_memory_bytes,
            settings.idle_minutes * 60,
            settings.wire_memory,
        )
        properties = await client.call(rpc.LoadModel(options), rpc.ModelProperties, on_progress)
        layout = msgspec.convert(properties.cache_layout, CacheLayout)
        if layout != selection.footprint.cache_layout:  # the context must fit the measured one
            self._measured_layouts[selection.directory] = layout
            return await self._load_model(client, on_progress)
        return _Connection(client, selection, machine, properties.sampling_defaults)

    async def _select_and_download(
        self, client: DaemonClient, on_progress: ProgressCallback
    ) -> tuple[ModelSelection, Machine]:
        option, bundled_name = self._settings.draft_model, None
        selection, machine = await self._select_model(client, self._settings.model, option)
        if not selection.directory:
            await self._download_model(selection.name, on_progress)
            selection, machine = await self._select_model(client, selection.name, option)
            bundled_name = await asyncio.to_thread(
                draft_models.find_missing_bundled_draft_model, selection.name, option, machine
            )
        draft_name = None if selection.draft_directory else selection.draft_name or bundled_name
        if draft_name and not self._draft_download_error:
            try:
                await self._download_model(draft_name, on_progress)
                return await self._select_model(client, selection.name, option)
            except UserError as error:
                self._draft_download_error = str(error)
        if selection.draft_directory or not self._draft_download_error:
            return selection, machine
        selection, machine = await self._select_model(client, selection.name, draft_models.OFF)
        return selection.with_draft_failure(self._draft_download_error), machine

    async def _select_model(
        self, client: DaemonClient, name: str | None, draft_option: str
    ) -> tuple[ModelSelection, Machine]:
        settings = self._settings
        command = rpc.Register(settings.keep_alive_minutes * 60)
        registration: rpc.Registration = await client.call(command, rpc.Registration)
        machine = msgspec.convert(registration.machine, Machine)
        selection = await asyncio.to_thread(
            select_model,
            name,
            settings.bits,
            settings.context,
            machine,
            loaded_directories=registration.loaded_directories,
            kv_bits=settings.kv_bits,
            draft_model=draft_option,
            measured_layouts=self._measured_layouts,
        )
        return selection, machine

    async def _download_model(self, name: str, on_progress: ProgressCallback) -> None:
        if not self._allow_download:
            message = f"{name} is not downloaded. Run 'mlxchat models pull {name}'."
            raise UserError(message, ErrorCode.MODEL_NOT_FOUND)
        from mlxchat.models.download import download_model

        await download_model(name, on_progress)

    def _get_disk_cache_options(self) -> rpc.DiskCacheOptions | None:
        if not self._settings.save:
            return None
        max_bytes = int(self._settings.cache_gb * 1e9)
        return rpc.DiskCacheOptions(paths.get_chat_cache_directory(""), max_bytes)
