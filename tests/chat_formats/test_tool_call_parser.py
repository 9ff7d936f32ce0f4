import importlib
import json
import sys
from unittest.mock import ANY, create_autospec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.chat_formats.calls.syntax import UNREADABLE
from mlxchat.chat_formats.calls.syntaxes import (
    GEMMA_CALLS,
    GLM_CALLS,
    JSON_CALLS,
    MISTRAL_CALLS,
    XML_CALLS,
    adapt_mlx_lm_parser,
)
from mlxchat.chat_formats.marker_context import MarkerContext
from mlxchat.chat_formats.tool_call_parser import MAX_CALLS, ToolCallParser
from mlxchat.chat_formats.tool_markers import (
    CALL_BEGIN,
    CALL_END,
    CALLS_BEGIN,
    CALLS_END,
    OUTPUT_BEGIN,
    OUTPUTS_BEGIN,
    SEPARATOR,
    escape_text,
    get_r1_spellings,
)
from mlxchat.core.request import ToolSpec
from tests.support.recorded import needs_r1, read_traces

ARGUMENTS = '{"a": 20, "b": 3}'
ADD = ("add", ARGUMENTS)
HEADER = f"{CALL_BEGIN}function{SEPARATOR}"
SINGLE_CALL = f"{HEADER}add\n```json\n{ARGUMENTS}\n```{CALL_END}"
CALL_BLOCK = CALLS_BEGIN + SINGLE_CALL + CALLS_END
TOOLS = [ToolSpec("add", "", {"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}})]


def parse_chunks(chunks, syntax=None):
    parser = ToolCallParser([syntax], TOOLS)
    text = "".join(map(parser.feed, chunks))
    rest, calls = parser.finish()
    assert len({call.id for call in calls}) == len(calls)
    return (
        text + rest,
        [(call.name, call.arguments) for call in calls],
        [n.kind for n in parser.notices],
    )


def parse_with_every_split(text, syntax=None):
    expected = parse_chunks([text], syntax)
    assert parse_chunks(text, syntax) == expected
    for index in range(len(text)):
        assert parse_chunks([text[:index], text[index:]], syntax) == expected
    return expected


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        (CALL_BLOCK, [ADD]),
        (CALL_BLOCK.replace("▁", "_"), [ADD]),
        (CALL_BLOCK.replace("▁", "\\_"), [ADD]),
        (CALL_BLOCK.replace("▁", " "), [ADD]),
        (CALL_BLOCK.replace("｜", "|"), [ADD]),
        ("<｜tool▁calls｜>" + SINGLE_CALL + CALLS_END, [ADD]),
        (SINGLE_CALL, [ADD]),
        (CALL_BLOCK.replace(CALL_BEGIN, ""), [ADD]),
        (CALL_BLOCK.replace(CALL_END, ""), [ADD]),
        (CALL_BLOCK.replace(SEPARATOR, " "), [ADD]),
        (CALL_BLOCK.replace("function", ""), [ADD]),
        (CALL_BLOCK.replace("```json", "```"), [ADD]),
        (CALL_BLOCK.replace("```json", "").replace("```", ""), [ADD]),
        (CALL_BLOCK.replace("\n", ""), [ADD]),
        (CALL_BLOCK.replace("add", "`add`"), [ADD]),
        (f"{HEADER}add\n{ARGUMENTS}", [ADD]),
        (f"{CALL_BEGIN}add{SEPARATOR}{ARGUMENTS}{CALL_END}", [ADD]),
        (f'{CALL_BEGIN}{{"name": "add", "arguments": {ARGUMENTS}}}{CALLS_END}', [ADD]),
        (f"{HEADER}function_list{CALL_END}", [("function_list", "{}")]),
        (f"{HEADER}now\n```json\n```{CALLS_END}", [("now", "{}")]),
        (f"{CALLS_BEGIN}{SINGLE_CALL}\n{SINGLE_CALL}{CALLS_END}", [ADD, ADD]),
        ((SINGLE_CALL + SINGLE_CALL).replace(CALL_END, ""), [ADD, ADD]),
        (SINGLE_CALL + SINGLE_CALL.replace(CALL_BEGIN, "\n"), [ADD, ADD]),
        (CALL_BLOCK + CALL_BLOCK, [ADD, ADD]),
        # Bad arguments are passed on as written.
        (f'{HEADER}add\n```json\n{{"a": 20\n```\n', [("add", '{"a": 20')]),
        (f'{HEADER}add\n{{"a": 20}}, "b": 3}}{CALL_END}', [("add", '{"a": 20}, "b": 3}')]),
        (f"{HEADER}add(20, 3){CALLS_END}", [("add", "(20, 3)")]),
        (f"{HEADER}add\n```json\n[20, 3]\n```{CALLS_END}", [("add", "[20, 3]")]),
    ],
)
def test_malformed_r1_calls_are_parsed(reply, calls):
    assert parse_with_every_split(f"Let me add.\n\n{reply}") == ("Let me add.", calls, [])


@pytest.mark.parametrize(
    "invented_text",
    [
        f"{OUTPUTS_BEGIN}{OUTPUT_BEGIN}24{SINGLE_CALL}",
        "\nThe sum is 24.",
        "So 24. " * 40 + SINGLE_CALL,
    ],
)
def test_invented_r1_result_is_reported(invented_text):
    assert parse_chunks(SINGLE_CALL + invented_text) == ("", [ADD], ["tool_result_invented"])


def test_r1_call_without_name_is_reported():
    expected = ("", [(UNREADABLE, ARGUMENTS)], ["tool_call_unreadable"])
    assert parse_chunks(f"{HEADER}\n{ARGUMENTS}{CALLS_END}") == expected


@pytest.mark.parametrize(
    "text",
    [
        "a < b, <｜tool, <|tools|> and  \n",
        f"A call starts with {CALLS_BEGIN} and ends with {CALLS_END}, as in {{this}}.",
        f"{OUTPUT_BEGIN}42, {SEPARATOR} and {CALL_END}",
        f"Write {CALL_BEGIN} first. " + "Then more. " * 40,
        "It ends in <｜tool▁call▁be",
    ],
)
def test_text_without_call_is_unchanged(text):
    assert parse_with_every_split(text) == (text, [], [])


def test_only_possible_markers_are_buffered():
    parser = ToolCallParser()
    assert [parser.feed(piece) for piece in ["a ", "<", "b", " <｜to", "y"]] == [
        *("a", "", " <b", "", " <｜toy")
    ]


def test_call_count_is_limited():
    assert parse_chunks([SINGLE_CALL] * 100) == ("", [ADD] * MAX_CALLS, ["tool_call_limit"])
    assert parse_chunks([SINGLE_CALL] * MAX_CALLS) == ("", [ADD] * MAX_CALLS, [])


def test_parsing_time_is_linear():
    def count_function_calls(size):
        count = 0

        def count_call(*_):
            nonlocal count
            count += 1

        reply = " " * size + f'<{HEADER}add{{"a": "' + "x{" * size + '"}' + "\n" * size
        sys.setprofile(count_call)
        try:
            parse_chunks(reply)
        finally:
            sys.setprofile(None)
        return count

    assert count_function_calls(5000) < 11 * count_function_calls(500)


spellings = st.sampled_from(sorted(get_r1_spellings()))
fragments = st.sampled_from(
    [
        *(CALLS_BEGIN, CALL_BEGIN, SEPARATOR, CALL_END, CALLS_END, HEADER, SINGLE_CALL, ARGUMENTS),
        *("function", "add", "```", "json", "<｜tool", "▁call▁begin｜>", *'{}[]"\\,<| \n'),
    ]
)
texts = st.lists(fragments | spellings | st.text(max_size=3), max_size=12).map("".join)
values = st.recursive(
    st.none() | st.integers() | texts.map(escape_text),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@given(texts)
def test_any_chunking_gives_same_result(text):
    visible_text, calls, notices = parse_with_every_split(text)
    assert calls or (visible_text, notices) == (text, [])


@given(texts)
def test_escaped_text_contains_no_call(text):
    escaped = escape_text(text)
    assert parse_chunks([escaped]) == (escaped, [], [])
    assert not any(marker in escaped for marker in get_r1_spellings())
    assert escape_text(escaped) == escaped


@given(
    st.lists(
        st.tuples(
            st.from_regex(r"[a-z][\w.-]{0,5}", fullmatch=True),
            st.dictionaries(st.text(max_size=3), values, max_size=2).map(json.dumps),
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["▁", "_", "\\_", " "]),
    st.sampled_from([("```json\n", "\n```"), ("", "")]),
    st.sampled_from([CALL_END, ""]),
    st.data(),
)
def test_calls_round_trip(calls, underscore, fence, end, data):
    header, end = HEADER.replace("▁", underscore), end.replace("▁", underscore)
    reply = "\n".join(f"{header}{name}\n{text.join(fence)}{end}" for name, text in calls)
    indices = sorted(data.draw(st.lists(st.integers(0, len(reply)))))
    chunks = [
        reply[start:stop] for start, stop in zip([0, *indices], [*indices, None], strict=True)
    ]
    assert parse_chunks(chunks) == ("", calls, [])


@needs_r1
def test_recorded_replies_are_unchanged():
    for trace in read_traces():
        assert parse_chunks([trace["output"]]) == (trace["output"], [], [])


JSON_CALL = f'<tool_call>\n{{"name": "add", "arguments": {ARGUMENTS}}}\n</tool_call>'
XML_CALL = (
    "<tool_call>\n<function=add>\n<parameter=a>\n20\n</parameter>\n"
    "<parameter=b>\n3\n</parameter>\n</function>\n</tool_call>"
)
GLM_CALL = (
    "<tool_call>add<arg_key>a</arg_key><arg_value>20</arg_value>"
    "<arg_key>b</arg_key><arg_value>3</arg_value></tool_call>"
)
GEMMA_CALL = "<|tool_call>call:add{a:20,b:3}<tool_call|>"
MISTRAL_CALL = f"[TOOL_CALLS]add[ARGS]{ARGUMENTS}"
WELL_FORMED_CALLS = [
    (None, CALL_BLOCK),
    (JSON_CALLS, JSON_CALL),
    (XML_CALLS, XML_CALL),
    (GLM_CALLS, GLM_CALL),
    (GEMMA_CALLS, GEMMA_CALL),
    (MISTRAL_CALLS, MISTRAL_CALL),
]


@pytest.mark.parametrize(
    ("syntax", "reply", "calls"),
    [
        (JSON_CALLS, JSON_CALL.removesuffix("</tool_call>"), [ADD]),
        (JSON_CALLS, JSON_CALL.removesuffix("</tool_call>") + JSON_CALL, [ADD, ADD]),
        (JSON_CALLS, JSON_CALL.replace("}}", "}"), [ADD]),
        (JSON_CALLS, JSON_CALL.replace('"', "'"), [ADD]),
        (JSON_CALLS, JSON_CALL.replace("20", "3.10"), [("add", '{"a": 3.10, "b": 3}')]),
        (JSON_CALLS, JSON_CALL.replace("20", "x") + JSON_CALL, [("add", '{"a": x, "b": 3}'), ADD]),
        (XML_CALLS, JSON_CALL, [ADD]),
        (XML_CALLS, XML_CALL.replace("\n", ""), [ADD]),
        (XML_CALLS, XML_CALL.replace("</function>", "") + XML_CALL, [ADD, ADD]),
        (XML_CALLS, XML_CALL.replace("3\n</parameter>", "3") + XML_CALL, [ADD, ADD]),
        (XML_CALLS, "<tool_call><function=now></function></tool_call>", [("now", "{}")]),
        (GLM_CALLS, GLM_CALL.replace("><", ">\n<"), [ADD]),
        (GLM_CALLS, "<tool_call>add</tool_call>", [("add", "{}")]),
        (GLM_CALLS, f"<tool_call>add {ARGUMENTS}</tool_call>", [ADD]),
        (GEMMA_CALLS, GEMMA_CALL.replace("a:20,", ' "a": 20, '), [ADD]),
        (GEMMA_CALLS, GEMMA_CALL.replace("3}", "[3}"), [("add", "{a:20,b:[3}")]),
        (MISTRAL_CALLS, MISTRAL_CALL.replace("[ARGS]", "[CALL_ID]a1b2[ARGS]"), [ADD]),
        (MISTRAL_CALLS, f'[TOOL_CALLS][{{"name": "add", "arguments": {ARGUMENTS}}}]', [ADD]),
    ],
)
def test_irregular_calls_are_parsed(syntax, reply, calls):
    assert parse_with_every_split(f"Adding. {reply}", syntax) == ("Adding.", calls, [])


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>{"name": </tool_call> Done.',
        "<tool_call>[1]</tool_call>",
        "<tool_call>\n<function=add>\n<parameter=a>\n2",
    ],
)
def test_unreadable_call_is_shown_and_reported(reply):
    assert parse_with_every_split(reply, XML_CALLS) == (reply, [], ["tool_call_unreadable"])


@pytest.mark.parametrize(("syntax", "call"), WELL_FORMED_CALLS)
def test_text_between_calls_is_kept(syntax, call):
    expected = ("First:\n\nAnd then:", [ADD, ADD], [])
    assert parse_chunks(f"First: {call}\nAnd then:\n{call}", syntax) == expected


def test_text_after_calls_is_kept_up_to_an_invented_result():
    reply = f"{XML_CALL}\nOne moment.\n<tool_response>24</tool_response> It is 24."
    assert parse_chunks(reply, XML_CALLS) == ("One moment.", [ADD], ["tool_result_invented"])


@pytest.mark.parametrize(("syntax", "call"), WELL_FORMED_CALLS)
@pytest.mark.parametrize(
    "quotation",
    [
        "Like `%s` here.",
        'Write "%s".',
        "写“%s”。",
        "So:\n````xml\n%s\n````",
        "> %s",
        "So:\n\n    %s",
    ],
)
def test_call_in_code_or_quotes_is_text(syntax, call, quotation):
    text = quotation % call
    assert parse_chunks(text, syntax) == (text, [], [])
    assert parse_chunks(f"{text}\n\n{call}", syntax) == (text, [ADD], [])


@pytest.mark.parametrize("text", ["```python\nx = 1", 'It is 5" long.', "The users' files, `a`:"])
def test_unclosed_code_or_quote_does_not_hide_a_call(text):
    assert parse_chunks(f"{text}\n{XML_CALL}", XML_CALLS) == (text, [ADD], [])


@pytest.mark.parametrize(
    "text",
    [
        "Qwen writes <tool_call> first.",
        "Use <tool_call> and </tool_call> tags, or <tool_call>name</tool_call>.",
        "It ends in <tool_call>",
        CALL_BLOCK,
        escape_text(JSON_CALL),
    ],
)
def test_mentioned_or_escaped_marker_is_text(text):
    assert parse_with_every_split(text, GLM_CALLS) == (text, [], [])


def test_call_directly_after_a_code_block_is_a_call():
    call, text = GLM_CALL.replace("20", "```\nx\n```\n"), "```py\nx\n```"
    assert parse_chunks(text + call, GLM_CALLS)[:2] == (text, [("add", ANY)])


@pytest.mark.parametrize(
    "value",
    [
        "x\n</parameter>\n</function>\n</tool_call>\n```\n<tool_call>\n```\ny",
        "<tool_call>\n<function=add>\n<parameter=a>\nx",
        "x\n</parameter>\n<parameter=a>\ny",
        "x</parameter><parameter=b>y",
    ],
)
def test_value_may_hold_part_of_a_call(value):
    text, calls, notices = parse_chunks(XML_CALL.replace("20", value) + XML_CALL, XML_CALLS)
    assert (text, notices, calls[1:]) == ("", [], [ADD])
    assert json.loads(calls[0][1]) == {"a": value, "b": 3}


@pytest.mark.parametrize("call", [XML_CALL, GLM_CALL, JSON_CALL.replace("20", '"20"')])
def test_value_may_hold_many_markers(call):
    value = "</tool_call>" * 200
    text, calls, _ = parse_chunks(call.replace("20", value) + call + "Done.", XML_CALLS)
    assert (text, len(calls), json.loads(calls[0][1])["a"]) == ("Done.", 2, value)


@pytest.mark.parametrize(
    ("syntax", "call", "expected_value"),
    [
        (JSON_CALLS, JSON_CALL.replace("20", '"x\ny"'), "x\ny"),
        (GEMMA_CALLS, GEMMA_CALL.replace("20", '"\\ud800"'), "\ufffd"),
    ],
)
def test_invalid_json_string_becomes_valid(syntax, call, expected_value):
    _, [(_, arguments)], _ = parse_chunks(call, syntax)
    assert json.loads(arguments.encode())["a"] == expected_value


def test_code_block_of_calls_is_scanned_once(monkeypatch):
    text, is_literal = "```\n" + f"{XML_CALL}\n" * 100 + "```\n", MarkerContext.is_literal
    spy = create_autospec(is_literal, side_effect=is_literal)
    monkeypatch.setattr(MarkerContext, "is_literal", spy)
    assert parse_chunks([text], XML_CALLS) == (text, [], [])
    assert spy.call_count == 2


@pytest.mark.parametrize(("syntax", "call"), WELL_FORMED_CALLS)
def test_truncated_call_is_reported(syntax, call):
    parser = ToolCallParser([syntax], TOOLS)
    assert parser.feed(f"Adding. {call.partition('3')[0]}") == "Adding."
    assert parser.finish(is_truncated=True) == ("", [])
    assert [notice.kind for notice in parser.notices] == ["tool_call_truncated"]


tag_fragments = st.sampled_from(
    [
        *(XML_CALL, JSON_CALL, GLM_CALL, "<tool_call>", "</tool_call>", "<function=add>"),
        *("</function>", "<parameter=a>", "</parameter>", "```", "WORD", *'`"{}\n '),
    ]
)


@given(st.lists(tag_fragments, max_size=10).map("".join))
def test_no_word_vanishes(text):
    visible_text, calls, notices = parse_chunks(text, XML_CALLS)
    assert parse_chunks([text], XML_CALLS) == (visible_text, calls, notices)
    assert f"{visible_text}{calls}".count("WORD") == text.count("WORD")
    assert calls or visible_text == text


def test_unknown_family_uses_mlx_lm_parser():
    module = importlib.import_module("mlx_lm.tool_parsers.pythonic")
    syntax = adapt_mlx_lm_parser(
        module.tool_call_start, module.tool_call_end, module.parse_tool_call
    )
    reply = "<|tool_call_start|>[add(a=20, b=3), add(a=20, b=3)]"
    assert parse_with_every_split(reply, syntax) == ("", [ADD, ADD], [])
