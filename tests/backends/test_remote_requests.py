"""Model selection, and the request body that a server receives."""

from dataclasses import replace

import pytest

from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.backends.remote.credentials import Credentials
from mlxchat.backends.remote.errors import MultipleModelsError
from mlxchat.core.chat import Message, Reasoning, Text, ToolCall, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.core.request import ToolSpec
from mlxchat.generation.truncation import GAP_MESSAGE
from mlxchat.protocol.openai import convert_messages
from tests.support.replies import (
    ask_server,
    collect_events,
    create_request,
    create_turn,
    open_backend,
    run_request,
)
from tests.support.server import MODEL, MockServer, RawResponse, Reply

LONG_CHAT = [create_turn(f"question {n} " * 10, f"answer {n} " * 10) for n in range(30)]
CONTEXT_ERROR = RawResponse(
    400, "This model's maximum context length is 1024 tokens. You asked for 1500."
)


async def load_model(server, model=None):
    return await RemoteBackend(server.url, model, Credentials()).load(lambda _: None)


@pytest.mark.parametrize("kind", ["vllm", "llamacpp"])
async def test_only_listed_model_is_selected_with_its_context(kind):
    with MockServer(kind=kind, context=4096) as server:
        info = await load_model(server)
    assert (info.name, info.context) == (MODEL, 4096)


@pytest.mark.parametrize(("models", "expected_text"), [(["a", "b"], "a, b"), ([], "no model")])
async def test_ambiguous_model_list_is_reported(models, expected_text):
    with (
        MockServer(models=models) as server,
        pytest.raises(UserError, match=f"{expected_text}.*--model"),
    ):
        await load_model(server)


@pytest.mark.parametrize(
    "listing", [RawResponse(404), RawResponse(200, body=b"<html>"), ["a", "b"]]
)
async def test_named_model_requires_no_model_list(listing):
    with MockServer(Reply("4"), models=listing) as server:
        assert (await ask_server(server, model="mine")).answer == "4"
    assert server.requests[0]["model"] == "mine"


async def test_unknown_model_error_lists_served_models():
    with MockServer(RawResponse(404, "no such model"), models=["a", "b"]) as server:
        assert "It lists: a, b." in (await ask_server(server, model="c")).error


async def test_request_has_settings_and_answers_but_no_reasoning():
    path = [
        Message("user", None, [Text("Colour?")]),
        Message("assistant", None, [Reasoning("MARKER-OWL"), Text("Blue")]),
    ]
    with MockServer(Reply("4")) as server:
        await ask_server(
            server, history=[convert_messages(path)], system="Be brief.", temp=0.2, seed=0
        )
    assert server.requests[0] == {
        "model": MODEL,
        "messages": [
            {"role": "system", "content": "Be brief."},
            *create_turn("Colour?", "Blue"),
            *create_turn("Why?"),
        ],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0.2,
        "top_p": 0.95,
        "seed": 0,
        "max_tokens": 32768,
    }


@pytest.mark.parametrize(("limit", "expected"), [(32768, None), (4090, None), (100, 100)])
async def test_max_tokens_is_sent_only_if_it_fits_the_context(limit, expected):
    with MockServer(Reply("4"), context=4096) as server:
        await ask_server(server, max_tokens=limit)
    assert server.requests[0].get("max_tokens") == expected


@pytest.mark.parametrize(
    ("rejection", "key"),
    [
        (RawResponse(400, "Invalid max_tokens value, the valid range is [1, 8192]"), "max_tokens"),
        (RawResponse(422, "Unknown field: stream_options"), "stream_options"),
        (CONTEXT_ERROR, "max_tokens"),
    ],
)
async def test_rejected_optional_parameter_is_omitted(rejection, key):
    with MockServer(rejection, Reply("4")) as server:
        assert (await ask_server(server)).answer == "4"
    assert [key in body for body in server.requests] == [True, False]


async def test_more_turns_are_dropped_after_a_context_error():
    with MockServer(CONTEXT_ERROR, Reply("4"), context=1024) as server:
        result = await ask_server(server, history=LONG_CHAT)
    first, second = (body["messages"] for body in server.requests)
    assert 60 > len(first) > len(second)
    assert second[0]["content"].startswith(GAP_MESSAGE["content"])
    assert second[-3:] == [*LONG_CHAT[-1], *create_turn("Why?")]
    assert result.notices["turns_dropped"].startswith(f"{30 - len(second) // 2} earlier turns")


async def test_retries_end_when_only_the_gap_and_the_newest_turn_are_left():
    with MockServer(*[CONTEXT_ERROR] * 30, context=1024) as server:
        assert "too long for the server" in (await ask_server(server, history=LONG_CHAT)).error
    assert server.requests[-1]["messages"] == create_turn(f"{GAP_MESSAGE['content']}\n\nWhy?")


async def test_context_length_is_parsed_from_an_error():
    with MockServer(CONTEXT_ERROR, CONTEXT_ERROR, Reply("4")) as server:
        assert (
            "1,024 tokens" in (await ask_server(server, history=LONG_CHAT)).notices["turns_dropped"]
        )


