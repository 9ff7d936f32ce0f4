"""Ctrl+C, SIGTERM, a closed terminal and a closed pipe, during a real reply."""

import signal
import subprocess
import threading

import pytest

from mlxchat.core import paths
from tests.support.ask import load_last_chat, load_last_reply, wait_for_saved_reply
from tests.support.command import MLXCHAT, MLXCHAT_WITHOUT_PROGRESS_LOG
from tests.support.daemon import find_daemon_process
from tests.support.processes import get_descendant_pids, start_process, wait_for_exit, wait_until
from tests.support.pseudo_terminal import Terminal
from tests.support.server import Reply

# How each is sent, and the exit status that it must cause.
INTERRUPTIONS = {
    "ctrl+c": (lambda terminal: terminal.type("\x03"), 130),
    "sigterm": (lambda terminal: terminal.process.terminate(), 143),
    "hangup": (Terminal.close, 129),
}


def assert_reply_saved(expected_text):
    user_message, reply = load_last_chat().get_active_path()
    assert (user_message.text, reply.finish_reason) == ("q", "stopped")
    assert expected_text in reply.text


def wait_until_client_is_removed(daemon):
    wait_until(lambda: [(model.clients, model.requests) for model in daemon.models] == [(0, 0)])


def start_piped(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return start_process(command, stdin=subprocess.DEVNULL, **pipes)


@pytest.mark.parametrize(
    ("front_end", "interruption"),
    [*(("ask", name) for name in INTERRUPTIONS), ("window", "sigterm"), ("window", "hangup")],
)
def test_an_interruption_saves_the_reply_and_ends_the_request(
    endless_reply_model, daemon, front_end, interruption
):
    interrupt, expected_status = INTERRUPTIONS[interruption]
    command = [*MLXCHAT, "--model", endless_reply_model, "--no-loop-guard"]
    with Terminal(command + (["ask", "q"] if front_end == "ask" else [])) as terminal:
        if front_end == "window":
            terminal.expect("F1 help")
            terminal.type("q\r")
        terminal.expect("the legs")
        child_pids = get_descendant_pids(terminal.process)
        interrupt(terminal)
        assert terminal.wait() == expected_status
        assert interruption == "hangup" or terminal.is_restored
    assert "mlxchat:" not in terminal.text
    wait_for_exit(child_pids)
    wait_until_client_is_removed(daemon)
    assert_reply_saved("the legs")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_the_window_opens_restores_the_terminal(server, signal_number):
    with Terminal([*MLXCHAT, "--server", server.url]) as terminal:
        wait_until(lambda: terminal.received)
        terminal.process.send_signal(signal_number)
        assert terminal.wait() == 128 + signal_number
        assert terminal.is_restored


@pytest.mark.daemon_process
def test_ctrl_c_during_the_load_saves_the_message_and_leaves_no_process(endless_reply_model):
    paths.create_private_directory(paths.get_config_directory())
    paths.get_config_path().write_text("keep_alive_minutes = 0")
    command = [*MLXCHAT, "ask", "--model", endless_reply_model, "--no-loop-guard", "q"]
    with Terminal(command) as terminal:
        terminal.expect("Loading")
        child_pids = get_descendant_pids(terminal.process)
        terminal.type("\x03")
        assert terminal.wait() == 130 and terminal.is_restored
    assert child_pids
    wait_for_exit(child_pids)
    assert_reply_saved("")


def test_a_closed_pipe_stops_the_reply_without_a_message(endless_reply_model, daemon):
    arguments = "ask", "--model", endless_reply_model, "--no-loop-guard", "q"
    with start_piped(*MLXCHAT_WITHOUT_PROGRESS_LOG, *arguments) as process:
        assert process.stdout.read(6) == b"Let me"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    wait_until_client_is_removed(daemon)
    assert_reply_saved("Let me")


def test_a_reply_under_nohup_continues_after_sighup(server):
    server.enqueue(Reply("one two", "Hm.", resume=(resume := threading.Event()), pause_at=2))
    with start_piped("nohup", *MLXCHAT, "ask", "--server", server.url, "q") as process:
        assert process.stdout.read(3) == b"one"
        process.send_signal(signal.SIGHUP)
        resume.set()
        assert (process.stdout.read(), process.wait()) == (b" two\n", 0)


@pytest.mark.daemon_process
def test_a_killed_daemon_is_reported_and_restarts_at_the_next_message(endless_reply_model):
    with Terminal([*MLXCHAT, "--model", endless_reply_model, "--no-loop-guard"]) as terminal:
        terminal.expect("F1 help")
        terminal.type("q\r")
        terminal.expect("the legs")
        find_daemon_process().kill()
        terminal.expect("killed")
        wait_for_saved_reply("error")
        terminal.type("/continue\r")
        wait_for_saved_reply("stop")
    assert load_last_reply().text.endswith(" and so on.") and not load_last_reply().notices
