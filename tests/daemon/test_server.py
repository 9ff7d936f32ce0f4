"""Connections and lifetime, with the daemon in this process."""

import asyncio
import contextlib
import signal
import subprocess

import pytest

from mlxchat.backends import daemon_launcher
from mlxchat.backends.daemon_client import DaemonClient
from mlxchat.backends.daemon_control import get_model_statuses
from mlxchat.core.errors import UserError
from mlxchat.core.events import AnswerDelta
from mlxchat.daemon import server
from mlxchat.protocol.endpoint import get_socket_path
from tests.support.ask import run_ask
from tests.support.command import MLXCHAT
from tests.support.daemon import InProcessDaemon
from tests.support.local_backend import create_endless_request, generate_reply, open_backend
from tests.support.processes import wait_until


@contextlib.contextmanager
def start_endless_ask(model):
    command = [*MLXCHAT, "ask", "--model", model, "--no-loop-guard", "--max-tokens", "999999", "q"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as client:
        try:
            assert client.stdout.read(6) == b"Let me"
            yield client
        finally:
            client.kill()


async def wait_until_async(condition):
    await asyncio.to_thread(wait_until, condition)


def test_the_working_directory_does_not_replace_the_daemon(short_reply_model, daemon, tmp_path):
    (tmp_path / "mlx").mkdir()
    assert run_ask("--model", short_reply_model, "q", cwd=tmp_path).stdout == "Blue\n"
    assert not daemon.manager.stopped.done()


async def test_a_killed_client_frees_its_request(endless_reply_model, daemon):
    with start_endless_ask(endless_reply_model):
        assert [(model.clients, model.requests) for model in daemon.models] == [(1, 1)]
    wait_until(lambda: [(model.clients, model.requests) for model in daemon.models] == [(0, 0)])


async def test_a_client_that_stops_reading_stalls_no_other_and_is_dropped_at_the_limit(
    endless_reply_model, daemon, monkeypatch
):
    with start_endless_ask(endless_reply_model) as client:
        client.send_signal(signal.SIGSTOP)
        async with open_backend(endless_reply_model) as backend:
            assert (await generate_reply(backend, "q"))[0].startswith("Count them.")
        assert daemon.models[0].requests == 1
        monkeypatch.setattr(server, "MAX_WRITE_BUFFER_BYTES", 0)
        await wait_until_async(lambda: daemon.models[0].requests == 0)


async def test_the_daemon_outlives_its_last_client_by_the_keep_alive(short_reply_model, daemon):
    async with open_backend(short_reply_model):
        pass
    assert [status.model for status in await get_model_statuses()] == [str(short_reply_model)]
    async with open_backend(short_reply_model, keep_alive_minutes=0.002):
        pass
    await wait_until_async(lambda: not get_socket_path().exists())


async def test_a_stop_after_a_preconnect_does_not_fail_the_later_request(short_reply_model, daemon):
    daemon_launcher.preconnect()
    await get_model_statuses()  # the earlier connection has now been greeted
    daemon.stop()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(InProcessDaemon().stop)
        async with open_backend(short_reply_model) as backend:
            assert await backend.count_tokens("abc") == 3


async def test_keep_alive_0_leaves_the_daemon_to_its_other_clients(short_reply_model):
    async with open_backend(short_reply_model) as backend:
        async with open_backend(short_reply_model, keep_alive_minutes=0):
            pass
        assert (await generate_reply(backend, "q"))[0].endswith("Blue")


async def test_a_replacement_waits_for_the_running_reply(endless_reply_model, monkeypatch):
    monkeypatch.setattr(server, "FLUSH_TIMEOUT_SECONDS", 60)
    async with open_backend(endless_reply_model) as backend:
        generation = backend.generate(create_endless_request(max_tokens=300))
        await anext(generation)
        client = await DaemonClient.receive_greeting(daemon_launcher.connect_if_running())
        await client.shut_down_daemon(wait_for_requests=True)
        client.close()
        events = [event async for event in generation]
    assert events[-1].finish_reason == "length"
    assert sum(event.tokens for event in events if isinstance(event, AnswerDelta)) > 250


async def test_a_client_that_reads_late_receives_its_whole_reply_at_shutdown(
    endless_reply_model, daemon, monkeypatch
):
    monkeypatch.setattr(server, "FLUSH_TIMEOUT_SECONDS", 60)
    async with open_backend(endless_reply_model) as backend:
        generation = backend.generate(create_endless_request(max_tokens=600))
        await anext(generation)
        # These waits block the client's event loop, so the reply overflows the socket's buffer.
        wait_until(lambda: not daemon.manager.has_requests)
        stopping = asyncio.get_running_loop().run_in_executor(None, daemon.stop)
        wait_until(lambda: not daemon.models)
        events = [event async for event in generation]
        await stopping
    assert events[-1].finish_reason == "length"


def test_a_client_that_stops_reading_does_not_block_the_shutdown(
    endless_reply_model, daemon, monkeypatch
):
    monkeypatch.setattr(server, "FLUSH_TIMEOUT_SECONDS", 0)
    with start_endless_ask(endless_reply_model) as client:
        client.send_signal(signal.SIGSTOP)
        scheduler = daemon.engines[0].scheduler
        initial_length = len(scheduler.running[0].tokens)
        wait_until(lambda: len(scheduler.running[0].tokens) > initial_length + 600)
        daemon.stop()
    assert not get_socket_path().exists()


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2{}", b"\0\0\0\1\xff"])
async def test_a_malformed_frame_closes_only_its_connection(short_reply_model, data):
    async with open_backend(short_reply_model) as backend:
        with daemon_launcher.connect_if_running() as connection:
            connection.sendall(data)
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(4096):
                    pass
        assert await backend.count_tokens("abc") == 3


async def test_a_socket_directory_that_others_can_access_is_refused(tmp_path, monkeypatch):
    (directory := tmp_path / "shared").mkdir()
    directory.chmod(0o777)
    monkeypatch.setattr(daemon_launcher, "get_socket_path", lambda: directory / "daemon.sock")
    with pytest.raises(UserError, match="only you can access"):
        await DaemonClient.connect()
    assert not list(directory.iterdir())


async def test_a_broken_mlx_installation_is_reported(short_reply_model, monkeypatch):
    def raise_import_error():
        raise ImportError("libmlx.so: cannot open shared object file")

    monkeypatch.setattr("mlxchat.engine.device.get_device_info", raise_import_error)
    with pytest.raises(UserError, match=r"MLX does not start \(libmlx"):
        async with open_backend(short_reply_model):
            pass
