"""A disk that is really full or read-only, and many concurrent writers."""

import shlex
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from mlxchat.core import paths
from mlxchat.storage.chat_store import ChatStore
from tests.support.ask import load_last_chat
from tests.support.chats import save_new_chat
from tests.support.command import MLXCHAT
from tests.support.processes import get_unshare_prefix, start_process, wait_until
from tests.support.pseudo_terminal import Terminal
from tests.support.server import Reply

# By the word that the error message must contain.
DISK_FAULT_COMMANDS = {
    "full": "{ cat /dev/zero >$MLXCHAT_HOME/filler 2>/dev/null; true; }",
    "permissions": "mount -o remount,ro $MLXCHAT_HOME",
}


def build_small_disk_command(*shell_commands):
    """Runs `shell_commands` with MLXCHAT_HOME on a 1 MB disk in their own mount namespace."""
    paths.create_private_directory(paths.get_data_directory())
    script = "; ".join(["mount -t tmpfs -o size=1m tmpfs $MLXCHAT_HOME || exit", *shell_commands])
    return [*get_unshare_prefix("--mount"), "sh", "-c", script]


def format_command(*arguments):
    return shlex.join([*MLXCHAT, *map(str, arguments)])


@pytest.mark.parametrize("cause", DISK_FAULT_COMMANDS)
def test_ask_reports_a_save_failure_first_and_still_answers(server, cause):
    server.enqueue(Reply("First."), Reply("Second."))
    command = build_small_disk_command(
        format_command("ask", "--server", server.url, "One"),
        DISK_FAULT_COMMANDS[cause],
        format_command("ask", "-c", "Two"),
        "echo $?",
        format_command("export", "last"),
    )
    output = subprocess.check_output(command, input="", stderr=subprocess.STDOUT, text=True)
    first_answer, error_line, second_answer, exit_status, export = output.split("\n", 4)
    assert (first_answer, second_answer, exit_status) == ("First.", "Second.", "1")
    assert error_line.startswith("mlxchat: Not saved") and cause in error_line
    assert "First." in export and "Second." not in export


@pytest.mark.parametrize("cause", DISK_FAULT_COMMANDS)
def test_the_window_keeps_an_unsaved_chat_and_exports_it_elsewhere(server, tmp_path, cause):
    server.enqueue(Reply("Rescued."))
    window_command = "exec " + format_command("--server", server.url)
    with Terminal(build_small_disk_command(DISK_FAULT_COMMANDS[cause], window_command)) as window:
        window.expect("F1 help")
        window.type("q\r")
        window.expect("Not saved")
        window.expect("Rescued.")
        window.type(f"/export {tmp_path}/chat.md\r")
        wait_until((tmp_path / "chat.md").exists)
    assert "Rescued." in (tmp_path / "chat.md").read_text()


@pytest.mark.daemon_process
def test_a_disk_too_small_for_the_kv_cache_still_saves_the_chat(short_reply_model):
    command = build_small_disk_command(
        format_command("ask", "--model", short_reply_model, "long " * 900),
        "echo $?",
        format_command("stop"),
        "find $MLXCHAT_HOME -type f ! -name '*.replies'",
    )
    output = subprocess.check_output(command, input="", text=True)
    assert output.split() == ["Blue", "0", str(paths.get_database_path())]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_output_to_a_full_disk_is_one_error_line_and_the_reply_is_saved(server):
    server.enqueue(Reply("Kept"))
    command = format_command("ask", "--server", server.url, "q") + " >/dev/full"
    result = subprocess.run(command, shell=True, input="", capture_output=True, text=True)
    [error_line] = result.stderr.splitlines()
    assert result.returncode == 1 and "No space left" in error_line
    assert load_last_chat().get_active_path()[-1].text == "Kept"


def test_two_windows_and_twenty_asks_on_one_chat_lose_nothing(server):
    with closing(ChatStore()) as store:
        options = "--resume", save_new_chat(store, "Start", "Begun").id, "--server", server.url
    answers = [f"Answer {index} " + "word " * 35 + "end." for index in range(22)]
    server.enqueue(*(Reply(answer, "Hm.", chunk_interval=0.04) for answer in answers))

    def are_all_finished():
        return [message.finish_reason for message in load_last_chat().messages.values()] == [
            "stop"
        ] * 46

    with (
        Terminal([*MLXCHAT, *options]) as first,
        Terminal([*MLXCHAT, *options]) as second,
        ExitStack() as stack,
    ):
        first.expect("Begun")
        second.expect("Begun")
        commands = [[*MLXCHAT, "ask", "--no-stdin", *options, f"q{index}"] for index in range(20)]
        processes = [
            stack.enter_context(start_process(command, stdout=subprocess.DEVNULL))
            for command in commands
        ]
        wait_until(lambda: server.requests)
        first.type("q20\r")
        second.type("q21\r")
        assert [process.wait() for process in processes] == [0] * 20
        wait_until(are_all_finished)
    messages = load_last_chat().messages
    replies = [message for message in messages.values() if message.model]
    assert sorted(reply.text for reply in replies) == sorted(answers)
    assert {messages[reply.parent].text for reply in replies} == {f"q{i}" for i in range(22)}
    with closing(sqlite3.connect(paths.get_database_path())) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
