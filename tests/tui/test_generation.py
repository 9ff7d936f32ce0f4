"""Sending, stopping and steering replies, over the mock server."""

import asyncio
import re
from dataclasses import replace
from functools import partial

import pytest

from mlxchat.backends.base import Generation
from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.core.events import AnswerPreview, ReasoningDelta
from mlxchat.storage.chat_store import ChatStore
from mlxchat.tui.controllers import generation
from tests.support.app import create_paused_reply, open_window
from tests.support.chats import read_draft_texts
from tests.support.idle import wait_until_idle
from tests.support.server import MockServer, RawResponse, Reply


def is_in_status_bar(window, pattern):
    return re.search(pattern, window.lines[-1])


def create_usage(prompt, completion, reasoning=0):
    details = {"completion_tokens_details": {"reasoning_tokens": reasoning}}
    return {"prompt_tokens": prompt, "completion_tokens": completion, **details}


@pytest.mark.parametrize("key", ["escape", "ctrl+c"])
async def test_stop_keeps_the_partial_reply(open_remote_window, server, key):
    server.enqueue(create_paused_reply())
    async with open_remote_window() as window:
        window.submit_line("Count")
        await window.wait_for_text("one two", "Esc stop")
        window.press_keys(key)
        await window.wait_for_text("Stopped.", "one two")
        await window.wait_until(server.client_disconnected.is_set)
    reply = ChatStore().load_chat("last").get_active_path()[-1]
    assert (reply.text, reply.finish_reason) == ("one two", "stopped")


async def test_a_long_list_is_stopped_at_item_350(open_remote_window, server):
    text = "".join(f"- item {number}\n" for number in range(1, 401))
    chunks = [{"content": text[index : index + 4]} for index in range(0, len(text), 4)]
    server.enqueue(
        create_paused_reply(
            deltas=[{"reasoning": "Hm."}, *chunks], pause_at=text.index("- item 351") // 4 + 2
        )
    )
    async with open_remote_window() as window:
        window.submit_line("List")
        await window.wait_for_text("item 350")
        window.press_keys("escape")
        await window.wait_for_text("Stopped.", "item 350")
        assert "item 352" not in window.last_message.text


async def test_code_and_math_survive_a_click_and_a_dialog_and_are_saved_as_written(
    open_remote_window, server
):
    answer = "So \\(x^2 = 9\\)\n\n```\ntotal = 3 + 4\n```"
    server.enqueue(Reply(answer, chunk_interval=0.01))
    async with open_remote_window() as window:
        await window.send_message("Sum?")
        await window.click_text("total = 3 + 4")
        window.press_keys("ctrl+p")
        await window.wait_for_dialog("Commands")
        window.press_keys("escape")
        await window.wait_for_dialog(None)
        await window.wait_for_text("x² = 9", "total = 3 + 4")
    assert ChatStore().load_chat("last").get_active_path()[-1].text == answer


async def test_escape_queued_after_enter_stops_the_reply(open_remote_window, server):
    server.enqueue(create_paused_reply(pause_at=0))
    async with open_remote_window() as window:
        window.press_keys(*"Count", "enter", "escape", "escape")
        await window.wait_for_reply()
        assert [window.input_text, *window.message_texts] in (["Count"], ["", "Count", ""])
        server.replies.clear()
        server.enqueue(Reply("Fine."), Reply("Fine."))  # the cancelled request may arrive late
        assert (await window.send_message(" again")).text == "Fine."


async def test_a_reply_stopped_before_its_task_starts_returns_its_message(open_remote_window):
    async with open_remote_window() as window:
        generation = window.app.workspace.active.generation
        generation.send_message(window.state.input.take_message("Count"))
        await generation.cancel_and_wait()
        assert (window.input_text, window.message_texts, window.is_generating) == (
            "Count",
            [],
            False,
        )


async def test_a_message_sent_during_a_reply_is_queued_and_displayed(open_remote_window, server):
    server.enqueue(first := create_paused_reply(), Reply("Second."))
    async with open_remote_window() as window:
        window.submit_line("Count")
        window.submit_line("And then?")
        await window.wait_for_text("one two", "Waiting: And then?")
        chat_id = window.session.chat.id
        await window.wait_until(lambda: read_draft_texts(chat_id) == ["And then?"])
        first.resume.set()
        await window.wait_for_reply()
        assert window.message_texts == ["Count", "one two three four", "And then?", "Second."]
        await window.wait_for_no_text("Waiting")
        await window.wait_until(lambda: read_draft_texts(chat_id) == read_draft_texts("") == [])


