"""The saved chats, their drafts and the application's preferences."""

import dataclasses
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from mlxchat.core import paths
from mlxchat.core.chat import Chat, Draft, Message
from mlxchat.core.errors import SaveError, UserError
from mlxchat.storage import queries, search
from mlxchat.storage.chat_writer import ChatWriter
from mlxchat.storage.connection import Connection, Database
from mlxchat.storage.drafts import DraftStore
from mlxchat.storage.search import ChatSummary


class ChatStore:
    """Every method blocks, and any thread may call it. Only a write creates the database.

    A failed write raises SaveError and changes nothing. With `read_only`, no message or draft is
    written. A `chat_reference` is a chat's id, a prefix of one, or "last".
    """

    def __init__(self, read_only: bool = False) -> None:
        self.read_only = read_only
        self.database = Database(paths.get_database_path())
        self._drafts = DraftStore(self.database)
        self._writers: WeakKeyDictionary[Chat, ChatWriter] = WeakKeyDictionary()

    def prepare_save(
        self,
        chat: Chat,
        *modified: Message,
        setting_keys: Iterable[str] = (),
        is_durable: bool = True,
    ) -> Callable[[], None]:
        """Take a snapshot of `chat` without I/O, and return the function that writes it.

        That writes the `modified` messages, and the messages, summaries and settings that
        changed since the chat was loaded or saved. `setting_keys` are those that the user just
        set, which replace another client's values. A chat that another client deleted stays
        deleted until it has a new user message.
        """
        if self.read_only:
            return lambda: None
        writer = self._writers.setdefault(chat, ChatWriter(self.database))
        copies = {m.id: m.copy() for m in modified if m.id in chat.messages}
        snapshot = dataclasses.replace(
            chat,
            settings=dict(chat.settings),
            messages=chat.messages | copies,
            summaries=dict(chat.summaries),
        )
        explicit_keys = tuple(setting_keys)
        return lambda: writer.write_chat(snapshot, copies, explicit_keys, is_durable)

    def load_chat(self, chat_reference: str) -> Chat:
        with self.database.begin_read() as connection:
            chat_key = _resolve_chat_key(connection, chat_reference)
            chat = queries.read_chat(connection, chat_key)
            writer = self._writers[chat] = ChatWriter(self.database)
            writer.set_baseline(chat, queries.read_revisions(connection, chat_key))
        return chat

    def search_chats(self, query: str = "", limit: int | None = None) -> list[ChatSummary]:
        with self.database.begin_read() as connection:
            return search.search_chats(connection, query, limit)

    def get_summary(self, chat_reference: str) -> ChatSummary:
        with self.database.begin_read() as connection:
            chat_key = _resolve_chat_key(connection, chat_reference)
            sql = "SELECT id, title, updated FROM chats WHERE key = ?"
            return ChatSummary(*connection.run_sql(sql, chat_key).fetchone())

    def has_chat(self, chat_id: str) -> bool:
        with self.database.begin_read() as connection:
            return queries.get_chat_key(connection, chat_id) is not None

    def rename_chat(self, chat_id: str, title: str) -> None:
        title = normalize_title(title)
        with self.database.begin_write("Not renamed") as connection:
            queries.update_title(connection, _resolve_chat_key(connection, chat_id), title)

    def delete_chats(self, *chat_references: str) -> None:
        """Remove every copy of their text. This rewrites the database, so a large one is slow."""
        chat_ids = [self.get_summary(reference).id for reference in chat_references]
        for chat_id in chat_ids:  # first, because on a full disk this frees space for the rest
            _delete_directory(paths.get_chat_cache_directory(chat_id))
            _delete_directory(paths.get_chat_backup_directory(chat_id))
        with self.database.begin_secure_delete() as connection:
            for chat_id in chat_ids:
                queries.delete_chat(connection, chat_id)

    def claim_draft(self, chat_id: str) -> Draft:
        """This store's draft, or else the newest that a closed store left. "" is a new chat."""
        return Draft() if self.read_only else self._drafts.claim_draft(chat_id)

    def save_draft(self, chat_id: str, draft: Draft) -> None:
        """An empty draft deletes this store's. A chat that is not in the database keeps none."""
        if not self.read_only:
            self._drafts.save_draft(chat_id, draft)

    def get_recent_prompts(self, limit: int) -> list[str]:
        """The text of user messages, newest first, without duplicates."""
        prompts: dict[str, None] = {}
        with self.database.begin_read() as connection:
            cursor = connection.run_sql(
                """SELECT key, record FROM messages WHERE role = 'user'
                ORDER BY created DESC, key DESC"""
            )
            while len(prompts) < limit and (row := cursor.fetchone()):
                if text := queries.read_message(connection, *row).text:
                    prompts[text] = None
            cursor.close()
        return list(prompts)

    def get_preference(self, key: str) -> str | None:
        with self.database.begin_read() as connection:
            sql = "SELECT value FROM preferences WHERE name = ?"
            value: str | None = connection.fetch_value(sql, key)
        return value

    def set_preference(self, key: str, value: str) -> None:
        with self.database.begin_write(f"The {key} was not saved") as connection:
            connection.run_sql("INSERT OR REPLACE INTO preferences VALUES (?, ?)", key, value)

    def close(self) -> None:
        with self.database.lock:
            self._drafts.close()
            self.database.close()


def normalize_title(title: str) -> str:
    if not title.strip():
        raise UserError("A title cannot be empty. Type a few words.")
    return " ".join(title.split())


def _resolve_chat_key(connection: Connection, chat_reference: str) -> int:
    prefix = chat_reference.strip().lower()
    if prefix == "last":
        sql = "SELECT key FROM chats ORDER BY updated DESC, key DESC LIMIT 1"
        if not (rows := connection.run_sql(sql).fetchall()):
            raise UserError("No chat is saved yet. Start one with 'mlxchat'.")
    else:
        sql = "SELECT key FROM chats WHERE id >= ? AND id < ? LIMIT 2"
        rows = connection.run_sql(sql, prefix, prefix + "\x7f").fetchall() if prefix else []
    if not rows:
        raise UserError(f"No chat has the id '{chat_reference}'. 'mlxchat list' shows them.")
    if len(rows) > 1:
        raise UserError(
            f"Several chats have an id that starts with '{chat_reference}'. Type more of it."
        )
    return int(rows[0][0])


def _delete_directory(directory: Path) -> None:
    # The engine may create or rename a cache file meanwhile, which a second pass then removes.
    shutil.rmtree(directory, ignore_errors=True)
    try:
        with suppress(FileNotFoundError):
            shutil.rmtree(directory)
    except OSError as error:
        message = f"Not deleted: {error.strerror}. Remove {directory} and try again."
        raise SaveError(message) from error
