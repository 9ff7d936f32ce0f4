"""Reasoning, answer, usage and tool calls in each dialect of response."""

import json
import random
import subprocess
import sys
import threading

import pytest

from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.backends.remote.credentials import Credentials
from mlxchat.core.chat import ToolCall
from mlxchat.core.events import AnswerDelta, ReasoningDelta, TextReclassified
from mlxchat.core.request import ToolSpec
from tests.support.recorded import needs_r1, read_traces
from tests.support.replies import (
    ask_server,
    collect_events,
    create_request,
    create_turn,
    run_request,
    split_trace,
)
from tests.support.server import MODEL, REASONING_STYLES, MockServer, RawResponse, Reply

TOOLS = [ToolSpec("add", "Adds.", {"type": "object"})]


def create_content_deltas(*chunks):
    return [{"content": chunk} for chunk in chunks]


@pytest.mark.parametrize("model", [MODEL, "house-model"])
@pytest.mark.parametrize("style", REASONING_STYLES)
async def test_every_reasoning_style_gives_the_same_texts(style, model):
    with MockServer(Reply("\n\n4, not </think>\n", "Halve it.\n", style), models=[model]) as server:
        result = await ask_server(server)
    assert result.texts == ("Halve it.", "4, not </think>")
    assert result.final_event.finish_reason == "stop"
    assert result.get_events(TextReclassified) == [TextReclassified(True)] * (
        style == "closing_tag"
    )
    first = result.events[0]
    assert type(first) is (
        AnswerDelta if result.get_events(TextReclassified) and model != MODEL else ReasoningDelta
    )


async def test_unopened_end_tag_identifies_a_reasoning_model():
    replies = Reply("4", "Halve it.", "closing_tag"), Reply("Try 91", finish_reason="length")
    with MockServer(*replies, models=["house-model"]) as server:
        backend = RemoteBackend(server.url, None, Credentials())
        await run_request(backend)
        assert (await run_request(backend)).texts == ("Try 91", "")
        await backend.close()


@pytest.mark.parametrize("text", ["<think>a<b holds</think>Yes", "a<b holds</think>Yes"])
@pytest.mark.usefixtures("shorten_coalesce_interval")
async def test_tags_split_at_any_chunk_boundary(text):
    with MockServer() as server:
        for chunks in [text, *((text[:index], text[index:]) for index in range(len(text)))]:
            server.enqueue(Reply(deltas=create_content_deltas(*chunks)))
            assert (await ask_server(server)).texts == ("a<b holds", "Yes")


@pytest.mark.parametrize(
    ("deltas", "reasoning", "answer"),
    [
        (create_content_deltas("<think>\n\n</think>\n\nSeven."), "", "Seven."),
        ([{"reasoning": "\n\n"}, *create_content_deltas("\n\nSeven.")], "", "Seven."),
        ([{"reasoning": "Once", "reasoning_content": "Once", "content": "7"}], "Once", "7"),
        ([{"reasoning": "a </think> b"}, *create_content_deltas("7")], "a </think> b", "7"),
        ([{"content": "\n"}, {"reasoning": "a"}, {"content": " "}, {"reasoning": " b"},
          {"content": "7"}], "a b", "7"),
        ([{"content": "Six"}, {"reasoning": "late"}, {"content": " more"}], "late", "Six more"),
        ([b": keep-alive\r\n\r\n", b"event: ping\ndata: hi\n\n", *create_content_deltas("a\ud83d")],
         "", "a\ufffd"),
    ],
)  # fmt: skip
async def test_irregular_streams(deltas, reasoning, answer):
    with MockServer(Reply(deltas=deltas)) as server:
        result = await ask_server(server)
    assert result.texts == (reasoning, answer)
    assert bool(result.get_events(ReasoningDelta) and result.reasoning) == bool(reasoning)


@pytest.mark.parametrize(
    ("model", "finish_reason", "is_reasoning"),
    [(MODEL, "stop", False), (MODEL, "length", True), ("llama3", "length", False)],
)
async def test_untagged_text_is_the_answer_unless_r1_was_cut_off(
    model, finish_reason, is_reasoning
):
    with MockServer(Reply("Try 91", finish_reason=finish_reason), models=[model]) as server:
        result = await ask_server(server)
    assert result.texts == (("Try 91", "") if is_reasoning else ("", "Try 91"))


async def test_truncated_reasoning_remains_reasoning():
    truncated = Reply(reasoning="Try 91, which is 7 times", style="tags", finish_reason="length")
    with MockServer(truncated, models=["house-model"]) as server:
        result = await ask_server(server)
    assert result.texts == (truncated.reasoning, "")
    assert result.final_event.finish_reason == "length"
    assert "--max-tokens" in result.notices["length"]


