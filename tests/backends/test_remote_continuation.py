"""Closing reasoning on a server, and continuing a reply."""

import asyncio
import threading

import pytest

from mlxchat.backends.base import BackendCapabilities
from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.backends.remote.credentials import Credentials
from mlxchat.core.chat import Notice
from mlxchat.core.request import AssistantPrefix
from tests.support.repetition import create_sentences
from tests.support.replies import (
    ask_server,
    collect_events,
    create_request,
    open_backend,
)
from tests.support.server import CONTINUING_KINDS, REASONING_STYLES, MockServer, Reply

REPEATED_TEXT = "Let me recount the legs. " * 1300
LONG_REASONING = "".join(create_sentences(30, seed=0)).strip()
TRIGGERS = {
    "loop": (REPEATED_TEXT, {}),
    "think_budget": (LONG_REASONING, {"think_budget": 10}),
    "near_limit": (LONG_REASONING, {"max_tokens": 32}),
    "ended_in_thought": (LONG_REASONING, {}),
}


def get_last_prompt(server):
    body = server.requests[-1]
    prompt = body.get("prompt") or server.render_prompt(body)
    return prompt if isinstance(prompt, str) else "".join(map(chr, prompt))


@pytest.mark.parametrize("kind", CONTINUING_KINDS)
@pytest.mark.parametrize("trigger", TRIGGERS)
@pytest.mark.usefixtures("shorten_coalesce_interval")
async def test_each_trigger_closes_reasoning_and_gets_an_answer(trigger, kind):
    reasoning, settings = TRIGGERS[trigger]
    with MockServer(Reply(reasoning=reasoning), Reply("\nEight."), kind=kind) as server:
        result = await ask_server(server, **settings)
    assert (result.answer, list(result.notices), result.final_event.finish_reason) == (
        "Eight.",
        [trigger],
        "stop",
    )
    assert reasoning.startswith(result.reasoning)
    assert result.final_event.usage.reasoning_tokens == len(result.reasoning.split()) < 1500
    before, _, after = get_last_prompt(server).partition(result.reasoning)
    assert (before.split()[-1], after.split()) == ("<think>", ["</think>"])


@pytest.mark.parametrize("style", REASONING_STYLES)
async def test_budget_applies_to_every_reasoning_style(style):
    with MockServer(Reply("No", LONG_REASONING, style), Reply("Eight."), kind="vllm") as server:
        result = await ask_server(server, think_budget=10)
    assert 8 <= len(result.reasoning.split()) <= 10
    assert result.answer == "Eight."
    assert get_last_prompt(server).endswith(
        f"<|assistant|> <think>\n{result.reasoning}\n</think>\n\n"
    )


@pytest.mark.parametrize("opens_reasoning", [True, False])
async def test_zero_budget_skips_reasoning(opens_reasoning):
    replies = Reply("No", LONG_REASONING), Reply("Eight.")
    with MockServer(*replies, kind="llamacpp", opens_reasoning=opens_reasoning) as server:
        assert (await ask_server(server, think_budget=0)).texts == ("", "Eight.")
    assert get_last_prompt(server).endswith("<|assistant|> <think>\n\n</think>\n\n")


async def test_end_reasoning_disconnects_from_a_paused_stream():
    paused_reply = Reply(reasoning="Hm so", resume=threading.Event(), pause_at=1)
    with MockServer(paused_reply, Reply("Eight."), kind="vllm") as server:
        backend = RemoteBackend(server.url, None, Credentials())
        backend.generate(create_request()).end_reasoning()  # affects no other generation
        generation = backend.generate(create_request())
        result = await collect_events(generation, lambda _: generation.end_reasoning())
        assert await asyncio.to_thread(server.client_disconnected.wait, 60)
    assert (result.texts, list(result.notices)) == (("Hm", "Eight."), ["answer_now"])


@pytest.mark.parametrize(
    ("trigger", "finish_reason"),
    [("loop", "loop"), ("think_budget", "length"), ("ended_in_thought", "stop")],
)
@pytest.mark.usefixtures("shorten_coalesce_interval")
async def test_unsupported_continuation_is_not_requested(trigger, finish_reason):
    reasoning, settings = TRIGGERS[trigger]
    with MockServer(Reply(reasoning=reasoning), Reply("A fresh reply.")) as server:
        result = await ask_server(server, **settings)
    assert (result.answer, result.final_event.finish_reason, len(server.requests)) == (
        "",
        finish_reason,
        1,
    )
    assert "cannot continue" in result.notices[trigger]


async def test_reasoning_may_reach_the_limit_without_continuation():
    with MockServer(Reply("Eight.", "hm " * 25)) as server:
        result = await ask_server(server, max_tokens=32)
    assert (result.answer, result.notices) == ("Eight.", {})


async def test_new_reasoning_in_a_continuation_is_an_error():
    with MockServer(
        Reply(reasoning=LONG_REASONING), Reply("No", "Okay, so"), kind="sglang"
    ) as server:
        result = await ask_server(server, think_budget=3)
    assert result.answer == ""
    assert "new reasoning" in result.error


