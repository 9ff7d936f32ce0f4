"""Anthropic's Messages API from the real engine, read by the `anthropic` package."""

import json
import re
from typing import Literal

import anthropic
import pydantic
import pytest

from tests.support.api import run_api
from tests.support.ask import format_r1_tool_call
from tests.support.replies import create_turn

TOOLS = [{"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
TOOL_USE = {"type": "tool_use", "id": "a", "name": "add", "input": {}}


def create_options(messages="Why?", **fields):
    messages = create_turn(messages) if isinstance(messages, str) else messages
    return {"model": "", "max_tokens": 1000, "messages": messages} | fields


async def create_both_ways(api, messages="Why?", **fields):
    """The whole message, after checking that the stream's helper assembles the same one."""
    client, options = api.create_anthropic_client(), create_options(messages, **fields)
    message = await client.messages.create(**options)
    async with client.messages.stream(**options) as stream:
        streamed = await stream.get_final_message()

    def summarize(message):
        blocks = [block.model_dump(exclude={"id"}, exclude_none=True) for block in message.content]
        usage = message.usage
        input_tokens = usage.input_tokens + usage.cache_read_input_tokens
        return blocks, message.stop_reason, message.stop_sequence, input_tokens, usage.output_tokens

    assert summarize(streamed) == summarize(message)
    return message


async def test_message_has_a_thinking_block_and_text(api):
    message = await create_both_ways(api)
    thinking, text = message.content
    assert (thinking.thinking, text.text, message.stop_reason) == ("MARKER-OWL", "Blue", "end_turn")
    assert thinking.signature
    assert 0 < message.usage.output_tokens_details.thinking_tokens < message.usage.output_tokens


async def test_stream_events_are_in_order_and_count_the_prompt(api):
    client = api.create_anthropic_client()
    options = create_options(system="Be brief.", tools=TOOLS)
    events = [event async for event in await client.messages.create(**options, stream=True)]
    block = "content_block_start (content_block_delta )+content_block_stop "
    pattern = f"message_start ({block}){{2}}message_delta message_stop"
    assert re.fullmatch(pattern, " ".join(event.type for event in events))
    del options["max_tokens"]
    count = await client.messages.count_tokens(**options)
    assert count.input_tokens == events[0].message.usage.input_tokens > len(json.dumps(TOOLS))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"thinking": {"type": "disabled"}}, (["Blue"], "end_turn", None)),
        ({"stop_sequences": ["OWL", "ue"]}, (["MARKER-OWL", "Bl"], "stop_sequence", "ue")),
        (
            {"messages": [*create_turn("Count."), {"role": "assistant", "content": "One, two"}]},
            ([" and so on."], "end_turn", None),
        ),
    ],
)
async def test_thinking_switch_stop_sequence_and_prefill(api, fields, expected):
    message = await create_both_ways(api, **fields)
    texts = [getattr(block, block.type) for block in message.content]
    assert (texts, message.stop_reason, message.stop_sequence) == expected


async def test_token_limit_and_thinking_budget(endless_reply_model):
    async with run_api(endless_reply_model) as api:
        thinking = {"type": "enabled", "budget_tokens": 2}
        message = await create_both_ways(api, max_tokens=40, thinking=thinking)
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 40)
    assert message.usage.output_tokens_details.thinking_tokens == 2


async def test_tool_round(tool_model, engine_requests):
    async with run_api(tool_model) as api:
        message = await create_both_ways(api, tools=TOOLS)
        use = message.content[-1]
        assert (message.stop_reason, use.name, use.input) == ("tool_use", "add", {"a": 2})
        result = {"type": "tool_result", "tool_use_id": use.id, "content": "4"}
        messages = [
            *create_turn("Why?"),
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": [result]},
        ]
        assert (await create_both_ways(api, messages, tools=TOOLS)).content[-1].text == "Four."
    _, call_message, result_message = engine_requests[-1].messages
    assert call_message["reasoning_content"] == "Use it."
    assert result_message == {"role": "tool", "tool_call_id": use.id, "content": "4"}


async def test_tool_runner_helper_completes_a_round(tool_model):
    arguments = []

    @anthropic.beta_async_tool
    async def add(a: int) -> str:
        """Doubles a number."""
        arguments.append(a)
        return str(2 * a)

    async with run_api(tool_model) as api:
        messages = api.create_anthropic_client().beta.messages
        message = await messages.tool_runner(**create_options(tools=[add])).until_done()
    assert (arguments, message.content[-1].text) == ([2], "Four.")