async def test_message_is_rejected_locally_only_above_its_lower_bound():
    with MockServer(Reply("4"), CONTEXT_ERROR, context=512) as server:
        assert (
            "900 tokens and the context holds 512"
            in (await ask_server(server, "word " * 900)).error
        )
        assert not server.requests
        borderline_message = "internationalization " * 300
        assert (await ask_server(server, borderline_message, history=LONG_CHAT)).answer == "4"
        assert server.requests[0]["messages"] == create_turn(
            f"{GAP_MESSAGE['content']}\n\n{borderline_message}"
        )
        assert "You asked for 1500" in (await ask_server(server, borderline_message)).error


@pytest.mark.parametrize("text", ["word " * 3000, "明天下雨吗" * 2000])
@pytest.mark.parametrize(("reported_tokens", "is_truncated"), [(2048, True), (3010, False)])
async def test_server_side_truncation_is_reported(text, reported_tokens, is_truncated):
    with MockServer(Reply("4", usage={"prompt_tokens": reported_tokens})) as server:
        assert ("prompt_cut" in (await ask_server(server, text)).notices) == is_truncated


async def test_served_models_are_exposed_for_a_picker():
    with MockServer(models=["a", "b", "c"]) as server:
        with pytest.raises(MultipleModelsError) as error:
            await load_model(server)
        info = await load_model(server, "b")
    assert error.value.model_names == info.served_models == ("a", "b", "c")


def create_tool_round(name):
    parts = [Reasoning(f"why-{name}"), ToolCall(name, "add", "{}"), ToolResult(name, "2")]
    return [Message("user", None, [Text("Add.")]), Message("assistant", None, parts)]


async def send_tool_rounds(backend):
    """Request the answer after a tool round, in a chat whose first turn had one too."""
    messages = convert_messages([*create_tool_round("past"), *create_tool_round("current")])
    request = create_request(tools=[ToolSpec("add", "Adds.", {"type": "object"})])
    return await collect_events(backend.generate(replace(request, messages=messages)))


def list_sent_reasoning(server, key="reasoning_content"):
    return [[m[key] for m in body["messages"] if key in m] for body in server.requests]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("The reasoning_content in the thinking mode must be passed back to the API.",
         ["why-past", "why-current"]),
        ("property 'reasoning_content' is unsupported", []),
    ],
)  # fmt: skip
async def test_reasoning_of_tool_rounds_is_sent_as_the_server_requires(message, expected):
    with MockServer(RawResponse(400, message), Reply("2"), Reply("2")) as server:
        async with open_backend(server.url) as backend:
            assert [(await send_tool_rounds(backend)).answer for _ in range(2)] == ["2", "2"]
    assert list_sent_reasoning(server) == [["why-current"], expected, expected]


async def test_reasoning_is_sent_back_in_the_field_that_the_server_uses():
    with MockServer(Reply("4", "Hm.", "reasoning"), Reply("2")) as server:
        async with open_backend(server.url) as backend:
            await run_request(backend)
            await send_tool_rounds(backend)
    assert list_sent_reasoning(server, "reasoning") == [[], ["why-current"]]


async def test_stop_string_is_sent_and_enforced():
    with MockServer(Reply("One END two", "No END here."), Reply("One END two")) as server:
        results = [await ask_server(server, model=name, stop=("END",)) for name in (MODEL, "other")]
    assert [result.texts for result in results] == [("No END here.", "One "), ("", "One ")]
    assert [result.final_event.finish_reason for result in results] == ["stop", "stop"]
    assert server.requests[0]["stop"] == ["END"]


@pytest.mark.parametrize("style", ["reasoning", "closing_tag"])
@pytest.mark.parametrize(("kind", "expected"), [("vllm", "Write more"), ("plain", "Write\n\nmore")])
async def test_stop_string_that_a_server_matches_in_reasoning_ends_nothing(style, kind, expected):
    replies = Reply(reasoning="Write", style=style), Reply(" more</think>\n\nOne END two")
    with MockServer(*replies, kind=kind) as server:
        if (kind, style) == ("plain", "reasoning"):
            server.replies[1] = Reply("One END two", "more")
        result = await ask_server(server, stop=("END",))
    assert result.texts == (expected, "One ")
    assert ["stop" in body for body in server.requests] == [True, False]


async def test_stop_string_does_not_apply_under_a_schema():
    with MockServer(Reply('"END"', "Hm.")) as server:
        assert (await ask_server(server, stop=("END",), schema={})).answer == '"END"'
    assert "stop" not in server.requests[0]


@pytest.mark.parametrize(
    ("kind", "field"), [("vllm", "repetition_penalty"), ("llamacpp", "repeat_penalty")]
)
async def test_penalties_are_sent_under_the_names_of_the_server(kind, field):
    penalties = {"presence_penalty": 1.5, "frequency_penalty": 0.2}
    with MockServer(Reply("4"), kind=kind) as server:
        await ask_server(server, repetition_penalty=1.1, **penalties)
    sent = {key: value for key, value in server.requests[0].items() if "penalty" in key}
    assert sent == penalties | {field: 1.1}


async def test_only_given_sampling_values_are_sent():
    options = {"top_k": 20, "min_p": 0.05, "reasoning_effort": "low"}
    with MockServer(Reply("4"), Reply("4"), models=["qwen3"]) as server:
        await ask_server(server)
        await ask_server(server, **options)
    default_body, body = server.requests
    assert set(default_body) == {"model", "messages", "stream", "stream_options", "max_tokens"}
    assert body == default_body | options
