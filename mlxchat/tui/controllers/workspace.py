"""The window's open chats: the active one, and those whose replies ran in the background."""

import asyncio
import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from textual.app import App

from mlxchat.core.errors import SaveError
from mlxchat.core.events import Event, Progress
from mlxchat.session.manager import SessionManager
from mlxchat.session.session import ChatSession
from mlxchat.tui.controllers.open_chat import OpenChat
from mlxchat.tui.input_state import InputState
from mlxchat.tui.state import Change, ChatListEntry

if TYPE_CHECKING:
    from mlxchat.editing.backups import BackupStore


class Workspace:
    """`on_change` and `on_event` receive the changes and the reply events of the active chat."""

    def __init__(
        self,
        app: App[Any],
        manager: SessionManager,
        session: ChatSession,
        on_change: Callable[[Change], None],
        on_event: Callable[[Event], None],
    ) -> None:
        self._app, self._manager = app, manager
        self._on_change, self._on_event = on_change, on_event
        self.store, self.settings_resolver = manager.store, manager.settings_resolver
        self._chats: dict[ChatSession, OpenChat] = {}
        self._switch_lock, self._draft_lock = asyncio.Lock(), asyncio.Lock()
        self.active = self._register_session(session)
        self.active.generation.is_foreground.set()
        manager.on_progress = self._show_progress
        manager.on_save_error = self._show_save_error
        manager.credentials.confirm_pairing = self._confirm_pairing

    @functools.cached_property
    def backups(self) -> "BackupStore":
        from mlxchat.editing.backups import BackupStore

        return BackupStore(is_persistent=self.settings_resolver.is_saving_enabled)

    @property
    def background_chats(self) -> list[OpenChat]:
        return [chat for chat in self._chats.values() if chat is not self.active]

    def start_active_chat(self) -> None:
        self.active.tasks.start_task(self.active.drafts.restore_draft())
        self.active.model.start_loading()

    async def open_chat(self, chat_id: str | None) -> None:
        """Make that chat, or a new one if `chat_id` is None, the active chat."""
        async with self._switch_lock:
            previous = self.active
            if chat_id == previous.state.chat.id:
                return
            if not previous.state.chat.messages:  # the list could not lead back to it
                await previous.generation.cancel_unless_started()
            # An unsaved chat stays in memory, since closing it would lose it.
            keeps_previous = previous.generation.is_running or previous.session.has_save_error
            # The new session may take over the backend manager. A load by `previous` would then
            # download the new chat's model unasked.
            with previous.model.suspend_loading():
                session = await self._manager.open_session(
                    chat_id, previous=None if keeps_previous else previous.session
                )
            # A message may have been sent while the chat was read from the database.
            keeps_previous = keeps_previous or previous.session.active_reply is not None
            previous.generation.is_foreground.clear()
            self.active = self._chats.get(session) or self._register_session(session)
            self.active.generation.is_foreground.set()
            previous.model.cancel_tasks()
            if not keeps_previous:
                del self._chats[previous.session]
                await previous.stop_tasks()
            previous.drafts.save_now()
            self.active.state.notify(Change.CHAT)
            if not self.active.generation.is_running:
                self.start_active_chat()

    async def search_chats(self, query: str, limit: int) -> list[ChatListEntry]:
        """Chats in the background come first, and are listed even if they are not saved."""
        summaries = await self.store.search_chats(query, limit)
        entries = {
            summary.id: ChatListEntry(summary.id, summary.title, summary.updated, summary.snippet)
            for summary in summaries
        }
        open_entries = []
        for open_chat in self._chats.values():
            chat = open_chat.state.chat
            if open_chat is self.active and not open_chat.generation.is_running:
                continue
            entry = entries.pop(chat.id, None)
            if entry or query.casefold() in chat.title.casefold():
                snippet, activity = entry.snippet if entry else "", open_chat.state.activity
                open_entries.append(
                    ChatListEntry(chat.id, chat.title, time.time(), snippet, activity)
                )
        return [*open_entries, *entries.values()]

    async def rename_chat(self, chat_id: str, title: str) -> None:
        await self._manager.rename_chat(chat_id, title)
        self.active.state.notify()

    async def delete_chat(self, chat_id: str) -> None:
        open_chat = next((c for c in self._chats.values() if c.state.chat.id == chat_id), None)
        if open_chat:
            await open_chat.stop_tasks()
            if open_chat is self.active:
                await self.open_chat(None)
            self._chats.pop(open_chat.session, None)
        await self._manager.delete_chat(chat_id)
        self.active.state.notify()

    async def find_unsaved_chats(self) -> list[OpenChat]:
        """The chats whose last save failed, and fails again when it is retried."""
        failed = [chat for chat in self._chats.values() if chat.session.has_save_error]
        for chat in failed:
            chat.session.schedule_save()
            await chat.session.flush()
        return [chat for chat in failed if chat.session.has_save_error]

    async def close(self) -> None:
        """Stop every reply, and save it and every draft."""
        chats = list(self._chats.values())
        await asyncio.gather(*(chat.stop_tasks() for chat in chats))
        for chat in chats:
            await chat.drafts.flush_draft()
        await self._manager.close()

    def _register_session(self, session: ChatSession) -> OpenChat:
        chat = self._chats[session] = OpenChat(self._app, session, self._draft_lock)
        chat.state.subscribe(
            functools.partial(self._handle_change, chat),
            functools.partial(self._handle_event, chat),
        )
        return chat

    def _handle_event(self, chat: OpenChat, event: Event) -> None:
        if chat is self.active:
            self._on_event(event)

    def _handle_change(self, chat: OpenChat, change: Change) -> None:
        if chat is self.active:
            self._on_change(change)
        elif Change.STATUS in change and chat.session in self._chats:
            if Change.REPLY_ENDED in change:
                self._finish_background_reply(chat)
            if chat.state.notification.is_error and not chat.state.chat.messages:
                self._recover_rejected_message(chat)
            self._on_change(Change.STATUS)

    def _finish_background_reply(self, chat: OpenChat) -> None:
        chat.model.cancel_tasks()
        # An open connection would keep the model loaded past the active chat's idle timeout.
        chat.tasks.start_task(chat.session.backend_manager.close())

    def _recover_rejected_message(self, chat: OpenChat) -> None:
        """A chat's first message was rejected in the background, so the chat no longer exists."""
        del self._chats[chat.session]
        draft, chat.state.input = chat.state.input.create_draft(), InputState()
        state = self.active.state
        state.input.restore_draft(draft)
        state.notification = chat.state.notification
        state.notify(Change.STATUS | Change.INPUT)
        self.active.tasks.start_task(self._manager.close_session(chat.session))

    async def _confirm_pairing(self, url: str) -> bool:
        from mlxchat.tui.dialogs.consent import PairingDialog

        return bool(await PairingDialog(url).run_modal(self._app))

    def _show_progress(self, session: ChatSession, progress: Progress) -> None:
        if chat := self._chats.get(session):
            chat.state.set_progress(progress)

    def _show_save_error(self, session: ChatSession, error: SaveError) -> None:
        hint = "The chat stays here; /export FILE writes it elsewhere."
        if session is not self.active.session:
            hint = f"That concerns “{session.chat.title}”, which Ctrl+O opens."
        self.active.state.set_notification(f"{error} {hint}", is_error=True)
