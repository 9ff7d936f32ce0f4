"""Replies that continue while another chat is open."""

import asyncio
import json

from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.core.errors import UserError
from mlxchat.storage.chat_store import ChatStore
from tests.support.app import create_paused_reply
from tests.support.chats import read_draft_texts
from tests.support.server import Reply


async def start_background_reply(window, text, expected_text="one two"):
    window.submit_line(text)
    await window.wait_for_text(expected_text)
    chat_id = window.session.chat.id
    window.press_keys("ctrl+n")
    await window.wait_for_text("Enter sends")
    return chat_id


async def open_listed_chat(window, row_text):
    window.press_keys("ctrl+o")
    await window.wait_for_dialog("Chats")
    await window.wait_for_text(row_text)
    window.press_keys("enter")
    await window.wait_for_dialog(None)


async def test_a_reply_and_its_queue_continue_in_the_background(open_remote_window, server):
    server.enqueue(first := create_paused_reply(), Reply("Fresh."), Reply("Then five."))
    async with open_remote_window() as window:
        window.submit_line("Count")
        await start_background_reply(window, "And then?", "Waiting: And then?")
        await window.wait_for_text("1 running", "goes on in the background")
        await window.wait_until(lambda: server.requests)
        await window.send_message("New")
        assert window.message_texts == ["New", "Fresh."]
        first.resume.set()
        await window.wait_for_text("1 finished")
        assert "four" not in window.screen_text
        await open_listed_chat(window, "Count ● finished")
        await window.wait_for_text("one two three four", "Then five.")
        assert "finished" not in window.lines[0] and "Count" in window.lines[0]


async def test_returning_to_a_running_reply_shows_its_stream(open_remote_window, server):
    server.enqueue(reply := create_paused_reply())
    async with open_remote_window(save=False) as window:
        await start_background_reply(window, "Count")
        await open_listed_chat(window, "Count ● running")
        await window.wait_for_text("one two", "Esc stop")
        reply.resume.set()
        await window.wait_for_text("one two three four", "^P commands")


async def test_quitting_stops_and_saves_every_reply_and_draft(open_remote_window, server):
    server.enqueue(create_paused_reply(), create_paused_reply("red green blue"))
    async with open_remote_window() as window:
        window.submit_line("Count")
        await window.wait_for_text("one two")
        first_id = await start_background_reply(window, "And then?", "Waiting")
        second_id = await start_background_reply(window, "Colours", "red green")
        await window.wait_for_text("2 running")
        window.press_keys("ctrl+q")
        await window.wait_until(lambda: not window.app.is_running)
    for chat_id, expected_text in (first_id, "one two"), (second_id, "red green"):
        reply = ChatStore().load_chat(chat_id).get_active_path()[-1]
        assert (reply.text, reply.finish_reason) == (expected_text, "stopped")
    assert read_draft_texts(first_id) == ["And then?"]


async def test_deleting_a_background_chat_stops_its_reply(open_remote_window, server):
    server.enqueue(create_paused_reply())
    async with open_remote_window() as window:
        await start_background_reply(window, "Count")
        window.press_keys("ctrl+o")
        await window.wait_for_text("Count ● running")
        window.press_keys("ctrl+d")
        await window.wait_for_dialog("Are you sure?")
        window.press_keys("y")
        await window.wait_for_text("Nothing found")
        await window.wait_until(server.client_disconnected.is_set)
    assert ChatStore().search_chats() == []


async def test_a_background_failure_is_listed(open_remote_window, server):
    server.enqueue(reply := create_paused_reply(fault="drop"))
    async with open_remote_window() as window:
        await start_background_reply(window, "Count")
        reply.resume.set()
        await window.wait_for_text("1 failed")
        await open_listed_chat(window, "Count ● failed")
        await window.wait_for_text("one two")
        assert window.last_message.finish_reason == "error"


async def test_a_first_message_rejected_in_the_background_returns_to_the_input(
    open_remote_window, monkeypatch
):
    should_fail = asyncio.Event()

    async def fail_to_load(backend, on_progress):
        await should_fail.wait()
        raise UserError("The server is down.")

    monkeypatch.setattr(RemoteBackend, "load", fail_to_load)
    async with open_remote_window(model="tutor") as window:
        await start_background_reply(window, "Count", "You Count")
        window.press_keys(*"typing")
        await window.wait_for_input("typing")
        should_fail.set()
        await window.wait_for_text("The server is down.")
        await window.wait_for_input("Count\ntyping")
    assert (read_draft_texts(), ChatStore().search_chats()) == (["Count\ntyping"], [])


async def test_a_tool_call_is_approved_only_with_its_chat_in_view(
    open_remote_window, server, working_directory
):
    (working_directory / "notes").write_text("owl")
    calls = [("read_file", json.dumps({"path": "notes"}))]
    server.enqueue(reply := create_paused_reply("one two", calls=calls), Reply("An owl."))
    async with open_remote_window(tools=True) as window:
        await start_background_reply(window, "Read it")
        reply.resume.set()
        await window.wait_for_text("1 needs approval")
        assert window.app.screen is window.screen
        window.press_keys("ctrl+o")
        await window.wait_for_text("Read it ● needs approval")
        window.press_keys("enter")
        await window.wait_for_dialog("Run this tool?")
        window.press_keys("y")
        await window.wait_for_text("An owl.")
