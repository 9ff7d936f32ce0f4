"""Manages a chat's model between replies: selection, loading, prefetching and the idle timeout."""

import asyncio
import contextlib
import importlib
import sys
from collections.abc import Awaitable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from textual.app import App

from mlxchat.core.chat import Message
from mlxchat.core.errors import UserError
from mlxchat.core.events import ModelInfo
from mlxchat.session.session import ChatSession
from mlxchat.tui.command_line import parse_command
from mlxchat.tui.controllers.tasks import TaskRunner
from mlxchat.tui.state import STARTING, Change, ChatState
from mlxchat.tui.timer import OneShotTimer

if TYPE_CHECKING:
    from mlxchat.tui.dialogs.model_picker import ModelChoice, ModelPicker

# A prefetch follows each pause in typing, so that it has finished by Enter. It serializes the whole
# chat, so the pause grows with the chat, and the cost per key does not.
MIN_PREFETCH_INTERVAL_SECONDS, MAX_PREFETCH_INTERVAL_SECONDS = 0.12, 3.0
CONTINUOUS_TYPING_PREFETCH_SECONDS = 1.0
# About 40 times its CPU time. Measuring that would include the frames drawn while it awaits.
_INTERVAL_SECONDS_PER_MESSAGE, _INTERVAL_SECONDS_PER_CHARACTER = 1e-3, 4e-7

_SENTENCE_ENDS = tuple(".?!。？！")
_NO_MODEL_MESSAGE = "No model is chosen. Ctrl+L lists them; /server URL uses a server."


def compute_prefetch_interval(messages: Sequence[Message]) -> float:
    texts = [message.text for message in messages]
    texts += [file.text for m in messages for file in m.attachments if not file.long_input]
    seconds = len(messages) * _INTERVAL_SECONDS_PER_MESSAGE
    seconds += sum(map(len, texts)) * _INTERVAL_SECONDS_PER_CHARACTER
    return min(max(MIN_PREFETCH_INTERVAL_SECONDS, seconds), MAX_PREFETCH_INTERVAL_SECONDS)


