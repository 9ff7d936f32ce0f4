"""Saves a chat's unsent text and attachments, so that they survive a restart."""

import asyncio
import contextlib

from mlxchat.core.chat import Draft
from mlxchat.core.errors import UserError
from mlxchat.storage.async_store import AsyncChatStore
from mlxchat.tui.controllers.tasks import TaskRunner
from mlxchat.tui.state import Change, ChatState
from mlxchat.tui.timer import OneShotTimer

AUTOSAVE_INTERVAL_SECONDS = 1.0
NEW_CHAT_KEY = ""


class DraftController:
    def __init__(
        self, store: AsyncChatStore, lock: asyncio.Lock, state: ChatState, tasks: TaskRunner
    ) -> None:
        """A window's chats share `lock`, since its new chats use one key in turn."""
        self._store, self._lock, self._state, self._tasks = store, lock, state, tasks
        self._saved_key, self._saved_draft = self._get_key(), Draft()
        self._is_restored = False
        self._timer = OneShotTimer(self.save_now)

    async def restore_draft(self) -> None:
        async with self._lock:
            await self._restore_once()

    def schedule_save(self) -> None:
        self._timer.start(AUTOSAVE_INTERVAL_SECONDS)

    def save_now(self) -> None:
        self._tasks.start_task(self.flush_draft())

    async def flush_draft(self) -> None:
        self._timer.cancel()
        with contextlib.suppress(UserError):  # a failure is reported when the chat is saved
            async with self._lock:
                await self._restore_once()  # a save must not replace a draft that was never read
                key, draft = self._get_key(), self._state.input.create_draft()
                previous_key, previous_draft = self._saved_key, self._saved_draft
                if draft != (previous_draft if key == previous_key else Draft()):
                    await self._store.save_draft(key, draft)
                if key != previous_key and previous_draft != Draft():  # after the first message
                    await self._store.save_draft(previous_key, Draft())
                self._saved_key, self._saved_draft = key, draft

    async def _restore_once(self) -> None:
        if not self._is_restored:
            self._saved_draft = await self._store.claim_draft(self._saved_key)
            self._is_restored = True
            if self._saved_draft != Draft():
                self._state.input.restore_draft(self._saved_draft)
                self._state.notify(Change.INPUT)

    def _get_key(self) -> str:
        return self._state.chat.id if self._state.chat.messages else NEW_CHAT_KEY