async def test_provisional_text_is_emitted_before_the_end_tag():
    resume = threading.Event()
    with MockServer(Reply("12", "Six twos.", "closing_tag", resume=resume, pause_at=1)) as server:
        result = await collect_events(
            RemoteBackend(server.url, None, Credentials()).generate(create_request()),
            lambda _: resume.set(),
        )
    assert result.events[0] == ReasoningDelta("Six", is_provisional=True)
    assert result.texts == ("Six twos.", "12")


async def test_burst_is_flushed_when_the_server_pauses():
    resume, reasoning = threading.Event(), "hm " * 600 + "done"

    def resume_after_last_word(event):
        if getattr(event, "text", "").endswith("done"):
            resume.set()

    with MockServer(Reply("12", reasoning, resume=resume, pause_at=601)) as server:
        result = await collect_events(
            RemoteBackend(server.url, None, Credentials()).generate(create_request()),
            resume_after_last_word,
        )
    assert result.texts == (reasoning, "12")


async def test_content_is_not_provisional_after_a_reasoning_field():
    with MockServer(Reply("4", "Halve it."), Reply("Yes")) as server:
        backend = RemoteBackend(server.url, None, Credentials())
        await run_request(backend)
        assert (await run_request(backend)).events[0] == AnswerDelta("Yes")


@pytest.mark.parametrize("kind", ["vllm", "llamacpp"])
@pytest.mark.parametrize("opens_reasoning", [True, False])
async def test_rendered_prompt_determines_the_initial_state(kind, opens_reasoning):
    with MockServer(
        Reply("Yes"), models=["house"], kind=kind, opens_reasoning=opens_reasoning
    ) as server:
        result = await ask_server(server)
    assert result.events[0] == (
        ReasoningDelta("Yes", is_provisional=True) if opens_reasoning else AnswerDelta("Yes")
    )


@needs_r1
@pytest.mark.usefixtures("shorten_coalesce_interval")
async def test_recorded_replies_at_random_boundaries():
    random_source = random.Random(0)
    with MockServer() as server:
        for trace in read_traces():
            text, chunks = trace["output"], []
            while text:
                size = random_source.randint(1, 9 if "think>" in text[:300] else 290)
                chunks, text = [*chunks, text[:size]], text[size:]
            finish_reason = "stop" if trace["closed"] else "length"
            server.enqueue(
                Reply(deltas=create_content_deltas(*chunks), finish_reason=finish_reason)
            )
            result = await ask_server(server, loop_guard=False, max_tokens=10**6)
            assert result.texts == split_trace(trace), trace["source"]


async def test_non_streamed_response():
    choice = {"message": {"content": "4", "reasoning": "Halve it."}, "finish_reason": "stop"}
    with MockServer(RawResponse(200, body=json.dumps({"choices": [choice]}).encode())) as server:
        assert (await ask_server(server)).texts == ("Halve it.", "4")


@pytest.mark.parametrize(
    ("details", "cached", "reasoning"),
    [
        ({"prompt_tokens_details": None}, 0, 6),
        ({"prompt_tokens_details": {"cached_tokens": 8}}, 8, 6),
        ({"prompt_cache_hit_tokens": 7}, 7, 6),
        ({"completion_tokens_details": {"reasoning_tokens": 5}}, 0, 5),
    ],
)  # fmt: skip
async def test_reported_usage_is_used(details, cached, reasoning):
    reported_usage = {"prompt_tokens": 12, "completion_tokens": 9, **details}
    with MockServer(Reply("4", "Halve it.", usage=reported_usage)) as server:
        usage = (await ask_server(server)).final_event.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (12, 9)
    assert (usage.cached_tokens, usage.reasoning_tokens) == (cached, reasoning)
    assert usage.is_estimated == ("completion_tokens_details" not in details)
    assert usage.first_token_s > 0 < usage.tokens_per_s


async def test_chunks_are_counted_without_reported_usage():
    with MockServer(Reply("It is 4", "Halve it.")) as server:
        result = await ask_server(server)
    assert (
        result.final_event.usage.completion_tokens,
        result.final_event.usage.reasoning_tokens,
    ) == (5, 2)
    assert sum(event.tokens for event in result.get_events(ReasoningDelta | AnswerDelta)) == 5


async def test_tool_calls_precede_the_final_event():
    calls = [("add", '{"a": 20, "b": 3}'), ("add", "")]
    with MockServer(Reply(reasoning="Use it.", calls=calls)) as server:
        result = await ask_server(server, tools=TOOLS)
    assert result.events[-3:-1] == [ToolCall("call_0", *calls[0]), ToolCall("call_1", "add", "{}")]
    assert (result.final_event.finish_reason, result.notices) == ("stop", {})
    assert server.requests[0]["tools"][0]["function"]["name"] == "add"


