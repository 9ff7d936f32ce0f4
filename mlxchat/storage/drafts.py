"""Unsent input. A draft belongs to one client until it exits; then another can claim it."""

import fcntl
import json
import os
import time
from pathlib import Path

from mlxchat.core import paths
from mlxchat.core.chat import Attachment, Draft, generate_id
from mlxchat.interchange.serialization import convert_record
from mlxchat.storage import queries
from mlxchat.storage.connection import Connection, Database
from mlxchat.storage.migrations import CorruptDatabaseError


class DraftStore:
    """An owner holds a lock on a file, which the kernel releases however the process ends."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._owner = generate_id()
        self._lock_descriptor: int | None = None
        self._stored_attachments: dict[str, tuple[Attachment, ...]] = {}  # by chat id

    def claim_draft(self, chat_id: str) -> Draft:
        with self._database.lock:
            if not self._database.path.exists():
                return Draft()
            with self._database.begin_read() as connection:
                draft_key = self._find_own_draft(connection, chat_id)
                if draft_key is not None:
                    return _read_draft(connection, draft_key)
                if self._find_orphaned_draft(connection, chat_id) is None:
                    return Draft()
            with self._database.begin_write(
                "Cannot open the draft", is_durable=False
            ) as connection:
                if (draft_key := self._find_orphaned_draft(connection, chat_id)) is None:
                    return Draft()
                self._acquire_owner_lock()
                sql = "UPDATE drafts SET owner = ? WHERE key = ?"
                connection.run_sql(sql, self._owner, draft_key)
                return _read_draft(connection, draft_key)

    def save_draft(self, chat_id: str, draft: Draft) -> None:
        is_empty = draft == Draft()
        if is_empty and self._lock_descriptor is None:
            return
        with self._database.lock:
            # Removed until the commit, so that a failed write is repeated in full.
            stored_attachments = self._stored_attachments.pop(chat_id, None)
            failure = "The draft was not saved"
            with self._database.begin_write(failure, is_durable=False) as connection:
                draft_key = self._find_own_draft(connection, chat_id)
                if (
                    draft_key is not None
                    and not is_empty
                    and draft.attachments == stored_attachments
                ):
                    sql = "UPDATE drafts SET updated = ?, text = ? WHERE key = ?"
                    connection.run_sql(sql, time.time(), draft.text, draft_key)
                else:
                    connection.run_sql("DELETE FROM drafts WHERE key = ?", draft_key)
                    if not is_empty and (not chat_id or queries.get_chat_key(connection, chat_id)):
                        self._insert_draft(connection, chat_id, draft)
            self._stored_attachments[chat_id] = draft.attachments

    def close(self) -> None:
        if self._lock_descriptor is not None:
            self._get_lock_path(self._owner).unlink(missing_ok=True)
            os.close(self._lock_descriptor)
        self._owner, self._lock_descriptor = generate_id(), None

    def _insert_draft(self, connection: Connection, chat_id: str, draft: Draft) -> None:
        self._acquire_owner_lock()
        draft_key = connection.run_sql(
            "INSERT INTO drafts VALUES (NULL, ?, ?, ?, ?)",
            *(chat_id, self._owner, time.time(), draft.text),
        ).lastrowid
        for attachment in draft.attachments:
            sql = "INSERT INTO draft_attachments VALUES (NULL, ?, ?)"
            connection.run_sql(sql, draft_key, json.dumps(vars(attachment), ensure_ascii=False))

    def _find_own_draft(self, connection: Connection, chat_id: str) -> int | None:
        sql = "SELECT key FROM drafts WHERE chat_id = ? AND owner = ?"
        draft_key: int | None = connection.fetch_value(sql, chat_id, self._owner)
        return draft_key

    def _find_orphaned_draft(self, connection: Connection, chat_id: str) -> int | None:
        sql = "SELECT key, owner FROM drafts WHERE chat_id = ? ORDER BY updated DESC, key DESC"
        rows = connection.run_sql(sql, chat_id).fetchall()
        return next((key for key, owner in rows if not self._is_owner_alive(owner)), None)

    def _acquire_owner_lock(self) -> None:
        if self._lock_descriptor is None:
            path = self._get_lock_path(self._owner)
            paths.create_private_directory(path.parent)
            self._lock_descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX)

    def _is_owner_alive(self, owner: str) -> bool:
        path = self._get_lock_path(owner)
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _get_lock_path(self, owner: str) -> Path:
        return self._database.path.with_name("draft-locks") / f"{Path(owner).name}.lock"


def _read_draft(connection: Connection, draft_key: int) -> Draft:
    text = connection.fetch_value("SELECT text FROM drafts WHERE key = ?", draft_key)
    sql = "SELECT record FROM draft_attachments WHERE draft = ? ORDER BY key"
    rows = connection.run_sql(sql, draft_key).fetchall()
    try:
        return Draft(text, tuple(convert_record(json.loads(row[0]), Attachment) for row in rows))
    except ValueError as error:
        raise CorruptDatabaseError from error
