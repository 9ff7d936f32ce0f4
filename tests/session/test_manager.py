"""Several sessions in one process, and several processes on one database."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from mlxchat.core import paths
from mlxchat.core.chat import Draft
from mlxchat.core.errors import SaveError, UserError
from mlxchat.core.events import ReasoningDelta
from mlxchat.storage import async_store
from mlxchat.storage.chat_writer import ChatWriter
from mlxchat.storage.connection import Database
from tests.support.chats import consume_events, dump_chat, load_stored_chat, read_draft_texts
from tests.support.server import RawResponse, Reply


async def create_stale_session(session, server, create_manager):
    """`session` keeps a truncated reply that another process has finished."""
    server.enqueue(Reply("It is", "Hm.", finish_reason="length"), Reply(" four."))
    await consume_events(session.send_message("q", None))
    await session.flush()
    other = create_manager().open_initial_session("last")
    await consume_events(other.continue_reply(other.chat.get_active_path()[-1], None))
    return await load_stored_chat(other)


async def test_continuing_a_stale_reply_adds_a_version(session, server, create_manager):
    await create_stale_session(session, server, create_manager)
    server.enqueue(Reply(" five."), Reply("Yes."))
    await consume_events(session.continue_reply(session.chat.get_active_path()[-1], None))
    await consume_events(session.send_message("Sure?", None))
    stored = await load_stored_chat(session)
    path = stored.get_active_path()
    assert [message.text for message in path] == ["q", "It is five.", "Sure?", "Yes."]
    assert [reply.text for reply in stored.get_siblings(path[1])] == ["It is four.", "It is five."]


async def test_refused_continuation_of_a_stale_reply_writes_nothing(
    session, server, create_manager
):
    finished = await create_stale_session(session, server, create_manager)
    server.enqueue(RawResponse(401))
    with pytest.raises(UserError):
        await consume_events(session.continue_reply(session.chat.get_active_path()[-1], None))
    assert dump_chat(await load_stored_chat(session)) == dump_chat(finished)


async def test_each_window_writes_only_the_settings_that_it_changed(
    session, server, create_manager
):
    server.enqueue(Reply("a"), Reply("b"))
    await consume_events(session.send_message("one", None))
    await session.flush()
    other = create_manager().open_initial_session("last")
    await other.update_settings(system="Be brief")
    await other.flush()
    await session.update_settings(temp=0.1)
    await consume_events(session.send_message("two", None))
    settings = (await load_stored_chat(session)).settings
    assert (settings["system"], settings["temp"]) == ("Be brief", 0.1)


async def test_reply_streams_while_the_database_is_locked(manager, session, server, monkeypatch):
    monkeypatch.setattr(async_store, "PENDING_WRITE_TIMEOUT_SECONDS", 0)
    server.enqueue(Reply("a"), Reply("b"))
    await consume_events(session.send_message("one", None))
    await session.flush()
    with closing(sqlite3.connect(paths.get_database_path(), isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        await consume_events(session.send_message("two", None))
        assert session.chat.get_active_path()[-1].text == "b"
        assert len(await manager.store.search_chats("one")) == 1
        assert await manager.store.search_chats("two") == []
    assert dump_chat(await load_stored_chat(session)) == dump_chat(session.chat)
    assert not session.has_save_error


async def test_user_message_and_finished_reply_are_flushed_off_the_event_loop(
    manager, session, server, monkeypatch
):
    commits, write_chat = [], ChatWriter.write_chat

    def record_commit(writer, chat, *arguments):
        write_chat(writer, chat, *arguments)
        connection = manager.store.blocking.database._connection
        pragmas = [connection.fetch_value(f"PRAGMA {p}") for p in ("synchronous", "fullfsync")]
        commits.append((chat.get_active_path()[-1].text, *pragmas))

    def open_off_the_loop(database, open_database=Database._open):
        assert threading.current_thread() is not threading.main_thread()
        return open_database(database)

    monkeypatch.setattr(ChatWriter, "write_chat", record_commit)
    monkeypatch.setattr(Database, "_open", open_off_the_loop)
    server.enqueue(Reply("Done."))
    await consume_events(session.send_message("q", None))
    await session.flush()
    synchronous_full = 2
    assert (commits[0], commits[-1]) == (("", synchronous_full, 1), ("Done.", synchronous_full, 1))


async def test_chats_generate_concurrently_with_their_own_settings(manager, session, server):
    resume = threading.Event()
    server.enqueue(Reply("first answer", "Hm.", resume=resume, pause_at=1), Reply("second answer"))
    await session.update_settings(temp=0.1)
    events = session.send_message("one", None)
    while not isinstance(await anext(events), ReasoningDelta):
        pass
    second = await manager.open_session(None, previous=session)
    await second.update_settings(temp=0.9, max_tokens=99)
    await consume_events(second.send_message("two", None))
    assert await manager.open_session(session.chat.id, previous=second) is session
    assert list(manager.sessions.values()) == [session] and session.active_reply
    resume.set()
    await consume_events(events)
    assert [request["temperature"] for request in server.requests] == [0.1, 0.9]
    assert (session.settings.temp, session.settings.max_tokens) == (0.1, 99)
    for chat_session, expected in [(session, "first answer"), (second, "second answer")]:
        assert (await load_stored_chat(chat_session)).get_active_path()[-1].text == expected


async def test_idle_session_passes_its_backend_to_the_next(manager, session, server):
    server.enqueue(Reply("a"))
    await consume_events(session.send_message("one", None))
    second = await manager.open_session(None, previous=session)
    assert second.backend_manager is session.backend_manager and second.backend_manager.info
    reopened = await manager.open_session(session.chat.id, previous=second)
    assert dump_chat(reopened.chat) == dump_chat(session.chat)


async def test_retry_with_another_model_leaves_the_model_of_the_chat(session, server):
    server.enqueue(Reply("a"), Reply("b c"), Reply("d"))
    await consume_events(session.send_message("one", None))
    first = session.chat.get_active_path()[-1]
    await consume_events(session.regenerate_reply(first, None, model="other"))
    await consume_events(session.send_message("two", None))
    stored = await load_stored_chat(session)
    expected_models = [first.model, "other", first.model]
    assert [request["model"] for request in server.requests] == expected_models
    replies = [message for message in stored.messages.values() if message.role == "assistant"]
    assert [reply.model for reply in replies] == expected_models
    assert replies[0].usage == first.usage != replies[1].usage
    assert stored.settings["model"] == first.model


async def test_rename_and_delete_run_after_the_queued_saves(manager, session, server):
    server.enqueue(Reply("a"))
    await consume_events(session.send_message("one", None))
    await manager.rename_chat(session.chat.id, " New  title ")
    assert [chat.title for chat in await manager.store.search_chats()] == ["New title"]
    assert session.chat.title == "New title"
    await manager.delete_chat(session.chat.id)
    assert (await manager.store.search_chats(), manager.sessions) == ([], {})


async def test_consecutive_save_errors_are_reported_once(manager, session, server, monkeypatch):
    errors = []
    manager.on_save_error = lambda failed_session, error: errors.append((failed_session, error))
    error = SaveError("Not saved")

    def raise_error(*arguments):
        raise error

    server.enqueue(Reply("a"))
    with monkeypatch.context() as patch:
        patch.setattr(ChatWriter, "_merge_chat", raise_error)
        await consume_events(session.send_message("one", None))
        await session.flush()
    assert session.has_save_error and errors == [(session, error)]
    session.schedule_save()
    assert dump_chat(await load_stored_chat(session)) == dump_chat(session.chat)
    assert not session.has_save_error


async def test_write_completes_when_its_caller_is_cancelled(manager):
    gate = threading.Event()
    manager.store.submit(gate.wait)
    task = asyncio.create_task(manager.store.save_draft("", Draft("unsent")))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    gate.set()
    await manager.close()
    assert read_draft_texts() == ["unsent"]