@pytest.mark.parametrize("fault", [None, "drop"])
async def test_a_queued_message_returns_to_the_input_if_the_reply_is_interrupted(
    open_remote_window, server, fault
):
    server.enqueue(first := create_paused_reply(pause_at=9, fault=fault))
    async with open_remote_window() as window:
        window.submit_line("Count")
        window.submit_line("And then?")
        window.press_keys(*"typing")
        await window.wait_for_text("three", "Waiting", "typing")
        first.resume.set() if fault else window.press_keys("escape")
        await window.wait_for_input("And then?\ntyping")
        assert (window.last_message.finish_reason, len(server.requests)) == (
            "error" if fault else "stopped",
            1,
        )


async def test_a_rejected_message_stays_in_the_input(open_remote_window, server):
    server.enqueue(RawResponse(400, "Too rude."), Reply("Better."))
    async with open_remote_window() as window:
        await window.send_message("Oi")
        await window.wait_for_text("Too rude.")
        assert (window.input_text, window.message_texts, ChatStore().search_chats()) == (
            "Oi",
            [],
            [],
        )
        await window.send_message(", please")
        assert window.message_texts == ["Oi, please", "Better."]
        await window.wait_for_no_text("Too rude.")


async def test_the_reasoning_pane_opens_by_key_and_by_click(open_remote_window, server):
    server.enqueue(Reply("No.", reasoning="Thirteen divides it."))
    async with open_remote_window(size=(120, 24)) as window:
        await window.send_message("Is 221 prime?")
        await window.wait_for_text("▸ Thought", "No.")
        assert "Thirteen" not in window.screen_text
        window.press_keys("ctrl+t")
        await window.wait_for_text("Thirteen divides it.")
        await window.click_text("▾ Thought")
        await window.wait_for_no_text("Thirteen")
        await window.click_text("▸ Thought")
        await window.wait_for_text("Thirteen divides it.")
        window.press_keys(*"still here")
        await window.wait_for_input("still here")


async def test_versions_by_retry_and_edit(open_remote_window, server):
    server.enqueue(Reply("Red."), retried := create_paused_reply("Blue."), Reply("Seven."))
    async with open_remote_window() as window:
        await window.send_message("A colour?")
        window.press_keys("ctrl+r", "ctrl+r")  # the second is too early
        await window.wait_for_keys()
        retried.resume.set()
        await window.wait_for_reply()
        await window.wait_for_text("Blue.", "2/2")
        window.press_keys("left")
        await window.wait_for_text("Red.", "1/2")
        await window.click_text("›")
        await window.wait_for_text("Blue.", "2/2")
        window.press_keys("ctrl+b", "enter")
        await window.wait_for_input("A colour?")
        window.press_keys("ctrl+u")
        await window.send_message("A number?")
        assert window.message_texts == ["A number?", "Seven."]
        assert [m["content"] for m in server.requests[-1]["messages"]] == ["A number?"]
        for key, text in [("left", "Blue."), ("right", "Seven."), ("left", "Blue.")]:
            window.press_keys(key)
            await window.wait_for_text(text)
    chat = ChatStore().load_chat("last")
    assert (len(chat.messages), chat.get_active_path()[-1].text) == (5, "Blue.")


async def test_a_queued_key_follows_the_mode_that_the_key_before_it_set(open_remote_window, server):
    server.enqueue(Reply("Red."))
    async with open_remote_window() as window:
        await window.send_message("A colour?")
        window.press_keys("ctrl+b", "enter")
        await window.wait_for_commands()
        assert window.input_text == "A colour?"


async def test_a_rejected_edit_stays_an_edit_and_loses_no_draft(open_remote_window, server):
    server.enqueue(Reply("Red."), RawResponse(400, "Not that."))
    async with open_remote_window() as window:
        await window.send_message("A colour?")
        window.press_keys(*"my draft")
        await window.wait_for_input("my draft")
        window.screen.dispatcher.run_command("edit")
        await window.wait_for_input("A colour?")
        await window.send_message("!")
        await window.wait_for_text("Not that.", "Editing")
        assert (window.input_text, window.message_texts) == ("A colour?!", ["A colour?", "Red."])
        window.press_keys("escape")
        await window.wait_for_input("my draft")
        await window.wait_for_no_text("Editing")


