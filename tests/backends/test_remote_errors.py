"""Failures and cancellation of the remote backend."""

import asyncio
import inspect
import json
import socket
import threading
from types import SimpleNamespace

import pytest

from mlxchat.backends.remote import generation, stream
from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.backends.remote.credentials import Credentials
from mlxchat.backends.remote.error_mapper import MAX_QUOTE_LENGTH
from mlxchat.backends.remote.sse import MAX_EVENT_CHARACTERS
from tests.support.replies import (
    ask_server,
    create_request,
    run_request,
)
from tests.support.server import MockServer, RawResponse, Reply, encode_event

KEY = "sk-made/up0123456789"


@pytest.fixture(autouse=True)
def disable_retry_delays(monkeypatch):
    monkeypatch.setattr(generation, "RETRY_DELAYS_SECONDS", (0, 0))


async def test_refused_connection_names_the_url():
    # The local port of a connection refuses others, and no other test can bind it.
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as connection:
        connection.bind(("127.0.0.1", 0))
        connection.connect(listener.getsockname())
        url = f"http://127.0.0.1:{connection.getsockname()[1]}/v1"
        result = await ask_server(SimpleNamespace(url=url), model="named")
    assert result.error.startswith(f"Cannot connect to {url}")


@pytest.mark.parametrize(
    ("status", "hint", "attempt_count"),
    [(401, "MLXCHAT_API_KEY", 1), (404, "/v1", 1), (429, "wait", 3), (503, "Try again", 3)],
)
async def test_error_status_reports_cause_and_hint(status, hint, attempt_count):
    with MockServer(*[RawResponse(status, "Not\nnow\x1b[2J")] * 4) as server:
        error = (await ask_server(server)).error
    assert f"{status} (Not now␛[2J)" in error
    assert hint in error
    assert len(server.requests) == attempt_count


async def test_request_is_retried_before_the_first_token():
    with MockServer(RawResponse(429), Reply(fault="drop"), Reply("4")) as server:
        assert (await ask_server(server)).answer == "4"


async def test_long_retry_after_is_not_awaited():
    with MockServer(RawResponse(429, headers={"Retry-After": "3600"}), Reply("4")) as server:
        assert "429" in (await ask_server(server)).error


@pytest.mark.parametrize("style", ["reasoning", "closing_tag"])
@pytest.mark.parametrize(
    ("fault", "expected_text"),
    [("drop", "dropped"), ("error", "GPU fell"), ("stall", "stalled"), ("garbage", "not OpenAI")],
)
async def test_stream_failure_keeps_received_text_and_is_not_retried(
    fault, expected_text, style, monkeypatch
):
    monkeypatch.setattr(stream, "INTER_TOKEN_TIMEOUT_SECONDS", 0.05 if fault == "stall" else 60)
    # In one chunk, since the timeout could expire between two.
    deltas = [{"reasoning" if style == "reasoning" else "content": "If a <"}]
    with MockServer(Reply(deltas=deltas, fault=fault), Reply("Again")) as server:
        result = await ask_server(server)
    assert expected_text in result.error
    assert (result.texts, len(server.requests)) == (("If a <", ""), 1)


async def test_stream_without_finish_reason_is_incomplete():
    body = encode_event({"choices": [{"delta": {"content": "Half"}}]})
    truncated = RawResponse(200, headers={"Content-Type": "text/event-stream"}, body=body)
    with MockServer(truncated, models=["llama3"]) as server:
        result = await ask_server(server)
    assert result.answer == "Half"
    assert "dropped" in result.error


async def test_disconnect_after_finish_reason_is_complete():
    last = encode_event({"choices": [{"delta": {"content": "4"}, "finish_reason": "stop"}]})
    with MockServer(Reply(deltas=[last], fault="drop")) as server:
        result = await ask_server(server)
    assert (result.answer, result.final_event.finish_reason) == ("4", "stop")


