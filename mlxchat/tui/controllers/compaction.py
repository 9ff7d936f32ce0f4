"""Summarizes a chat between its replies, while the user reads or types."""

from mlxchat.core.errors import UserError
from mlxchat.session.session import ChatSession
from mlxchat.tui.controllers.model import ModelController
from mlxchat.tui.controllers.tasks import TaskRunner
from mlxchat.tui.state import Change, ChatState


class CompactionController:
    def __init__(
        self, session: ChatSession, state: ChatState, tasks: TaskRunner, model: ModelController
    ) -> None:
        self._session, self._state, self._tasks, self._model = session, state, tasks, model
        self._checked_state: object = None

    def start_if_needed(self) -> None:
        """Once for each state of the chat, so that a stopped or failed summary stays so."""
        session = self._session
        chat_state = session.chat.head, session.settings, session.model_info
        if session.chat.head and not self._state.stream and chat_state != self._checked_state:
            self._checked_state = chat_state
            self._tasks.start_task(self._compact_in_background())

    async def compact_now(self) -> int:
        """Returns how many turns the new summary covers."""
        await self._model.ensure_model_selected()
        self._model.handle_model_loaded(await self._session.backend_manager.load())
        return await self._compact(is_requested=True)

    async def _compact_in_background(self) -> None:
        try:
            await self._compact(is_requested=False)
        except UserError as error:
            self._state.set_notification(f"Summarizing failed. {error.cause}")

    async def _compact(self, is_requested: bool) -> int:
        state, summaries = self._state, dict(self._state.chat.summaries)
        try:
            return await self._session.compact(is_requested)
        finally:
            if state.is_taking_notes and not self._session.is_compacting:
                state.set_progress(None)
            if state.chat.summaries != summaries:
                state.notify(Change.MESSAGES | Change.STATUS)
                self._model.schedule_prefetch()
