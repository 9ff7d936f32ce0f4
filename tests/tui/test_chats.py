"""Finding, renaming, deleting, exporting and importing chats, and their settings."""

import json
import sqlite3
from contextlib import closing

from mlxchat.core import paths
from mlxchat.core.errors import SaveError
from mlxchat.storage import async_store
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.chat_writer import ChatWriter
from tests.support.app import create_paused_reply
from tests.support.chats import append_message, create_chat, save_chat, save_new_chat
from tests.support.exports import create_deepseek_chat, create_zip
from tests.support.server import Reply


async def test_finding_a_chat_opens_it_at_the_match(open_remote_window, server):
    chat = create_chat("天气", "明天下雨")
    chat.settings = {"server": server.url}
    chat.head = chat.get_active_path()[0].id
    append_message(chat, "assistant", "A later version.")
    save_chat(ChatStore(), chat, *chat.messages.values())
    save_new_chat(ChatStore(), "Primes", "Seven.")
    async with open_remote_window() as window:
        window.press_keys("ctrl+o")
        await window.wait_for_dialog("Chats")
        await window.wait_for_text("Primes today", "天气 today")
        window.press_keys(*"下雨")
        await window.wait_for_no_text("Primes")
        window.press_keys("enter")
        await window.wait_for_dialog(None)
        await window.wait_for_text("明天下雨", "1/2")
        assert window.view.selected_message.text == "明天下雨"


async def test_arrow_keys_move_in_the_results_of_the_text_typed_before_them(open_remote_window):
    for title in ("Primes one", "Primes two", "Colours"):
        save_new_chat(ChatStore(), title, "Seven.")
    expected_id = ChatStore().search_chats("primes")[1].id
    async with open_remote_window() as window:
        window.press_keys("ctrl+o")
        await window.wait_for_dialog("Chats")
        window.press_keys(*"primes", "down", "enter")
        await window.wait_until(lambda: window.message_texts)
        assert window.session.chat.id == expected_id


async def test_renaming_and_deleting_from_the_list(open_remote_window, server):
    save_new_chat(ChatStore(), "Primes", "Seven.")
    server.enqueue(Reply("Red."))
    async with open_remote_window() as window:
        await window.send_message("Colours")
        window.press_keys(*"a draft", "ctrl+o")
        await window.wait_for_dialog("Chats")
        window.press_keys("ctrl+r")
        await window.wait_for_dialog("Title")
        window.submit_line(" of paint")
        await window.wait_for_text("Colours of paint today")
        assert ChatStore().load_chat("last").title == "Colours of paint"
        for answer in "ny":
            await window.wait_for_dialog("Chats")
            assert len(ChatStore().search_chats()) == 2
            window.press_keys("ctrl+d")
            await window.wait_for_dialog("Are you sure?")
            window.press_keys(answer)
        await window.wait_until(lambda: len(ChatStore().search_chats()) == 1)
        await window.wait_for_dialog("Chats")
        await window.wait_for_no_text("Colours")
        window.press_keys("escape", "escape")
        await window.wait_for_dialog(None)
        assert (window.message_texts, window.input_text) == ([], "")
        window.press_keys("up")
        await window.wait_for_input("Primes")


async def test_rename_and_delete_as_commands(open_remote_window, server):
    server.enqueue(Reply("Red."), Reply("Blue."))
    async with open_remote_window() as window:
        await window.send_message("Colours")
        await window.send_message("/rename Paint")
        await window.send_message("More")
        assert ChatStore().load_chat("last").title == "Paint"
        window.submit_line("/delete")
        await window.wait_for_dialog("Are you sure?")
        window.press_keys("y")
        await window.wait_for_text("Deleted the chat")
        assert ChatStore().search_chats() == []


async def test_export_overwrites_only_when_confirmed(open_remote_window, server, working_directory):
    (file := working_directory / "colours.md").write_text("mine")
    server.enqueue(Reply("Red."))
    async with open_remote_window() as window:
        await window.send_message("Colours")
        for answer in ("enter", "n"), ("y",):
            assert file.read_text() == "mine"
            window.submit_line("/export")
            await window.wait_for_dialog("Are you sure?")
            window.press_keys(*answer)
            await window.wait_for_dialog(None)
        await window.wait_for_text("Exported to")
        assert "Red." in file.read_text()
        window.submit_line("/export notes.docx")
        await window.wait_for_text("Give a format")
        window.submit_line("/export ~/tree.json")
        await window.wait_for_text("Exported to")
        assert json.loads((working_directory / "tree.json").read_text())["title"] == "Colours"


