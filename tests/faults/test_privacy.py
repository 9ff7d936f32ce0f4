"""File permissions, what deletion leaves, and what reaches the network or a crash report."""

import shutil
import subprocess
import sys

import pytest

from mlxchat.backends.daemon_client import describe_crash
from mlxchat.core import paths
from tests.support.ask import load_last_reply, run_ask, wait_for_saved_reply
from tests.support.command import MLXCHAT, run_mlxchat
from tests.support.hub import MockHub
from tests.support.processes import get_unshare_prefix
from tests.support.pseudo_terminal import Terminal
from tests.support.server import RawResponse, Reply

API_KEY = "sk-0123456789abcdef"


def find_files_containing(text, directory):
    paths_found = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in paths_found if text.encode() in path.read_bytes()]


def test_every_file_is_private_and_rm_deletes_the_kv_cache(short_reply_model, home, daemon):
    run_ask("--model", short_reply_model, "SECRET " * 60, umask=0)
    daemon.stop()
    assert len(list(paths.get_cache_directory().glob("kv/*/*.kv"))) == 1
    assert find_files_containing("SECRET", home) == [paths.get_database_path()]
    assert not [path for path in [home, *home.rglob("*")] if path.stat().st_mode & 0o077]
    assert run_mlxchat("rm", "last").returncode == 0
    assert not find_files_containing("SECRET", home)
    assert not find_files_containing("MARKER-OWL", home)
    assert not list(paths.get_cache_directory().glob("kv/*"))


def test_an_open_window_writes_no_cache_for_a_chat_deleted_elsewhere(short_reply_model, daemon):
    with Terminal([*MLXCHAT, "--model", short_reply_model]) as window:
        window.expect("F1 help")
        window.type(f"\x1b[200~{'SECRET ' * 60}\x1b[201~")
        window.expect("SECRET")
        window.type("\r")
        window.expect("Blue")
        wait_for_saved_reply("stop")
        assert run_mlxchat("rm", "last").returncode == 0
        window.type("/retry\r")
        window.expect("Not saved")
        window.type("\x11")
        window.expect("anyway")
        window.type("y")
        assert window.wait() == 0
    daemon.stop()
    assert not list(paths.get_cache_directory().glob("kv/*"))


@pytest.mark.daemon_process
@pytest.mark.parametrize("front_end", ["ask", "window"])
def test_a_downloaded_model_opens_no_network_socket(
    short_reply_model, tmp_path, monkeypatch, front_end
):
    """The namespace shows that no connection is needed, and strace that none is attempted."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    with MockHub({"owner/model": short_reply_model}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert run_mlxchat("models", "pull", "owner/model").returncode == 0
    paths.create_private_directory(paths.get_config_directory())
    paths.get_config_path().write_text("keep_alive_minutes = 0")  # strace waits for the daemon
    trace_path = tmp_path / "trace"
    strace = "strace", "-f", "--seccomp-bpf", "-o", trace_path, "-e", "trace=connect,sendto,execve"
    command = [*get_unshare_prefix("--net"), *strace, *MLXCHAT, "--model", "owner/model"]
    with Terminal(command + (["ask", "q"] if front_end == "ask" else [])) as terminal:
        if front_end == "window":
            terminal.expect("F1 help")
            terminal.type("q\r")
            terminal.expect("Blue")
            terminal.type("\x11")
        assert terminal.wait() == 0
    assert load_last_reply().text == "Blue"
    assert "mlxchat.daemon" in trace_path.read_text() and "AF_INET" not in trace_path.read_text()


def test_the_api_key_is_sent_and_neither_shown_nor_stored(server, home, monkeypatch):
    monkeypatch.setenv("MLXCHAT_API_KEY", API_KEY)
    server.enqueue(Reply("ok"), RawResponse(401, f"Bad key {API_KEY}"))
    results = run_ask("--server", server.url, "--json", "q"), run_ask("-c", "q")
    assert server.request_log[-1][1]["Authorization"] == f"Bearer {API_KEY}"
    assert [result.returncode for result in results] == [0, 1]
    assert API_KEY not in repr(results) and not find_files_containing(API_KEY, home)


INJECTED_BUG = """
import os, sys
from mlxchat.session import autosave
from mlxchat.session.autosave import Autosaver
autosave.STREAMING_SAVE_INTERVAL_SECONDS = 0

def raise_bug(*_):
    try:
        raise KeyError(os.environ["MLXCHAT_API_KEY"])
    except KeyError as error:
        raise RuntimeError(sys.argv[-1]) from error
"""


# `_save_streaming_reply` runs in a timer's callback, whose errors asyncio would report.
@pytest.mark.parametrize("methods", [["save_later"], ["_save_streaming_reply", "flush"]])
def test_a_crash_report_contains_no_key_and_no_chat(server, monkeypatch, methods):
    monkeypatch.setenv("MLXCHAT_API_KEY", API_KEY)
    server.enqueue(Reply("a b c", "Hm."))
    patches = "".join(f"Autosaver.{method} = raise_bug\n" for method in methods)
    code = f"{INJECTED_BUG}\n{patches}import mlxchat.__main__"
    command = [sys.executable, "-c", code, "ask", "--server", server.url, "SECRET"]
    result = subprocess.run(command, input="", capture_output=True, text=True)
    assert result.returncode == 1
    assert "in raise_bug" in result.stderr and result.stderr.count("(RuntimeError)") == len(methods)
    assert API_KEY not in result.stderr and "SECRET" not in result.stderr


@pytest.mark.parametrize(
    ("error_type", "expected_text"),
    [(KeyError, "KeyError in test_privacy.py"), (MemoryError, "out of memory")],
)
def test_an_engine_failure_is_reported_without_the_chat(
    short_reply_model, monkeypatch, error_type, expected_text
):
    def raise_error(engine, request_id, request, *_):
        raise error_type(repr(request))

    monkeypatch.setattr("mlxchat.engine.engine.Engine.add_request", raise_error)
    result = run_ask("--model", short_reply_model, "SECRET")
    [error_line] = result.stderr.splitlines()
    assert result.returncode == 1 and expected_text in error_line and "SECRET" not in error_line
    assert load_last_reply().finish_reason == "error"


def test_the_daemons_standard_error_is_quoted_only_when_metal_aborted_it():
    def describe_abort(line):
        return str(describe_crash(f"{line}\nFatal Python error: Aborted\n\nStack:\n"))

    assert "[METAL] hang" in describe_abort("[METAL] hang")
    assert "SECRET" not in describe_abort("PanicException: SECRET")
    assert "SECRET" not in str(describe_crash("PanicException: SECRET"))
    assert "lack of memory" in describe_abort("[METAL] Insufficient Memory")
