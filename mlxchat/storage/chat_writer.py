"""Merges one client's changes to a chat into the database, without undoing another client's.

This is optimistic concurrency control. The writer keeps the state that its client last read or
wrote, and writes only the difference. A message that another client modified in the meantime is
saved as a new version, under a new id.
"""

import dataclasses
import itertools
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from mlxchat.core.chat import Chat, Message, Summary, generate_id
from mlxchat.core.config import MODEL_SOURCE_KEYS
from mlxchat.core.errors import SaveError
from mlxchat.storage import queries
from mlxchat.storage.connection import Connection, Database
from mlxchat.storage.queries import MessageRevision


@dataclass
class _Baseline:
    """The state of a chat when the client last read or wrote it."""

    revisions: dict[str, MessageRevision] = field(default_factory=dict)  # by the client's id
    settings: dict[str, Any] = field(default_factory=dict)
    head: str | None = None
    summaries: dict[str, Summary] = field(default_factory=dict)
    replaced_head: str | None = None  # the stored head before this client last moved it

    def get_stored_id(self, message_id: str | None) -> str | None:
        revision = self.revisions.get(message_id or "")
        return revision.message_id if revision else message_id


class ChatWriter:
    """Writes one in-memory copy of a chat. After a failure, the next write includes its changes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._baseline = _Baseline()
        self._dirty_message_ids: set[str] = set()
        self._explicit_setting_keys: set[str] = set()

    def set_baseline(self, chat: Chat, revisions: dict[str, MessageRevision]) -> None:
        self._baseline = _Baseline(revisions, dict(chat.settings), chat.head, dict(chat.summaries))

    def write_chat(
        self,
        chat: Chat,
        modified_message_ids: Iterable[str],
        explicit_setting_keys: Iterable[str],
        is_durable: bool,
    ) -> None:
        with self._database.lock:
            self._dirty_message_ids.update(modified_message_ids)
            self._explicit_setting_keys.update(explicit_setting_keys)
            if not chat.messages and not self._baseline.revisions:
                return
            # A copy, so that a failed transaction leaves the baseline unchanged.
            baseline = dataclasses.replace(self._baseline, revisions={**self._baseline.revisions})
            with self._database.begin_write("Not saved", is_durable=is_durable) as connection:
                self._merge_chat(connection, chat, baseline)
            self._baseline = baseline
            self._dirty_message_ids.clear()
            self._explicit_setting_keys.clear()

    def _merge_chat(self, connection: Connection, chat: Chat, baseline: _Baseline) -> None:
        added_ids = _find_missing_keys(chat.messages, baseline.revisions)
        changed_ids = dict.fromkeys([*added_ids, *self._dirty_message_ids])
        changed_messages = [chat.messages[key] for key in changed_ids if key in chat.messages]
        chat_key = queries.get_chat_key(connection, chat.id)
        if chat_key is None:
            has_new_prompt = any(message.role == "user" for message in changed_messages)
            if baseline.revisions and chat.messages and not has_new_prompt:
                raise SaveError(
                    "Not saved: this chat was deleted. Send another message to save it again."
                )
            chat_key = queries.insert_chat(connection, chat, time.time())
            changed_messages, baseline.summaries = list(chat.messages.values()), {}
        rolled_back_ids = _find_missing_keys(baseline.revisions, chat.messages)
        deleted_ids = _delete_messages(connection, chat_key, rolled_back_ids, baseline)
        has_new_activity = False
        for message in changed_messages:
            previous_revision = baseline.revisions.get(message.id)
            _write_missing_ancestors(connection, chat_key, chat, message, baseline)
            revision = _write_message(connection, chat_key, message, baseline)
            # Only the first write of a reply activates its branch, not each write while it streams.
            has_new_activity |= (
                not previous_revision
                or previous_revision.part_texts is None
                or previous_revision.message_id != revision.message_id
            )
        if not connection.fetch_value("SELECT 1 FROM messages WHERE chat = ? LIMIT 1", chat_key):
            queries.delete_chat(connection, chat.id)
            return
        _write_summaries(connection, chat_key, chat, baseline)
        stored = queries.read_chat_row(connection, chat_key)
        head = stored.head
        if rolled_back_ids and not changed_messages:
            head = baseline.replaced_head if head in deleted_ids else head
        elif has_new_activity or chat.head != baseline.head:
            head = baseline.get_stored_id(chat.head)
            if stored.head != head:
                baseline.replaced_head = stored.head
        settings = _merge_settings(
            baseline.settings, chat.settings, stored.settings, self._explicit_setting_keys
        )
        sql = "UPDATE chats SET updated = ?, head = ?, settings = ? WHERE key = ?"
        connection.run_sql(sql, time.time(), head, json.dumps(settings), chat_key)
        if not stored.title:
            queries.update_title(connection, chat_key, chat.title)
        baseline.settings, baseline.head = dict(chat.settings), chat.head


def _find_missing_keys(source: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """In the order of `source`. This runs on every save, so the loop over a long chat is in C."""
    return list(itertools.filterfalse(other.__contains__, source))


def _write_message(
    connection: Connection, chat_key: int, message: Message, baseline: _Baseline
) -> MessageRevision:
    previous_revision = baseline.revisions.get(message.id)
    stored_id = previous_revision.message_id if previous_revision else message.id
    stored_number = queries.get_revision_number(connection, chat_key, stored_id)
    current = (
        previous_revision
        if previous_revision and previous_revision.number == stored_number
        else None
    )
    if stored_number is not None and not current:
        stored_id = generate_id()
    row = dataclasses.replace(message, id=stored_id, parent=baseline.get_stored_id(message.parent))
    baseline.revisions[message.id] = queries.write_message(connection, chat_key, row, current)
    return baseline.revisions[message.id]


def _write_summaries(
    connection: Connection, chat_key: int, chat: Chat, baseline: _Baseline
) -> None:
    """A summary of a message that another client has modified since is stale, and is skipped."""
    for message_id, summary in chat.summaries.items() - baseline.summaries.items():
        revision = baseline.revisions[message_id]
        if revision.number == queries.get_revision_number(
            connection, chat_key, revision.message_id
        ):
            queries.write_summary(connection, chat_key, revision.message_id, summary)
    baseline.summaries = chat.summaries


def _write_missing_ancestors(
    connection: Connection, chat_key: int, chat: Chat, message: Message, baseline: _Baseline
) -> None:
    """Restore messages that this client replies to, if another client rolled them back."""
    missing = []
    while message.parent is not None:
        stored_id = baseline.get_stored_id(message.parent) or ""
        if queries.get_revision_number(connection, chat_key, stored_id) is not None:
            break
        message = chat.messages[message.parent]
        missing.append(message)
    for ancestor in reversed(missing):
        _write_message(connection, chat_key, ancestor, baseline)


def _delete_messages(
    connection: Connection, chat_key: int, message_ids: list[str], baseline: _Baseline
) -> set[str]:
    """A message stays if another client modified it or replied to it. Returns the deleted ids."""
    deleted_ids = set()
    for message_id in reversed(message_ids):
        revision = baseline.revisions.pop(message_id)
        cursor = connection.run_sql(
            """DELETE FROM messages WHERE chat = ? AND id = ? AND revision = ? AND NOT EXISTS (
                SELECT 1 FROM messages AS child
                WHERE child.chat = messages.chat AND child.parent = messages.id
            )""",
            *(chat_key, revision.message_id, revision.number),
        )
        if cursor.rowcount:
            deleted_ids.add(revision.message_id)
    return deleted_ids


def _merge_settings(
    base: dict[str, Any], ours: dict[str, Any], theirs: dict[str, Any], explicit_keys: set[str]
) -> dict[str, Any]:
    """A three-way merge. If both sides changed a key, ours wins only if the user just set it."""

    def select_keys(settings: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
        return {key: settings[key] for key in keys if key in settings}

    other_keys = [key for key in base | ours if key not in MODEL_SOURCE_KEYS]
    merged = dict(theirs)
    # A model name is valid only with its server, so those keys change together.
    for keys in [MODEL_SOURCE_KEYS, *((key,) for key in other_keys)]:
        if explicit_keys.intersection(keys) or select_keys(theirs, keys) == select_keys(base, keys):
            for key in keys:
                if key in ours:
                    merged[key] = ours[key]
                else:
                    merged.pop(key, None)
    return merged
