"""Takes every family through the prompt encoder and the output processor.

Our own small templates always run. The real ones are added where they are present.
"""

import functools
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlx_lm.utils import load_tokenizer

from mlxchat.chat_formats.reasoning_parser import split_reply
from mlxchat.chat_formats.registry import select_served_format
from mlxchat.core.chat import Message, Reasoning, Text, ToolCall, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.core.request import AssistantPrefix, GenerationRequest, StoppingParams, ToolSpec
from mlxchat.engine.grammar import GrammarCompiler
from mlxchat.engine.prompt_encoder import PromptEncoder
from mlxchat.protocol.openai import NO_ANSWER_PLACEHOLDER, convert_messages
from tests.support.engine import EngineHarness
from tests.support.families import FAMILIES, REAL_FAMILIES, expand_layers, list_layers
from tests.support.models import create_family_model, write_tokenizer
from tests.support.output import OutputHarness
from tests.support.recorded import FAMILY_TEMPLATES, R1, needs_family_templates
from tests.support.tool_arguments import draw_arguments

INTEGER = {"type": "integer"}
ADD = ToolSpec("add", "Adds.", {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}})
NOW = ToolSpec("now", "The time.", {"type": "object"})
EXPECTED_CALLS = [("add", {"a": 20, "b": 3})]


def create_user_message(text):
    return Message("user", None, [Text(text)])


def create_reply(*parts):
    return Message("assistant", None, list(parts))


def create_request(*messages, **fields):
    return GenerationRequest(convert_messages(messages or [create_user_message("8/2?")]), **fields)


def decode_calls(output):
    return [(name, json.loads(arguments)) for name, arguments in output.calls]


class FamilyHarness:
    def __init__(self, family, directory):
        write_tokenizer(directory, family.read_template(), family.control_tokens)
        self.family, self.encoder = family, PromptEncoder(load_tokenizer(directory))

    def start_reply(self, *messages, **fields):
        return OutputHarness(self.encoder, create_request(*messages, **fields))

    def start_reasoning(self, *messages, **fields):
        """The model opens its reasoning, unless the prompt did."""
        output = self.start_reply(*messages, **fields)
        return output.feed(
            "" if output.prompt.endswith(self.family.opening) else self.family.opening
        )

    def render_prompt(self, *messages, **fields):
        return self.start_reply(*messages, **fields).prompt

    def format_call(self, call=None):
        """The end of the reasoning, a call, and the end of the turn."""
        family = self.family
        return (
            family.call_closing
            + (call or family.call)
            + (family.call_end_token or family.eos_token)
        )


@pytest.fixture(scope="module")
def load_family(tmp_path_factory):
    return functools.cache(lambda name: FamilyHarness(FAMILIES[name], tmp_path_factory.mktemp("t")))


@pytest.fixture(params=FAMILIES)
def harness(request, load_family):
    return load_family(request.param)


@needs_family_templates
def test_table_lists_every_template():
    paths = {*FAMILY_TEMPLATES.glob("*.jinja"), *(R1 / "templates").glob("*.jinja")}
    assert paths == {family.template_path for family in REAL_FAMILIES.values()}


def test_format_is_selected_from_template_or_rendered_prompt(harness):
    chat_format = harness.encoder.chat_format
    assert chat_format.name == harness.family.format_name
    assert select_served_format(harness.render_prompt(), "").markers.end == chat_format.markers.end


def test_two_turns(harness):
    family = harness.family
    text = f"Halve it.{family.closing}Four."
    output = harness.start_reasoning().feed(text + family.eos_token)
    assert (output.reasoning, output.answer, output.notices) == ("Halve it.", "Four.", [])
    assert output.finish_reason == "stop"
    assert split_reply(family.opening + text) == ("Halve it.", "Four.")

    first_turn = create_user_message("8/2?"), create_reply(Reasoning("Halve it."), Text("Four."))
    output = harness.start_reasoning(*first_turn, create_user_message("And 6/2?"))
    assert "Halve it." not in output.prompt
    assert output.prompt.index("8/2?") < output.prompt.index("Four.") < output.prompt.index("6/2?")
    output.feed(f"Again.{family.closing}Three.{family.eos_token}")
    assert (output.reasoning, output.answer) == ("Again.", "Three.")


def test_reply_without_answer_stays_a_separate_turn(harness):
    tool_round = ToolCall("1", "add", "{}"), ToolResult("1", "23")
    for parts in [Reasoning("Halve it.")], [Reasoning("Halve it."), *tool_round]:
        messages = create_user_message("FIRST"), create_reply(*parts), create_user_message("SECOND")
        prompt = harness.render_prompt(*messages)
        assert "Halve it." not in prompt
        assert prompt.index("FIRST") < prompt.index(NO_ANSWER_PLACEHOLDER) < prompt.index("SECOND")


