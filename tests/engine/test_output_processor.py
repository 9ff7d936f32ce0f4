from dataclasses import replace
from unittest.mock import Mock

import pytest
from mlx_lm import generate
from mlx_lm.utils import load_tokenizer

from mlxchat.core.errors import UserError
from mlxchat.core.events import Progress, RepetitionSuspected
from mlxchat.core.request import AssistantPrefix, ToolSpec
from mlxchat.engine.model_loader import load_model
from mlxchat.engine.prompt_encoder import PromptEncoder
from tests.support.models import (
    CONTROL_TOKENS,
    EOS,
    NOT_PREFILLING_TEMPLATE,
    PREFILLING_TEMPLATE,
    TEMPLATE,
    write_tokenizer,
)
from tests.support.output import OutputHarness
from tests.support.replies import create_request

ADD = ToolSpec("add", "Add two numbers", {"type": "object"})
LOOP = "Let me recount the legs. "


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    directory = write_tokenizer(
        tmp_path_factory.mktemp("tokenizer"), PREFILLING_TEMPLATE, CONTROL_TOKENS
    )
    return PromptEncoder(load_tokenizer(directory))


@pytest.fixture
def start_reply(encoder):
    return lambda **options: OutputHarness(encoder, create_request(**options))


def format_call(arguments):
    return (
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>add\n"
        f"```json\n{arguments}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    )


@pytest.mark.parametrize("bits", [16, 8, 4])
@pytest.mark.parametrize("template", [PREFILLING_TEMPLATE, NOT_PREFILLING_TEMPLATE])
@pytest.mark.parametrize("spell_tag", [False, True])
def test_reasoning_and_answer_are_split(load_scripted_model, bits, template, spell_tag):
    script = "a<b holds 想一想🤔</think>是的. The </think> tag is text."
    result = load_scripted_model(
        script, bits=bits, template=template, spell_tag=spell_tag
    ).generate()
    assert (result.reasoning, result.answer) == tuple(script.split("</think>", 1))
    assert (result.finish_reason, result.notices) == ("stop", [])
    assert 0 < result.usage.reasoning_tokens < result.usage.completion_tokens


@pytest.mark.parametrize("bits", [16, 8, 4])
def test_greedy_text_equals_mlx_lm(load_random_model, bits):
    model = load_random_model(bits=bits, dtype="float32").always_draft()
    result = model.generate("one two one two", temp=0, max_tokens=120)
    prompt = result.sequence.tokens[: result.usage.prompt_tokens]
    expected_text = generate(
        model.model, model.tokenizer, prompt, max_tokens=result.usage.reasoning_tokens
    )
    assert len(result.reasoning) > 20
    assert expected_text.strip().startswith(result.reasoning)


def test_restored_cache_reports_progress_and_gives_same_text(load_random_model):
    model = load_random_model("gpt_oss", dtype="float32")
    cold, warm = (model.generate("word " * 80, temp=0, max_tokens=32) for _ in range(2))
    counts = [event.done for event in cold.events if isinstance(event, Progress)]
    assert counts[0] == 0 and counts[-1] > 256
    assert warm.usage.cached_tokens > 256 and warm.reasoning == cold.reasoning


def test_out_of_memory_at_load_is_reported_as_such(load_random_model, monkeypatch):
    directory = load_random_model().directory
    monkeypatch.setattr("mlx.core.eval", Mock(side_effect=RuntimeError("[malloc] Unable to")))
    with pytest.raises(UserError, match="Memory ran out"):
        load_model(directory)


def test_non_reasoning_model_only_answers(load_scripted_model):
    template = TEMPLATE.replace("<｜Assistant｜>", "AI:").replace("OPENING", "\\n\\n")
    result = load_scripted_model("unused</think>Hello.", template=template).generate()
    assert (result.reasoning, result.answer, result.usage.reasoning_tokens) == ("", "Hello.", 0)


@pytest.mark.parametrize("budget", [0, 1, 7, 60, 61, 62, 63])
def test_budget_is_exact_within_a_draft(load_scripted_model, budget):
    model = load_scripted_model(LOOP + "</think>Eight.", loop="reasoning").always_draft()
    result = model.generate(think_budget=budget)
    assert (result.usage.reasoning_tokens, result.answer) == (budget, "Eight.")
    assert result.notices == ["think_budget"]
    cached_text = model.get_cached_text()
    assert cached_text.replace(" \n<", "\n<").count(f"{result.reasoning}\n</think>\n\nEight.") == 1


def test_reasoning_loop_is_closed_within_1500_tokens(load_scripted_model):
    result = (
        load_scripted_model(LOOP + "</think>Eight.", loop="reasoning").always_draft().generate()
    )
    assert (result.notices, result.answer, result.finish_reason) == (["loop"], "Eight.", "stop")
    assert result.usage.reasoning_tokens < 1500


def test_repeated_sentence_is_hinted_at_and_then_ends_the_answer(start_reply):
    output = start_reply().feed("Hm.</think>" + LOOP * 100)
    assert len(output.get_events(RepetitionSuspected)) == 1 and not output.finish_reason
    output.feed(LOOP * 300)
    assert (output.notices, output.finish_reason) == (["answer_loop"], "loop")
    assert output.processor.completion_tokens < 8000


@pytest.mark.parametrize("text", ["0x00, " * 320, "I will not talk in class.\n" * 100])
def test_requested_repetition_is_not_a_loop(start_reply, text):
    output = start_reply().feed(f"Hm.</think>{text}{EOS}")
    assert (output.answer, output.finish_reason) == (text.strip(), "stop")


@pytest.mark.parametrize("limit", [32, 33, 100, 3000])
def test_tokens_are_reserved_for_the_answer(start_reply, limit):
    output = start_reply(max_tokens=limit, loop_guard=False).feed(LOOP * 200, until_forced=True)
    output.feed(f"Eight.{EOS}")
    assert (output.notices, output.answer) == (["near_limit"], "Eight.")
    assert output.finish_reason == "stop" and output.processor.completion_tokens <= limit


@pytest.mark.parametrize("mention", ["`</think>`", "</think>", "\n```\n</think>\n```\n"])
def test_end_marker_spelled_in_ordinary_tokens_closes_nothing(encoder, start_reply, mention):
    reasoning = f"The tag is {mention} in R1."
    output = start_reply().feed_tokens(t for char in reasoning for t in encoder.encode(char))
    output.feed(f"</think>Four.{EOS}")
    assert (output.reasoning, output.answer, output.notices) == (reasoning, "Four.", [])


def test_end_token_in_quotes_closes_nothing(start_reply):
    output = start_reply().feed(f"The tag is `</think>`.\n</think>Four.{EOS}")
    assert (output.reasoning, output.answer) == ("The tag is `</think>`.", "Four.")


def test_end_token_after_stray_quote_closes_reasoning(start_reply):
    output = start_reply().feed(f'So 4" it is.</think>Four.{EOS}')
    assert (output.reasoning, output.answer, output.notices) == ('So 4" it is.', "Four.", [])


@pytest.mark.parametrize(
    ("answer", "expected_answer"),
    [("One END two", "One "), ("One\n\nTwo", "One"), (f"One EN{EOS}", "One EN")],
)
def test_stop_string_ends_only_the_answer(start_reply, answer, expected_answer):
    output = start_reply(stop=("END", "\n\n")).feed(f"An END.\n</think>\n\n{answer}")
    assert (output.reasoning, output.answer) == ("An END.", expected_answer)
    assert (output.finish_reason, output.notices) == ("stop", [])


def test_schema_answer_ignores_loops_and_stop_strings(encoder):
    request = replace(create_request(stop=("legs",)), response_schema={})
    output = OutputHarness(encoder, request).feed(f'Hm.</think>"{LOOP * 400}"{EOS}')
    assert (output.answer, output.finish_reason) == (f'"{LOOP * 400}"', "stop")


@pytest.mark.parametrize("limit", [1, 2, 3, 50])
def test_max_tokens_is_not_exceeded(load_scripted_model, limit):
    result = (
        load_scripted_model("Hm.</think>" + LOOP, loop="answer")
        .always_draft()
        .generate(max_tokens=limit)
    )
    assert (result.usage.completion_tokens, result.finish_reason) == (limit, "length")


def test_context_length_is_not_exceeded(load_scripted_model):
    result = load_scripted_model("Hm.</think>" + LOOP, loop="answer").generate(context=256)
    assert result.usage.prompt_tokens + result.usage.completion_tokens == 256


def test_eos_during_reasoning_forces_an_answer(load_scripted_model):
    result = load_scripted_model("It is four.").generate()
    assert (result.reasoning, result.answer) == ("It is four.", "Made to answer.")
    assert result.notices == ["ended_in_thought"]


def test_answer_now_acts_on_the_next_token(load_scripted_model):
    model = load_scripted_model(LOOP + "</think>Eight.", loop="reasoning").always_draft()
    request_id = model.add_request(create_request())
    output = model.sequences[request_id].output
    while output.completion_tokens < 70:
        model.step()
    expected_count = output.completion_tokens
    model.engine.end_reasoning(request_id)
    model.run_until_idle()
    result = model.get_result(request_id)
    assert (result.finish_reason, result.usage.reasoning_tokens) == ("stop", expected_count)


def test_continuation_keeps_leading_space(load_scripted_model):
    model = load_scripted_model("Hm.</think>Done.")
    result = model.generate(prefix=AssistantPrefix("Thought", "One, two"))
    assert (result.reasoning, result.answer) == ("", " and so on.")
    result = model.generate(prefix=AssistantPrefix("One, two"))
    assert (result.reasoning, result.answer) == (" and so on.", "Done.")


def test_generation_stops_after_a_call_in_the_answer(load_scripted_model):
    script = (
        format_call('{"a": 1, "b": 1}')
        + "</think>"
        + format_call('{"a": 20, "b": 3}')
        + "<｜tool▁outputs▁begin｜>The result is 9. It follows that this is all."
    )
    model = load_scripted_model(script)
    result = model.generate(tools=[ADD])
    assert (result.calls, result.answer) == ([("add", '{"a": 20, "b": 3}')], "")
    assert result.notices == ["tool_result_invented"]
    assert "result is 9" not in model.get_cached_text()
