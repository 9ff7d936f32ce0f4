"""Kills at seeded random times: one for each scenario, or 200 in all with --all-kills."""

import json
import os
import random
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from mlxchat.core import paths
from mlxchat.interchange import exporter
from mlxchat.session.manager import SessionManager
from mlxchat.storage import migrations
from mlxchat.storage.chat_store import ChatStore
from tests.faults import fault_injector
from tests.support.chats import dump_chat, save_new_chat
from tests.support.models import create_random_model
from tests.support.processes import wait_for_exit, wait_until
from tests.support.pseudo_terminal import Terminal
from tests.support.server import Reply

# The phase, the process that is killed, the backend, and the --all-kills count per front end.
SCENARIOS = [
    ("loading", "app", "local", 8),
    ("loading", "daemon", "local", 7),
    ("prefilling", "app", "local", 3),
    ("prefilling", "daemon", "local", 3),
    ("streaming", "app", "local", 3),
    ("streaming", "daemon", "local", 3),
    ("streaming", "app", "server", 13),
    ("saving", "app", "server", 25),
    ("exporting", "app", "server", 15),
    ("migrating", "app", "server", 20),
]
# The longest delay into each phase. A kill that falls after the phase has ended measures its
# true duration, and is tried again.
MAX_DELAY_SECONDS = {"loading": 1.5, "prefilling": 0.3, "streaming": 1.8}
DEFAULT_MAX_DELAY_SECONDS = 0.002
PROMPT = "How many legs?"

measured_durations = {}


def pytest_generate_tests(metafunc):
    cases = []
    for phase, target, backend, count in SCENARIOS:
        needs_process = phase == "loading" or target == "daemon"
        marks = [pytest.mark.daemon_process] if needs_process else []
        for front_end in ("ask", "window"):
            for index in range(count if metafunc.config.getoption("--all-kills") else 1):
                cases.append(pytest.param(front_end, phase, target, backend, index, marks=marks))
    metafunc.parametrize(("front_end", "phase", "target", "backend", "index"), cases)


async def test_a_kill_loses_nothing(
    front_end,
    phase,
    target,
    backend,
    index,
    server,
    endless_reply_model,
    daemon,
    tmp_path,
    monkeypatch,
):
    generator = random.Random(f"{front_end} {phase} {target} {backend} {index}")
    fraction, skipped_call_count = generator.random(), generator.randrange(2) * (phase == "saving")
    log_path, export_path = tmp_path / "log", tmp_path / "chat.json"
    # The scripted model has one layer, and its prefill takes no time.
    model = (
        create_random_model(tmp_path / "model") if phase == "prefilling" else endless_reply_model
    )
    options = ["-c", "--no-loop-guard"]
    options += ["--model", model] if backend == "local" else ["--server", server.url]
    duration_key = front_end, phase, skipped_call_count
    while True:
        with closing(ChatStore()) as store:
            first_message = "Earlier " * (1 if phase == "streaming" else 2000)
            earlier_chat = save_new_chat(store, first_message, "Kept")
        if not daemon:
            paths.get_config_path().write_text("keep_alive_minutes = 0")
        answer = " ".join(f"w{number}" for number in range(900))
        server.replies.clear()
        server.enqueue(Reply(answer, "Hm. " * 40, chunk_interval=0.01))
        max_delay = MAX_DELAY_SECONDS.get(phase, DEFAULT_MAX_DELAY_SECONDS)
        delay = 1e-6 + fraction * measured_durations.get(duration_key, max_delay)
        fault = json.dumps([str(log_path), phase, target, delay, skipped_call_count])
        exit_status = run_with_fault(fault, front_end, phase, target, options, export_path)
        log = [json.loads(line) for line in log_path.read_text().splitlines()]
        wait_for_exit(set(get_logged_values(log, "daemon")) - {os.getpid()})
        if daemon:
            wait_until(lambda: not any(model.requests for model in daemon.models))
        if not (durations := get_logged_values(log, "missed")):
            break
        measured_durations[duration_key] = durations[0]
        shutil.rmtree(paths.get_cache_directory(), ignore_errors=True)
        for path in (log_path, export_path, *paths.get_data_directory().glob("chats.db*")):
            path.unlink(missing_ok=True)
    expected_status = -signal.SIGALRM if target == "app" else {"ask": 1, "window": 0}[front_end]
    assert exit_status == expected_status

    with closing(sqlite3.connect(paths.get_database_path())) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
    if phase == "migrating":  # a partly applied migration would fail when it runs again
        all_migrations = [*migrations.MIGRATIONS, fault_injector.NEXT_MIGRATION]
        monkeypatch.setattr(migrations, "MIGRATIONS", all_migrations)
    manager = SessionManager({"server": server.url})
    session = manager.open_initial_session("last")
    assert dump_chat(session.chat)["messages"][:2] == dump_chat(earlier_chat)["messages"]
    if export_path.exists():
        expected_export = json.loads(exporter.render_chat(session.chat, "json"))
        assert json.loads(export_path.read_text()) == expected_export
    new_messages = session.chat.get_active_path()[2:]
    if new_messages or get_logged_values(log, "sent"):
        user_message, reply = new_messages
        assert user_message.text == PROMPT
        assert reply.finish_reason == ("interrupted" if target == "app" else "error")
        lost_seconds = list_lost_token_seconds(log, reply)
        assert (sum(lost_seconds) <= 1) if target == "app" else not lost_seconds
        server.replies.clear()
        server.enqueue(*[Reply(" The end.")] * 3)  # closing the reasoning takes another request
        async for _ in session.continue_reply(reply, None):
            pass
        assert reply.finish_reason == "stop" and reply.text.endswith("The end.")
    await manager.close()


def run_with_fault(fault, front_end, phase, target, options, export_path):
    if front_end == "window":
        arguments = options
    elif phase == "exporting":
        arguments = ["export", "last", "-o", export_path]
    else:
        arguments = ["ask", *options, PROMPT]
    command = [sys.executable, "-m", fault_injector.__name__, fault, *arguments]
    with Terminal(command, cwd=Path(__file__).parents[2]) as terminal:
        if front_end == "window" and phase != "migrating":
            terminal.expect("Kept")
            terminal.type(f"/export {export_path}\r" if phase == "exporting" else f"{PROMPT}\r")
        if target == "daemon":
            wait_until(lambda: "killed" in terminal.text or terminal.process.poll() is not None)
            if front_end == "window" and terminal.process.poll() is None:
                terminal.type("\x11")
        return terminal.wait()


def get_logged_values(log, expected_kind):
    return [value for kind, value, _ in log if kind == expected_kind]


def list_lost_token_seconds(log, reply):
    """How long each unsaved token took to stream, without delays that a busy machine caused.

    Those are a pause before the token, and a write that waits for the disk.
    """
    tokens = [(*value, timestamp) for kind, value, timestamp in log if kind == "token"]
    saved_text = reply.reasoning + reply.text
    # The saved text may have one token that was not yet logged.
    assert "".join(text for text, *_ in tokens).startswith(saved_text[:-40])
    length, lost_seconds, previous_timestamp = 0, [], None
    for text, is_write_pending, timestamp in tokens:
        length += len(text)
        if length > len(saved_text):
            seconds = min(timestamp - (previous_timestamp or timestamp), 0.05)
            lost_seconds.append(0 if is_write_pending else seconds)
        previous_timestamp = timestamp
    return lost_seconds