async def test_aborted_reply_reports_finish_reason():
    with MockServer(Reply("Half", "Hm", finish_reason="insufficient_system_resource")) as server:
        result = await ask_server(server)
    assert result.answer == "Half"
    assert "insufficient_system_resource" in result.error


@pytest.mark.parametrize(
    "value",
    [[], 7, {"choices": [7]}, {"choices": [{"delta": {"content": 7}}]}, {"usage": "x"},
     {"choices": [{"delta": {"tool_calls": [{"function": 1}]}}]}],
)  # fmt: skip
async def test_malformed_chunk_is_reported(value):
    with MockServer(
        Reply(deltas=[encode_event(value)]), Reply(deltas=[b"data: " + b"[" * 10**5 + b"\n\n"])
    ) as server:
        assert "not OpenAI" in (await ask_server(server)).error
        assert "not OpenAI" in (await ask_server(server)).error


async def test_oversized_event_is_rejected_before_its_end():
    deltas = [{"reasoning": "Hm"}, b"data: " + b"x" * (MAX_EVENT_CHARACTERS + 1)]
    with MockServer(Reply(deltas=deltas, fault="stall")) as server:
        result = await ask_server(server)
    assert result.reasoning == "Hm"
    assert "limit of 1 MiB" in result.error


@pytest.mark.parametrize("method", ["cancel", "aclose"])
async def test_cancellation_closes_the_connection_and_leaks_no_task(method):
    with MockServer(
        Reply("4", "Hm so", resume=threading.Event(), pause_at=1), Reply("5")
    ) as server:
        backend = RemoteBackend(server.url, None, Credentials())
        events = backend.generate(create_request())
        await anext(events)
        if method == "cancel":
            reader = asyncio.ensure_future(anext(events))
            await asyncio.sleep(0)
            reader.cancel()
            await asyncio.wait([reader])
        else:
            await events.aclose()
        assert await asyncio.to_thread(server.client_disconnected.wait, 60)
        # asyncio finalizes an async generator in a task too, whenever it is garbage collected.
        tasks = {task for task in asyncio.all_tasks() if inspect.iscoroutine(task.get_coro())}
        assert tasks == {asyncio.current_task()}
        await backend.close()
        assert (await run_request(backend)).answer == "5"


@pytest.mark.parametrize(
    "response",
    [
        RawResponse(401, f"Bad key {KEY}"),
        RawResponse(401, "x" * (MAX_QUOTE_LENGTH - 10) + KEY),
        RawResponse(400, body=f"<p>{KEY}</p>".encode()),
        RawResponse(400, body=f'{{"odd": "{KEY}"}}'.replace("/", "\\/").encode()),
        RawResponse(307, headers={"Location": f"/login?key={KEY}"}),
        Reply(deltas=[encode_event({"error": {"message": KEY}})]),
    ],
)
async def test_key_is_redacted_from_errors(response, monkeypatch):
    monkeypatch.setenv("MLXCHAT_API_KEY", KEY + "\n")
    with MockServer(response) as server:
        error = (await ask_server(server)).error
    assert KEY[:7] not in error
    assert "[key]" in error
    assert {headers["Authorization"] for _, headers in server.request_log} == {f"Bearer {KEY}"}


async def test_non_ascii_key_is_rejected(monkeypatch):
    monkeypatch.setenv("MLXCHAT_API_KEY", "sk-“pasted”")
    with MockServer() as server:
        error = (await ask_server(server)).error
    assert "MLXCHAT_API_KEY" in error
    assert "pasted" not in error


async def test_redirect_is_not_followed():
    with (
        MockServer() as other,
        MockServer(RawResponse(307, headers={"Location": other.url})) as server,
    ):
        assert other.url in (await ask_server(server)).error
    assert not other.request_log


