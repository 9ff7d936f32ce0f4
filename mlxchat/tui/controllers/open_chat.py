"""One open chat: its session, its state, and the controllers that connect them."""

import asyncio
from typing import Any

from textual.app import App

from mlxchat.core.events import Event, ReplyStarted
from mlxchat.session.session import ChatSession
from mlxchat.tui.controllers.attachments import AttachmentController
from mlxchat.tui.controllers.compaction import CompactionController
from mlxchat.tui.controllers.drafts import DraftController
from mlxchat.tui.controllers.generation import GenerationController
from mlxchat.tui.controllers.model import ModelController
from mlxchat.tui.controllers.tasks import TaskRunner
from mlxchat.tui.state import Change, ChatState


class OpenChat:
    def __init__(self, app: App[Any], session: ChatSession, draft_lock: asyncio.Lock) -> None:
        self.session = session
        self.state = state = ChatState(session)
        self.tasks = tasks = TaskRunner(app, state)
        self.model = ModelController(app, session, state, tasks)
        self.generation = GenerationController(app, session, state, tasks, self.model)
        self.compaction = CompactionController(session, state, tasks, self.model)
        self.attachments = AttachmentController(session, state, tasks)
        self.drafts = DraftController(session.store, draft_lock, state, tasks)
        state.subscribe(self._handle_change, self._handle_event)

    def handle_input_edited(self) -> None:
        self.drafts.schedule_save()
        self.model.schedule_prefetch()

    async def send_input(self, text: str) -> None:
        """Send `text` with the attachments, once those that are being read have arrived."""
        visible_text = self.state.input.text
        if not await self.attachments.wait_until_read() or self.state.input.text != visible_text:
            return
        if not (text.strip() or self.state.input.attachments):
            return
        self.generation.send_message(self.state.input.take_message(text))
        self.state.notify(Change.INPUT | Change.STATUS)
        if self.state.input.queue:
            self.drafts.save_now()

    async def stop_tasks(self) -> None:
        await self.generation.cancel_and_wait()
        self.session.cancel_compaction()
        self.attachments.cancel_reading()
        self.model.cancel_tasks()

    def _handle_change(self, change: Change) -> None:
        if change & (Change.INPUT | Change.MODEL_LOADED):
            self.attachments.update_token_counts()
        if Change.MODEL_LOADED in change:  # as it is after each reply
            self.compaction.start_if_needed()
        if Change.INPUT in change:
            self.drafts.schedule_save()

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, ReplyStarted):
            self.drafts.save_now()
