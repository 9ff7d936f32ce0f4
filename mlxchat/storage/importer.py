"""Merges imported chats into the database."""

import itertools
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from mlxchat.core.chat import Chat, Message
from mlxchat.core.errors import SaveError, UserError
from mlxchat.interchange import sources
from mlxchat.interchange.importer import create_unsupported_format_error, parse_document
from mlxchat.interchange.serialization import derive_content_id, derive_id
from mlxchat.interchange.third_party.reader import ExportReader, detect_format
from mlxchat.storage import queries
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.connection import Connection

# Another application's export is committed in batches, so that other writers never wait long.
BATCH_CHAT_COUNT = 50


class ImportedChat(NamedTuple):
    id: str
    title: str
    is_changed: bool  # False if all of it was stored already


@dataclass
class ImportResult:
    chats: list[ImportedChat] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # each names something that was left out


# Receives the number of chats so far, after each batch. Returning False stops the import.
ProgressCallback = Callable[[int], bool]


def import_file(
    store: ChatStore, path: Path, on_progress: ProgressCallback = lambda chat_count: True
) -> ImportResult:
    with sources.open_path(path) as documents:
        return _import_documents(store, documents, str(path), on_progress)


def import_stream(
    store: ChatStore,
    stream: IO[bytes],
    source_name: str,
    on_progress: ProgressCallback = lambda chat_count: True,
) -> ImportResult:
    """A pipe cannot seek, so `stream` is copied first: to memory, or to an unnamed file."""
    with tempfile.SpooledTemporaryFile(sources.MAX_BUFFERED_BYTES) as copy:
        try:
            while copy.tell() <= sources.MAX_SOURCE_BYTES and (block := stream.read(2**20)):
                copy.write(block)
        except OSError as error:
            raise UserError(f"{source_name} cannot be buffered: {error.strerror}.") from error
        documents = sources.list_documents(copy, source_name)
        return _import_documents(store, documents, source_name, on_progress)


def _import_documents(
    store: ChatStore,
    documents: list[sources.Document],
    source_name: str,
    on_progress: ProgressCallback,
) -> ImportResult:
    reader = ExportReader()
    if len(documents) != 1 or documents[0].is_member:
        chats = reader.read_members(documents)
    elif export_format := detect_format(documents[0]):
        chats = reader.read_chats(documents[0], export_format)
    else:  # mlxchat's and OpenAI's formats are imported atomically
        parsed_chats = parse_document(documents[0].text, source_name)
        return ImportResult(_merge_chats(store, parsed_chats, "Nothing was imported"))
    imported: list[ImportedChat] = []
    while batch := list(itertools.islice(chats, BATCH_CHAT_COUNT)):
        try:
            imported += _merge_chats(store, batch, f"Stopped after {len(imported):,} chats")
        except SaveError as error:
            raise SaveError(f"{error} Importing again adds the rest.") from error
        if not on_progress(len(imported)):
            break
    if not imported and reader.warnings:
        raise UserError(f"Nothing was imported. {reader.warnings[0]}")
    if not imported:
        raise create_unsupported_format_error(f"{source_name} holds no chat")
    return ImportResult(imported, reader.warnings)


def _merge_chats(store: ChatStore, chats: Iterable[Chat], failure: str) -> list[ImportedChat]:
    with store.database.begin_write(failure) as connection:
        return [_merge_chat(connection, chat) for chat in chats]


def _merge_chat(connection: Connection, chat: Chat) -> ImportedChat:
    """A chat that is already stored gains what it lacks, and loses nothing."""
    chat_key = queries.get_chat_key(connection, chat.id)
    stored = queries.read_chat(connection, chat_key) if chat_key else Chat(chat.title)
    new_messages = [m for m in chat.messages.values() if m.id not in stored.messages]
    if not all(
        _is_superset(stored.messages[message.id], message)
        for message in chat.messages.values()
        if message.id in stored.messages
    ):
        chat.id = derive_id([chat.id, derive_content_id(chat)])  # a conflict, so both are kept
        return _merge_chat(connection, chat)
    if new_messages:
        updated = max(message.created for message in chat.messages.values())
        if chat_key:
            sql = "UPDATE chats SET updated = max(updated, ?), head = ? WHERE key = ?"
            connection.run_sql(sql, updated, chat.head, chat_key)
        else:
            chat_key = queries.insert_chat(connection, chat, updated)
        for message in new_messages:
            queries.write_message(connection, chat_key, message)
    new_summaries = {
        message_id: summary
        for message_id, summary in chat.summaries.items()
        if message_id not in stored.summaries
        and stored.messages.get(message_id, chat.messages[message_id]).text
        == chat.messages[message_id].text
    }
    for message_id, summary in new_summaries.items():
        assert chat_key
        queries.write_summary(connection, chat_key, message_id, summary)
    return ImportedChat(chat.id, stored.title, bool(new_messages or new_summaries))


def _is_superset(stored: Message, imported: Message) -> bool:
    """`imported` may be an earlier state of `stored`, or a copy without reasoning."""
    completed_calls = {(call, result) for call, result in imported.tool_calls if result}
    return (
        (stored.role, stored.parent) == (imported.role, imported.parent)
        and stored.text.startswith(imported.text)
        and stored.reasoning.startswith(imported.reasoning)
        and stored.attachments == imported.attachments
        and completed_calls <= set(stored.tool_calls)
    )
