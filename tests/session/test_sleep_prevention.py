import asyncio
import os

import psutil
import pytest

from mlxchat.core.events import AnswerDelta
from mlxchat.models.download import download_model
from mlxchat.session.manager import SessionManager
from tests.support.fixtures import endless_reply_model  # noqa: F401
from tests.support.hub import MockHub
from tests.support.local_backend import create_endless_request, open_backend, read_until
from tests.support.processes import wait_until
from tests.support.server import Reply


@pytest.fixture
def wait_for_caffeinate(tmp_path, monkeypatch):
    """Waits for a fake caffeinate to start, and returns its process id."""
    program, output_path = tmp_path / "caffeinate", tmp_path / "output_path"
    program.write_text(f'#!/bin/sh\necho "$$ $*" >{output_path}\nexec sleep 100\n')
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    async def wait_for_pid():
        output = await asyncio.to_thread(
            wait_until, lambda: output_path.exists() and output_path.read_text()
        )
        pid, *options = output.split()
        assert options == ["-i", "-w", str(os.getpid())] and psutil.pid_exists(int(pid))
        return int(pid)

    return wait_for_pid


async def test_reply_prevents_sleep_until_it_ends(server, wait_for_caffeinate):
    server.enqueue(Reply("one"))
    manager = SessionManager({"server": server.url})
    session = manager.open_initial_session()
    events = session.send_message("q", None)
    await anext(events), await anext(events)
    pid = await wait_for_caffeinate()
    async for _ in events:
        pass
    assert not psutil.pid_exists(pid)
    await manager.close()


async def test_served_replies_prevent_sleep_until_the_last_ends(
    endless_reply_model,  # noqa: F811
    wait_for_caffeinate,
):
    """`mlxchat serve` uses the backend without a session."""
    async with open_backend(endless_reply_model) as backend:
        first, second = (backend.generate(create_endless_request()) for _ in range(2))
        await read_until(first, AnswerDelta)
        pid = await wait_for_caffeinate()
        await read_until(second, AnswerDelta)
        await first.aclose()
        assert await wait_for_caffeinate() == pid
        await second.aclose()
        assert not psutil.pid_exists(pid)


async def test_download_prevents_sleep_until_it_ends(
    short_reply_model, wait_for_caffeinate, monkeypatch
):
    with MockHub({"a/owl": short_reply_model}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.paused_files.add("model.safetensors")
        download_task = asyncio.create_task(download_model("a/owl", lambda progress: None))
        pid = await wait_for_caffeinate()
        hub.resume.set()
        await download_task
    assert not psutil.pid_exists(pid)
