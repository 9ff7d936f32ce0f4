import importlib
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.chat_formats.tool_call_parser import (
    MAX_CALLS,
    UNREADABLE,
    ToolCallParser,
    ToolSyntax,
)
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
    parser = ToolCallParser(syntax, TOOLS)
    text = "".join(map(parser.feed, chunks))
    complete = parser.complete
    rest, calls = parser.finish()
    assert len({call.id for call in calls}) == len(calls)
    return text + rest, [(call.name, call.arguments) for call in calls], complete


def parse_with_every_split(text, syntax=None):
    expected = parse_chunks([text], syntax)
    assert parse_chunks(text, syntax) == expected
    for index in range(len(text)):
        assert parse_chunks([text[:index], text[index:]], syntax) == expected
    return expected


@pytest.mark.parametrize(
    ("reply", "calls", "complete"),
    [
        (CALL_BLOCK, [ADD], True),
        (CALL_BLOCK.replace("▁", "_"), [ADD], True),
        (CALL_BLOCK.replace("▁", "\\_"), [ADD], True),
        (CALL_BLOCK.replace("▁", " "), [ADD], True),
        (CALL_BLOCK.replace("｜", "|"), [ADD], True),
        ("<｜tool▁calls｜>" + SINGLE_CALL + CALLS_END, [ADD], True),
        (SINGLE_CALL, [ADD], False),
        (CALL_BLOCK.replace(CALL_BEGIN, ""), [ADD], True),
        (CALL_BLOCK.replace(CALL_END, ""), [ADD], True),
        (CALL_BLOCK.replace(SEPARATOR, " "), [ADD], True),
        (CALL_BLOCK.replace("function", ""), [ADD], True),
        (CALL_BLOCK.replace("```json", "```"), [ADD], True),
        (CALL_BLOCK.replace("```json", "").replace("```", ""), [ADD], True),
        (CALL_BLOCK.replace("\n", ""), [ADD], True),
        (CALL_BLOCK.replace("add", "`add`"), [ADD], True),
        (f"{HEADER}add\n{ARGUMENTS}", [ADD], False),
        (f"{HEADER}add\n{ARGUMENTS}<｜tool▁ca", [ADD], False),
        (f"{CALL_BEGIN}add{SEPARATOR}{ARGUMENTS}{CALL_END}", [ADD], False),
        (f'{CALL_BEGIN}{{"name": "add", "arguments": {ARGUMENTS}}}{CALLS_END}', [ADD], True),
        (f"{HEADER}function_list{CALL_END}", [("function_list", "{}")], False),
        (f"{HEADER}now\n```json\n```{CALLS_END}", [("now", "{}")], True),
        (f"{CALLS_BEGIN}{SINGLE_CALL}\n{SINGLE_CALL}{CALLS_END}", [ADD, ADD], True),
        ((SINGLE_CALL + SINGLE_CALL).replace(CALL_END, ""), [ADD, ADD], False),
        (SINGLE_CALL + SINGLE_CALL.replace(CALL_BEGIN, "\n"), [ADD, ADD], False),
        # What follows the calls is invented.
        (f"{SINGLE_CALL}{OUTPUTS_BEGIN}{OUTPUT_BEGIN}24{SINGLE_CALL}", [ADD], True),
        (f"{SINGLE_CALL}\nThe sum is 24. {SINGLE_CALL}", [ADD], True),
        (f"{HEADER}add\n{ARGUMENTS}\nThe sum is 24.", [ADD], True),
        (CALL_BLOCK + CALL_BLOCK, [ADD], True),
        # Bad arguments are passed on as written.
        (f'{HEADER}add\n```json\n{{"a": 20\n```\nSo', [("add", '{"a": 20')], True),
        (f'{HEADER}add\n{{"a": 20}}, "b": 3}}{CALL_END}', [("add", '{"a": 20}, "b": 3}')], False),
        (f"{HEADER}add(20, 3){CALLS_END}", [("add", "(20, 3)")], True),
        (f"{HEADER}add\n```json\n[20, 3]\n```{CALLS_END}", [("add", "[20, 3]")], True),
        (f"{HEADER}\n{ARGUMENTS}{CALLS_END}", [(UNREADABLE, ARGUMENTS)], True),
    ],
)
def test_malformed_r1_calls_are_parsed(reply, calls, complete):
    assert parse_with_every_split(f"Let me add.\n\n{reply}") == ("Let me add.", calls, complete)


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
    assert parse_with_every_split(text) == (text, [], False)


