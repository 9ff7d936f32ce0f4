"""The real program in a pseudo-terminal."""

import asyncio
import os
import re
import signal
import sys

import pytest
from textual import events
from textual.drivers.linux_driver import LinuxDriver

from mlxchat.storage.chat_store import ChatStore
from mlxchat.tui.terminal import TerminalDriver
from tests.support.chats import read_draft_texts
from tests.support.command import MLXCHAT
from tests.support.processes import is_running, wait_until
from tests.support.pseudo_terminal import Terminal
from tests.support.server import Reply

QUIT_KEY = "\x11"
EXIT_ALTERNATE_SCREEN = "\x1b[?1049l"
REPORT_ALL_KEYS = 8


def run_in_terminal(*command, **variables):
    return Terminal(command, os.environ | variables)


def test_chinese_input_arrives_once_in_iterm(server):
    with run_in_terminal(*MLXCHAT, "--server", server.url, TERM_PROGRAM="iTerm.app") as terminal:
        terminal.expect("anything")
        terminal.type("明天下雨吗")
        terminal.expect("吗")
        terminal.type(QUIT_KEY)
        assert terminal.wait() == 0
    flags = re.findall(r"\x1b\[[>=](\d+)(?:;\d+)?u", terminal.raw)
    assert not any(int(flag) & REPORT_ALL_KEYS for flag in flags)
    assert (read_draft_texts(), server.requests) == (["明天下雨吗"], [])


async def test_driver_joins_a_burst_of_printable_keys_in_order(monkeypatch):
    messages = []
    monkeypatch.setattr(
        LinuxDriver, "__init__", lambda driver: setattr(driver, "_file", sys.stderr)
    )
    monkeypatch.setattr(LinuxDriver, "send_message", lambda _, message: messages.append(message))
    driver = TerminalDriver()
    driver._loop = asyncio.get_running_loop()
    for character in "first\rsecond":
        key = events.Key("enter" if character == "\r" else character, character)
        key.time = 1.0
        driver.send_message(key)
    await asyncio.to_thread(wait_until, lambda: len(messages) == 5)
    assert [key.character for key in messages] == ["f", "irst", "\r", "s", "econd"]


def test_writing_in_an_editor_then_quitting(server):
    server.enqueue(Reply("Answered."))
    editor = "printf ' and more\\nlines\\n' >>"
    with run_in_terminal(*MLXCHAT, "--server", server.url, VISUAL="", EDITOR=editor) as terminal:
        terminal.expect("anything")
        terminal.type("start\x18")
        terminal.expect("lines")
        terminal.type("\r")
        terminal.expect("Answered.")
        terminal.type(QUIT_KEY)
        assert terminal.wait() == 0
    chat = ChatStore().load_chat("last")
    assert chat.get_active_path()[0].text == "start and more\nlines"
    assert f"mlxchat --resume {chat.id}" in terminal.raw.rpartition(EXIT_ALTERNATE_SCREEN)[2]


@pytest.mark.parametrize("event", ["hangup", "sigterm"])
def test_ending_the_app_while_the_editor_is_open_keeps_its_text(server, event):
    editor = """sh -c 'echo " and more" >> "$0"; echo "editor $$ is open"; exec sleep 600'"""
    with run_in_terminal(*MLXCHAT, "--server", server.url, VISUAL=editor) as terminal:
        terminal.expect("anything")
        terminal.type("start\x18")
        terminal.expect(" is open")
        editor_pid = int(re.search(r"editor (\d+)", terminal.text)[1])
        terminal.close() if event == "hangup" else terminal.process.terminate()
        assert terminal.wait() == (129 if event == "hangup" else 143)
    assert read_draft_texts() == ["start and more"]
    assert not is_running(editor_pid)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_the_reply_and_the_draft(server, number):
    server.enqueue(Reply("Half", fault="stall"))
    with run_in_terminal(*MLXCHAT, "--server", server.url) as terminal:
        terminal.expect("anything")
        terminal.type("Why?\r")
        terminal.expect("Half")
        terminal.type("草稿")
        terminal.expect("稿")
        terminal.process.send_signal(number)
        assert terminal.wait() == 128 + number
        assert terminal.is_restored
    chat = ChatStore().load_chat("last")
    assert (chat.get_active_path()[-1].text, *read_draft_texts(chat.id)) == ("Half", "草稿")


@pytest.mark.parametrize(
    "method",
    [
        "dispatcher.InputDispatcher._submit_input",
        "controllers.generation.GenerationController._handle_reply_started",
    ],
)
def test_a_crash_report_holds_no_chat_text_or_key(server, method):
    program = f"""
import os, mlxchat.cli.main, mlxchat.tui.app, mlxchat.tui.dispatcher
def raise_bug(self, *arguments):
    key = os.environ["MLXCHAT_API_KEY"]
    raise KeyError(key + str(arguments))
mlxchat.tui.{method} = raise_bug
mlxchat.cli.main.main()
"""
    command = sys.executable, "-c", program, "--server", server.url
    with run_in_terminal(*command, MLXCHAT_API_KEY="sk-OTTER") as terminal:
        terminal.expect("anything")
        terminal.type("my secret is BADGER\r")
        assert terminal.wait() == 1
    report = terminal.raw.rpartition(EXIT_ALTERNATE_SCREEN)[2]
    assert "stopped by a bug (KeyError)" in report and "in raise_bug" in report
    assert "BADGER" not in report and "OTTER" not in terminal.raw
    assert read_draft_texts() == ["my secret is BADGER"] or ChatStore().search_chats("BADGER")


def test_no_slow_module_is_imported_before_the_first_key(working_directory):
    program = """
import sys, mlxchat.cli.main, mlxchat.tui.app
def write_module_names(workspace):
    open("modules", "w").write(" ".join(sys.modules))
    workspace._app.exit()
mlxchat.tui.controllers.workspace.Workspace.start_active_chat = write_module_names
mlxchat.cli.main.main()
"""
    with run_in_terminal(sys.executable, "-c", program, "--tools") as terminal:
        assert terminal.wait() == 0
    modules = set((working_directory / "modules").read_text().split())
    slow_modules = {
        "mlx",
        "numpy",
        "huggingface_hub",
        "httpx2",
        "mcp",
        "pypdfium2",
        "pylatexenc",
        "psutil",
    }
    assert "textual" in modules and not modules & slow_modules
