"""A scripted model writes a call in its family's syntax, and a client reads it from the API."""

import json

import pytest

from tests.support.api import get_message, run_api
from tests.support.families import FAMILIES, expand_layers
from tests.support.models import create_family_model

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
NESTED_CALL = "<tool_call>\n<function=f>\n<parameter=v>\n1\n</parameter>\n</function>\n</tool_call>"
XML_ARGUMENTS = [  # the schema, the text and the expected value
    (STRING, "a </parameter> b </tool_call> c", "a </parameter> b </tool_call> c"),
    (STRING, f"Like:\n{NESTED_CALL}\n{NESTED_CALL}", f"Like:\n{NESTED_CALL}\n{NESTED_CALL}"),
    (INTEGER, "1234567890123456789", 1234567890123456789),
    ({"type": "boolean"}, "1", True),
    ({"type": ["string", "null"]}, "3.10", "3.10"),
    ({"anyOf": [STRING, NULL]}, "3.10", "3.10"),
    ({"anyOf": [INTEGER, NULL]}, "5", 5),
    ({"anyOf": [{"type": "boolean"}, NULL]}, "false", False),
    ({"anyOf": [{"type": "object"}, NULL]}, "None", None),
    (STRING, "null", "null"),
    (INTEGER, "2026-01-15", "2026-01-15"),
]
PROSE = "Qwen writes `<tool_call>` first and `</tool_call>` last. That is all."


def format_xml_call(**texts):
    parameters = (f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
    return f"<tool_call>\n<function=fs.read>\n{''.join(parameters)}</function>\n</tool_call>"


@pytest.fixture
def get_choice(tmp_path):
    async def get(name, properties, reasoning, answer):
        function = {"name": "fs.read", "parameters": {"type": "object", "properties": properties}}
        model = create_family_model(tmp_path / "model", FAMILIES[name], reasoning, answer)
        async with run_api(model) as api:
            completion = await api.complete_chat(tools=[{"type": "function", "function": function}])
        return get_message(completion), completion["choices"][0].get("notices", [])

    return get


CASES = {
    "types": (
        "qwen3.5",
        {f"p{index}": schema for index, (schema, _, _) in enumerate(XML_ARGUMENTS)},
        format_xml_call(**{f"p{index}": text for index, (_, text, _) in enumerate(XML_ARGUMENTS)}),
        "",
        [{f"p{index}": value for index, (_, _, value) in enumerate(XML_ARGUMENTS)}],
    ),
    "prose": ("qwen3.5", {}, PROSE, PROSE, []),
    "two calls": (
        "qwen3.5",
        {"a": INTEGER},
        f"{format_xml_call(a=1)}\nAnd then:\n{format_xml_call(a=2)}",
        "And then:",
        [{"a": 1}, {"a": 2}],
    ),
    "indentation": (
        "glm",
        {"a": STRING},
        "<tool_call>fs.read<arg_key>a</arg_key><arg_value>    x = 1\n</arg_value></tool_call>",
        "",
        [{"a": "    x = 1\n"}],
    ),
    "names and quotes": (
        "gemma4",
        {"max-lines": INTEGER, "path": STRING},
        "<|tool_call>call:fs.read{max-lines:5,path:'it's, a.py'}<tool_call|>",
        "",
        [{"max-lines": 5, "path": "it's, a.py"}],
    ),
    "preamble": (
        "gpt-oss",
        {"a": INTEGER},
        "On it.<|end|><|start|>assistant"
        '<|channel|>commentary to=functions.fs.read<|message|>{"a":1}',
        "On it.",
        [{"a": 1}],
    ),
}


@pytest.mark.parametrize(
    ("name", "case"), expand_layers((values[0], case) for case, values in CASES.items())
)
async def test_reply_arrives_as_written(get_choice, name, case):
    _, properties, answer, expected_content, expected_arguments = CASES[case]
    message, notices = await get_choice(name, properties, "Hm.", answer)
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    assert (message["content"] or "", notices) == (expected_content, [])
    assert all(function["name"] == "fs.read" for function in functions)
    arguments = [json.loads(function["arguments"]) for function in functions]
    assert json.dumps(arguments) == json.dumps(expected_arguments)  # since True == 1


async def test_call_inside_the_reasoning_is_reported(get_choice):
    message, notices = await get_choice("qwen3.5", {}, format_xml_call(a=1), " \n ")
    assert not message["content"] and not message.get("tool_calls")
    assert [notice["kind"] for notice in notices] == ["tool_call_in_thought"]


@pytest.mark.parametrize("stream", [False, True])
async def test_oversized_message_gets_a_400(tmp_path, stream):
    model = create_family_model(tmp_path / "model", FAMILIES["qwen3.5"], "Hm.", "Yes.")
    async with run_api(model, context=8192) as api:
        response = await api.post_chat("two red kites " * 570_000, stream=stream)
    assert response.status_code == 400
    assert "about" in response.json()["error"]["message"]
    assert response.json()["error"]["code"] == "context_length_exceeded"