class ModelController:
    def __init__(
        self, app: App[Any], session: ChatSession, state: ChatState, tasks: TaskRunner
    ) -> None:
        self._app, self._session, self._state, self._tasks = app, session, state, tasks
        self._selection_lock = asyncio.Lock()
        self._cancelled_selection_count = 0
        self._load_task: asyncio.Task[None] | None = None
        self._is_loading_suspended = False
        self._prefetch_timer = OneShotTimer(self._start_prefetch)
        self._continuous_typing_timer = OneShotTimer(self._start_prefetch)
        self._prefetch_interval = MIN_PREFETCH_INTERVAL_SECONDS
        self._idle_timer = OneShotTimer(self._unload_idle_model)
        self._unselected_served_names: Sequence[str] = ()
        self._announced_info = session.backend_manager.info
        self._pending_default_name: str | None = None  # saved as the default once it has loaded

    @property
    def current_name(self) -> str | None:
        info = self._session.backend_manager.info
        return info.name if info else None

    @property
    def served_names(self) -> Sequence[str]:
        """The models that the chat's server lists, even if none of them is selected yet."""
        info = self._session.backend_manager.info
        return info.served_models if info else self._unselected_served_names

    def start_loading(self) -> None:
        self.cancel_tasks()
        if not self._is_loading_suspended:
            self._load_task = self._tasks.start_task(self._load_and_prefetch())

    @contextlib.contextmanager
    def suspend_loading(self) -> Iterator[None]:
        """Cancel the load and start no other within the block. A UserError restarts it."""
        self.cancel_tasks()
        self._is_loading_suspended = True
        try:
            yield
        except UserError:
            self._is_loading_suspended = False
            self.start_loading()
            raise
        finally:
            self._is_loading_suspended = False

    def schedule_prefetch(self) -> None:
        delay = self._prefetch_interval
        if self._state.input.text.endswith(_SENTENCE_ENDS):  # Enter is likely to follow
            delay -= MIN_PREFETCH_INTERVAL_SECONDS
        self._prefetch_timer.cancel()
        self._prefetch_timer.start(delay)
        self._continuous_typing_timer.start(
            max(self._prefetch_interval, CONTINUOUS_TYPING_PREFETCH_SECONDS)
        )

    def cancel_tasks(self) -> None:
        self._cancel_prefetch()
        for pending in (self._idle_timer, self._load_task):
            if pending:
                pending.cancel()

    async def cancel_download(self) -> None:
        self.cancel_tasks()
        await self._session.backend_manager.unload()
        self._state.set_progress(None)

    async def apply_change(self, change: Awaitable[None]) -> None:
        """Await a change to the session's settings, and load the model that they now select."""
        previous_backend = self._session.backend_manager.backend
        await change
        self._state.notify()
        if self._session.backend_manager.backend is previous_backend:
            self.schedule_prefetch()
        else:
            self.start_loading()

    async def switch_model(self, choice: "ModelChoice") -> None:
        async with self._selection_lock:  # a message sent meanwhile goes to the new model
            await self._apply_choice(choice)
        self.start_loading()

    async def ensure_model_selected(self) -> None:
        """Ask the user if the settings select no model, so that nothing is downloaded unasked."""
        cancelled_count = self._cancelled_selection_count
        async with self._selection_lock:
            while picker := await self._create_required_picker():
                # The user may have cancelled the same picker while this call waited for the lock.
                if cancelled_count != self._cancelled_selection_count:
                    raise UserError(_NO_MODEL_MESSAGE)
                self._state.set_progress(None)
                if choice := await picker.select_model(self._app):
                    self._state.set_progress(STARTING)
                    await self._apply_choice(choice)
                else:
                    self._cancelled_selection_count += 1
                    raise UserError(_NO_MODEL_MESSAGE)

    def handle_model_loaded(self, info: ModelInfo) -> None:
        state = self._state
        state.is_unloaded = False
        if state.is_loading:
            state.progress = None
        if info != self._announced_info:
            self._announced_info = info
            state.input.token_counts.clear()
            if info.reason and state.chat.messages and not self._session.has_save_error:
                state.set_notification(info.reason)
        if info.name == self._pending_default_name:
            self._pending_default_name = None
            self._tasks.start_task(self._session.save_default_model())
        state.notify(Change.STATUS | Change.MODEL_LOADED)

    async def _create_required_picker(self) -> "ModelPicker | None":
        settings, backend_manager = self._session.settings, self._session.backend_manager
        if settings.model or backend_manager.info:
            return None
        if not settings.server:
            from mlxchat.tui.dialogs.models import create_first_run_picker

            return await create_first_run_picker(settings.bits, settings.draft_model)
        from mlxchat.backends.remote.errors import MultipleModelsError

        try:
            await backend_manager.load()
        except MultipleModelsError as error:
            from mlxchat.tui.dialogs.models import create_server_picker

            self._unselected_served_names = error.model_names
            return create_server_picker(settings.server, error.model_names)
        return None

    async def _needs_unrequested_download(self) -> bool:
        settings, backend_manager = self._session.settings, self._session.backend_manager
        is_requested = self._pending_default_name or backend_manager.is_loading
        if settings.server or backend_manager.info or is_requested:
            return False
        if not settings.model:
            return bool(await self._create_required_picker())
        return await asyncio.to_thread(_is_missing_repo, settings.model)

    async def _apply_choice(self, choice: "ModelChoice") -> None:
        if choice.server or not choice.name:
            await self._session.update_settings(server=choice.server, model=choice.name)
            return
        from mlxchat.models.hardware import detect_machine
        from mlxchat.models.selection import select_model

        # A model that cannot run is rejected while the previous one is still loaded.
        machine, context = await asyncio.to_thread(detect_machine), self._session.settings.context
        selection = await asyncio.to_thread(select_model, choice.name, None, context, machine)
        if choice.draft_repo and not await self._pull_draft_model(choice.name, choice.draft_repo):
            self._state.set_notification("Download cancelled.")
            return
        self._pending_default_name = selection.name
        await self._session.select_model(selection.name)

    async def _pull_draft_model(self, target: str, draft_repo: str) -> bool:
        """Return False if the user cancels the download."""
        from mlxchat.models.draft_models import save_draft_pairing
        from mlxchat.tui.dialogs.download import DownloadDialog

        if not await DownloadDialog("Draft model", draft_repo).run_download(self._app):
            return False
        await asyncio.to_thread(save_draft_pairing, target, draft_repo)
        await self._session.backend_manager.unload()  # the next load includes the draft model
        return True

    def _cancel_prefetch(self) -> None:
        self._prefetch_timer.cancel()
        self._continuous_typing_timer.cancel()

    def _start_prefetch(self) -> None:
        self._cancel_prefetch()
        if self._session.backend_manager.info and not self._state.stream:
            self.start_loading()

    async def _load_and_prefetch(self) -> None:
        session, state = self._session, self._state
        if state.is_unloaded or not session.backend_manager.info:
            state.set_progress(STARTING)
        if session.settings.tools:
            session.tool_registry.start()
        module_name = f"mlxchat.backends.{'remote.backend' if session.settings.server else 'local'}"
        if module_name not in sys.modules:  # on the event loop, this would delay the first key
            await asyncio.to_thread(importlib.import_module, module_name)
        backend = None
        try:
            # Reading a saved chat needs no model, so a download waits for the next message.
            if state.chat.messages and await self._needs_unrequested_download():
                state.set_progress(None)
                return
            await self.ensure_model_selected()
            backend = session.backend_manager.backend
            self.handle_model_loaded(await session.backend_manager.load())
        except UserError:
            if backend and backend is not session.backend_manager.backend:
                return  # the load was cancelled by a switch to another model
            state.set_progress(None)
            raise
        if session.settings.idle_minutes and not session.settings.server:
            self._idle_timer.start(session.settings.idle_minutes * 60)
        fixed_tokens = await session.estimate_fixed_tokens()
        if fixed_tokens != state.fixed_tokens:
            state.fixed_tokens = fixed_tokens
            state.notify()
        await self._prefetch_input()

    async def _prefetch_input(self) -> None:
        session, input_state = self._session, self._state.input
        info = self._state.model_info
        file_tokens = sum(input_state.token_counts.get(file, 0) for file in input_state.attachments)
        if info and info.context and file_tokens >= info.context:
            return
        text = "" if parse_command(input_state.text) else input_state.text.strip("\n")
        parent_id = input_state.replaces.parent if input_state.replaces else session.chat.head
        try:
            message = session.create_user_message(text, input_state.attachments, parent_id)
        except UserError:
            return  # reported when the message is sent
        self._prefetch_interval = compute_prefetch_interval(
            [*session.chat.get_active_path(), message]
        )
        await session.prefetch(message)

    def _unload_idle_model(self) -> None:
        if not self._state.stream and not self._session.is_compacting:
            self._state.is_unloaded = True
            self._tasks.start_task(self._session.backend_manager.unload())
            self._state.notify()


def _is_missing_repo(model: str) -> bool:
    """False for a size, which the user has just named: a chat stores its repo or directory."""
    from mlxchat.models.catalog import SIZES
    from mlxchat.models.hub_cache import find_complete_snapshot
    from mlxchat.models.resolver import resolve_model_name

    name = resolve_model_name(model)
    return isinstance(name, str) and name not in SIZES and not find_complete_snapshot(name)