@pytest.mark.usefixtures("shorten_coalesce_interval")
async def test_answer_loop_ends_the_reply():
    with MockServer(Reply(REPEATED_TEXT, "Hm"), Reply(REPEATED_TEXT, "Hm")) as server:
        result = await ask_server(server)
        assert (await ask_server(server, loop_guard=False)).answer == REPEATED_TEXT.strip()
    assert (result.final_event.finish_reason, list(result.notices)) == ("loop", ["answer_loop"])


async def test_max_tokens_is_enforced_by_the_client():
    with MockServer(Reply(LONG_REASONING), Reply("word " * 40), models=["llama3"]) as server:
        result = await ask_server(server, max_tokens=40)
        assert (await ask_server(server, max_tokens=41)).final_event.finish_reason == "stop"
    assert (len(result.answer.split()), result.final_event.finish_reason) == (40, "length")


@pytest.mark.parametrize("kind", CONTINUING_KINDS)
async def test_answer_and_reasoning_are_continued(kind):
    with MockServer(Reply(" three,\n four"), Reply(" more.\n</think>\n\nYes"), kind=kind) as server:
        result = await ask_server(server, prefix=AssistantPrefix("Count.", "One, two,"))
        assert result.texts == ("", " three,\n four")
        assert get_last_prompt(server).split()[-4:] == ["Count.", "</think>", "One,", "two,"]
        assert (await ask_server(server, prefix=AssistantPrefix("Think"))).texts == (
            " more.",
            "Yes",
        )
        assert get_last_prompt(server).endswith("<think>\nThink")


async def test_closing_includes_the_reasoning_prefix():
    with MockServer(Reply(" a b c d"), Reply("Yes"), kind="vllm", context=300) as server:
        await ask_server(server, prefix=AssistantPrefix("Think"), think_budget=2)
    assert get_last_prompt(server).endswith("<think>\nThink a b\n</think>\n\n")
    assert all(len(body["prompt"]) + body["max_tokens"] <= 300 for body in server.requests)


async def test_unsupported_continuation_is_an_error():
    with MockServer(Reply("A fresh reply.")) as server:
        result = await ask_server(server, prefix=AssistantPrefix(answer="One, two,"))
    assert (result.events, server.requests) == ([], [])
    assert "cannot continue" in result.error


@pytest.mark.parametrize("kind", ["plain", *CONTINUING_KINDS])
async def test_capabilities_reflect_the_probe(kind):
    with MockServer(kind=kind) as server:
        async with open_backend(server.url) as backend:
            assert not backend.capabilities.is_probed
            await backend.probe_capabilities()
            assert backend.capabilities == BackendCapabilities(kind != "plain", kind != "plain")


async def test_end_reasoning_keeps_the_reply_on_a_server_that_cannot_continue():
    reply = Reply("Eight.", "Hm so", resume=threading.Event(), pause_at=1)

    def handle_event(event):
        if isinstance(event, Notice):
            reply.resume.set()
        elif not reply.resume.is_set():
            generation.end_reasoning()

    with MockServer(reply) as server:
        async with open_backend(server.url) as backend:
            generation = backend.generate(create_request())
            result = await collect_events(generation, handle_event)
    assert (result.texts, list(result.notices)) == (("Hm so", "Eight."), ["cannot_continue"])
    assert result.final_event.finish_reason == "stop"


async def test_gpt_oss_is_continued_in_its_own_format():
    opening = "<|start|>assistant<|channel|>analysis<|message|>"
    closing = "<|end|><|start|>assistant<|channel|>final<|message|>"
    replies = Reply(" four."), Reply(f" more.{closing}Four.")
    with MockServer(*replies, kind="llamacpp", models=["model.gguf"]) as server:
        server.generation_prompt = "<|start|>assistant"
        result = await ask_server(server, prefix=AssistantPrefix("Halve it.", "It is"))
        assert result.texts == ("", " four.")
        assert get_last_prompt(server).endswith(f"{opening}Halve it.{closing}It is")
        result = await ask_server(server, prefix=AssistantPrefix("Think"))
        assert result.texts == (" more.", "Four.")
        assert get_last_prompt(server).endswith(f"{opening}Think")
    assert "<|end|>" in server.requests[1]["preserved_tokens"]


async def test_budget_closes_reasoning_with_the_markers_that_the_reply_used():
    replies = Reply(f"[THINK]{LONG_REASONING}"), Reply("Eight.")
    with MockServer(*replies, kind="vllm", models=["house"], opens_reasoning=False) as server:
        result = await ask_server(server, think_budget=5)
    assert result.answer == "Eight."
    assert get_last_prompt(server).endswith(f"<|assistant|> [THINK]{result.reasoning}[/THINK]")


async def test_llama_server_is_continued_under_the_version_path():
    with MockServer(Reply(" three"), kind="llamacpp") as server:
        server.url = server.url.removesuffix("/v1")
        result = await ask_server(server, prefix=AssistantPrefix(answer="One, two,"))
    assert (result.answer, server.request_log[-1][0]) == (" three", "/v1/completions")
