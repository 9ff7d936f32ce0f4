"""Disconnects, the queue limit, idle unloading, and the `serve` process."""

import asyncio
import json
import random
import re
import signal
import subprocess
from contextlib import AsyncExitStack

import httpx2
import psutil
import pytest

from mlxchat.api import endpoint
from tests.support.api import create_body, get_message, run_api
from tests.support.command import MLXCHAT
from tests.support.processes import start_process, wait_until

ENDLESS = {"max_tokens": 10**5}


async def wait_for_request_count(daemon, count):
    await asyncio.to_thread(wait_until, lambda: daemon.models[0].requests == count)


async def send_raw_request(api, stream, sent_fraction=1):
    body = json.dumps(create_body("Why?", stream=stream, **ENDLESS))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    request = f"{head}\r\n\r\n{body}".encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
    writer.write(request[: round(len(request) * sent_fraction)])
    return reader, writer


@pytest.mark.parametrize("stream", [False, True])
async def test_disconnect_frees_the_sequence(endless_reply_model, daemon, stream):
    async with run_api(endless_reply_model, loop_guard=False) as api:
        _, writer = await send_raw_request(api, stream)
        await wait_for_request_count(daemon, 1)
        writer.close()
        await wait_for_request_count(daemon, 0)


async def test_random_disconnects_leak_no_task_or_descriptor(endless_reply_model, daemon):
    random_source = random.Random(0)

    async def send_and_disconnect(api):
        stream, sent_fraction = random_source.random() < 0.7, random_source.choice([0.9, 1, 1, 1])
        reader, writer = await send_raw_request(api, stream, sent_fraction)
        if stream and sent_fraction == 1:
            await reader.readexactly(random_source.choice([0, 100, 1000]))
        await writer.drain()
        writer.close()
        await writer.wait_closed()

    def count_resources():
        return len(asyncio.all_tasks(loop)), psutil.Process().num_fds(), daemon.models[0].requests

    loop = asyncio.get_running_loop()
    async with run_api(endless_reply_model, loop_guard=False) as api:
        await api.complete_chat(max_tokens=8)
        await wait_for_request_count(daemon, 0)
        limits = count_resources()
        for _ in range(25):
            await asyncio.gather(*(send_and_disconnect(api) for _ in range(8)))
        async with asyncio.timeout(60):
            while any(
                count > limit for count, limit in zip(count_resources(), limits, strict=True)
            ):
                await asyncio.sleep(0.01)
        assert len((await api.complete_chat(n=16, max_tokens=2))["choices"]) == 16


async def test_full_queue_answers_429(endless_reply_model, daemon, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_PENDING_CHOICES", 3)
    async with run_api(endless_reply_model, loop_guard=False) as api:
        async with AsyncExitStack() as stack:
            for choice_count in (1, 2):
                await stack.enter_async_context(api.stream_chat(n=choice_count, **ENDLESS))
            await wait_for_request_count(daemon, 3)
            response = await api.post_chat()
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert response.json()["error"]["type"] == "rate_limit_error"
        await wait_for_request_count(daemon, 0)
        await api.complete_chat(max_tokens=8)


async def test_idle_model_is_unloaded_and_loaded_again(short_reply_model, daemon):
    async with run_api(short_reply_model, idle_minutes=0.001) as api:
        await asyncio.to_thread(wait_until, lambda: not daemon.models)
        assert get_message(await api.complete_chat())["content"] == "Blue"


async def test_engine_stop_ends_a_stream_with_an_error(endless_reply_model, daemon):
    async with (
        run_api(endless_reply_model, loop_guard=False) as api,
        api.stream_chat(**ENDLESS) as response,
    ):
        stopping = asyncio.create_task(asyncio.to_thread(daemon.stop))
        lines = [line async for line in response.aiter_lines() if line]
        await stopping
    assert json.loads(lines[-1].removeprefix("data: "))["error"]["type"] == "server_error"


def test_serve_logs_and_saves_nothing(short_reply_model, home):
    command = [*MLXCHAT, "serve", "--model", short_reply_model, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with start_process(command, **pipes) as process:
        try:
            [url] = re.findall(r"http://127\.0\.0\.1:\d+/v1", process.stderr.readline())
            with httpx2.Client(trust_env=False, verify=False, timeout=60) as http:
                response = http.post(f"{url}/chat/completions", json=create_body("SECRET " * 60))
                assert get_message(response.json())["content"] == "Blue"
                assert http.get(f"{url}/SECRET").status_code == 404
        finally:
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 130
    assert not [path for path in home.rglob("*") if path.is_file() and path.stat().st_size]
