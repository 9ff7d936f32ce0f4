"""Chat completions from the real engine, read by the `openai` package and by `--server`."""

import json

import pytest

from mlxchat.core.request import AssistantPrefix
from tests.support.api import get_message, run_api
from tests.support.ask import format_r1_tool_call
from tests.support.replies import ask_server, create_turn

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


async def test_completion_has_reasoning_in_both_fields(api, short_reply_model):
    client = api.create_openai_client()
    [model] = (await client.models.list()).data
    assert model.id == short_reply_model.name == (await client.models.retrieve(model.id)).id
    completion = await client.chat.completions.create(model=model.id, messages=create_turn("Why?"))
    [choice], usage = completion.choices, completion.usage
    assert (choice.message.content, choice.finish_reason) == ("Blue", "stop")
    assert choice.message.reasoning_content == choice.message.reasoning == "MARKER-OWL"
    assert 0 < usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens


@pytest.mark.parametrize("include_usage", [False, True])
async def test_stream_has_deltas_finish_reason_and_optional_usage(api, include_usage):
    async with api.stream_chat(stream_options={"include_usage": include_usage}) as response:
        *lines, last_line = [line async for line in response.aiter_lines() if line]
    assert last_line == "data: [DONE]"
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines]
    if include_usage:
        assert chunks[-1]["choices"] == [] and chunks.pop()["usage"]["completion_tokens"] > 0
    choices = [chunk["choices"][0] for chunk in chunks]
    texts = {
        key: "".join(choice["delta"].get(key, "") for choice in choices)
        for key in ("role", "reasoning", "reasoning_content", "content")
    }
    assert list(texts.values()) == ["assistant", "MARKER-OWL", "MARKER-OWL", "Blue"]
    assert [choice["finish_reason"] for choice in choices[-2:]] == [None, "stop"]


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "Blue", "reasoning_content": "Long reasoning."},
        {"content": "Blue", "reasoning": "Long reasoning."},
        {"content": "<think>\nLong reasoning.\n</think>\n\nBlue"},
        {"content": "Long reasoning.\n</think>\n\nBlue"},
        {"content": [{"type": "thinking", "text": "Long."}, {"type": "text", "text": "Blue"}]},
    ],
)
async def test_reasoning_that_is_sent_back_stays_out_of_the_prompt(api, fields):
    usages = [
        (await api.complete_chat([*create_turn("One?"), reply, *create_turn("Two?")]))["usage"]
        for reply in ({"role": "assistant", "content": "Blue"}, {"role": "assistant", **fields})
    ]
    assert usages[0]["prompt_tokens"] == usages[1]["prompt_tokens"]


async def test_history_is_prefetched_without_reasoning(api, daemon):
    user_text = "Which colour? " * 20
    await api.complete_chat(user_text)
    await daemon.wait_until_idle()
    usage = (await api.complete_chat([*create_turn(user_text, "Blue"), *create_turn("?")]))["usage"]
    uncached_tokens = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    assert uncached_tokens <= len(["?", "<assistant>", "<think>", "\n"])


async def test_choices_use_derived_seeds(random_reply_model):
    options = {"temperature": 1, "max_tokens": 12, "thinking_budget": 0}
    async with run_api(random_reply_model) as api:
        completion = await api.complete_chat(n=3, seed=7, **options)
        single = await api.complete_chat(seed=8, **options)
    answers = [choice["message"]["content"] for choice in completion["choices"]]
    assert [choice["index"] for choice in completion["choices"]] == [0, 1, 2]
    assert len(set(answers)) == 3 and answers[1] == get_message(single)["content"]
    assert completion["usage"]["prompt_tokens"] == single["usage"]["prompt_tokens"]
    assert completion["usage"]["completion_tokens"] == 3 * single["usage"]["completion_tokens"]


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
async def test_token_limit_has_two_names(endless_reply_model, name):
    async with run_api(endless_reply_model) as api:
        completion = await api.complete_chat(**{name: 40})
    assert completion["choices"][0]["finish_reason"] == "length"
    assert completion["usage"]["completion_tokens"] == 40


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking_budget": 0},
        {"thinking_token_budget": 0},
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "enabled", "budget_tokens": 0}},
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
async def test_reasoning_can_be_disabled(api, fields):
    message = get_message(await api.complete_chat(**fields))
    assert (message["reasoning"], message["content"]) == (None, "Blue")


async def test_stop_string_ends_the_answer_but_not_the_reasoning(api):
    message = get_message(await api.complete_chat(stop=["OWL", "ue"]))
    assert (message["reasoning"], message["content"]) == ("MARKER-OWL", "Bl")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": "One, two"}, (None, " and so on.")),
        ({"content": "<think>Hm</think>One, two"}, (None, " and so on.")),
        ({"content": "", "reasoning_content": "One, two"}, (" and so on.", "Blue")),
        ({"content": "<think>One, two"}, (" and so on.", "Blue")),
        ({"content": "<think>One, two</think>"}, (None, "Blue")),
    ],
)
async def test_last_message_is_continued(api, message, expected):
    messages = [*create_turn("Count."), {"role": "assistant", **message}]
    reply = get_message(await api.complete_chat(messages, continue_final_message=True))
    assert (reply["reasoning"], reply["content"]) == expected


