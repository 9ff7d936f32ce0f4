"""The open chats of one process, and the store and tools that they share."""

import asyncio
from collections.abc import Callable

from mlxchat.backends.remote.credentials import Credentials
from mlxchat.core.chat import Chat
from mlxchat.core.config import Settings, SettingsLayer
from mlxchat.core.errors import SaveError, UserError
from mlxchat.core.events import Progress
from mlxchat.core.json_schema import read_json_schema
from mlxchat.session.backend_manager import BackendManager
from mlxchat.session.session import ChatSession, SessionContext
from mlxchat.session.settings import SettingsResolver
from mlxchat.session.tool_host import ToolHost
from mlxchat.storage.async_store import AsyncChatStore
from mlxchat.storage.chat_store import normalize_title


class SessionManager:
    """The constructor and `open_initial_session` block, so call them before the event loop runs."""

    def __init__(self, options: SettingsLayer) -> None:
        """`options` are the settings given on the command line."""
        self.on_progress: Callable[[ChatSession, Progress], None] = lambda *_: None
        self.on_save_error: Callable[[ChatSession, SaveError], None] = lambda *_: None
        self.sessions: dict[str, ChatSession] = {}  # by chat id
        self.settings_resolver = resolver = SettingsResolver(options)
        self.store = AsyncChatStore(read_only=not resolver.is_saving_enabled)
        try:
            resolver.default_model = self.store.blocking.get_preference("model")
        except UserError:
            if resolver.is_saving_enabled:  # otherwise the database is not needed
                raise
        # A server that only a saved chat or /server names does not get the API key unasked.
        named_url = resolver.resolve_at_launch(Chat()).server
        self.credentials = Credentials(named_url, persist=resolver.is_saving_enabled)
        self._tool_host = ToolHost()
        self._context = SessionContext(
            self.store,
            resolver,
            self._tool_host,
            self._create_backend_manager,
            self._update_shared_settings,
            lambda session, error: self.on_save_error(session, error),
            lambda session, progress: self.on_progress(session, progress),
        )

    def open_initial_session(self, chat_reference: str | None = None) -> ChatSession:
        """Open the chat that the command line names, or a new one."""
        chat = Chat() if chat_reference is None else self.store.blocking.load_chat(chat_reference)
        settings = self.settings_resolver.resolve_at_launch(chat)
        if settings.schema:
            read_json_schema(settings.schema)  # report an invalid file before a model is loaded
        return self._add_session(chat, settings, self._create_backend_manager(settings))

    async def open_session(
        self, chat_id: str | None, previous: ChatSession | None = None
    ) -> ChatSession:
        """Return the session of a chat, or with None that of a new chat.

        `previous` is closed unless it is generating. Its backend is reused, so the model stays
        loaded.
        """
        session = self.sessions.get(chat_id or "")
        if not session:
            chat = Chat() if chat_id is None else await self.store.load_chat(chat_id)
            session = self.sessions.get(chat.id)
        if previous and (previous.active_reply or previous is session):
            previous = None
        if session:
            if previous:
                await self.close_session(previous)
            return session
        settings = self.settings_resolver.resolve_for_chat(chat)
        if not previous or not self._remove_session(previous):
            return self._add_session(chat, settings, self._create_backend_manager(settings))
        backend_manager = previous.backend_manager
        if backend_manager.info and not previous.settings.save:
            backend_manager.backend.release_cache(previous.chat.id)
        session = self._add_session(chat, settings, backend_manager)
        await backend_manager.update_settings(settings)
        return session

    async def close_session(self, session: ChatSession) -> None:
        """Stop its reply first. Its queued writes still complete."""
        if self._remove_session(session):
            await session.backend_manager.close()

    async def rename_chat(self, chat_id: str, title: str) -> None:
        """This also works for an open chat that is not in the database."""
        title, store = normalize_title(title), self.store.blocking
        session = self.sessions.get(chat_id)
        if not session or await self.store.submit(store.has_chat, chat_id):
            await self.store.submit(store.rename_chat, chat_id, title)
        if session:
            session.chat.title = title

    async def delete_chat(self, chat_id: str) -> None:
        """Stop its reply first. If the chat is open, its session is closed."""
        if session := self.sessions.get(chat_id):
            await self.close_session(session)
        if await self.store.submit(self.store.blocking.has_chat, chat_id):
            await self.store.submit(self.store.blocking.delete_chats, chat_id)

    async def close(self) -> None:
        """Stop every reply first. Returns when all writes have completed."""
        await asyncio.gather(
            self.store.close(),
            self._tool_host.close(),
            *map(self.close_session, list(self.sessions.values())),
        )

    def _add_session(
        self, chat: Chat, settings: Settings, backend_manager: BackendManager
    ) -> ChatSession:
        self.sessions[chat.id] = ChatSession(self._context, chat, settings, backend_manager)
        return self.sessions[chat.id]

    def _remove_session(self, session: ChatSession) -> bool:
        """Return whether it was open."""
        is_open = self.sessions.get(session.chat.id) is session
        if is_open:
            del self.sessions[session.chat.id]
            session.cancel_compaction()
        return is_open

    def _create_backend_manager(self, settings: Settings) -> BackendManager:
        def report_progress(progress: Progress) -> None:
            for session in list(self.sessions.values()):
                if manager in (session.backend_manager, session.retry_backend_manager):
                    self.on_progress(session, progress)

        manager = BackendManager(settings, self.credentials, report_progress)
        return manager

    async def _update_shared_settings(self, values: SettingsLayer) -> None:
        self.settings_resolver.options |= values
        for session in self.sessions.values():
            session.apply_shared_settings(values)
        if not any(session.settings.tools for session in self.sessions.values()):
            await self._tool_host.close()
