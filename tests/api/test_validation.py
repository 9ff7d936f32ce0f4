"""Requests that the API rejects, in OpenAI's error shape."""

import pytest

from mlxchat.api import endpoint
from mlxchat.models.download import download_model
from tests.support.api import create_body, run_api
from tests.support.hub import MockHub
from tests.support.replies import ask_server, create_turn

IMAGE_MESSAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}
INVALID_FIELDS = [
    ({"top_logprobs": 21}, "top_logprobs"),
    ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
    ({"logit_bias": {"1": 5}}, "logit_bias"),
    ({"typical_p": 0.9}, "typical_p"),
    ({"chat_template_kwargs": {"mode": 1}}, "chat_template_kwargs"),
    ({"temperature": -1}, "temperature"),
    ({"temperature": "hot"}, "temperature"),
    ({"n": 1000}, "n"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"messages": []}, "messages"),
    ({"messages": None}, "messages"),
    ({"messages": [{"role": "wizard", "content": "Hi"}]}, "messages[0].role"),
    ({"messages": [IMAGE_MESSAGE]}, "messages[0].content"),
    ({"messages": [{"role": "tool", "content": "4"}]}, "messages[0].tool_call_id"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tool_choice": {"type": "function", "function": {"name": "add"}}}, "tool_choice"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    ({"add_generation_prompt": False}, "add_generation_prompt"),
]


def get_error(response, status_code):
    assert response.status_code == status_code, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


async def test_invalid_or_unsupported_field_is_named(api):
    for fields, param in INVALID_FIELDS:
        response = await api.http.post("/chat/completions", json=create_body("Why?") | fields)
        error = get_error(response, 400)
        assert error["param"] == param and param in error["message"]


async def test_fields_without_effect_are_accepted(api):
    fields = {"frequency_penalty": 0, "logprobs": False, "user": "me", "stop": None, "seed": -1}
    assert (await api.post_chat(**fields, tools=[], top_k=-1)).status_code == 200


async def test_what_real_clients_send_gets_an_answer(api):
    refusal = {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    for fields in (
        {"prompt_cache_options": {"ttl": "30m"}, "store": True, "verbosity": "low"},
        {"chat_template_kwargs": {"preserve_thinking": True}, "preserve_thinking": True},
        {"messages": [{"role": "system", "content": "Name a colour."}]},
        {"messages": [{"role": "assistant", "content": "Hello."}]},
        {"messages": [*create_turn("Why?"), refusal, *create_turn("Why not?")]},
    ):
        [choice] = (await api.post_json("/chat/completions", **create_body("?") | fields))[
            "choices"
        ]
        assert choice["message"]["content"] == "Blue" and "notices" not in choice


async def test_unknown_field_is_reported_in_a_notice(api):
    [notice] = (await api.complete_chat(temprature=0))["choices"][0]["notices"]
    assert notice == {"kind": "fields_ignored", "text": "Unknown fields were ignored: temprature."}


async def test_alias_maps_a_vendor_model_name(short_reply_model):
    async with run_api(short_reply_model, model_alias=("claude-*", "gpt-*=absent")) as api:
        completion = await api.complete_chat(model="Claude-Sonnet")
        assert completion["model"] == short_reply_model.name
        assert "'absent'" in get_error(await api.post_chat(model="gpt-5"), 404)["message"]
        assert "--model-alias" in get_error(await api.post_chat(model="o3"), 404)["message"]


async def test_body_that_is_not_a_json_object_is_rejected(api):
    for body in (b"", b"[1]", b"{", b'{"a": "\xff"}', b'{"a": "\\ud800"}', b'{"a":' + b"[" * 10**5):
        get_error(await api.http.post("/chat/completions", content=body), 400)


async def test_body_over_the_limit_is_rejected(api, monkeypatch):
    async def stream_body():
        yield b" " * 2000

    monkeypatch.setattr(endpoint, "MAX_BODY_BYTES", 1000)
    for content in (b" " * 2000, stream_body()):
        get_error(await api.http.post("/chat/completions", content=content), 413)


async def test_unknown_route_has_the_error_shape(api):
    assert "/v1/chat/completions" in get_error(await api.http.get("/embeddings"), 404)["message"]
    get_error(await api.http.get("/chat/completions"), 405)


@pytest.mark.parametrize("stream", [False, True])
async def test_long_prompt_is_rejected_and_never_truncated(short_reply_model, stream):
    messages = [*create_turn("old " * 50, "reply " * 50) * 3, *create_turn("Why?")]
    async with run_api(short_reply_model, context=512) as api:
        error = get_error(await api.post_chat(messages, stream=stream), 400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")


async def test_request_names_only_models_on_disk(api, endless_reply_model, monkeypatch):
    monkeypatch.chdir(endless_reply_model.parent)
    with MockHub({"a/remote": endless_reply_model}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        for name in (str(endless_reply_model), endless_reply_model.name, "a/remote", "7b", ".."):
            assert get_error(await api.post_chat(model=name), 404)["code"] == "model_not_found"
    assert not hub.requests


async def test_downloaded_model_is_listed_after_the_default(api, endless_reply_model, monkeypatch):
    with MockHub({"a/endless": endless_reply_model}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        await download_model("a/endless", lambda progress: None)
    completion = await api.complete_chat(model="a/endless", max_tokens=40)
    assert "recount" in completion["choices"][0]["message"]["content"]
    models = (await api.http.get("/models")).json()["data"]
    assert [model["id"] for model in models][1:] == ["a/endless"]
    assert (await ask_server(api)).answer == "Blue"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "objekt"}, "objekt"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"type": "integer", "maximum": 10**40}, f"64 bits: {10**40}"),
        ({"enum": [-(10**20)]}, "64 bits"),
        ({"type": "string", "pattern": "(?=a)"}, "look-around"),
    ],
)
async def test_schema_that_cannot_be_enforced_is_rejected(api, schema, cause):
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    error = get_error(await api.post_chat(response_format=response_format, stream=True), 400)
    assert "Schema" in error["message"] and cause in error["message"]


async def test_deeply_nested_tool_parameters_are_rejected(api):
    parameters = '{"not":' * 450 + "{}" + "}" * 450
    tool = f'{{"type": "function", "function": {{"name": "a", "parameters": {parameters}}}}}'
    body = f'{{"messages": [{{"role": "user", "content": "Hi"}}], "tools": [{tool}]}}'
    error = get_error(await api.http.post("/chat/completions", content=body), 400)
    assert error["param"] == "tools" and "100 levels" in error["message"]
    call = {"id": "a", "function": {"name": "a", "arguments": parameters}}
    messages = [*create_turn("Hi"), {"role": "assistant", "tool_calls": [call]}]
    assert get_error(await api.post_chat(messages), 400)["param"] == "messages[1].tool_calls[0]"
