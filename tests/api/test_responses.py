"""OpenAI's Responses API from the real engine, read by the `openai` package."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from tests.support.api import run_api
from tests.support.ask import format_r1_tool_call
from tests.support.replies import create_turn

TOOLS = [{"type": "function", "name": "add", "parameters": {"type": "object"}, "strict": False}]
CALL = {"type": "function_call", "call_id": "a", "name": "add", "arguments": "{}"}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


async def create_both_ways(api, input="Why?", **fields):
    """The whole response, after checking that the stream's events describe the same one."""
    responses, options = api.create_openai_client().responses, {"input": input, **fields}
    response = await responses.create(model="", **options)
    async with responses.stream(model="", **options) as stream:
        events = [event async for event in stream]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{response.status}")

    def summarize(items):
        ignored_keys = {"id", "call_id", "parsed_arguments"}
        dumps = [item.model_dump(exclude_none=True, warnings=False) for item in items]
        return [{k: v for k, v in dump.items() if k not in ignored_keys} for dump in dumps]

    done_items = [event.item for event in events if event.type == "response.output_item.done"]
    assert summarize(done_items) == summarize(events[-1].response.output)
    assert summarize(done_items) == summarize(response.output)
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == response.output_text
    return response


async def test_response_has_a_reasoning_item_and_a_message(api, engine_requests):
    response = await create_both_ways(api, instructions="Be brief.", store=True)
    reasoning, _ = response.output
    assert (reasoning.content[0].text, response.output_text) == ("MARKER-OWL", "Blue")
    assert engine_requests[0].messages[0] == {"role": "system", "content": "Be brief."}
    usage, counter = response.usage, api.create_openai_client().responses.input_tokens
    assert 0 < usage.output_tokens_details.reasoning_tokens < usage.output_tokens
    count = await counter.count(input="Why?", instructions="Be brief.")
    assert count.input_tokens == usage.input_tokens


async def test_reasoning_can_be_a_summary_or_be_disabled(api):
    reasoning, _ = (await create_both_ways(api, reasoning={"summary": "auto"})).output
    assert (reasoning.summary[0].text, reasoning.content) == ("MARKER-OWL", None)
    response = await create_both_ways(api, reasoning={"effort": "none"})
    assert [item.type for item in response.output] == ["message"]


async def test_cut_off_response_is_incomplete(endless_reply_model):
    async with run_api(endless_reply_model) as api:
        response = await create_both_ways(api, max_output_tokens=40)
    assert (response.status, response.output[-1].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


@pytest.mark.parametrize("reasoning", [{}, {"summary": "auto"}])
async def test_tool_round(tool_model, engine_requests, reasoning):
    async with run_api(tool_model) as api:
        response = await create_both_ways(api, tools=TOOLS, reasoning=reasoning)
        call = response.output[-1]
        assert (call.name, json.loads(call.arguments)) == ("add", {"a": 2})
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "4"}
        items = [*create_turn("Why?"), *response.output, result]
        response = await create_both_ways(api, items, tools=TOOLS)
        assert response.output_text == "Four."
        assert engine_requests[-1].messages[1]["reasoning_content"] == "Use it."
        await create_both_ways(api, [*items, *response.output, *create_turn("And?")], tools=TOOLS)
    messages = engine_requests[-1].messages
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert "Use it." not in str(messages)


async def test_reasoning_comes_back_as_encrypted_content_alone(tool_model, engine_requests):
    async with run_api(tool_model) as api:
        reasoning, call = (await create_both_ways(api, tools=TOOLS, store=False)).output
        item = {
            "type": "reasoning",
            "summary": [],
            "encrypted_content": reasoning.encrypted_content,
        }
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "4"}
        await create_both_ways(api, [*create_turn("Why?"), item, call, result], tools=TOOLS)
    assert engine_requests[-1].messages[1]["reasoning_content"] == "Use it."


@pytest.mark.parametrize("name", ["files__patch", "patch"])
async def test_custom_tool_in_a_namespace(create_tool_model, engine_requests, name):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    tool = {"type": "custom", "name": "patch", "format": grammar}
    tools = [{"type": "namespace", "name": "files", "description": "", "tools": [tool]}]
    items = [{"type": "additional_tools", "role": "developer", "tools": tools}, *create_turn("?")]
    async with run_api(create_tool_model(format_r1_tool_call(name, input='+ "a"\n'))) as api:
        call = (await create_both_ways(api, items)).output[-1]
        assert (call.namespace, call.name, call.input) == ("files", "patch", '+ "a"\n')
        result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done."}
        assert (await create_both_ways(api, [*items, call, result])).output_text == "Four."
    request = engine_requests[-1]
    function = request.messages[1]["tool_calls"][0]["function"]
    assert function == {"name": "files__patch", "arguments": json.dumps({"input": call.input})}
    assert "start: /.+/" in str(request.tools[0].parameters)


async def test_parse_helper_gets_structured_output(api):
    class Colour(pydantic.BaseModel):
        name: Literal["red", "green"]

    responses = api.create_openai_client().responses
    response = await responses.parse(model="", input="Why?", text_format=Colour)
    assert response.output_parsed.name in ("red", "green")


async def test_hosted_tools_images_and_stored_remarks_are_left_out(api, engine_requests):
    items = [
        *create_turn("Look."),
        {"type": "item_reference", "id": "rs_1"},
        {"type": "item_reference", "id": "msg_1"},
        CALL,
        {"type": "function_call_output", "call_id": "a", "output": [IMAGE]},
    ]
    response = await create_both_ways(api, items, tools=[*TOOLS, {"type": "web_search"}])
    content_notice, tool_notice = (notice["text"] for notice in response.notices)
    assert "item_reference, input_image" in content_notice and "web_search" in tool_notice
    assert "'input_image' was left out" in engine_requests[0].messages[-1]["content"]
    assert [tool.name for tool in engine_requests[0].tools] == ["add"]


async def test_what_needs_storage_or_a_hosted_tool_is_refused(api):
    reference = {"type": "item_reference", "id": "msg_1"}
    for fields, param, cause in (
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores nothing"),
        ({"conversation": "conv_1"}, "conversation", "stores nothing"),
        ({"input": [*create_turn("?"), reference, *create_turn("?")]}, "input[1]", "'store'"),
        ({"background": True}, "background", "not supported"),
        ({"tool_choice": {"type": "web_search_preview"}}, "tool_choice", "web_search_preview"),
        ({"input": [{"role": "user", "content": [IMAGE]}]}, "input[0].content", "Only text"),
        ({"input": [{"type": "function_call", "name": "a"}]}, "input[0].call_id", "missing"),
    ):
        with pytest.raises(openai.BadRequestError, match=cause) as error_info:
            await api.create_openai_client().responses.create(
                **{"input": "?"} | fields, stream=True
            )
        assert error_info.value.param == param


async def test_history_is_truncated_only_on_request(short_reply_model):
    items = [*create_turn("old " * 50, "reply " * 50) * 3, *create_turn("Why?")]
    async with run_api(short_reply_model, context=512) as api:
        with pytest.raises(openai.BadRequestError, match="context holds 512"):
            await create_both_ways(api, items)
        response = await create_both_ways(api, items, truncation="auto")
    assert response.output_text == "Blue" and response.notices