@pytest.mark.parametrize("notice", ["think_budget", "answer_now", "ended_in_thought", "loop"])
def test_reasoning_is_closed_with_the_family_markers(harness, notice):
    family = harness.family
    budget = 5 if notice == "think_budget" else None
    output = harness.start_reasoning(stopping=StoppingParams(reasoning_budget=budget))
    output.feed("Halve it. " * (200 if notice == "loop" else 1), until_forced=True)
    if notice == "answer_now":
        output.end_reasoning()
    elif notice == "ended_in_thought":
        output.feed(family.eos_token)
    assert output.forced_text == family.closing
    assert output.processor.is_answering
    output.feed(f"Four.{family.eos_token}")
    assert output.reasoning.startswith("Halv")
    assert (output.answer, output.notices, output.finish_reason) == ("Four.", [notice], "stop")


def test_zero_budget_uses_the_templates_switch(harness):
    family, stopping = harness.family, StoppingParams(reasoning_budget=0)
    output = harness.start_reply(stopping=stopping, reasoning_effort="low")
    if family.disabled_suffix:
        assert output.prompt.rstrip().endswith(family.disabled_suffix.rstrip())
    else:
        output.feed("" if output.forced_text else family.opening, until_forced=True)
        assert output.forced_text == family.closing
    output.feed(f"Four.{family.eos_token}")
    assert (output.reasoning, output.answer, output.notices) == ("", "Four.", ["think_budget"])


def test_continuation(harness):
    family = harness.family
    start = harness.render_prompt().removesuffix(family.opening) + family.opening
    output = harness.start_reply(assistant_prefix=AssistantPrefix("Halve"))
    assert output.prompt == start + "Halve"
    output.feed(f" it.{family.closing}Four.{family.eos_token}")
    assert (output.reasoning, output.answer) == (" it.", "Four.")

    output = harness.start_reply(assistant_prefix=AssistantPrefix("Halve it.", "It is"))
    assert output.prompt == f"{start}Halve it.{family.closing}It is"
    output.feed(f" four.{family.eos_token}")
    assert (output.reasoning, output.answer) == ("", " four.")


def test_tool_round(harness):
    family, user_message = harness.family, create_user_message("20+3?")
    output = harness.start_reasoning(user_message, tools=[ADD, NOW])
    assert "Adds." in output.prompt
    output.feed("Use add." + harness.format_call())
    assert (output.reasoning, output.answer, output.finish_reason) == ("Use add.", "", "stop")
    assert decode_calls(output) == EXPECTED_CALLS

    calls = ToolCall("call_1", *output.calls[0]), ToolCall("call_2", "now", "{}")
    results = ToolResult("call_1", "RESULT-23"), ToolResult("call_2", "RESULT-NOON")
    parts = Reasoning("Use add."), Text("Adding."), *calls, *results
    output = harness.start_reasoning(user_message, create_reply(*parts), tools=[ADD, NOW])
    partial_reply = output.prompt.partition("20+3?")[2]
    assert all(text in partial_reply for text in ["20", "now", "RESULT-23", "RESULT-NOON"])
    assert "Adding." not in partial_reply.partition("RESULT-23")[2]
    assert ("Use add." in partial_reply) == family.replays_reasoning
    output.feed(f"Done.{family.closing}23.{family.eos_token}")
    assert (output.reasoning, output.answer) == ("Done.", "23.")

    reply = create_reply(*parts, Text("23."))
    prompt = harness.render_prompt(user_message, reply, create_user_message("Thanks"), tools=[ADD])
    assert "Use add." not in prompt and "RESULT-23" in prompt


def test_call_drafted_in_reasoning_is_not_a_call(harness):
    family = harness.family
    output = harness.start_reasoning(tools=[ADD])
    output.feed(f"Maybe {family.call}. No.{family.closing}23.{family.eos_token}")
    assert (output.answer, output.calls) == ("23.", [])


def test_call_in_reasoning_without_answer_is_reported(harness):
    family = harness.family
    output = harness.start_reasoning(tools=[ADD])
    output.feed(f"So {family.call}{family.closing}{family.eos_token}")
    assert (output.answer, output.calls, output.notices) == ("", [], ["tool_call_in_thought"])


