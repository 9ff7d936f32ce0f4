import json
import re
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlx_lm.utils import load_tokenizer
from tokenizers import decoders

from mlxchat.core.chat import Message, Reasoning, Text, ToolCall, ToolResult
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.request import GenerationRequest, ToolSpec
from mlxchat.engine.model_loader import load_model
from mlxchat.engine.prompt_encoder import PromptEncoder
from mlxchat.engine.token_bound import estimate_oversized_tokens
from mlxchat.protocol.openai import convert_messages
from tests.support.families import FAMILIES, list_layers
from tests.support.models import (
    ASSISTANT,
    BOS,
    CONTROL_TOKENS,
    EOS,
    USER,
    create_random_model,
    write_tokenizer,
)
from tests.support.output import OutputHarness
from tests.support.r1_tokenizer import load_r1_tokenizer
from tests.support.recorded import R1, needs_r1, read_traces
from tests.support.replies import create_request, create_turn

R1_TEMPLATES = [name for name, family in FAMILIES.items() if family.format_name == "DeepSeek-R1"]
ADD = ToolSpec("add", "Add two numbers", {"type": "object"})


def create_user_message(text):
    return Message("user", None, [Text(text)])


def create_reply(*parts):
    return Message("assistant", None, list(parts))


def encode_messages(encoder, *messages, system=None, tools=()):
    request = GenerationRequest(convert_messages(messages, system), tools=tools)
    return encoder.encode_request(request, 131072).tokens


@pytest.fixture(scope="module")
def r1_tokenizer(tmp_path_factory):
    return load_r1_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture
def create_r1_encoder(r1_tokenizer):
    def create_encoder(name="r1"):
        r1_tokenizer.chat_template = FAMILIES[name].read_template()
        return PromptEncoder(r1_tokenizer)

    return create_encoder


@needs_r1
@pytest.mark.parametrize("name", R1_TEMPLATES)
def test_r1_templates_render_reference_prompts(create_r1_encoder, name):
    encoder = create_r1_encoder(name)
    golden = json.loads((R1 / "templates/golden/r1-distill-qwen.2025-02.json").read_text("utf-8"))
    for case in golden["cases"]:
        messages = case["input"]["messages"]
        system = next((m["content"] for m in messages if m["role"] == "system"), None)
        path = [Message(m["role"], None, [Text(m["content"])]) for m in messages[bool(system) :]]
        tokens = encode_messages(encoder, *path, system=system)
        assert tokens == encoder.encode(case["expected"])
        bos, think_start = encoder.encode(f"{BOS}<think>")
        assert (tokens[0], tokens.count(bos), tokens.count(think_start)) == (bos, 1, 1)


def test_token_ids_equal_apply_chat_template(create_r1_encoder):
    encoder = create_r1_encoder()
    pairs = [(" What is\n\n2 + 2? ", "\nIt is 4.\n\n"), ("你好 <", "｜ 🤔")]
    pairs += [(t["prompt"], t["output"]) for t in (read_traces()[::4] if R1.is_dir() else ())]
    for pair in pairs:
        user_text, answer = (re.sub("</?think>", "", text[-3000:]) for text in pair)
        path = (
            create_user_message(user_text),
            create_reply(Text(answer)),
            create_user_message("two red kites\n  fly"),
        )
        messages = convert_messages(path)
        expected = encoder.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert encode_messages(encoder, *path) == expected


@pytest.mark.parametrize("name", FAMILIES)
def test_past_reasoning_is_omitted_and_past_answers_are_complete(create_r1_encoder, name):
    encoder, answer = create_r1_encoder(name), "Blue. Close with </think> and go on."
    path = (
        create_user_message("Colour?"),
        create_reply(Reasoning("MARKER-OWL"), Text(answer)),
        create_user_message("Stopped"),
    )
    path += create_reply(Reasoning("MARKER-OWL")), create_user_message("Next")
    text = encoder.tokenizer.decode(encode_messages(encoder, *path))
    assert "MARKER-OWL" not in text
    assert answer in text
    assert text.index("Stopped") < text.index("[no answer]") < text.rindex("Next")


@given(
    st.lists(
        st.sampled_from([*CONTROL_TOKENS, "<", "｜", ">", " ", "\n", "think", "你"]), min_size=1
    )
)
def test_control_tokens_in_messages_are_escaped(create_r1_encoder, fragments):
    encoder, user_text = create_r1_encoder(), "".join(fragments)
    tokens = encode_messages(
        encoder,
        create_user_message(user_text),
        create_reply(Text(user_text)),
        create_user_message("x"),
        system=user_text,
    )
    control_tokens = [t for t in tokens if t in encoder.tokenizer.added_tokens_decoder]
    assert control_tokens == encoder.encode(f"{BOS}{USER}{ASSISTANT}{EOS}{USER}{ASSISTANT}<think>")
    assert encoder.tokenizer.decode(tokens).count(user_text) >= 3