async def test_importing_one_chat_opens_it(open_remote_window, working_directory):
    turn = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    (working_directory / "old.json").write_text(json.dumps({"messages": turn}))
    async with open_remote_window() as window:
        window.submit_line("/import old.json")
        await window.wait_for_text("Imported 1 chat", "Hello.", "No model is loaded")
        window.submit_line("And now?")
        await window.wait_for_dialog("Welcome")


async def test_a_failed_save_is_reported_at_once_and_the_chat_can_be_exported(
    open_remote_window, server, working_directory, monkeypatch
):
    def raise_disk_full(*arguments, **options):
        raise SaveError("Not saved: the disk is full.")

    server.enqueue(reply := Reply("Red.", fault="stall"))
    async with open_remote_window() as window:
        monkeypatch.setattr(ChatWriter, "_merge_chat", raise_disk_full)
        window.submit_line("Colours")
        await window.wait_for_text("the disk is full", "not saved", reply.answer)
        assert window.is_generating
        window.submit_line("/export rescued.md")
        await window.wait_for_text("Exported to")
        assert "Red." in (working_directory / "rescued.md").read_text()
        window.press_keys("ctrl+q")
        await window.wait_for_text("could not be saved")
        window.press_keys("n")
        await window.wait_for_dialog(None)
        assert window.app.is_running


async def test_keys_and_the_stream_continue_while_the_database_is_locked(
    open_remote_window, server
):
    server.enqueue(Reply("First."), reply := create_paused_reply())
    async with open_remote_window() as window:
        await window.send_message("Start")
        async_store.PENDING_WRITE_TIMEOUT_SECONDS = 0  # open_window restores it
        with closing(sqlite3.connect(paths.get_database_path())) as other_process:
            other_process.execute("BEGIN IMMEDIATE")
            window.submit_line("Count")
            await window.wait_for_text("one two")
            reply.resume.set()
            window.press_keys(*"typing")
            await window.wait_for_text("three four", "typing")
            window.press_keys("ctrl+o")
            await window.wait_for_text("Start today")
            assert len(ChatStore().load_chat("last").messages) == 2
        await window.session.flush()
        assert ChatStore().load_chat("last").get_active_path()[-1].text == "one two three four"


async def test_a_preset_applies_until_it_is_turned_off(open_remote_window, server, home):
    home.mkdir()
    (home / "config.toml").write_text('[presets.terse]\nsystem = "Be brief."\ntemp = 0.1\n')
    server.enqueue(Reply("A."), Reply("B."))
    async with open_remote_window() as window:
        window.submit_line("/preset nonsense")
        await window.wait_for_text("There is no preset 'nonsense'", "terse")
        window.submit_line("/preset")
        await window.wait_for_text("terse system: Be brief.")
        window.press_keys("enter")
        await window.wait_for_text("context · terse")
        for line in ("First", "/preset off", "Second"):
            await window.send_message(line)
    first, second = server.requests
    assert (first["temperature"], first["messages"][0]["content"]) == (0.1, "Be brief.")
    assert second.get("temperature") != 0.1 and second["messages"][0]["content"] == "First"


async def test_a_chat_keeps_its_settings_and_the_app_its_theme(open_remote_window, server):
    server.enqueue(Reply("A."), Reply("B."), Reply("C."))
    async with open_remote_window() as window:
        window.submit_line("/set temp hot")
        await window.wait_for_text("temp must be a number")
        for line in ("/set temp 0.2", "/system Be brief.", "/theme light", "First"):
            await window.send_message(line)
    async with open_remote_window(resume="last") as window:
        assert window.app.theme == "light"
        for line in ("Second", "/new", "Other"):
            await window.send_message(line)
    sent = [(body.get("temperature"), body["messages"][0]["content"]) for body in server.requests]
    assert sent == [(0.2, "Be brief."), (0.2, "Be brief."), (None, "Other")]


async def test_import_of_a_zip_lists_what_it_left_out(open_remote_window, working_directory):
    chats = [create_deepseek_chat(), {"title": "Broken"}]
    (working_directory / "data.zip").write_bytes(create_zip({"conversations.json": chats}))
    async with open_remote_window() as window:
        window.submit_line("/import data.zip")
        await window.wait_for_text("Imported 1 chat", "Left out chat 2", "Is 221 prime?", "No.")
