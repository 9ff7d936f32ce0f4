"""Chats for tests."""

import sqlite3
from contextlib import aclosing, closing

from mlxchat.core import paths
from mlxchat.core.chat import (
    Attachment,
    Chat,
    Message,
    Notice,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from mlxchat.core.events import ReplyFinished
from mlxchat.interchange.serialization import serialize_message
from mlxchat.storage.chat_store import ChatStore


def append_message(chat, role, *parts, **fields):
    parts = [Text(part) if isinstance(part, str) else part for part in parts]
    chat.add_message(message := Message(role, chat.head, parts, **fields))
    return message


def create_chat(*texts):
    """Alternating user and assistant messages."""
    chat = Chat()
    for number, text in enumerate(texts):
        append_message(chat, "assistant" if number % 2 else "user", text)
    return chat


def save_chat(store, chat, *modified, setting_keys=()):
    store.prepare_save(chat, *modified, setting_keys=setting_keys)()


def save_new_chat(store, *texts):
    chat = create_chat(*texts)
    save_chat(store, chat, *chat.messages.values())
    return chat


def create_full_chat():
    """A deterministic chat with every part type and two versions of one reply."""
    settings = {"temp": 0.2, "seed": None, "system": "Be brief."}
    chat = Chat(settings=settings, id="0123456789ab", created=1_800_000_000.0)

    def add_message(role, *parts, **fields):
        number = len(chat.messages) + 1
        return append_message(
            chat, role, *parts, id=f"{number:012x}", created=chat.created + number, **fields
        )

    user_message = add_message("user", Attachment("notes é.txt", "13 × 17\n"), "Is 221 prime?")
    add_message("assistant", Reasoning("Try 7", 3, 0.5), finish_reason="stopped", model="r1")
    chat.head = user_message.id
    add_message(
        "assistant",
        Reasoning("Divide it.", 4, 1.5),
        ToolCall("call_1", "calculator", '{"expression": "221/13"}'),
        ToolResult("call_1", "17"),
        Reasoning("It divides."),
        "No: \\(221 = 13 \\times 17\\).",
        Notice("thought_loop", "The thought was closed."),
        model="r1",
        usage=Usage(12, 0, 30, 8, 0.2, 48.0),
    )
    add_message("user", "那质数呢？")
    add_message("assistant", "223 是质数。", finish_reason="length", model="r1")
    return chat


def dump_chat(chat):
    """Everything in a chat, as a value that can be compared."""
    return {
        **vars(chat),
        "messages": [serialize_message(message) for message in chat.messages.values()],
    }


def execute_sql(sql, *parameters):
    """Run one statement on chats.db, through a connection of its own."""
    with closing(sqlite3.connect(paths.get_database_path())) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


def read_draft_texts(chat_id=""):
    """The stored drafts of a chat, oldest first, including those that an open window owns."""
    if not paths.get_database_path().exists():
        return []
    if not execute_sql("SELECT 1 FROM sqlite_schema WHERE name = 'drafts'"):  # being created
        return []
    rows = execute_sql("SELECT text FROM drafts WHERE chat_id = ? ORDER BY updated", chat_id)
    return [text for (text,) in rows]


async def consume_events(events, until=ReplyFinished):
    """Read a reply up to the first event of type `until`, and stop it there."""
    async with aclosing(events):
        async for event in events:
            if isinstance(event, until):
                return


async def load_stored_chat(session):
    """The session's chat as another process sees it after the queued writes."""
    await session.flush()
    with closing(ChatStore()) as store:
        return store.load_chat(session.chat.id)
