"""Runs clients' commands and every loaded model's passes, on one thread.

`run` is that thread. The other public members are for the server's thread.
"""

import contextlib
import dataclasses
import functools
import importlib
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from mlxchat.core.errors import UserError
from mlxchat.core.events import Progress, ReplyFinished, Stage
from mlxchat.core.request import GenerationRequest
from mlxchat.daemon.cache_tracker import CacheTracker
from mlxchat.daemon.client_state import ClientState
from mlxchat.daemon.errors import convert_exception
from mlxchat.daemon.loaded_model import LoadedModel, RequestKey, create_disk_cache
from mlxchat.daemon.model_pool import ModelPool
from mlxchat.protocol import rpc

MAINTENANCE_INTERVAL_SECONDS = 0.5
SAVE_DELAY_SECONDS = 5.0  # of inactivity, before caches are written to disk


@dataclass(eq=False)
class _Job:
    """A command that needs a loaded model, and may have to wait for memory."""

    client: ClientState
    command: rpc.ModelCommand
    options: rpc.ModelOptions
    has_reported_wait: bool = False
    should_end_reasoning: bool = False

    @property
    def key(self) -> RequestKey:
        return self.client, self.command.request_id

    def validate_prompt(self, model: LoadedModel) -> None:
        """Raises UserError for an invalid prompt, which then does not wait for memory first."""
        if isinstance(self.command, rpc.Generate):
            model.engine.encode_prompt(self.command.request)

    def report_progress(self, progress: Progress) -> None:
        self.client.send(rpc.create_event_response(self.command.request_id, progress))