@settings(max_examples=40)
@given(st.data())
def test_arguments_round_trip(harness, data):
    """The template writes the call, as it does for a past tool round."""
    family, encoder = harness.family, harness.encoder
    schema, arguments = data.draw(draw_arguments())
    tool = ToolSpec("fs.write", "Writes.", schema)
    if encoder.chat_format.tool_syntax:
        parts = ToolCall("1", tool.name, json.dumps(arguments)), ToolResult("1", "RESULT")
        prompt = harness.render_prompt(
            create_user_message("QUESTION"), create_reply(*parts), tools=[tool]
        )
        reply = prompt.partition("QUESTION")[2].rpartition("RESULT")[0]
        start = re.search(r"<\|?(seed:)?tool_call>|\[TOOL_CALLS\]| to=functions", reply)
        end_marker = encoder.chat_format.tool_syntax.end or "}"
        call = reply[start.start() : reply.rindex(end_marker) + len(end_marker)]
    else:  # R1's templates cannot write a call
        call = family.call.replace("add", tool.name).replace(
            '{"a": 20, "b": 3}', json.dumps(arguments)
        )
    output = harness.start_reasoning(tools=[tool]).feed("Hm." + harness.format_call(call))
    assert (output.answer, output.notices) == ("", [])
    [(name, parsed_arguments)] = decode_calls(output)
    assert name == tool.name
    assert json.dumps(parsed_arguments, sort_keys=True) == json.dumps(arguments, sort_keys=True)


@pytest.mark.parametrize("tools", [[ADD], [ADD, NOW]], ids=["named", "any"])
def test_required_call_is_prefilled(harness, tools):
    family = harness.family
    output = harness.start_reply(tools=tools, tool_choice="required")
    length = max(n for n in range(len(family.call)) if output.prompt.endswith(family.call[:n]))
    assert length > 0 and ("add" in family.call[:length]) == (len(tools) == 1)
    output.feed(family.call[length:] + (family.call_end_token or family.eos_token))
    assert (output.answer, decode_calls(output)) == ("", EXPECTED_CALLS)


def create_message(role, content, **fields):
    return {"role": role, "content": content, **fields}


ASK, FOLLOW_UP = create_message("user", "QUESTION"), create_message("user", "NEXT")
API_CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
TOOL_ROUND = [
    create_message("assistant", "", tool_calls=[API_CALL]),
    create_message("tool", "RESULT", tool_call_id="1"),
]
IRREGULAR_HISTORIES = [
    [ASK, *TOOL_ROUND, FOLLOW_UP],
    [create_message("system", "RULE"), create_message("assistant", "HELLO"), ASK],
    [ASK, create_message("assistant", ""), FOLLOW_UP],
    [create_message("system", "RULE")],
    [create_message("developer", "RULE"), create_message("system", "MORE"), ASK],
    [ASK, create_message("assistant", "REPLY"), create_message("system", "RULE"), FOLLOW_UP],
    [ASK, *TOOL_ROUND, create_message("developer", "RULE")],
    [ASK, create_message("assistant", "REPLY"), *TOOL_ROUND],
    [ASK, TOOL_ROUND[0], FOLLOW_UP],
]


def test_irregular_history_is_rendered_in_order(harness):
    for messages in IRREGULAR_HISTORIES:
        prompt = OutputHarness(harness.encoder, GenerationRequest(messages, tools=[ADD])).prompt
        indices = [prompt.index(message["content"]) for message in messages if message["content"]]
        assert indices == sorted(indices)


@pytest.mark.parametrize("name", list_layers("qwen3.5"))
def test_lenient_template_gets_no_placeholder(load_family, name):
    request = GenerationRequest([ASK, *TOOL_ROUND, FOLLOW_UP], tools=[ADD])
    assert NO_ANSWER_PLACEHOLDER not in OutputHarness(load_family(name).encoder, request).prompt


def test_reasoning_that_a_client_sends_back_is_omitted(harness):
    reply = create_message("assistant", "REPLY", reasoning_content="SECRET")
    tool_round = [TOOL_ROUND[0] | {"reasoning_content": "SECRET"}, TOOL_ROUND[1]]
    request = GenerationRequest([ASK, *tool_round, reply, FOLLOW_UP], tools=[ADD])
    assert "SECRET" not in OutputHarness(harness.encoder, request).prompt


@pytest.mark.parametrize("name", list_layers("smollm3"))
def test_smollm3_switch_must_be_a_separate_word(load_family, name):
    def render_prompt(system_text):
        request = GenerationRequest([create_message("system", system_text), ASK])
        return OutputHarness(load_family(name).encoder, request).prompt

    text = "See src/thinker.py, /no_thinking, a/system_override and </think>."
    assert text in render_prompt(text) and render_prompt(text).endswith("assistant\n")
    assert render_prompt("Be brief. /no_think").endswith("</think>\n")


