"""The daemon as a real process: its start, its end, `ps` and `stop`."""

import asyncio
import json
import os
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from mlxchat.backends import daemon_control, daemon_launcher
from mlxchat.core import paths
from mlxchat.core.errors import EngineCrashError, UserError
from mlxchat.core.events import AnswerDelta
from mlxchat.engine.scheduler import MAX_RUNNING, QUEUED
from mlxchat.protocol.endpoint import PACKAGE_DIRECTORY, get_socket_path
from tests.support.ask import load_last_reply, run_ask
from tests.support.command import MLXCHAT_WITHOUT_PROGRESS_LOG, run_mlxchat
from tests.support.daemon import find_daemon_process
from tests.support.local_backend import (
    collect_reply,
    create_endless_request,
    generate_reply,
    open_backend,
    read_until,
)
from tests.support.processes import is_running, start_process, wait_for_exit, wait_until

pytestmark = pytest.mark.daemon_process


def start_ask(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    command = [*MLXCHAT_WITHOUT_PROGRESS_LOG, "ask", *map(str, arguments)]
    return start_process(command, text=True, **pipes)


def list_daemon_pids():
    arguments = ["mlxchat.daemon", str(get_socket_path())]
    processes = psutil.process_iter(["cmdline", "ppid"])
    matches = [p for p in processes if (p.info["cmdline"] or [])[-2:] == arguments]
    # Until it calls exec, a child that compiles a kernel has the daemon's command line.
    return [p.pid for p in matches if p.info["ppid"] not in {match.pid for match in matches}]


def test_ps_and_stop_start_nothing(home):
    results = [run_mlxchat("ps", "--json"), run_mlxchat("ps"), run_mlxchat("stop")]
    assert [(r.returncode, r.stdout) for r in results] == [(0, "[]\n"), (0, ""), (0, "")]
    assert not get_socket_path().exists() and not home.exists()


@pytest.mark.parametrize("home", ["long " * 40], indirect=True, ids=["long"])
def test_twenty_clients_with_a_stale_socket_and_a_long_home_share_one_daemon(
    short_reply_model, home, monkeypatch
):
    monkeypatch.setenv("MLXCHAT_API_KEY", "sk-secret")
    get_socket_path().parent.mkdir(mode=0o700, exist_ok=True)
    daemon_launcher.create_listener(get_socket_path()).close()
    with ExitStack() as stack:
        clients = [
            stack.enter_context(start_ask("--model", short_reply_model, f"q{index}"))
            for index in range(20)
        ]
        # Returning at all shows that the daemon holds none of the pipes.
        stdouts, stderrs = zip(*(client.communicate() for client in clients), strict=True)
    assert stdouts == ("Blue\n",) * 20
    # Whether the batch fills depends on when the requests arrive.
    assert set(stderrs) <= {"", f"{QUEUED.label}\n"} and stderrs.count("") >= MAX_RUNNING

    # The engine's thread removes a client after its connection has closed.
    wait_until(lambda: asyncio.run(daemon_control.get_model_statuses())[0].clients == 0)
    [status] = json.loads(run_mlxchat("ps", "--json").stdout)
    assert (status["model"], status["clients"]) == (str(short_reply_model), 0)
    assert list_daemon_pids() == [status["pid"]] and status["memory_bytes"] > 0
    header, row = run_mlxchat("ps").stdout.splitlines()
    assert header.index("PID") == row.index(str(status["pid"]), len(status["model"]))
    process = psutil.Process(status["pid"])
    assert process.cwd() == "/" and "sk-secret" not in str(process.environ())
    assert not process.net_connections("inet")
    socket_path = get_socket_path()
    assert len(os.fsencode(socket_path)) < 104
    assert [stat.S_IMODE(p.stat().st_mode) for p in (socket_path, socket_path.parent)] == [
        0o600,
        0o700,
    ]

    shutil.rmtree(home)
    wait_for_exit([process.pid])
    assert not socket_path.exists()


def test_stop_ends_a_reply_writes_the_cache_and_returns_after_the_exit(endless_reply_model):
    arguments = "--model", endless_reply_model, "--no-loop-guard", "long " * 99
    with ThreadPoolExecutor(1) as executor, start_ask(*arguments) as client:
        assert client.stdout.read(6) == "Let me"
        remaining_text = executor.submit(client.stdout.read)  # a full pipe would block the client
        pid = find_daemon_process().pid
        assert run_mlxchat("stop").returncode == 0
        assert not is_running(pid)
        text = "Let me" + remaining_text.result()
        assert "engine was stopped" in client.stderr.read() and client.wait() == 1
    assert load_last_reply().text.strip() == text.strip()
    assert len(list(paths.get_cache_directory().glob("kv/*/*.kv"))) == 1


def test_keep_alive_0_ends_the_daemon_with_its_client(short_reply_model):
    paths.create_private_directory(paths.get_config_directory())
    paths.get_config_path().write_text("keep_alive_minutes = 0")
    assert run_ask("--model", short_reply_model, "long " * 99).stdout == "Blue\n"
    assert not get_socket_path().exists()
    assert len(list(paths.get_cache_directory().glob("kv/*/*.kv"))) == 1
    wait_for_exit(list_daemon_pids())


async def test_a_crash_is_reported_and_the_next_request_restarts(endless_reply_model):
    async with open_backend(endless_reply_model) as backend:
        for signal_number, cause in [(signal.SIGKILL, "killed"), (signal.SIGSEGV, "Segmentation")]:
            generation = backend.generate(create_endless_request())
            await read_until(generation, AnswerDelta)
            find_daemon_process().send_signal(signal_number)
            with pytest.raises(EngineCrashError, match=f"{cause}.*restarts at the next message"):
                await collect_reply(generation)


async def test_an_upgrade_replaces_the_daemon_and_an_outdated_client_is_notified(
    short_reply_model, tmp_path, monkeypatch
):
    package_copy = tmp_path / "upgrade" / "mlxchat"
    # Other processes write bytecode under a temporary name, and then rename it.
    shutil.copytree(PACKAGE_DIRECTORY, package_copy, ignore=shutil.ignore_patterns("*.pyc.*"))
    with (package_copy / "__init__.py").open("a") as file:
        file.write("# a newer release\n")
    async with open_backend(short_reply_model) as backend:
        old_pid = find_daemon_process().pid
        result = run_ask("--model", short_reply_model, "q", cwd=package_copy.parent)
        assert result.stdout == "Blue\n"
        new_pid = find_daemon_process().pid
        wait_for_exit([old_pid])
        await backend.close()

        monkeypatch.setattr("mlxchat.backends.daemon_client.compute_build_id", lambda: "newer")
        with pytest.raises(UserError, match="upgraded"):
            await generate_reply(backend, "q")
        assert find_daemon_process().pid == new_pid


async def test_stop_kills_a_daemon_that_does_not_respond(monkeypatch):
    with daemon_launcher.connect_or_start():
        process = find_daemon_process()
        process.suspend()
        monkeypatch.setattr(daemon_control, "STOP_TIMEOUT_SECONDS", 0.2)
        await daemon_control.stop_daemon()
        wait_for_exit([process.pid])


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, None])
def test_an_unused_daemon_exits_on_sigterm_or_with_its_starter(signal_number):
    with daemon_launcher.connect_or_start():
        process = find_daemon_process()
        if signal_number:
            process.send_signal(signal_number)
            wait_for_exit([process.pid])
    wait_for_exit([process.pid])
    assert not get_socket_path().exists()