class ModelManager:
    def __init__(self) -> None:
        self.pool = ModelPool()
        self.stopped: Future[UserError | None] = Future()  # with the error that ended `run`
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._jobs: list[_Job] = []  # oldest first
        self._cache_tracker = CacheTracker(self.pool.release_cache)
        self._last_active = self._last_maintained = 0.0
        self._is_stopping = False
        self._is_sending = False  # a request's status ends before its last response is sent

    @property
    def has_requests(self) -> bool:
        is_running = any(status.requests for status in self.pool.statuses)
        return is_running or self._is_sending or bool(self._jobs) or not self._tasks.empty()

    @property
    def loaded_directories(self) -> list[Path]:
        """With those about to be loaded, so that clients that start together take one tier."""
        loading = [job.options.spec.directory for job in list(self._jobs)]
        return [status.directory for status in self.pool.statuses] + loading

    def submit(self, client: ClientState, command: rpc.ManagerCommand) -> None:
        self._tasks.put(functools.partial(self._dispatch_command, client, command))

    def remove_client(self, client: ClientState) -> None:
        self._tasks.put(functools.partial(self._remove_client, client))

    def stop(self) -> None:
        self._tasks.put(functools.partial(setattr, self, "_is_stopping", True))

    def run(self, on_imported: Callable[[], None] = lambda: None) -> None:
        """Serve until `stop`, and then write the disk caches."""
        try:
            self._import_engine()
            on_imported()
            while not self._is_stopping:
                self._run_iteration()
            self._flush_caches()
        except BaseException as error:
            self.stopped.set_result(convert_exception(error))
        else:
            self.stopped.set_result(None)

    def _import_engine(self) -> None:
        try:
            from mlxchat.engine.device import get_device_info

            self.pool.device_info.set_result(get_device_info())
        except Exception as error:
            self.pool.device_info.set_exception(error)
            return
        with contextlib.suppress(ImportError):  # raised again by a load, whose client is told
            importlib.import_module("mlxchat.engine.engine")

    def _run_iteration(self) -> None:
        has_changed = self._run_tasks()
        if self._is_stopping:
            return
        if time.monotonic() - self._last_maintained >= MAINTENANCE_INTERVAL_SECONDS:
            self._run_maintenance()
            has_changed = True
        if has_changed:
            self._start_jobs()
            self.pool.publish_statuses()
        self._step_models()

    def _run_tasks(self) -> bool:
        """Run the queued tasks, waiting for one if no model has work. False if there was none."""
        has_work = any(model.engine.has_work for model in self.pool.models)
        try:
            self._tasks.get(block=not has_work, timeout=MAINTENANCE_INTERVAL_SECONDS)()
        except queue.Empty:
            return False
        for _ in range(self._tasks.qsize()):
            self._tasks.get()()
        return True

    def _dispatch_command(self, client: ClientState, command: rpc.ManagerCommand) -> None:
        key = client, command.request_id
        with _report_errors(*key):
            match command:
                case rpc.Abort():
                    self._abort_requests(lambda other: other == key)
                case rpc.EndReasoning():
                    self._end_reasoning(key, command.accept_preview)
                case rpc.ReleaseCache():
                    self._cache_tracker.release_key(client, command.cache_key)
                case rpc.Prefetch():
                    self._add_prefetch(client, command)
                case rpc.UnloadModel():
                    self.pool.deselect_model(client, keep_alive_seconds=0)
                    self.pool.unload_expired_models()
                    client.send(rpc.create_result(command.request_id))
                case _:
                    if isinstance(command, rpc.LoadModel):
                        self.pool.select_model(client, command.options)
                    assert client.options
                    self._jobs.append(_Job(client, command, client.options))

    def _remove_client(self, client: ClientState) -> None:
        self._abort_requests(lambda key: key[0] is client)
        self._cache_tracker.release_client(client)
        self.pool.deselect_model(client, client.keep_alive_seconds or 0)

    def _abort_requests(self, is_selected: Callable[[RequestKey], bool]) -> None:
        self._jobs = [job for job in self._jobs if not is_selected(job.key)]
        for model in self.pool.models:
            for key in list(filter(is_selected, model.reservations)):
                del model.reservations[key]
                model.engine.abort_request(key)

    def _end_reasoning(self, key: RequestKey, accept_preview: bool) -> None:
        for job in self._jobs:
            job.should_end_reasoning |= job.key == key and not accept_preview
        for model in self.pool.models:
            if key in model.reservations:
                model.engine.end_reasoning(key, accept_preview)

    def _start_jobs(self) -> None:
        """Jobs that take memory start in order, so that a busy model cannot starve another."""
        is_blocked = False
        for job in list(self._jobs):
            is_waiting = False
            with _report_errors(*job.key):
                model = self.pool.find_model(job.options)
                if not model or isinstance(job.command, rpc.Generate):
                    is_blocked = is_blocked or not self._free_memory(job, model)
                    if is_blocked and model and not job.has_reported_wait:
                        job.validate_prompt(model)
                    is_waiting = is_blocked
                if not is_waiting:
                    self._start_job(job, model or self._load_model(job))
                elif not job.has_reported_wait:
                    job.has_reported_wait = True
                    job.report_progress(self._describe_wait(model))
            if not is_waiting:
                self.pool.publish_statuses()
                self._jobs.remove(job)

    def _free_memory(self, job: _Job, model: LoadedModel | None) -> bool:
        required_bytes = model.base_bytes if model else job.options.base_bytes
        if isinstance(job.command, rpc.Generate):
            required_bytes += job.command.cache_bytes
        return self.pool.free_memory(required_bytes, model)

    def _load_model(self, job: _Job) -> LoadedModel:
        job.report_progress(Progress(f"Loading {job.options.label}"))
        return self.pool.load_model(job.options)

    def _describe_wait(self, own_model: LoadedModel | None) -> Progress:
        labels = [
            m.options.label for m in self.pool.models if m.reservations and m is not own_model
        ]
        cause = f"{labels[0]} is busy" if labels else "another request is first"
        return Progress(f"Waiting for memory: {cause}", stage=Stage.QUEUED)

    def _start_job(self, job: _Job, model: LoadedModel) -> None:
        engine, command = model.engine, job.command
        result: object = None
        model.last_used = time.monotonic()
        engine.context_length = max(engine.context_length, job.options.context_length)
        match command:
            case rpc.Generate():
                self._add_request(job, command, model)
                return
            case rpc.LoadModel():
                layout = dataclasses.asdict(model.cache_layout)
                result = rpc.ModelProperties(engine.sampling_defaults, layout)
            case rpc.RenderPrompt():
                result = engine.render_prompt(command.request)
            case rpc.CountTokens():
                result = engine.count_tokens(command.text)
            case rpc.CountPromptTokens():
                result = engine.encoder.count_prompt_tokens(command.request)
        self.pool.publish_statuses()
        job.client.send(rpc.create_result(command.request_id, result))

    def _add_request(self, job: _Job, command: rpc.Generate, model: LoadedModel) -> None:
        model.protected_until = 0.0
        self.pool.assign_budgets(model, command.cache_bytes)
        request = self._track_cache(job.client, command)
        model.add_request(job.key, request, command.disk_cache)
        model.reservations[job.key] = command.cache_bytes
        if job.should_end_reasoning:
            model.engine.end_reasoning(job.key)

    def _add_prefetch(self, client: ClientState, command: rpc.Prefetch) -> None:
        """A prefetch is only a hint, so it neither loads nor evicts a model."""
        if not client.options or not (model := self.pool.find_model(client.options)):
            return
        model.last_used = time.monotonic()
        if self.pool.fits_without_eviction(model, command.cache_bytes):
            self.pool.assign_budgets(model, command.cache_bytes)
            request = self._track_cache(client, command)
            model.engine.add_prefetch(request, create_disk_cache(command.disk_cache))

    def _track_cache(
        self, client: ClientState, command: rpc.Generate | rpc.Prefetch
    ) -> GenerationRequest:
        root = command.disk_cache.root_directory if command.disk_cache else None
        cache_key = self._cache_tracker.track_cache(client, command.request.cache_key, root)
        return dataclasses.replace(command.request, cache_key=cache_key)

    def _step_models(self) -> None:
        """One pass of each model with requests. Prefetches run only when no model has any."""
        busy_models = [model for model in self.pool.models if model.engine.has_requests]
        for model in busy_models or [model for model in self.pool.models if model.engine.has_work]:
            has_failed = False
            try:
                outputs = model.engine.step()
            except BaseException as error:  # a panic in the tokenizer is not an Exception
                outputs = [(key, convert_exception(error)) for key in model.reservations]
                has_failed = True
            if has_failed:  # only now, since the traceback referred to the model's arrays
                self.pool.unload_model(model)
            model.last_used = self._last_active = time.monotonic()
            self._is_sending = True
            for key, output in outputs:
                self._send_output(model, cast(RequestKey, key), output)
            self._is_sending = False

    def _send_output(self, model: LoadedModel, key: RequestKey, output: Any) -> None:
        client, request_id = key
        if isinstance(output, Exception | ReplyFinished):
            del model.reservations[key]
            self.pool.publish_statuses()
            if self._jobs:
                self._tasks.put(self._start_jobs)
        if isinstance(output, Exception):
            client.send(rpc.create_failure(request_id, convert_exception(output)))
            return
        client.send(rpc.create_event_response(request_id, output))
        if isinstance(output, ReplyFinished):
            client.send(rpc.create_result(request_id))

    def _run_maintenance(self) -> None:
        self._cache_tracker.release_deleted()
        self.pool.unload_expired_models()
        self.pool.unwire_if_idle()
        for model in self.pool.models:
            model.refresh_reply_history()
        if time.monotonic() - self._last_active >= SAVE_DELAY_SECONDS:
            for model in self.pool.models:
                model.save_caches(lambda: not self._tasks.empty())
        self._last_maintained = time.monotonic()

    def _flush_caches(self) -> None:
        self._abort_requests(lambda key: True)
        self._cache_tracker.release_deleted()
        for model in self.pool.models:
            model.flush_caches()


@contextlib.contextmanager
def _report_errors(client: ClientState, request_id: int) -> Iterator[None]:
    """A failure ends its own request, and not the daemon."""
    try:
        yield
    except BaseException as error:
        if request_id != rpc.BROADCAST_ID:
            client.send(rpc.create_failure(request_id, convert_exception(error)))