async def test_context_usage_follows_the_active_branch(open_remote_window, server):
    server.enqueue(
        Reply("A.", "Hm.", usage=create_usage(100, 520, 500)),
        Reply("B.", usage=create_usage(100, 70)),
    )
    async with open_remote_window() as window:
        await window.send_message("Why?")
        await window.wait_for_text("120/4,096 context")
        window.press_keys("ctrl+r")
        await window.wait_for_text("170/4,096 context")
        window.press_keys("left")
        await window.wait_for_text("120/4,096 context")


@pytest.mark.parametrize(
    ("is_focused", "min_seconds", "expected_count"),
    [(False, 0, 1), (True, 0, 0), (False, 10**6, 0)],
)
async def test_the_bell_rings_only_for_a_long_reply_while_unfocused(
    open_remote_window, server, monkeypatch, is_focused, min_seconds, expected_count
):
    monkeypatch.setattr(generation, "MIN_BELL_REPLY_SECONDS", min_seconds)
    server.enqueue(reply := create_paused_reply())
    async with open_remote_window() as window:
        bell_calls = []
        monkeypatch.setattr(window.app, "bell", lambda: bell_calls.append(True))
        window.submit_line("Count")
        await window.wait_for_text("one two")
        window.app.app_focus = is_focused
        reply.resume.set()
        await window.wait_for_reply()
        assert len(bell_calls) == expected_count


async def test_quitting_from_a_dialog_during_a_reply_saves_the_reply_and_draft(
    open_remote_window, server
):
    server.enqueue(create_paused_reply())
    async with open_remote_window() as window:
        window.submit_line("Count")
        window.press_keys(*"unsent", "f1")
        await window.wait_for_dialog("Help")
        await window.wait_until(lambda: window.session.chat.messages)
        await window.wait_until(lambda: window.last_message.text == "one two")
        window.press_keys("ctrl+q")
        await window.wait_until(lambda: not window.app.is_running)
    chat = ChatStore().load_chat("last")
    assert (chat.get_active_path()[-1].finish_reason, *read_draft_texts(chat.id)) == (
        "stopped",
        "unsent",
    )


async def test_the_view_follows_until_the_user_scrolls(open_remote_window, server):
    server.enqueue(
        reply := create_paused_reply("\n\n".join(f"line-{n}" for n in range(60)), pause_at=40)
    )
    async with open_remote_window() as window:
        window.submit_line("Count")
        await window.wait_for_text("line-39")
        window.press_keys("home")
        await window.wait_for_text("You Count")
        reply.resume.set()
        await window.wait_for_reply()
        assert "You Count" in window.screen_text
        window.press_keys("end")
        await window.wait_for_text("line-59")


async def test_each_version_shows_its_own_model_and_figures(open_remote_window, server):
    server.models = ["small", "large"]
    server.enqueue(
        Reply("Red.", usage=create_usage(100, 20)), Reply("Blue.", usage=create_usage(100, 70))
    )
    async with open_remote_window(model="small") as window:
        first = await window.send_message("A colour?")
        second = await window.send_message("/retry large")
        assert [request["model"] for request in server.requests] == ["small", "large"]
        first.usage = replace(first.usage, tokens_per_s=90)
        second.usage = replace(second.usage, tokens_per_s=12)
        for key, expected in [
            ("left", r"small · \S+ · 90 tok/s · 120/4,096 context"),
            ("right", "large · 12 tok/s · 170 context · next reply: small"),
        ]:
            window.press_keys(key)
            await window.wait_until(partial(is_in_status_bar, window, expected))