async def test_calls_with_one_index_and_reused_ids_are_distinct():
    calls = [{"index": 0, "id": n, "function": {"name": "add", "arguments": {n: 1}}} for n in "ab"]
    history = [[*create_turn("Add."), {"role": "tool", "tool_call_id": "a", "content": "2"}]]
    with MockServer(Reply(deltas=[{"tool_calls": calls}])) as server:
        first, second = (await ask_server(server, history=history, tools=TOOLS)).get_events(
            ToolCall
        )
    assert (first.arguments, second.arguments, second.id) == ('{"a": 1}', '{"b": 1}', "b")
    assert first.id != "a"


async def test_no_call_is_emitted_with_tool_choice_none_or_when_cut_off():
    partial_call = [{"tool_calls": [{"index": 0, "function": {"name": "add", "arguments": '{"a'}}]}]
    with MockServer(
        Reply("5", calls=[("add", "{}")]), Reply(deltas=partial_call, finish_reason="length")
    ) as server:
        assert not (await ask_server(server, tools=TOOLS, tool_choice="none")).get_events(ToolCall)
        assert not (await ask_server(server, tools=TOOLS)).get_events(ToolCall)
    assert "tools" not in server.requests[0]


async def test_rejected_tools_are_reported():
    with MockServer(RawResponse(400, "this model does not support tools")) as server:
        error = (await ask_server(server, tools=TOOLS)).error
    assert "does not support tools" in error
    assert "leave out --tools" in error


def test_remote_backend_imports_no_inference_library():
    program = (
        "import asyncio, sys; from tests.support import replies, server\n"
        "assert 'httpx2' not in sys.modules\n"
        "with server.MockServer(server.Reply('4')) as mock:\n"
        "    assert asyncio.run(replies.ask_server(mock)).answer == '4'\n"
        "assert not {'mlx', 'mlx_lm', 'transformers', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "reasoning_delta",
    [
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Halve it."}]}]},
        {"content": [{"type": "thinking", "thinking": "Halve it."}]},
        {"content": [{"type": "reasoning", "summary": [{"text": "Halve it."}]}]},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Halve it."}]},
        {"reasoning_details": [{"data": "encrypted"}, {"summary": "Halve it."}]},
        {"reasoning": "Halve it.", "reasoning_details": [{"text": "Halve it."}]},
        {"reasoning_content": {"text": "Halve it."}},
        {"reasoning_text": "Halve it."},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Halve it."}]},
    ],
)
async def test_reasoning_fields_of_gateways(reasoning_delta):
    answer_delta = {"content": [{"type": "text", "text": "Four."}]}
    keepalives = b"data: : keepalive\n\ndata: null\n\ndata: keep-alive\n\n"
    with MockServer(Reply(deltas=[reasoning_delta, keepalives, answer_delta])) as server:
        result = await ask_server(server)
    assert (result.texts, result.error) == (("Halve it.", "Four."), None)


@pytest.mark.parametrize("model", [MODEL, "llama3"])
@pytest.mark.parametrize(
    "answer",
    [
        "Strip it:\n\n```python\nanswer = text.split('</think>')[-1]\n```\n\nThat is all.",
        "Strip it:\n\n```\n</think>\n```",
        "R1 ends its reasoning with `</think>`",
    ],
)
async def test_quoted_end_tag_is_part_of_the_answer(answer, model):
    with MockServer(Reply(answer), models=[model]) as server:
        assert (await ask_server(server)).texts == ("", answer)


@pytest.mark.parametrize("model", ["house-model", "gpt-oss-20b", MODEL])
@pytest.mark.parametrize(
    "text",
    [
        "<|channel>thought\nHalve it.\n<channel|>Four.",
        "<|channel|>analysis<|message|>Halve it.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Four.",
        "[THINK]Halve it.[/THINK]Four.",
        "<seed:think>Halve it.</seed:think>Four.",
    ],
)
async def test_inline_markers_of_each_family(text, model):
    replies = [Reply(deltas=create_content_deltas(*chunks)) for chunks in ([text], text)]
    with MockServer(*replies, models=[model]) as server:
        for _ in replies:
            assert (await ask_server(server)).texts == ("Halve it.", "Four.")


async def test_missing_reasoning_tokens_are_estimated_in_proportion():
    usage = {"prompt_tokens": 12, "completion_tokens": 20}
    with MockServer(Reply(" yes" * 10, " hm" * 30, usage=usage), Reply("4", usage=usage)) as server:
        estimated_usage, exact_usage = [
            (await ask_server(server)).final_event.usage for _ in range(2)
        ]
    assert (estimated_usage.reasoning_tokens, estimated_usage.is_estimated) == (15, True)
    assert (exact_usage.reasoning_tokens, exact_usage.is_estimated) == (0, False)
