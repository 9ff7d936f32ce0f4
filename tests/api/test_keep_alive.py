"""A client hears from the server while it waits, and errors keep their status where they can."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import pytest

from mlxchat.api import response_writer
from mlxchat.core.errors import UserError
from tests.support.api import create_body, run_api

BODIES_BY_PATH = {
    "/chat/completions": create_body("Why?"),
    "/completions": {"prompt": "One, two"},
    "/messages": create_body("Why?"),
    "/responses": {"input": "Why?"},
}


@pytest.fixture(autouse=True)
def shorten_interval(disable_keep_alives, monkeypatch):
    monkeypatch.setattr(response_writer, "KEEP_ALIVE_SECONDS", 0.01)


@asynccontextmanager
async def block_passes(daemon):
    """The engine accepts requests and reports events, but runs no pass, as in a long prefill."""
    [engine] = daemon.engines
    daemon.call(lambda: setattr(engine, "step", engine._collect_outputs))
    try:
        yield
    finally:
        daemon.call(lambda: delattr(engine, "step"))


async def read_until(lines, expected_line):
    async for line in lines:
        if line == expected_line:
            return
    pytest.fail(f"The response ended without {expected_line!r}.")


async def test_stream_sends_headers_and_keep_alives_before_any_token(api, daemon):
    # Codex resets its idle timeout only on an event.
    events = {"/messages": "event: ping", "/responses": "event: response.in_progress"}
    for path, body in BODIES_BY_PATH.items():
        request = api.http.build_request("POST", path, json=body | {"stream": True})
        async with block_passes(daemon):
            lines = (await api.http.send(request, stream=True)).aiter_lines()
            await read_until(lines, ": keep-alive")
            await read_until(lines, events.get(path, ": keep-alive"))
        *_, last_line = [line async for line in lines if line]
        assert any(end in last_line for end in ("[DONE]", "message_stop", "response.completed"))


async def test_packages_read_a_stream_with_keep_alives(api, daemon):
    async def read_late(manager, method_name):
        async with block_passes(daemon):
            stream = await manager.__aenter__()
            await asyncio.sleep(0.1)
        return await getattr(stream, method_name)()

    manager = api.create_openai_client().responses.stream(model="", input="Why?")
    assert (await read_late(manager, "get_final_response")).output_text == "Blue"
    messages = api.create_anthropic_client().messages
    manager = messages.stream(model="", max_tokens=999, **create_body("Why?"))
    assert await read_late(manager, "get_final_text") == "Blue"


async def test_request_that_waits_for_memory_is_checked_first(
    short_reply_model, daemon, monkeypatch
):
    async with run_api(short_reply_model, context=512) as api:
        monkeypatch.setattr(daemon.manager.pool, "free_memory", lambda *arguments: False)
        assert (await api.post_chat("a" * 600, stream=True)).status_code == 400
        async with api.stream_chat() as response:
            await read_until(response.aiter_lines(), ": keep-alive")


async def test_slow_whole_reply_is_preceded_by_blank_lines(api, daemon, monkeypatch):
    monkeypatch.setattr(response_writer, "JSON_HEADER_TIMEOUT_SECONDS", 0)
    request = api.http.build_request("POST", "/chat/completions", json=create_body("Why?"))
    async with block_passes(daemon):
        response = await api.http.send(request, stream=True)
    body = await response.aread()
    assert body.startswith(b"\n") and json.loads(body)["choices"][0]["message"]["content"] == "Blue"


async def test_failure_after_the_headers_is_never_taken_for_a_reply(api, daemon, monkeypatch):
    def fail(*arguments):
        raise UserError("The pass failed.")

    monkeypatch.setattr(response_writer, "JSON_HEADER_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr("mlxchat.engine.output_processor.OutputProcessor.add_token", fail)
    types_by_path = {"/messages": "error", "/responses": "response.failed"}
    for path, body in BODIES_BY_PATH.items():
        response = await api.http.post(path, json=body | {"stream": True})
        last_line = response.text.strip().splitlines()[-1].removeprefix("data: ")
        assert "The pass failed." in last_line
        assert json.loads(last_line).get("type") == types_by_path.get(path)
    with pytest.raises(httpx2.RemoteProtocolError):
        await api.post_chat()