async def test_wide_integer_argument_is_unchanged(create_tool_model):
    async with run_api(create_tool_model(format_r1_tool_call("add", a=10**25 + 1))) as api:
        message = await api.post_json("/messages", **create_options(tools=TOOLS))
    assert message["content"][-1]["input"] == {"a": 10**25 + 1}


async def test_forced_tool_and_structured_output(api):
    class Colour(pydantic.BaseModel):
        name: Literal["red", "green"]

    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    tool = {"name": "sum", "input_schema": schema | {"additionalProperties": False}, "strict": True}
    choice = {"type": "tool", "name": "sum"}
    messages = api.create_anthropic_client().messages
    message = await messages.create(**create_options(tools=[*TOOLS, tool], tool_choice=choice))
    assert (message.content[-1].name, message.content[-1].input) == ("sum", {"a": 1})
    message = await messages.parse(**create_options(), output_format=Colour)
    assert message.parsed_output.name in ("red", "green")


def create_agent_request(step_count):
    """The fields and blocks that Claude Code sends."""
    result = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE], "is_error": True}
    step = [
        {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, TOOL_USE]},
        {"role": "user", "content": [result]},
        {"role": "system", "content": "Few tokens are left."},
    ]
    return create_options(
        [*create_turn("Look."), *step * step_count],
        system=[
            {"type": "text", "text": f"x-anthropic-billing-header: cch={step_count};"},
            {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
        ],
        tools=[*TOOLS, {"type": "web_search_20250305", "name": "web_search"}],
        thinking={"type": "adaptive"},
        metadata={"user_id": "me"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    )


async def test_agent_prompt_only_grows_and_omissions_are_reported(api, engine_requests):
    for step_count in (1, 2):
        message = await api.post_json("/messages?beta=true", **create_agent_request(step_count))
    kinds = [notice["kind"] for notice in message["notices"]]
    assert kinds == ["content_omitted", "tools_omitted"]
    first, second = (request.messages for request in engine_requests)
    assert second[: len(first)] == first and first[0] == {"role": "system", "content": "Be brief."}
    assert re.fullmatch(r"Error:\n.*'image' was left out.*\n\nFew tokens.*", first[-1]["content"])
    assert [tool.name for tool in engine_requests[0].tools] == ["add"]


async def test_earlier_thinking_stays_out_and_a_text_document_is_read(api, engine_requests):
    thinking = {"type": "thinking", "thinking": "Long.", "signature": ""}
    document = {"type": "document", "title": "a.txt", "source": {"type": "text", "data": "Body."}}
    messages = [
        *create_turn("One?"),
        {"role": "assistant", "content": [thinking, {"type": "text", "text": "Blue"}]},
        {"role": "user", "content": [document]},
    ]
    await api.post_json("/messages", **create_options(messages))
    assert engine_requests[0].messages[1:] == [
        {"role": "assistant", "content": "Blue"},
        {"role": "user", "content": "a.txt\nBody."},
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_errors_have_their_own_shape_and_status(short_reply_model, stream):
    cases = [
        ({"model": "claude-opus"}, 404, "not_found_error", "--model-alias"),
        (
            {"messages": [{"role": "user", "content": [IMAGE]}]},
            400,
            "invalid_request_error",
            "image",
        ),
        ({"tool_choice": {"type": "any"}}, 400, "invalid_request_error", "tool_choice"),
        (
            {"system": "a" * 2000},
            400,
            "invalid_request_error",
            r"too long: 20\d\d tokens > 384 max",
        ),
        (
            {"system": "a" * 8 * 10**6},
            400,
            "invalid_request_error",
            r"long: \d{7} tokens > 384 max",
        ),
    ]
    async with run_api(short_reply_model, context=512) as api:
        for fields, status_code, error_type, pattern in cases:
            with pytest.raises(anthropic.APIStatusError, match=pattern) as error_info:
                await api.create_anthropic_client().messages.create(
                    **create_options(**fields), stream=stream
                )
            error = error_info.value
            assert (error.status_code, error.body["error"]["type"]) == (status_code, error_type)


async def test_models_are_listed(api, short_reply_model):
    models = [model async for model in api.create_anthropic_client().models.list()]
    assert [model.id for model in models] == [short_reply_model.name]
