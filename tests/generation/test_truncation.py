import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.chat import Attachment, Message, Notice, Reasoning, Text, ToolCall, ToolResult
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.generation.truncation import (
    GAP_MESSAGE,
    MIN_REPLY_TOKENS,
    join_turns,
    split_turns,
    truncate_history,
)
from mlxchat.protocol.openai import NO_ANSWER_PLACEHOLDER, convert_messages
from tests.support.replies import create_request, create_turn


def count_tokens(messages):
    return sum(2 + len(message["content"].split()) for message in messages)


def create_path(*parts):
    roles = itertools.cycle(["user", "assistant"])
    return [
        Message(role, None, list(message_parts))
        for role, message_parts in zip(roles, parts, strict=False)
    ]


def test_reasoning_and_notices_are_omitted_from_prompt():
    reply = [Reasoning("MARKER-OWL"), Notice("loop", "Closed."), Text("Blue </think> green")]
    _, turns = split_turns(convert_messages(create_path([Text("Colour?")], reply, [Text("Sure?")])))
    assert turns == [create_turn("Colour?", "Blue </think> green"), create_turn("Sure?")]


def test_reply_stopped_in_reasoning_remains_its_own_turn():
    path = create_path([Text("One?")], [Reasoning("Hm"), Text("")], [Text("Two?")])
    preamble, turns = split_turns(convert_messages(path, "Be brief."))
    assert turns == [create_turn("One?", NO_ANSWER_PLACEHOLDER), create_turn("Two?")]
    system = {"role": "system", "content": "Be brief."}
    assert join_turns(preamble, *turns) == [system, *turns[0], *turns[1]]


def test_consecutive_user_messages_are_merged():
    assert join_turns(create_turn("One?"), create_turn("Two?")) == create_turn("One?\n\nTwo?")


def test_request_that_forbids_truncation_is_refused_or_complete():
    request = create_request("new", [create_turn("q " * 200, "a " * 200)], max_tokens=50)
    request = replace(request, truncate_history=False)
    assert truncate_history(request, 512, count_tokens) == (request.messages, None)
    with pytest.raises(UserError) as error:
        truncate_history(request, 450, count_tokens)
    assert error.value.code is ErrorCode.CONTEXT_LENGTH_EXCEEDED


def test_attachments_precede_message_text():
    [message] = convert_messages(create_path([Text("Sum it."), Attachment("a.csv", "1,2")]))
    expected = "[file name]: a.csv\n[file content begin]\n1,2\n[file content end]\nSum it."
    assert message["content"] == expected


def test_call_without_result_is_omitted():
    reply = [ToolCall("a", "add", "{}"), ToolResult("a", "3"), Text("3"), ToolCall("b", "x", "{}")]
    [_, call, result, answer] = convert_messages(create_path([Text("Add.")], reply))
    assert [item["id"] for item in call["tool_calls"]] == [result["tool_call_id"]] == ["a"]
    assert answer == {"role": "assistant", "content": "3"}


def test_a_message_is_refused_only_when_it_leaves_under_128_tokens():
    with pytest.raises(UserError, match=r"902 tokens.* 512"):
        truncate_history(create_request("word " * 900), 512, count_tokens)
    with pytest.raises(UserError):
        truncate_history(create_request("word " * 383), 512, count_tokens)
    assert truncate_history(create_request("word " * 382), 512, count_tokens) == (
        create_turn("word " * 382),
        None,
    )


@given(
    st.lists(st.tuples(st.integers(1, 300), st.integers(0, 300)), max_size=20),
    st.integers(1, 120),
    st.integers(256, 2000),
    st.sampled_from([None, "Be brief."]),
)
def test_truncation_keeps_the_newest_turns_and_marks_the_gap(sizes, newest_size, context, system):
    earlier = [create_turn(f"q{n} " * q, f"a{n} " * a) for n, (q, a) in enumerate(sizes)]
    request = create_request("new " * newest_size, earlier, system=system)
    preamble, (*_, newest) = split_turns(request.messages)
    messages, notice = truncate_history(request, context, count_tokens)
    assert count_tokens(messages) <= context - MIN_REPLY_TOKENS + count_tokens([GAP_MESSAGE])
    if notice:
        retained_turns = earlier[int(notice.text.split()[0]) :]
        assert len(retained_turns) < len(earlier)
        assert messages == join_turns(preamble, [GAP_MESSAGE], *retained_turns, newest)
        assert not retained_turns or count_tokens(messages) <= context - MIN_REPLY_TOKENS
    else:
        assert messages == join_turns(request.messages)


def test_no_turn_outlives_its_correction():
    turns = [create_turn("My dog is Biscuit.", "Nice."), create_turn("No, he is Waffles.", "OK.")]
    for turn_count in range(30):
        request = create_request("His name?", turns + [create_turn("q " * 20, "a")] * turn_count)
        prompt = str(truncate_history(request, 512, count_tokens)[0])
        assert "Waffles" in prompt or "Biscuit" not in prompt
        assert ("Biscuit" in prompt) != (GAP_MESSAGE["content"] in prompt)
    assert "Waffles" not in prompt


@pytest.mark.parametrize("first", [create_turn("q " * 5000, "a"), create_turn("q", "a " * 5000)])
def test_oversized_first_turn_is_dropped_alone(first):
    messages, notice = truncate_history(
        create_request("new", [first, create_turn("recent", "kept")]), 512, count_tokens
    )
    assert [message["content"] for message in messages[-2:]] == ["kept", "new"]
    assert notice.text.startswith("1 earlier turn was")


def test_truncation_rarely_changes_prompt_prefix():
    turns = [create_turn(f"q{n} " * 20, f"a{n} " * 40) for n in range(200)]
    prompts = [
        truncate_history(create_request(f"q{n} " * 20, turns[:n]), 4096, count_tokens)[0]
        for n in range(200)
    ]
    cache_miss_count = sum(new[: len(old)] != old for old, new in itertools.pairwise(prompts))
    assert 0 < cache_miss_count <= 10


def test_token_counting_is_linear_in_chat_length():
    message_counts = []
    turns = [create_turn("q " * 20, "a " * 40)] * 2000
    truncate_history(
        create_request("new", turns),
        4096,
        lambda messages: message_counts.append(len(messages)) or count_tokens(messages),
    )
    assert sum(message_counts) < 6 * len(turns)
