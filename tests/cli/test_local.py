"""`ask` with the real engine and a scripted model."""

import os
import re
from contextlib import closing

import pytest

from mlxchat.core import paths
from mlxchat.storage.chat_store import ChatStore
from tests.support.ask import (
    get_error_line,
    get_notice_kinds,
    invoke_ask,
    invoke_ask_json,
    load_last_chat,
    load_last_reply,
    run_ask,
)
from tests.support.chats import save_new_chat
from tests.support.models import ASSISTANT, BOS, EOS, USER, create_scripted_model
from tests.support.server import Reply

LOOPING_TEXT = "Let me recount the legs. </think>Four."


def test_second_turn_has_no_earlier_reasoning_and_show_prompt_saves_nothing(short_reply_model):
    result = invoke_ask("--model", short_reply_model, "One")
    assert (result.returncode, result.stdout, result.stderr) == (0, "Blue\n", "")
    before = paths.get_database_path().read_bytes()
    prompt = invoke_ask("-c", "--show-prompt", "Two").stdout
    assert prompt == f"{BOS}{USER}One{ASSISTANT}Blue{EOS}{USER}Two{ASSISTANT}<think>\n"
    assert paths.get_database_path().read_bytes() == before
    assert load_last_reply().reasoning == "MARKER-OWL"


def test_local_model_reads_the_schema(short_reply_model, tmp_path):
    schema = '{"type": "integer", "description": "The age in years"}'
    (path := tmp_path / "schema.json").write_text(schema)
    result = invoke_ask("--model", short_reply_model, "--schema", path, "--show-prompt", "Age?")
    assert f"{USER}Age?" in result.stdout and f"{schema}{ASSISTANT}" in result.stdout
    path.write_text('{"type": "object"}')
    result = invoke_ask("--model", short_reply_model, "--schema", path, "--show-prompt", "Age?")
    assert f"{USER}Age?{ASSISTANT}" in result.stdout


def test_no_save_writes_nothing_at_all(short_reply_model, tmp_path):
    (temporary_directory := tmp_path / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(temporary_directory), "HOME": str(tmp_path / "user")}
    result = run_ask(
        "--model", short_reply_model, "--no-save", "SECRET " * 99, env=env, cwd=tmp_path
    )
    assert result.stdout == "Blue\n"
    assert list(tmp_path.iterdir()) == [temporary_directory]
    # MLX compiles its kernels there.
    assert not any(
        b"SECRET" in file.read_bytes() for file in temporary_directory.rglob("*") if file.is_file()
    )


def test_local_chat_uses_server_only_from_command_line(short_reply_model, server):
    invoke_ask("--model", short_reply_model, "long " * 99)
    paths.get_config_path().write_text(f'server = "{server.url}"')
    completion = invoke_ask_json("-c", "Two")
    assert completion["model"] == str(short_reply_model) and not server.request_log
    assert completion["usage"]["prompt_tokens_details"]["cached_tokens"] > 495  # from the disk
    server.enqueue(Reply("Red"))
    assert invoke_ask("-c", "--server", server.url, "Three").stdout == "Red\n"


@pytest.mark.parametrize(
    ("text", "loop", "options", "kind", "max_reasoning_tokens"),
    [
        (LOOPING_TEXT, "reasoning", "--think-budget 7", "think_budget", 7),
        (LOOPING_TEXT, "reasoning", "--think-budget 0", "think_budget", 0),
        (LOOPING_TEXT, "reasoning", "", "loop", 1500),
        (LOOPING_TEXT, "reasoning", "--max-tokens 32", "near_limit", 31),
        (LOOPING_TEXT, "reasoning", "--context 256 --no-loop-guard", "near_limit", 255),
        ("I give up", None, "", "ended_in_thought", 9),
    ],
)
def test_reasoning_limit_forces_answer(tmp_path, text, loop, options, kind, max_reasoning_tokens):
    model = create_scripted_model(tmp_path / "model", text, loop=loop)
    completion = invoke_ask_json("--model", model, *options.split(), "q")
    [choice], reply = completion["choices"], load_last_reply()
    assert choice["message"]["content"] == reply.text == ("Four." if loop else "Made to answer.")
    assert choice["finish_reason"] == "stop"
    assert get_notice_kinds(completion) == [notice.kind for notice in reply.notices] == [kind]
    assert (
        completion["usage"]["completion_tokens_details"]["reasoning_tokens"] <= max_reasoning_tokens
    )


def test_loop_in_answer_ends_it_and_reply_can_be_continued(endless_reply_model, monkeypatch):
    monkeypatch.setattr("mlxchat.generation.repetition.PROSE_THRESHOLD", 300)
    result = invoke_ask("--model", endless_reply_model, "q")
    assert (result.returncode, result.stdout) == (3, load_last_reply().text + "\n")
    assert "repeating itself" in result.stderr and load_last_reply().finish_reason == "loop"
    assert invoke_ask("-c").stdout == result.stdout[:-1] + " and so on.\n"


def test_message_too_long_for_context_is_refused_with_both_sizes(short_reply_model):
    with closing(ChatStore()) as store:
        save_new_chat(store, "One", "Blue")
    line = get_error_line(
        invoke_ask("-c", "--model", short_reply_model, "--context", "512", input="a" * 900)
    )
    assert re.search(r"\b90\d tokens", line) and "512" in line
    assert [message.text for message in load_last_chat().messages.values()] == ["One", "Blue"]


def test_truncated_turns_stay_in_chat(short_reply_model):
    with closing(ChatStore()) as store:
        save_new_chat(store, *(f"Message number {number}" for number in range(80)))
    completion = invoke_ask_json(
        "-c", "--model", short_reply_model, "--context", "512", "--no-compact", "Newest"
    )
    assert (
        get_notice_kinds(completion)
        == [n.kind for n in load_last_reply().notices]
        == ["turns_dropped"]
    )
    assert completion["usage"]["prompt_tokens"] <= 512 - 128
    assert len(load_last_chat().get_active_path()) == 82
