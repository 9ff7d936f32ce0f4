import json
import sys
from types import SimpleNamespace

import pytest

from mlxchat.core.chat import Reasoning, ToolCall, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.interchange.exporter import render_chat
from mlxchat.protocol.openai import NO_ANSWER_PLACEHOLDER
from tests.support.chats import append_message, create_chat, create_full_chat
from tests.support.families import FAMILIES
from tests.support.r1_tokenizer import load_r1_tokenizer


def test_stopped_reply_stays_a_turn_and_the_example_ends_with_an_answer():
    chat = create_chat("one")
    append_message(chat, "assistant", Reasoning("cut off"), finish_reason="stopped")
    with pytest.raises(UserError, match="no answer"):
        render_chat(chat, "jsonl")
    append_message(chat, "user", "two\u2028")
    append_message(chat, "assistant", Reasoning("Hm"), "Yes")
    append_message(chat, "user", "unanswered")
    [line] = render_chat(chat, "jsonl").splitlines()
    assert json.loads(line)["messages"] == [
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": NO_ANSWER_PLACEHOLDER},
        {"role": "user", "content": "two\u2028"},
        {"role": "assistant", "content": "Yes", "reasoning_content": "Hm"},
    ]


def count_function_calls(export_format, tool_call_count):
    chat = create_chat("q")
    reply = append_message(chat, "assistant")
    for index in map(str, range(tool_call_count)):
        reply.parts += [Reasoning("Next."), ToolCall(index, "add", "{}"), ToolResult(index, "1")]
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        render_chat(chat, export_format)
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize("export_format", ["jsonl", "r1"])
def test_work_is_linear_in_the_number_of_tool_calls(export_format):
    count_function_calls(export_format, 1)  # imports
    small, large = (count_function_calls(export_format, count) for count in (300, 3000))
    assert large < small * 11


def test_r1_text_has_reasoning_and_escapes_control_tokens():
    chat = create_chat("Is <｜Assistant｜> a token?")
    append_message(chat, "assistant", Reasoning("Like </think>."), "Yes.")
    assert json.loads(render_chat(chat, "r1")) == {
        "text": "<｜User｜>Is <·｜Assistant｜> a token?<｜Assistant｜>"
        "<think>\nLike <·/think>.\n</think>\n\nYes.<｜end▁of▁sentence｜>"
    }


@pytest.fixture(scope="module")
def r1_tokenizer(tmp_path_factory):
    return load_r1_tokenizer(tmp_path_factory.mktemp("tokenizer"))


def load_training_tokens(chat, export_format, tokenizer):
    """The tokens that `mlx_lm.lora` would train on."""
    from mlx_lm.tuner.datasets import create_dataset

    example = json.loads(render_chat(chat, export_format))
    dataset = create_dataset([example], tokenizer, SimpleNamespace())
    return dataset.process(dataset[0])[0]


def test_r1_trains_on_its_reasoning_and_tool_calls(r1_tokenizer):
    tokens = load_training_tokens(create_full_chat(), "r1", r1_tokenizer)
    text = r1_tokenizer.decode(tokens)
    assert "<｜Assistant｜><think>\nDivide it.\n</think>\n\n<｜tool▁calls▁begin｜>" in text
    assert (
        "17<｜tool▁output▁end｜><｜tool▁outputs▁end｜><｜Assistant｜><think>\nIt divides." in text
    )
    assert tokens[0] == r1_tokenizer.bos_token_id != tokens[1]
    assert tokens[-1] == r1_tokenizer.eos_token_id != tokens[-2]


# R1-0528 needs arguments as JSON text, so the r1 format serves that model.
@pytest.mark.parametrize("name", [name for name in FAMILIES if "r1-0528" not in name])
def test_jsonl_loads_under_every_template(r1_tokenizer, name):
    chat = create_full_chat()
    append_message(chat, "user", "stopped next")
    append_message(chat, "assistant", Reasoning("Hm"), finish_reason="stopped")
    append_message(chat, "user", "last question")
    append_message(chat, "assistant", Reasoning("last reasoning"), "last answer")
    r1_tokenizer.chat_template = FAMILIES[name].read_template()
    text = r1_tokenizer.decode(load_training_tokens(chat, "jsonl", r1_tokenizer))
    assert "last answer" in text
    if "qwen3.5" in name.lower():
        assert "221/13" in text and "last reasoning" in text
