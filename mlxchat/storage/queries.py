"""Maps chats and messages to rows, inside the caller's transaction."""

import json
import secrets
from collections import defaultdict
from typing import NamedTuple

from mlxchat.core.chat import Chat, Message, Summary
from mlxchat.interchange.serialization import JsonObject, deserialize_message, serialize_message
from mlxchat.storage.connection import Connection
from mlxchat.storage.migrations import CorruptDatabaseError
from mlxchat.storage.search import MAX_WORD_LENGTH, normalize_for_search

# In characters. A chunk also holds the start of the next, so that a search finds any word whole.
CHUNK_SIZE = 4096


class _PartText(NamedTuple):
    text: str
    search_label: str | None  # indexed with the text; None if the part is not searched


class MessageRevision(NamedTuple):
    """One state of a stored message. Every write gives the row a new random `number`."""

    message_id: str
    number: int
    part_texts: list[_PartText] | None = None  # set by a write; the next skips unchanged text


def get_chat_key(connection: Connection, chat_id: str) -> int | None:
    chat_key: int | None = connection.fetch_value("SELECT key FROM chats WHERE id = ?", chat_id)
    return chat_key


def insert_chat(connection: Connection, chat: Chat, updated: float) -> int:
    return int(
        connection.run_sql(
            """INSERT INTO chats (id, updated, created, head, title, folded_title, settings)
            VALUES (?, ?, ?, ?, ?, ?, ?)""",
            *(chat.id, updated, chat.created, chat.head),
            *(chat.title, normalize_for_search(chat.title), json.dumps(chat.settings)),
        ).lastrowid
        or 0
    )


def update_title(connection: Connection, chat_key: int, title: str) -> None:
    sql = "UPDATE chats SET title = ?, folded_title = ? WHERE key = ?"
    connection.run_sql(sql, title, normalize_for_search(title), chat_key)


def delete_chat(connection: Connection, chat_id: str) -> None:
    connection.run_sql("DELETE FROM chats WHERE id = ?", chat_id)
    connection.run_sql("DELETE FROM drafts WHERE chat_id = ?", chat_id)


def get_revision_number(connection: Connection, chat_key: int, message_id: str) -> int | None:
    """None if the message is not stored."""
    sql = "SELECT revision FROM messages WHERE chat = ? AND id = ?"
    number: int | None = connection.fetch_value(sql, chat_key, message_id)
    return number


def write_message(
    connection: Connection, chat_key: int, message: Message, current: MessageRevision | None = None
) -> MessageRevision:
    """Insert `message`, or with `current` update it, writing only the text that changed."""
    record = serialize_message(message)
    part_texts = [_pop_part_text(part) for part in record["parts"]]
    revision = MessageRevision(message.id, secrets.randbits(63), part_texts)
    stored_texts = (current.part_texts or [])[: len(part_texts)] if current else []
    if current:
        sql = "SELECT key FROM messages WHERE chat = ? AND id = ?"
        message_key = connection.fetch_value(sql, chat_key, message.id)
        sql = "UPDATE messages SET revision = ?, record = ? WHERE key = ?"
        connection.run_sql(sql, revision.number, json.dumps(record), message_key)
        sql = "DELETE FROM pieces WHERE message = ? AND part >= ?"
        connection.run_sql(sql, message_key, len(stored_texts))
        connection.run_sql("DELETE FROM summaries WHERE message = ?", message_key)  # now stale
    else:
        message_key = connection.run_sql(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            *(chat_key, message.id, message.parent, message.role, message.created),
            *(revision.number, json.dumps(record)),
        ).lastrowid
    for part_index, (text, label) in enumerate(part_texts):
        first_chunk = 0
        if part_index < len(stored_texts):
            if (stored := stored_texts[part_index]) == (text, label):
                continue
            if label == stored.search_label and text.startswith(stored.text):
                first_chunk = max(0, len(stored.text) - MAX_WORD_LENGTH) // CHUNK_SIZE
            sql = "DELETE FROM pieces WHERE message = ? AND part = ? AND number >= ?"
            connection.run_sql(sql, message_key, part_index, first_chunk)
        for start in range(first_chunk * CHUNK_SIZE, max(1, len(text)), CHUNK_SIZE):
            chunk = text[start : start + CHUNK_SIZE + MAX_WORD_LENGTH]
            folded = None if label is None else normalize_for_search(f"{label} {chunk}")
            connection.run_sql(
                "INSERT INTO pieces VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                *(chat_key, message_key, part_index, start // CHUNK_SIZE, folded, chunk),
            )
    return revision


def write_summary(connection: Connection, chat_key: int, message_id: str, summary: Summary) -> None:
    """An automatic summary never replaces one that a user requested or corrected."""
    connection.run_sql(
        """INSERT INTO summaries SELECT key, ?, ? FROM messages WHERE chat = ? AND id = ?
        ON CONFLICT (message) DO UPDATE SET is_automatic = excluded.is_automatic,
            text = excluded.text WHERE is_automatic OR NOT excluded.is_automatic""",
        *(summary.is_automatic, summary.text, chat_key, message_id),
    )


def _get_text_key(part: JsonObject) -> str:
    return "arguments" if part["type"] == "tool_call" else "text"


def _pop_part_text(part: JsonObject) -> _PartText:
    is_searched = part["type"] in ("text", "tool_call", "tool_result")
    return _PartText(part.pop(_get_text_key(part)), part.get("name", "") if is_searched else None)


def read_message(connection: Connection, message_key: int, record_json: str) -> Message:
    chunks_by_part = defaultdict(list)
    sql = "SELECT part, text FROM pieces WHERE message = ? ORDER BY part, number"
    for part_index, chunk in connection.run_sql(sql, message_key):
        chunks_by_part[part_index].append(chunk[:CHUNK_SIZE])
    try:
        record = json.loads(record_json)
        for part_index, part in enumerate(record["parts"]):
            part[_get_text_key(part)] = "".join(chunks_by_part[part_index])
        return deserialize_message(record)
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptDatabaseError from error


def read_chat_row(connection: Connection, chat_key: int) -> Chat:
    """The chat without its messages."""
    sql = "SELECT id, title, settings, head, created FROM chats WHERE key = ?"
    chat_id, title, settings, head, created = connection.run_sql(sql, chat_key).fetchone()
    try:
        return Chat(title, json.loads(settings), {}, head, chat_id, created)
    except ValueError as error:
        raise CorruptDatabaseError from error


def read_chat(connection: Connection, chat_key: int) -> Chat:
    chat = read_chat_row(connection, chat_key)
    sql = "SELECT key, record FROM messages WHERE chat = ? ORDER BY key"
    for row in connection.run_sql(sql, chat_key).fetchall():
        message = read_message(connection, *row)
        chat.messages[message.id] = message
    # On a full or read-only disk, a database of an earlier format is read without its migration.
    if connection.fetch_value("SELECT 1 FROM sqlite_master WHERE name = 'summaries'"):
        sql = """SELECT id, text, is_automatic FROM messages JOIN summaries ON message = key
            WHERE chat = ? ORDER BY key"""
        for message_id, text, is_automatic in connection.run_sql(sql, chat_key):
            chat.summaries[message_id] = Summary(text, bool(is_automatic))
    if chat.head not in chat.messages:  # another client rolled that message back
        chat.head = next(reversed(chat.messages), None)
    return chat


def read_revisions(connection: Connection, chat_key: int) -> dict[str, MessageRevision]:
    rows = connection.run_sql(
        "SELECT id, revision FROM messages WHERE chat = ? ORDER BY key", chat_key
    )
    return {message_id: MessageRevision(message_id, number) for message_id, number in rows}