async def test_tool_round(tool_model):
    messages = create_turn("Add.")
    async with run_api(tool_model) as api:
        options = {"model": "model", "messages": messages, "tools": TOOLS}
        completions = api.create_openai_client().chat.completions
        [choice] = (await completions.create(**options, tool_choice="none")).choices
        assert not choice.message.tool_calls
        [choice] = (await completions.create(**options)).choices
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "add")
        assert json.loads(call.function.arguments) == {"a": 2}
        chunks = [chunk async for chunk in await completions.create(**options, stream=True)]
        [streamed_call] = [c for chunk in chunks for c in chunk.choices[0].delta.tool_calls or ()]
        assert (streamed_call.index, streamed_call.function.name) == (0, "add")
        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "4"}]
        assert (await completions.create(**options)).choices[0].message.content == "Four."


def create_strict_tool(name, argument_schema):
    parameters = {"type": "object", "properties": {"a": argument_schema}, "required": ["a"]}
    parameters["additionalProperties"] = False
    function = {"name": name, "parameters": parameters, "strict": True}
    return {"type": "function", "function": function}


def get_calls(completion):
    functions = [call["function"] for call in get_message(completion).get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


async def test_strict_tool_never_gets_invalid_arguments(tool_model):
    async with run_api(tool_model) as api:
        valid = await api.complete_chat(tools=[create_strict_tool("add", {"type": "integer"})])
        tools = [create_strict_tool("sum", {"const": "x"})]
        corrected = await api.complete_chat(tools=tools)
        valid_tokens = valid["usage"]["completion_tokens"]
        cut_off = await api.complete_chat(tools=tools, max_tokens=valid_tokens + 8)
        refusal = await api.post_chat(tools=[create_strict_tool("add", {"type": "objekt"})])
    assert get_calls(valid) == [("add", {"a": 2})] and "notices" not in valid["choices"][0]
    assert get_calls(corrected) == [("sum", {"a": "x"})]
    assert [n["kind"] for n in corrected["choices"][0]["notices"]] == ["tool_call_corrected"]
    assert (get_calls(cut_off), cut_off["choices"][0]["finish_reason"]) == ([], "length")
    assert cut_off["usage"]["completion_tokens"] == valid_tokens + 8
    assert refusal.json()["error"]["param"] == "tools[0].function.parameters"


async def test_forced_tool_call_follows_the_reasoning_and_replaces_the_answer(api):
    tool = create_strict_tool("add", {"const": 1})
    completion = await api.complete_chat(tools=[tool], tool_choice="required")
    message = get_message(completion)
    assert (message["reasoning"], message["content"]) == ("MARKER-OWL", None)
    assert get_calls(completion) == [("add", {"a": 1})]


async def test_remote_backend_closes_and_continues_replies(api):
    result = await ask_server(api)
    assert (result.texts, result.notices) == (("MARKER-OWL", "Blue"), {})
    assert not result.final_event.usage.is_estimated
    assert (await ask_server(api, think_budget=0)).texts == ("", "Blue")
    prefix = AssistantPrefix("Hm", "One, two")
    assert (await ask_server(api, prefix=prefix)).texts == ("", " and so on.")
    assert (await ask_server(api, prefix=AssistantPrefix("One, two"))).answer == "Blue"


async def test_answers_fit_the_schema_and_a_cut_off_one_is_marked(random_reply_model):
    schema = {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 3, "maxItems": 3}
    options = {
        "model": random_reply_model.name,
        "messages": create_turn("Choose."),
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
        "extra_body": {"thinking_budget": 4},
        "seed": 0,
    }
    async with run_api(random_reply_model) as api:
        completions = api.create_openai_client().chat.completions
        choices = (await completions.create(**options, n=3)).choices
        [cut_off_choice] = (await completions.create(**options, max_tokens=12)).choices
    for choice in choices:
        assert choice.finish_reason == "stop" and choice.message.reasoning
        assert len(items := json.loads(choice.message.content)) == 3 and set(items) <= {"a", "b"}
    assert cut_off_choice.finish_reason == "length"


async def test_custom_tool_takes_free_text(create_tool_model, engine_requests):
    messages, tools = create_turn("Run."), [{"type": "custom", "custom": {"name": "run"}}]
    async with run_api(create_tool_model(format_r1_tool_call("run", input="a\n"))) as api:
        create = api.create_openai_client().chat.completions.create
        message = (await create(model="model", messages=messages, tools=tools)).choices[0].message
        [call] = message.tool_calls
        assert (call.type, call.custom.name, call.custom.input) == ("custom", "run", "a\n")
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "4"}]
        await create(model="model", messages=messages, tools=tools)
    [call] = engine_requests[-1].messages[1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"input": "a\n"}


async def test_allowed_tools_narrow_the_offer(api, engine_requests):
    tools = [*TOOLS, create_strict_tool("sum", {})]
    allowed_tools = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "sum"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed_tools}
    await api.complete_chat(tools=tools, tool_choice=choice)
    assert [tool.name for tool in engine_requests[0].tools] == ["sum"]


async def test_image_from_a_tool_becomes_a_note_for_model_and_client(api, engine_requests):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "a", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    messages = [
        *create_turn("Look."),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": [image]},
        {"role": "user", "content": [image]},
    ]
    [notice] = (await api.complete_chat(messages))["choices"][0]["notices"]
    assert notice["kind"] == "content_omitted" and "image_url" in notice["text"]
    for message in engine_requests[0].messages[2:]:
        assert "'image_url' was left out" in message["content"]


async def test_penalties_reach_the_sampler(api, engine_requests):
    await api.complete_chat(presence_penalty=0.5, frequency_penalty=-0.1, repeat_penalty=1.1)
    sampling = engine_requests[0].sampling
    penalties = sampling.presence_penalty, sampling.frequency_penalty, sampling.repetition_penalty
    assert penalties == (0.5, -0.1, 1.1)