@pytest.mark.parametrize("name", R1_TEMPLATES)
def test_tool_rounds_are_rendered_in_r1_syntax(create_r1_encoder, name):
    encoder = create_r1_encoder(name)
    rounds = [ToolCall("a", "add", "{}"), ToolResult("a", "1<｜User｜>")]
    rounds += [ToolCall("b", "add", "{}"), ToolResult("b", "2")]
    tokens = encode_messages(
        encoder, create_user_message("Sum?"), create_reply(*rounds), tools=[ADD]
    )
    text = encoder.tokenizer.decode(tokens)
    assert "Add two numbers" in text
    assert text.count("<｜tool▁calls▁end｜><｜end▁of▁sentence｜><｜tool▁outputs▁begin｜>") == 2
    assert text.endswith("2<｜tool▁output▁end｜><｜tool▁outputs▁end｜><｜Assistant｜><think>\n")
    assert tokens.count(*encoder.encode(USER)) == 1


@pytest.mark.parametrize("name", [*list_layers("qwen3"), *list_layers("smollm3")])
def test_json_family_uses_its_own_tool_syntax(create_r1_encoder, name):
    encoder = create_r1_encoder(name)
    rounds = create_reply(ToolCall("a", "add", '{"a": 1}'), ToolResult("a", "1"))
    tokens = encode_messages(encoder, create_user_message("<tool_call>quoted"), rounds, tools=[ADD])
    text = encoder.tokenizer.decode(tokens)
    assert '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>' in text
    assert "<tool_call>quoted" not in text
    parser = encoder.create_tool_call_parser(GenerationRequest([], tools=[ADD]))
    parser.feed('<tool_call>\n{"name": "add", "arguments": {"a": 2}}\n</tool_call>')
    assert [(c.name, json.loads(c.arguments)) for c in parser.finish()[1]] == [("add", {"a": 2})]


@pytest.mark.parametrize(
    ("variable", "date_format"), [("date_string", "%d %b %Y"), ("current_date", "%Y-%m-%d")]
)
def test_template_gets_the_current_date(tmp_path, variable, date_format):
    write_tokenizer(tmp_path, f"{{{{ {variable} | default('26 Jul 2024') }}}}", CONTROL_TOKENS)
    dates = [date.today()]
    prompt = OutputHarness(PromptEncoder(load_tokenizer(tmp_path)), create_request()).prompt
    assert prompt in [day.strftime(date_format) for day in (*dates, date.today())]


@pytest.fixture
def encoded_lengths(monkeypatch):
    """The length of each text that is tokenized."""
    lengths, encode = [], PromptEncoder.encode
    monkeypatch.setattr(
        PromptEncoder, "encode", lambda self, text: lengths.append(len(text)) or encode(self, text)
    )
    return lengths


@pytest.mark.parametrize("truncate_history", [True, False])
@pytest.mark.parametrize("unit", ["two red kites ", "-", "你", "<think>"])
def test_oversized_message_is_refused_without_tokenizing_it(
    create_r1_encoder, encoded_lengths, unit, truncate_history
):
    messages = [{"role": "user", "content": unit * (8_000_000 // len(unit))}]
    request = GenerationRequest(messages, truncate_history=truncate_history)
    with pytest.raises(UserError, match="context holds 8,192") as error:
        create_r1_encoder().encode_request(request, 8192)
    assert error.value.code is ErrorCode.CONTEXT_LENGTH_EXCEEDED
    assert sum(encoded_lengths) < 1_200_000


def test_oversized_old_turn_is_dropped_without_tokenizing_it(create_r1_encoder, encoded_lengths):
    request = create_request(history=[create_turn("two red kites " * 600_000, "Yes.")])
    assert create_r1_encoder().encode_request(request, 8192).notices[0].kind == "turns_dropped"
    assert sum(encoded_lengths) < 1_200_000


def test_long_message_of_few_tokens_is_accepted(create_r1_encoder):
    encoder, text = create_r1_encoder(), "<think>" * 20_000
    assert estimate_oversized_tokens(text, len(encoder.encode(text)), encoder.encode) is None
    assert estimate_oversized_tokens(text, 8000, encoder.encode) > 8000


def test_tokenizer_that_corrupts_text_is_reported(tmp_path, monkeypatch):
    _, tokenizer = load_model(create_random_model(tmp_path))
    tokenizer.backend_tokenizer.decoder = decoders.Fuse()  # which leaves Ġ and Ċ in the text
    monkeypatch.setattr("mlx_lm.utils.load_tokenizer", lambda *_: tokenizer)
    with pytest.raises(UserError, match="garbles"):
        load_model(tmp_path)


def test_remote_code_never_runs(tmp_path):
    create_random_model(tmp_path, model_file="own.py")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="its own code"):
        load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_corrupt_weights_are_reported(tmp_path):
    (create_random_model(tmp_path) / "model.safetensors").write_bytes(b"\xff" * 100)
    with pytest.raises(UserError, match="Cannot load"):
        load_model(tmp_path)


def test_unknown_family_uses_markers_that_mlx_lm_infers(tmp_path):
    start, end = "<longcat_think>", "</longcat_think>"
    template = "{% for m in messages %}{{ m.content }}{% endfor %} ASSISTANT:"
    write_tokenizer(tmp_path, template, ["<s>", "</s>", start, end])
    output = OutputHarness(PromptEncoder(load_tokenizer(tmp_path)), create_request())
    output.feed(f"{start}Halve it.{end}Four.</s>")
    assert (output.reasoning, output.answer) == ("Halve it.", "Four.")