async def test_a_server_with_several_models_opens_a_picker(open_remote_window, server):
    server.models = ["small", "medium", "large"]
    server.enqueue(Reply("A."), Reply("B."))
    async with open_remote_window() as window:
        await window.wait_for_text("has several models", "small", "medium", "large")
        window.press_keys("escape")
        await window.wait_for_text("No model is chosen")
        window.submit_line("First")
        await window.wait_for_text("has several models")
        window.submit_line("med")
        await window.wait_for_text("You First", "A.")
        await window.wait_for_reply()
        window.press_keys("ctrl+l")
        await window.wait_for_text("medium in use", "large on the server")
        window.submit_line("large")
        await window.wait_until(lambda: window.session.settings.model == "large")
        await window.send_message("Second")
    assert [request["model"] for request in server.requests] == ["medium", "large"]


async def test_answer_now_is_not_offered_if_the_server_cannot_continue(open_remote_window, server):
    server.enqueue(reply := create_paused_reply("Four.", reasoning="Halve it, and then check."))
    async with open_remote_window() as window:
        window.submit_line("Half of 8?")
        await window.wait_for_text("Esc stop · ^T thinking")
        await window.wait_until(lambda: window.state.session.capabilities.is_probed)
        assert "answer now" not in window.screen_text
        window.press_keys("ctrl+g")
        await window.wait_for_text("cannot be made to answer early")
        reply.resume.set()
        assert (await window.wait_for_reply()).text == "Four."


async def test_a_repeating_answer_shows_a_hint_until_it_ends(open_remote_window, server):
    answer = "I am sorry, but I cannot say more about that. " * 150
    server.enqueue(Reply(answer, fault="stall"))
    async with open_remote_window() as window:
        window.submit_line("Say more")
        await window.wait_for_text("The answer seems to be repeating. Esc stops it.")
        window.press_keys("escape")
        await window.wait_for_no_text("seems to be repeating")


async def test_a_cut_off_reply_names_a_command_of_the_window(open_remote_window, server):
    server.enqueue(Reply("one two three", finish_reason="length", usage=create_usage(5, 3)))
    async with open_remote_window(max_tokens=3) as window:
        await window.send_message("Count")
        await window.wait_for_text("/set max_tokens")
        assert "--max-tokens" not in window.screen_text
        await window.wait_for_no_text("/continue")  # this server cannot continue a reply


async def test_the_api_key_is_sent_only_after_a_deliberate_yes(monkeypatch, server):
    monkeypatch.setenv("MLXCHAT_API_KEY", "sk-OTTER")
    with MockServer(Reply("Hello."), api_key="sk-OTTER") as other_server:
        async with open_window(server=server.url) as window:
            window.submit_line(f"/server {other_server.url}")
            await window.wait_for_dialog("Send your API key?")
            window.press_keys(*"why", interval=0.1)
            await wait_until_idle(window.pilot)
            assert window.app.screen.title == "Send your API key?"
            assert "OTTER" not in str(other_server.request_log)
            window.press_keys("y")
            await window.wait_for_dialog(None)
            assert (await window.send_message("Hi")).text == "Hello."


async def test_a_preview_is_accepted_only_while_it_is_displayed(open_remote_window, monkeypatch):
    requests, events = [], asyncio.Queue()

    async def yield_events():
        while True:
            yield await events.get()

    def generate(backend, request):
        return Generation(yield_events(), requests.append)

    monkeypatch.setattr(RemoteBackend, "generate", generate)
    async with open_remote_window() as window:
        window.submit_line("6 times 7?")
        for event in ReasoningDelta("Six sevens. "), AnswerPreview("41"):
            events.put_nowait(event)
        await window.wait_for_text("Answer so far: 41", "Tab accept")
        events.put_nowait(AnswerPreview(None))
        await window.wait_for_no_text("Answer so far")
        window.submit_line("/accept")
        await window.wait_for_text("no answer so far")
        events.put_nowait(AnswerPreview("42"))
        await window.wait_for_text("Answer so far: 42")
        window.press_keys("ctrl+n", "ctrl+o")
        await window.wait_for_text("● running")
        window.press_keys("enter")
        await window.wait_for_dialog(None)
        await window.wait_for_text("Answer so far: 42")
        window.press_keys("tab")
        await window.wait_until(lambda: requests == [True])


async def test_estimated_reasoning_tokens_are_marked(open_remote_window, server):
    usage = {"prompt_tokens": 5, "completion_tokens": 40}
    server.enqueue(Reply("Four.", "Halve it once.", usage=usage))
    async with open_remote_window() as window:
        await window.send_message("Half of 8?")
        await window.wait_for_text("~30 tokens")