def test_only_possible_markers_are_buffered():
    parser = ToolCallParser()
    assert [parser.feed(piece) for piece in ["a ", "<", "b", " <｜to", "y"]] == [
        *("a", "", " <b", "", " <｜toy")
    ]


def test_call_count_is_limited():
    assert parse_chunks([SINGLE_CALL] * 100) == ("", [ADD] * MAX_CALLS, True)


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
    visible_text, calls, complete = parse_with_every_split(text)
    assert text.startswith(visible_text)
    assert calls or (visible_text, complete) == (text, False)


@given(texts)
def test_escaped_text_contains_no_call(text):
    escaped = escape_text(text)
    assert parse_chunks([escaped]) == (escaped, [], False)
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
    assert parse_chunks(chunks) == ("", calls, False)


@needs_r1
def test_recorded_replies_are_unchanged():
    for trace in read_traces():
        assert parse_chunks([trace["output"]]) == (trace["output"], [], False)


def load_syntax(name):
    module = importlib.import_module(f"mlx_lm.tool_parsers.{name}")
    return ToolSyntax(module.tool_call_start, module.tool_call_end, module.parse_tool_call)


JSON_CALL = f'<tool_call>\n{{"name": "add", "arguments": {ARGUMENTS}}}\n</tool_call>'
XML_CALL_BODY = "<function=add>\n<parameter=a>\n20\n</parameter>\n<parameter=b>\n3\n</parameter>\n"


@pytest.mark.parametrize(
    ("name", "reply", "calls", "complete"),
    [
        ("json_tools", f"{JSON_CALL}\n{JSON_CALL}", [ADD, ADD], False),
        ("json_tools", f"{JSON_CALL}\n<tool_response>24", [ADD], True),
        ("json_tools", JSON_CALL.removesuffix("</tool_call>"), [ADD], False),
        ("json_tools", '<tool_call>{"name": </tool_call>', [(UNREADABLE, '{"name":')], False),
        ("json_tools", "<tool_call>[1]</tool_call>", [(UNREADABLE, "[1]")], False),
        ("qwen3_coder", f"<tool_call>\n{XML_CALL_BODY}</function>\n</tool_call>", [ADD], False),
        ("mistral", f"[TOOL_CALLS]add[ARGS]{ARGUMENTS}" * 2, [ADD, ADD], False),
        ("pythonic", "<|tool_call_start|>[add(a=20, b=3), add(a=20, b=3)]", [ADD, ADD], False),
    ],
)
def test_mlx_lm_tool_syntaxes(name, reply, calls, complete):
    assert parse_with_every_split(f"Adding. {reply}", load_syntax(name)) == (
        "Adding.",
        calls,
        complete,
    )


def test_mentioned_or_escaped_marker_is_text():
    qwen = load_syntax("json_tools")
    for text in [
        "Qwen writes <tool_call> first.",
        CALL_BLOCK,
        escape_text(JSON_CALL, (qwen.start, qwen.end)),
    ]:
        assert parse_with_every_split(text, qwen) == (text, [], False)


def test_lenient_parser_does_not_turn_a_mentioned_marker_into_a_call():
    text = "GLM writes <tool_call> first."
    assert parse_chunks(text, load_syntax("glm47")) == (text, [], False)
