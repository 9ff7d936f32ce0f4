"""ChatStore for an event loop. Its methods run on worker threads, so the loop never blocks."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mlxchat.core.chat import Chat, Draft
from mlxchat.core.errors import UserError
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.search import ChatSummary

if TYPE_CHECKING:
    from mlxchat.storage.importer import ImportResult

# How long a query waits for queued writes. After that it returns what is committed.
PENDING_WRITE_TIMEOUT_SECONDS = 0.5

T = TypeVar("T")


class AsyncChatStore:
    """Writes run in the order of their calls, and complete even if the caller is cancelled.

    Queries use a second connection, so they return while a write waits for another process.
    """

    def __init__(self, read_only: bool = False) -> None:
        self.blocking = ChatStore(read_only)  # for callers outside the event loop
        self._query_store = ChatStore(read_only=True)
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="chat-store")
        self._last_job: Future[Any] | None = None

    def submit(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Queue `function` on the writer thread."""
        self._last_job = job = self._executor.submit(function, *arguments)
        future = asyncio.wrap_future(job)
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return asyncio.shield(future)

    async def search_chats(self, query: str = "", limit: int | None = None) -> list[ChatSummary]:
        return await self._run_query(self._query_store.search_chats, query, limit)

    async def get_recent_prompts(self, limit: int) -> list[str]:
        return await self._run_query(self._query_store.get_recent_prompts, limit)

    async def get_preference(self, key: str) -> str | None:
        return await self._run_query(self._query_store.get_preference, key)

    async def load_chat(self, chat_reference: str) -> Chat:
        """Runs after the queued writes, so the result includes them."""
        return await self.submit(self.blocking.load_chat, chat_reference)

    async def claim_draft(self, chat_id: str) -> Draft:
        return await self.submit(self.blocking.claim_draft, chat_id)

    async def save_draft(self, chat_id: str, draft: Draft) -> None:
        await self.submit(self.blocking.save_draft, chat_id, draft)

    async def set_preference(self, key: str, value: str) -> None:
        await self.submit(self.blocking.set_preference, key, value)

    async def import_file(self, path: Path) -> "ImportResult":
        """Runs beside the writer thread. Cancelling it keeps the chats that were committed."""
        if self.blocking.read_only:
            raise UserError("Nothing can be imported with --no-save. Start mlxchat without it.")
        cancelled = threading.Event()

        def run_import() -> "ImportResult":
            from mlxchat.storage.importer import import_file

            store = ChatStore()
            try:
                return import_file(store, path, lambda chat_count: not cancelled.is_set())
            finally:
                store.close()

        try:
            return await asyncio.to_thread(run_import)
        finally:
            cancelled.set()

    async def close(self) -> None:
        """Wait for the queued writes."""
        await self.submit(self._close_connections)

    def _close_connections(self) -> None:
        self._query_store.close()
        self.blocking.close()

    async def _run_query(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._last_job and not self._last_job.done():
            await asyncio.wait([self.submit(lambda: None)], timeout=PENDING_WRITE_TIMEOUT_SECONDS)
        return await asyncio.to_thread(function, *arguments)