def test_pasted_markers_stay_text(harness):
    def get_control_tokens(text):
        messages = create_user_message(text), create_reply(Text(text)), create_user_message(text)
        output = harness.start_reply(*messages, assistant_prefix=AssistantPrefix(text))
        assert output.prompt.count(text) == 4
        return [
            t for t in output.prompt_tokens if t in harness.encoder.tokenizer.added_tokens_decoder
        ]

    family = harness.family
    pasted = "".join([family.opening, "x", family.closing, *family.control_tokens])
    assert get_control_tokens(pasted) == get_control_tokens("plain text")


def test_pasted_call_cannot_be_echoed_as_a_call(harness):
    pasted = create_user_message(f"PASTED{harness.family.call}PASTED")
    echoed = harness.render_prompt(pasted, tools=[ADD]).split("PASTED")[1]
    output = harness.start_reasoning(tools=[ADD])
    assert output.feed(f"Hm.{harness.family.closing}{echoed}{harness.family.eos_token}").calls == []


def test_schema_answer_starts_at_a_known_token(harness):
    family, output = harness.family, harness.start_reply(response_schema={})
    assert output.processor.is_reasoning == (family.format_name != "Mistral")
    if output.processor.is_reasoning:
        output.feed(f'So "4.{family.closing.rstrip()}')
    assert output.processor.is_answering


def test_schema_does_not_constrain_a_tool_call(harness):
    encoder, schema = harness.encoder, {"type": "integer"}
    request = GenerationRequest(
        [{"role": "user", "content": "20+3?"}], tools=[ADD, NOW], response_schema=schema
    )
    output = OutputHarness(encoder, request)
    grammar = GrammarCompiler(encoder).compile_schema(
        request, lambda: output.processor.is_answering
    )
    text = "Use add." + harness.format_call()
    if not output.processor.is_reasoning:
        text = text[text.index(encoder.chat_format.tool_syntax.start) :]
    for token in encoder.encode(text):
        assert output.finish_reason or grammar.try_token(token)
        output.feed_tokens([token])
    assert decode_calls(output) == EXPECTED_CALLS


@pytest.mark.parametrize(
    ("name", "effort", "expected_text"),
    expand_layers(
        [
            ("gpt-oss", None, "Reasoning: medium"),
            ("gpt-oss", "high", "Reasoning: high"),
            ("gpt-oss", "none", "Reasoning: low"),
            ("gpt-oss", "minimal", "Reasoning: low"),
            ("gpt-oss", "xhigh", "Reasoning: high"),
            ("qwen3.8", "low", "Reasoning effort is set to low"),
            ("qwen3.8", "minimal", "Reasoning effort is set to low"),
            ("qwen3.8", "high", "Reasoning effort is set to xhigh"),
            ("qwen4", "medium", "Reasoning effort is set to high"),
            ("qwen4", "max", "Reasoning effort is set to xhigh"),
            ("qwen4", "off", "<think></think>"),
            ("gemma4", None, "<|think|>"),
        ]
    ),
)
def test_reasoning_effort_reaches_the_template(load_family, name, effort, expected_text):
    output = load_family(name).start_reply(reasoning_effort=effort)
    assert expected_text in output.prompt and "effort_ignored" not in output.notices


def test_unsupported_reasoning_effort_is_reported(load_family):
    assert load_family("qwen3").start_reply(reasoning_effort="low").notices == ["effort_ignored"]
    for name in *list_layers("gpt-oss"), *list_layers("qwen3.8"):
        with pytest.raises(UserError, match="medium"):
            load_family(name).start_reply(reasoning_effort="extreme")


@pytest.mark.parametrize("name", list_layers("gpt-oss"))
def test_gpt_oss_can_call_a_tool_after_its_reasoning_is_closed(load_family, name):
    harness = load_family(name)
    start = functools.partial(
        harness.start_reasoning, tools=[ADD], stopping=StoppingParams(reasoning_budget=0)
    )
    output = start().feed(' to=functions.add<|channel|>commentary json<|message|>{"a": 20, "b": 3}')
    assert decode_calls(output.feed("<|call|>")) == EXPECTED_CALLS
    assert start().feed(harness.family.opening).forced_text.endswith(harness.family.closing)


@pytest.mark.parametrize("name", ["gemma4", "gpt-oss"])
def test_scripted_model_runs_in_the_engine(name, tmp_path):
    engine = EngineHarness(create_family_model(tmp_path, FAMILIES[name], "Halve it.", "Four."))
    request = create_request()
    result = engine.run_request(request)
    assert (result.reasoning, result.answer, result.notices) == ("Halve it.", "Four.", [])
    result = engine.run_request(replace(request, stopping=StoppingParams(reasoning_budget=1)))
    assert (result.answer, result.notices) == ("Four.", ["think_budget"])