@pytest.mark.parametrize(
    "ending",
    [
        b'error: {"code": 400, "message": "Context shift is off"}\n\ndata: [DONE]\n\n',
        b"error: Context shift is off\ndata: [DONE]\n\n",
        b'{"error": {"message": "Context shift is off"}}\n\ndata: [DONE]\n\n',
        b'event: error\ndata: {"message": "Context shift is off"}\n\ndata: [DONE]\n\n',
        encode_event({"choices": [{"delta": {}, "error": {"message": "Context shift is off"}}]}),
        encode_event({"choices": [{"delta": {}, "finish_reason": "stop"}]})
        + encode_event({"error": "Context shift is off"}),
    ],
)
async def test_error_before_done_is_not_a_complete_reply(ending):
    with MockServer(Reply(deltas=[{"reasoning": "Hm"}, {"content": "Half"}, ending])) as server:
        result = await ask_server(server)
    assert result.texts == ("Hm", "Half")
    assert "(Context shift is off)" in result.error


@pytest.mark.parametrize("reason", ["timeout", "recitation", "cancelled", "content_filter"])
async def test_unknown_finish_reason_is_an_error_and_keeps_its_text(reason):
    last_chunk = {"choices": [{"delta": {"content": "Half"}, "finish_reason": reason}]}
    with MockServer(Reply(deltas=[{"reasoning": "Hm"}, encode_event(last_chunk)])) as server:
        result = await ask_server(server)
    assert result.answer == "Half"
    assert reason in result.error


async def test_done_after_null_finish_reasons_is_an_error_and_keeps_its_text():
    deltas = [{"reasoning": "Hm"}, {"content": "Half"}, b"data: [DONE]\n\n"]
    with MockServer(Reply(deltas=deltas)) as server:
        result = await ask_server(server)
    assert result.texts == ("Hm", "Half")
    assert "without a finish reason" in result.error


@pytest.mark.parametrize(("token_count", "expected"), [(2, "stop"), (10**6, "length")])
async def test_done_ends_a_stream_without_a_finish_reason_field(token_count, expected):
    chunk = {
        "choices": [{"delta": {"reasoning": "Hm", "content": "4"}}],
        "usage": {"completion_tokens": token_count},
    }
    body = encode_event(chunk) + b"data: [DONE]\n\n"
    response = RawResponse(200, headers={"Content-Type": "text/event-stream"}, body=body)
    with MockServer(response) as server:
        result = await ask_server(server)
    assert (result.answer, result.final_event.finish_reason) == ("4", expected)


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("eos", "stop"), ("STOP", "stop"), ("model_length", "length"), ("max_tokens", "length")],
)
async def test_finish_reason_synonyms(reason, expected):
    with MockServer(Reply("4", "Hm", finish_reason=reason)) as server:
        assert (await ask_server(server)).final_event.finish_reason == expected


@pytest.mark.parametrize("raw", ["Out of quota", '{"error": {"message": "Out of quota"}}'])
@pytest.mark.parametrize("is_streamed", [False, True])
async def test_upstream_cause_of_a_gateway_error_is_reported(raw, is_streamed):
    payload = {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}
    response = RawResponse(400, body=json.dumps(payload).encode())
    with MockServer(Reply(deltas=[encode_event(payload)]) if is_streamed else response) as server:
        assert "Provider returned error: Out of quota" in (await ask_server(server)).error


@pytest.mark.parametrize("model", [None, "named"])
@pytest.mark.parametrize("status", [200, 404])
async def test_missing_version_path_is_added(model, status):
    with MockServer(Reply("4")) as server:
        server.unknown_path_response = RawResponse(status, "Unexpected endpoint or method.")
        server.url = server.url.removesuffix("/v1")
        assert (await ask_server(server, model=model)).answer == "4"


async def test_url_of_the_chat_endpoint_is_accepted():
    with MockServer(Reply("4")) as server:
        server.url += "/chat/completions"
        assert (await ask_server(server)).answer == "4"


async def test_error_body_with_status_200_suggests_the_version_path():
    with MockServer() as server:
        server.unknown_path_response = RawResponse(200, "Unexpected endpoint or method.")
        server.url = server.url.replace("/v1", "/api")
        assert f"--server {server.url}/v1" in (await ask_server(server, model="named")).error
