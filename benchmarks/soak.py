"""Whether file descriptors and memory stay flat, in the real window and its engine.

python -m benchmarks.soak [--turns 500] [soak | long_chat | long_reply ...]

Keys are typed at a pseudo-terminal. The models are scripted, so the KV cache is a few MB.
"""

import argparse
import contextlib
import os
import sqlite3
import tempfile
import time
from pathlib import Path

import psutil

from mlxchat.core import paths
from mlxchat.storage.chat_store import ChatStore
from tests.support.chats import save_new_chat
from tests.support.command import MLXCHAT, run_mlxchat
from tests.support.daemon import find_daemon_process
from tests.support.models import create_scripted_model
from tests.support.processes import wait_until
from tests.support.pseudo_terminal import Terminal

REASONING = "Let me recount the legs, as \\(4 \\times 3\\) seems too many.\n\n"
ANSWER = "There are **twelve**:\n\n- \\(\\frac{24}{2}\\)\n\n```python\nlegs = 4 * 3\n```\n\n"
SHORT_REPLY_OPTIONS = "--think-budget", "100", "--context", "4096"
LONG_REPLY_TOKENS = 32768
KEY_INTERVAL_SECONDS = 0.03
SCENARIOS = "soak", "long_chat", "long_reply"


def read_newest_message():
    """Its row key, finish reason and length. One query, since loading a long chat is slow."""
    query = """SELECT key, json_extract(record, '$.ending'),
        (SELECT total(length(text)) FROM pieces WHERE message = messages.key)
        FROM messages ORDER BY key DESC LIMIT 1"""
    with contextlib.suppress(sqlite3.OperationalError):  # there is no database yet
        uri = f"{paths.get_database_path().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            return database.execute(query).fetchone() or (0, None, 0)
    return 0, None, 0


class Window(Terminal):
    def __init__(self, *options):
        super().__init__([*MLXCHAT, "--no-loop-guard", *options])
        self.expect("context")

    def submit_line(self, line):
        """Waits for each redraw, since keys that arrive together are taken as a paste."""
        for keys in (line, "\r"):
            self.received.clear()
            self.type(keys)
            wait_until(lambda: self.received)
            time.sleep(KEY_INTERVAL_SECONDS)

    def send_message(self, text):
        previous_key = read_newest_message()[0]
        self.submit_line(text)
        wait_until(lambda: read_newest_message()[0] > previous_key, lambda: self.text[-2000:])

    def wait_for_finish(self, *finish_reasons):
        wait_until(lambda: read_newest_message()[1] in finish_reasons, lambda: self.text[-2000:])
        time.sleep(KEY_INTERVAL_SECONDS)
        return read_newest_message()[1]

    def print_usage(self, label):
        processes = psutil.Process(self.process.pid), find_daemon_process()
        time.sleep(0.1)  # for the daemon to close the connection that found it
        cells = [f"{p.memory_info().rss / 1e6:.0f} | {p.num_fds()}" for p in processes]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def run_soak(models, turn_count):
    stop_count = 0
    with Window("--model", models[0], *SHORT_REPLY_OPTIONS) as window:
        for turn in range(1, turn_count + 1):
            if turn % 25 == 10:
                window.submit_line(f"/model {models[(turn // 25 + 1) % 2]}")
                window.expect("as named")
            if turn % 10 == 3:
                window.submit_line("/budget off")
                window.send_message(f"Question {turn}, to be stopped")
                time.sleep(0.1)
                window.type("\x1b")
                # The reply may finish first.
                stop_count += window.wait_for_finish("stopped", "stop") == "stopped"
                window.submit_line("/budget 100")
                continue
            if turn % 10 == 7:
                window.submit_line("/edit")
            window.send_message(f"Question {turn}")
            window.wait_for_finish("stop")
            if turn % max(1, turn_count // 5) == 0 or turn == 20:
                window.print_usage(f"soak, turn {turn}, after {stop_count} stops")


def run_long_chat(model):
    with contextlib.closing(ChatStore()) as store:
        texts = [text for turn in range(2000) for text in (f"Question {turn}", ANSWER)]
        save_new_chat(store, *texts)
    with Window("-c", "--model", model, *SHORT_REPLY_OPTIONS) as window:
        for turn in range(2001, 2101):
            window.send_message(f"Question {turn}")
            window.wait_for_finish("stop")
            if turn in (2001, 2050, 2100):
                window.print_usage(f"long chat, turn {turn:,}")


def run_long_reply(model):
    with Window("--model", model, "--max-tokens", LONG_REPLY_TOKENS) as window:
        window.send_message("Go on for ever")
        wait_until(lambda: read_newest_message()[2] > 2000)
        window.print_usage(f"long reply, at {read_newest_message()[2]:,.0f} characters")
        wait_until(
            lambda: time.sleep(0.5) or read_newest_message()[1] == "length", timeout_seconds=1800
        )
        window.print_usage(f"long reply, at token {LONG_REPLY_TOKENS:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    options = parser.parse_args()
    if not set(options.scenarios) <= set(SCENARIOS):
        parser.error(f"choose from {', '.join(SCENARIOS)}")
    with tempfile.TemporaryDirectory() as home:
        os.environ["MLXCHAT_HOME"] = home

        def create_model(name, loop):
            return create_scripted_model(
                Path(home, name), f"{REASONING}</think>{ANSWER}", loop=loop
            )

        models = [create_model("first", "reasoning"), create_model("second", "reasoning")]
        runners = {
            "soak": lambda: run_soak(models, options.turns),
            "long_chat": lambda: run_long_chat(models[0]),
            "long_reply": lambda: run_long_reply(create_model("endless", "answer")),
        }
        print("| when | app, MB | app, handles | engine, MB | engine, handles |")
        print("|---|---|---|---|---|")
        for scenario in options.scenarios or SCENARIOS:
            try:
                runners[scenario]()
            finally:
                run_mlxchat("stop")


if __name__ == "__main__":
    main()
