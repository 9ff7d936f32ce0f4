"""Parsing of mlxchat's JSON and of OpenAI-style messages."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.chat import Reasoning, Text, ToolCall, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.interchange import importer
from mlxchat.interchange.exporter import render_chat
from mlxchat.interchange.importer import parse_document
from tests.support.chats import create_full_chat
from tests.support.recorded import needs_r1, read_traces

USER_MESSAGE = {"role": "user", "content": "问题"}
TURN = [USER_MESSAGE, {"role": "assistant", "content": "Yes"}]
VALID_LINE = json.dumps({"messages": TURN}) + "\n"
NATIVE_CHAT = json.loads(render_chat(create_full_chat(), "json"))


def parse_value(value):
    return parse_document(value if isinstance(value, str) else json.dumps(value), "in.json")


def parse_reply(**fields):
    [chat] = parse_value([USER_MESSAGE, {"role": "assistant", **fields}])
    return chat.get_active_path()[-1]


def test_file_sets_no_server_model_or_permission():
    settings = {"server": "http://example.invalid", "model": "a/b", "bits": 4, "tools": True}
    settings |= {"allow_tool": ["read_file"], "save": False, "schema": "/a.json", "temp": 1}
    [native] = parse_value(NATIVE_CHAT | {"settings": settings})
    [openai] = parse_value({"messages": TURN, "settings": settings, **settings})
    assert (native.settings, openai.settings) == ({"temp": 1}, {})


@pytest.mark.parametrize("chat_id", ["../..", "/etc", "", "last", "0123456789AB", "0123456789ab\n"])
def test_id_never_becomes_an_unsafe_path(chat_id):
    [chat] = parse_value(NATIVE_CHAT | {"id": chat_id})
    assert len(chat.id) == 12 and set(chat.id) <= set("0123456789abcdef")


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "4", "reasoning_content": "Halve it."},
        {"content": "4", "reasoning": "Halve it.", "reasoning_content": None},
        {"content": "<think>\nHalve it.\n</think>\n\n4"},
        {"content": "Halve it.</think>4"},
        {"content": "[THINK]Halve it.[/THINK]4"},
        {"content": [{"type": "text", "text": "Halve it.\n</think>\n\n4"}]},
        {"content": '<details type="reasoning"><summary>Thought</summary>Halve it.</details>4'},
        {"content": '<details done="true" type="reasoning">\n&gt; Halve it.\n</details>\n4'},
    ],
)
def test_reasoning_in_a_field_or_inline(fields):
    assert parse_reply(**fields).parts == [Reasoning("Halve it."), Text("4")]


@pytest.mark.parametrize(
    "text",
    [
        "Close it with `</think>`.",
        "Use <think>x</think> tags.",
        "Strip it:\n\n```python\nanswer = text.split('</think>')[-1]\n```\n\nDone.",
        "The reply looks like this:\n\n```\nSome reasoning.\n</think>\n\nAn answer.\n```",
        "<details>\n<summary>Hint</summary>\nHalve it.\n</details>",
        'Write `<details type="reasoning">` first.',
    ],
)
def test_answer_that_quotes_a_tag_stays_whole(text):
    assert parse_reply(content=text).parts == [Text(text)]


@pytest.mark.parametrize("text", ["<think>Try 91", '<details type="reasoning">\n> Try 91'])
def test_unclosed_reasoning_is_not_an_answer(text):
    assert parse_reply(content=text).parts == [Reasoning("Try 91")]


def test_image_leaves_a_notice():
    reply = parse_reply(content=[{"type": "image_url", "image_url": {}}, "Seen"])
    assert (reply.text, reply.notices[0].kind) == ("Seen", "not_imported")


@needs_r1
def test_recorded_replies_are_split_at_their_end_tag():
    for trace in read_traces():
        reasoning, end_tag, answer = trace["output"].partition("</think>")
        if end_tag:
            reply = parse_reply(content=trace["output"])
            assert reply.reasoning.strip() == reasoning.replace("<think>", "", 1).strip()
            assert reply.text.strip() == answer.strip()


def test_jsonl_export_round_trips_with_its_tool_rounds():
    [chat] = parse_value(render_chat(create_full_chat(), "jsonl"))
    assert chat.settings == {"system": "Be brief."}
    assert chat.get_active_path()[1].parts == [
        Reasoning("Divide it."),
        ToolCall("call00001", "calculator", '{"expression": "221/13"}'),
        ToolResult("call00001", "17"),
        Reasoning("It divides."),
        Text("No: \\(221 = 13 \\times 17\\)."),
    ]


def test_calls_without_ids_are_matched_in_order():
    calls = [{"function": {"name": name, "arguments": {"x": 1}}} for name in "ab"]
    results = [{"role": "tool", "content": text} for text in "AB"]
    [chat] = parse_value([USER_MESSAGE, {"role": "assistant", "tool_calls": calls}, *results])
    tool_calls = chat.get_active_path()[-1].tool_calls
    assert [(call.name, result.text) for call, result in tool_calls] == [("a", "A"), ("b", "B")]


@pytest.mark.parametrize(
    ("value", "expected_cause"),
    [
        ("", "holds no chat"),
        ("[]", "holds no chat"),
        (VALID_LINE + "\n{oops", "line 3, column 2: not JSON"),
        (VALID_LINE + '{"messages": [{"role": "x", "content": ""}]}', "line 2: message 1: `role`"),
        (VALID_LINE + '{"text": "x"}', 'line 2: expected a list of "messages"'),
        ([{"role": "user", "text": "x"}], "`content` is missing"),
        ([{"role": "user", "content": 7}], "Expected `str.*content"),
        ([USER_MESSAGE, {"role": "tool", "content": "x"}], "answers no call"),
        (NATIVE_CHAT | {"version": 2}, "newer mlxchat"),
        (NATIVE_CHAT | {"settings": {"temp": -1}}, "`temp` must be a number"),
        (NATIVE_CHAT | {"head": "nowhere"}, "`head`"),
        (NATIVE_CHAT | {"created": float("nan")}, "created"),
        (NATIVE_CHAT | {"messages": NATIVE_CHAT["messages"][::-1]}, "parent is not an earlier"),
        (NATIVE_CHAT | {"messages": NATIVE_CHAT["messages"] * 2}, "used twice"),
        pytest.param(
            json.dumps(NATIVE_CHAT).replace(": 30", ": -1"), "completion_t", id="negative"
        ),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("[" + "0," * 5_000_001, "over the limit", id="wide"),
        pytest.param("{}\n" * 100_001, "over the limit", id="long"),
        pytest.param([0] * 100_001, "over the limit", id="many"),
    ],
)
def test_invalid_file_is_refused_with_its_cause(value, expected_cause):
    with pytest.raises(UserError, match=f"in.json.*{expected_cause}.*Nothing was imported"):
        parse_value(value)


@pytest.mark.parametrize(
    "value",
    [
        [{"uuid": "1", "chat_messages": [{"sender": "human", "text": "Hi"}]}],
        {"conversationId": "1", "messages": [{"sender": "User", "text": "Hi"}]},
        "# A chat\n\n## You\n\nHi",
        "<!doctype html>",
    ],
)
def test_unsupported_format_is_named_as_such(value):
    with pytest.raises(UserError, match=r"not in a format that mlxchat reads.*ChatGPT"):
        parse_value(value)


def test_message_limit_applies_to_the_whole_file(monkeypatch):
    monkeypatch.setattr(importer, "MAX_MESSAGE_COUNT", 3)
    with pytest.raises(UserError, match="limit of 3 messages"):
        parse_value(VALID_LINE * 2)


@given(st.lists(st.sampled_from([*'[]{},:"\\\n 1', '"role"', '"user"', '"content"', "null", "雨"])))
def test_any_text_is_parsed_or_refused_by_name(tokens):
    try:
        assert parse_value("".join(tokens))
    except UserError as error:
        assert "in.json" in str(error)
