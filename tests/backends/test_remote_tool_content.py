"""Tool calls that a server sends as text, and the fields that differ between servers."""

import asyncio
import threading
from dataclasses import replace

import pytest

from mlxchat.core.chat import ToolCall
from mlxchat.core.events import AnswerDelta, ReasoningDelta
from mlxchat.core.request import ToolSpec
from tests.support.families import FAMILIES
from tests.support.replies import ask_server, collect_events, create_request, open_backend
from tests.support.server import MODEL, REASONING_STYLES, MockServer, RawResponse, Reply

INTEGER = {"type": "integer"}
TOOLS = [ToolSpec("add", "Adds.", {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}})]
ADD = ("add", '{"a": 20, "b": 3}')
CALL = FAMILIES["qwen3"].call


def get_calls(result):
    return [(call.name, call.arguments) for call in result.get_events(ToolCall)]


@pytest.mark.parametrize("style", REASONING_STYLES)
@pytest.mark.parametrize("model", [MODEL, "unknown"])
@pytest.mark.parametrize("reasoning", ["", f"Maybe {CALL} will do."])
async def test_call_in_content_is_a_call(style, model, reasoning):
    with MockServer(Reply(f"Adding. {CALL}", reasoning, style), models=[model]) as server:
        result = await ask_server(server, tools=TOOLS)
    assert (result.texts, get_calls(result), result.notices) == ((reasoning, "Adding."), [ADD], {})


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *(("unknown", name) for name in ("qwen3", "qwen3.5", "glm")),
        ("gemma-4", "gemma4"),
        ("ministral", "ministral"),
        (MODEL, "r1"),
    ],
)
async def test_each_syntax_is_read_from_content(model, name):
    with MockServer(Reply(FAMILIES[name].call), models=[model]) as server:
        result = await ask_server(server, tools=TOOLS)
    assert (result.texts, get_calls(result)) == (("", ""), [ADD])


@pytest.mark.parametrize(
    ("answer", "options"),
    [
        (CALL.replace("add", "remove"), {"tools": TOOLS}),
        (f"Like this:\n```\n{CALL}\n```", {"tools": TOOLS}),
        (CALL, {"tools": TOOLS, "tool_choice": "none"}),
        (CALL, {}),
    ],
)
async def test_call_that_was_not_offered_or_is_quoted_stays_text(answer, options):
    with MockServer(Reply(answer)) as server:
        result = await ask_server(server, **options)
    assert (result.answer, get_calls(result)) == (answer, [])


async def test_call_in_both_content_and_field_runs_once():
    with MockServer(Reply(CALL, calls=[("add", '{"a":20,"b":3}')])) as server:
        assert len(get_calls(await ask_server(server, tools=TOOLS))) == 1


async def test_call_in_a_truncated_reply_does_not_run():
    with MockServer(Reply(CALL, "Hm.", finish_reason="length")) as server:
        result = await ask_server(server, tools=TOOLS)
    assert (get_calls(result), list(result.notices)) == ([], ["tool_call_truncated", "length"])


async def test_call_in_reasoning_without_answer_is_reported():
    with MockServer(Reply(f"<think>{CALL}</think>")) as server:
        result = await ask_server(server, tools=TOOLS)
    assert (get_calls(result), list(result.notices)) == ([], ["tool_call_in_thought"])


def decode_prompt(body):
    return body["prompt"] if isinstance(body["prompt"], str) else "".join(map(chr, body["prompt"]))


@pytest.mark.parametrize("kind", ["llamacpp", "vllm"])
async def test_tools_survive_a_zero_budget(kind):
    with MockServer(Reply(reasoning="Hm."), Reply(CALL), kind=kind) as server:
        result = await ask_server(server, tools=TOOLS, think_budget=0)
    body = server.requests[1]
    assert "Adds." in decode_prompt(body) and "tools" not in body
    assert kind == "vllm" or "<tool_call>" in body["preserved_tokens"]
    assert (result.answer, get_calls(result)) == ("", [ADD])


async def test_tools_survive_answer_now():
    first_reply = Reply(reasoning="Let me think. " * 3, resume=threading.Event(), pause_at=4)
    with MockServer(first_reply, Reply(CALL), kind="llamacpp") as server:
        async with open_backend(server.url) as backend, asyncio.timeout(30):
            generation = backend.generate(create_request(tools=TOOLS))
            result = await collect_events(
                generation, lambda e: isinstance(e, ReasoningDelta) and generation.end_reasoning()
            )
    assert "Adds." in server.requests[1]["prompt"]
    assert (get_calls(result), list(result.notices)) == ([ADD], ["answer_now"])


