"""Chats and files that do not fit the context, in the window."""

import asyncio
from contextlib import closing

import pytest

from mlxchat.core.chat import Summary
from mlxchat.session.context.note_writer import NoteWriter
from mlxchat.storage.chat_store import ChatStore
from tests.support.app import create_paused_reply, open_window
from tests.support.chats import load_stored_chat, save_new_chat
from tests.support.fixtures import short_reply_model  # noqa: F401
from tests.support.long_input import LONG_CHAT, LONG_TEXT, get_prompt
from tests.support.server import Reply

DIALOG_TITLE = "The files do not fit"


@pytest.fixture
def long_chat():
    with closing(ChatStore()) as store:
        return save_new_chat(store, *LONG_CHAT)


@pytest.fixture
def open_long_chat(long_chat, short_reply_model):  # noqa: F811
    return lambda: open_window(resume="last", model=str(short_reply_model), context=4096)


async def ask_about_long_file(window, directory):
    (directory / "log.txt").write_text(LONG_TEXT)
    window.submit_line("/attach log.txt")
    window.submit_line("Who repaired the lighthouse?")
    await window.wait_for_dialog(DIALOG_TITLE)


async def test_dialog_offers_search_and_the_excerpts_can_be_read(
    open_remote_window, server, working_directory
):
    server.enqueue(Reply("Ingrid."))
    async with open_remote_window() as window:
        await ask_about_long_file(window, working_directory)
        await window.wait_for_text("the context holds 4,096", "1 Search", "2 Scan")
        window.press_keys("escape")
        await window.wait_for_input("Who repaired the lighthouse?")
        assert (window.attachment_names, server.requests) == (["log.txt"], [])
        window.press_keys("enter")
        await window.wait_for_dialog(DIALOG_TITLE)
        window.press_keys("enter")
        await window.wait_for_text("Ingrid.", "searched", "match best: log.txt:")
        await window.wait_for_reply()
        await window.click_text("match best")
        await window.wait_for_text("[log.txt:", "Entry 195")


async def test_stopped_scan_resumes_at_the_unread_part(
    open_remote_window, server, working_directory
):
    server.enqueue(Reply("FIRST-NOTE"), create_paused_reply(), *[Reply("Note.")] * 9)
    async with open_remote_window() as window:
        await ask_about_long_file(window, working_directory)
        window.press_keys("2")
        await window.wait_until(lambda: len(server.requests) == 2)
        await window.wait_for_text("Scanning", "tokens/s")
        window.press_keys("escape")
        await window.wait_for_reply()
        await window.wait_for_text("Stopped.")
        await window.send_message("/retry")
        await window.wait_for_text("Read the files in")
        prompts = list(map(get_prompt, server.requests))
        assert prompts[2] == prompts[1] and "FIRST-NOTE" in prompts[-1]
        await window.send_message("/retry")
        assert list(map(get_prompt, server.requests)) == [*prompts, prompts[-1]]


async def test_summary_is_requested_shown_corrected_and_left_by_an_edit(open_remote_window, server):
    server.enqueue(Reply("Noted."), Reply("The dog is Biscuit."), Reply("Two."), Reply("Three."))
    async with open_remote_window() as window:
        first_reply = await window.send_message("My dog is Waffles.")
        window.submit_line("/compact")
        await window.wait_for_text("Summary of the chat up to here", "The dog is Biscuit.")
        window.submit_line("/summary")
        await window.wait_for_dialog("Summary")
        window.press_keys(*["backspace"] * len("Biscuit."), *"Waffles!", "enter")
        await window.wait_for_text("The dog is Waffles!", "The summary is corrected.")
        await window.send_message("Thanks.")
        prompt = get_prompt(server.requests[-1])
        assert "The dog is Waffles!" in prompt and "Noted." not in prompt
        stored_chat = await load_stored_chat(window.session)
        assert stored_chat.summaries == {first_reply.id: Summary("The dog is Waffles!", False)}
        window.view.select_message(window.session.chat.get_active_path()[0])
        window.press_keys("enter")
        await window.wait_for_input("My dog is Waffles.")
        await window.send_message(" No.")
        assert get_prompt(server.requests[-1]) == "My dog is Waffles. No."
        await window.wait_for_no_text("Summary of the chat")


async def test_the_editor_shows_the_end_of_a_long_summary(open_remote_window, server):
    server.enqueue(Reply("Noted."), Reply("A fact.\n" * 40 + "The last fact."))
    async with open_remote_window() as window:
        await window.send_message("My dog is Waffles.")
        window.submit_line("/compact")
        await window.wait_for_text("A summary now stands for 1 turn.")
        window.submit_line("/summary")
        await window.wait_for_dialog("Summary")
        window.press_keys("!")
        await window.wait_for_text("in place of the earlier turns", "The last fact.!")


async def test_server_gets_no_request_until_a_message_is_sent(
    open_remote_window, server, long_chat
):
    server.enqueue(*[Reply("Gist.")] * 9)
    async with open_remote_window(resume="last") as window:
        await window.wait_for_model()
        assert await window.session.compact(is_requested=False) == 0 and not server.requests
        reply = await window.send_message("Go on.")
        assert [notice.kind for notice in reply.notices] == ["compacted"]


async def test_local_summary_is_written_and_prefetched_between_replies(open_long_chat, daemon):
    async with open_long_chat() as window:
        session = window.session
        await window.wait_until(lambda: session.chat.summaries and not session.is_compacting)
        summaries = dict(session.chat.summaries)

        def is_prefetched():
            [engine] = daemon.engines
            caches = [entry.cache.tokens for entry in list(engine.prefix_cache.entries)]
            texts = list(map(engine.encoder.tokenizer.decode, caches))
            return len(texts) == 1 and "[summary end]" in texts[0] and LONG_CHAT[-1] in texts[0]

        await window.wait_until(lambda: daemon.call(is_prefetched))
        reply = await window.send_message("Thanks.")
        assert [notice.kind for notice in reply.notices] == ["compacted"]
        assert reply.usage.prompt_tokens - reply.usage.cached_tokens < 20
        assert summaries.items() <= (await load_stored_chat(session)).summaries.items()


async def test_message_goes_before_a_summary_in_progress(open_long_chat, monkeypatch):
    calls = []

    async def write_note_forever(*arguments):
        calls.append(arguments)
        await asyncio.Event().wait()

    monkeypatch.setattr(NoteWriter, "write_note", write_note_forever)
    async with open_long_chat() as window:
        await window.wait_until(lambda: calls)
        reply = await window.send_message("My dog's name?")
        [notice] = reply.notices
        assert (reply.text, notice.kind) == ("Blue", "turns_dropped") and "Waffles" in notice.detail
        await window.wait_until(lambda: len(calls) == 2)  # it starts again after the reply
        await window.wait_for_text("Summarizing")
        window.press_keys("escape")
        await window.wait_for_no_text("Summarizing")
