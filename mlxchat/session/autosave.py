"""Saves one chat in the background."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from mlxchat.core import paths
from mlxchat.core.chat import Chat, Message
from mlxchat.core.errors import SaveError, UserError
from mlxchat.storage.async_store import AsyncChatStore

STREAMING_SAVE_INTERVAL_SECONDS = 0.5


class Autosaver:
    """No method blocks. Consecutive failures are reported once; the chat continues in memory."""

    def __init__(
        self, store: AsyncChatStore, chat: Chat, on_error: Callable[[SaveError], None]
    ) -> None:
        self._store, self._chat, self._on_error = store, chat, on_error
        self._last_save: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.has_error = False

    def save_now(
        self, *modified: Message, setting_keys: Iterable[str] = (), is_durable: bool = True
    ) -> None:
        """Queue a write of the chat's current state. See `ChatStore.prepare_save`."""
        write = self._store.blocking.prepare_save(
            self._chat, *modified, setting_keys=setting_keys, is_durable=is_durable
        )
        self._last_save = self._store.submit(write)
        self._last_save.add_done_callback(self._handle_result)

    def save_later(self, *replies: Message) -> None:
        """Save streaming replies soon, without a flush to the disk."""
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(
                STREAMING_SAVE_INTERVAL_SECONDS, self._save_streaming_reply, *replies
            )

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def create_cache_directory(self) -> None:
        """Allow a KV cache on disk. It holds the text, so only a chat that `rm` finds gets one."""

        def create_directory() -> None:
            if self._store.blocking.has_chat(self._chat.id):
                paths.create_private_directory(paths.get_chat_cache_directory(self._chat.id))

        self._submit_optional(create_directory)

    def remove_empty_cache_directory(self) -> None:
        self._submit_optional(paths.get_chat_cache_directory(self._chat.id).rmdir)

    async def flush(self) -> None:
        """Wait for the queued writes, so that `has_error` is current."""
        if self._last_save:
            await asyncio.wait([self._last_save])

    def _submit_optional(self, function: Callable[[], None]) -> None:
        def run_function() -> None:
            with contextlib.suppress(OSError, UserError):  # the chat works without a disk cache
                function()

        self._store.submit(run_function)

    def _save_streaming_reply(self, *replies: Message) -> None:
        self._timer = None
        if self._last_save and not self._last_save.done():
            self.save_later(*replies)  # snapshots must not accumulate behind a locked database
        else:
            self.save_now(*replies, is_durable=False)

    def _handle_result(self, save: asyncio.Future[None]) -> None:
        had_error, self.has_error = self.has_error, True
        try:
            save.result()
        except SaveError as error:
            if not had_error:
                self._on_error(error)
        else:
            self.has_error = False