@pytest.mark.parametrize("reasons_again", [False, True])
async def test_gpt_oss_chooses_its_channel_once_after_its_reasoning_is_closed(reasons_again):
    family = FAMILIES["gpt-oss"]
    replies = [Reply(f"{family.opening}Hm. Well."), Reply("23.")]
    replies = replies if reasons_again else [Reply(family.call)]
    with MockServer(Reply(reasoning="Hm."), *replies, kind="llamacpp") as server:
        server.generation_prompt = "<|start|>assistant"
        result = await ask_server(server, tools=TOOLS, think_budget=0)
    assert server.requests[1]["prompt"].endswith(family.call_closing)
    assert (result.answer, get_calls(result)) == (("23.", []) if reasons_again else ("", [ADD]))
    assert server.requests[-1]["prompt"].endswith(family.closing) == reasons_again


async def test_answer_streams_while_tools_are_offered():
    reply = Reply("One two three four", resume=threading.Event(), pause_at=3)
    with MockServer(reply, models=["unknown"]) as server:
        async with open_backend(server.url) as backend, asyncio.timeout(30):
            result = await collect_events(
                backend.generate(create_request(tools=TOOLS)),
                lambda event: isinstance(event, AnswerDelta) and reply.resume.set(),
            )
    assert result.answer == "One two three four"


@pytest.mark.parametrize(
    ("kind", "model", "expected_fields"),
    [
        ("library", "qwen3:8b", {"reasoning_effort": "none"}),  # how ollama lists a model
        ("library", "deepseek-r1:8b", {"reasoning_effort": "none"}),
        ("library", "gpt-oss:20b", {"reasoning_effort": "low"}),
        ("deepseek", "deepseek-chat", {"thinking": {"type": "disabled"}}),
    ],
)
async def test_zero_budget_uses_the_servers_own_switch(kind, model, expected_fields):
    with MockServer(Reply("4"), kind=kind, models=[model]) as server:
        assert (await ask_server(server, think_budget=0, reasoning_effort="high")).answer == "4"
    [body] = server.requests
    assert {key: body[key] for key in {"thinking", "reasoning_effort"} & {*body}} == expected_fields


@pytest.mark.parametrize(
    ("options", "message", "expected_effort"),
    [
        ({"think_budget": 0}, 'invalid think value: "none"', None),
        ({"think_budget": 0}, "Unrecognized request argument supplied: reasoning_effort", None),
        (
            {"reasoning_effort": "high"},
            "Bad reasoning effort high: use xhigh, medium, low",
            "xhigh",
        ),
    ],
)
async def test_rejected_effort_is_replaced(options, message, expected_effort):
    with MockServer(RawResponse(400, message), Reply("4")) as server:
        assert (await ask_server(server, **options)).answer == "4"
    assert server.requests[1].get("reasoning_effort") == expected_effort


@pytest.mark.parametrize("status", [400, 500])
async def test_rejected_history_is_repaired(status):
    request = create_request()
    greeting = {"role": "assistant", "content": "Hello."}
    request = replace(request, messages=[greeting, *request.messages])
    with MockServer(RawResponse(status, "Roles must alternate."), Reply("4")) as server:
        async with open_backend(server.url) as backend:
            assert (await collect_events(backend.generate(request))).answer == "4"
    assert [m["role"] for m in server.requests[1]["messages"]] == ["user", "assistant", "user"]


async def test_template_with_a_fixed_date_gets_the_current_one():
    with MockServer(Reply("4"), kind="vllm") as server:
        server.generation_prompt = "Today Date: 26 Jul 2024"
        await ask_server(server)
    assert int(server.requests[0]["chat_template_kwargs"]["date_string"][-4:]) > 2024


@pytest.mark.parametrize("unit", ["two red kites ", "_" * 99 + " "])
async def test_oversized_message_is_not_sent(unit):
    with MockServer(context=8192) as server:
        result = await ask_server(server, unit * (8_000_000 // len(unit)))
    assert "at least 16,384 tokens" in result.error and not server.requests
