"""`ask` as a script sees it. The mock server stands in where the engine is not the point."""

import json
import os
import subprocess
import threading
from unittest.mock import ANY

import pytest

from mlxchat.core import paths
from tests.support.ask import (
    get_error_line,
    get_notice_kinds,
    invoke_ask,
    invoke_ask_json,
    invoke_cli,
    load_last_chat,
    load_last_reply,
    run_ask,
)
from tests.support.command import MLXCHAT
from tests.support.processes import start_process
from tests.support.server import MODEL, REASONING_STYLES, MockServer, RawResponse, Reply

USAGE = {"prompt_tokens": 12, "completion_tokens": 5}


def get_sent_messages(server):
    return [(message["role"], message["content"]) for message in server.requests[-1]["messages"]]


@pytest.mark.parametrize("style", REASONING_STYLES)
def test_only_answer_reaches_stdout(server, style):
    server.enqueue(Reply("It is\n\n4.", "Halve it.", style), Reply("4", "Halve it.", style))
    result = invoke_ask("--server", server.url, "Half of 8?")
    assert (result.returncode, result.stdout, result.stderr) == (0, "It is\n\n4.\n", "")
    result = invoke_ask("--server", server.url, "--show-thinking", "Half of 8?")
    assert (result.stdout, result.stderr) == ("4\n", "Halve it.\n")


@pytest.mark.parametrize("model", [MODEL, "unknown"])
def test_text_before_lone_closing_tag_is_buffered_until_classified(model):
    replies = Reply("4", "Halve it.", "closing_tag"), Reply("No tag.", style="closing_tag")
    with MockServer(*replies, models=[model]) as server:
        result = invoke_ask("--server", server.url, "--show-thinking", "q")
        assert (result.stdout, result.stderr) == ("4\n", "Halve it.\n")
        assert invoke_ask("--server", server.url, "q").stdout == "No tag.\n"


@pytest.mark.parametrize(
    ("end", "status"), [({"finish_reason": "length"}, 3), ({"fault": "drop"}, 1)]
)
def test_unclosed_reasoning_is_saved_and_not_printed(server, end, status):
    server.enqueue(Reply(reasoning="Try 91, which is 7 times", style="closing_tag", **end))
    get_error_line(invoke_ask("--server", server.url, "q"), status)
    assert (load_last_reply().reasoning, load_last_reply().text) == ("Try 91, which is 7 times", "")


def test_json_follows_deepseek_schema(server):
    server.enqueue(Reply("\n\n四\n", "\nHalve it.\n", usage=USAGE))
    message = {"role": "assistant", "content": "四", "reasoning_content": "Halve it."}
    assert invoke_ask_json("--server", server.url, "q") == {
        "id": load_last_chat().id,
        "object": "chat.completion",
        "created": int(load_last_reply().created),
        "model": MODEL,
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": USAGE
        | {
            "total_tokens": 17,
            "estimated": True,  # the server gave no reasoning_tokens
            "prompt_tokens_details": {"cached_tokens": 0},
            "completion_tokens_details": {
                "reasoning_tokens": load_last_reply().parts[0].tokens,
                "accepted_prediction_tokens": 0,
                "rejected_prediction_tokens": 0,
            },
        },
        "timings": {"load_s": ANY, "first_token_s": ANY, "tokens_per_s": ANY},
    }


@pytest.mark.parametrize(
    ("reply", "expected_output", "kind"),
    [(Reply("It is", "Hm.", finish_reason="length"), "It is\n", "length"), (Reply(), "", "empty")],
)
def test_cut_off_or_empty_answer_gives_status_3_and_0_with_json(
    server, reply, expected_output, kind
):
    server.enqueue(reply, reply)
    result = invoke_ask("--server", server.url, "q")
    assert (result.returncode, result.stdout) == (3, expected_output)
    assert result.stderr == f"mlxchat: {load_last_reply().notices[0].text}\n"
    completion = invoke_ask_json("--server", server.url, "q")
    assert (completion["choices"][0]["finish_reason"], get_notice_kinds(completion)) == (
        "length",
        [kind],
    )


def test_cut_off_reply_is_continued_when_no_prompt_is_given(server):
    server.enqueue(Reply("It is", "Hm.", finish_reason="length"), Reply(" four."))
    invoke_ask("--server", server.url, "q")
    result = invoke_ask("-c")
    assert (result.returncode, result.stdout) == (0, "It is four.\n")
    assert [(m.text, m.notices) for m in load_last_chat().get_active_path()] == [
        ("q", []),
        ("It is four.", []),
    ]
    assert "Give a PROMPT" in get_error_line(invoke_ask("-c"), 2)


def test_stream_error_keeps_partial_reply_and_rejected_request_saves_nothing(server):
    server.enqueue(RawResponse(401), Reply("It is", "Hm.", fault="error"))
    assert "MLXCHAT_API_KEY" in get_error_line(invoke_ask("--server", server.url, "q"))
    assert invoke_cli("list", "--json").stdout.strip() == "[]"
    result = invoke_ask("--server", server.url, "q")
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "It is\n", 1)
    assert (load_last_reply().text, load_last_reply().finish_reason) == ("It is", "error")


def test_message_order_is_files_stdin_prompt(server, tmp_path):
    (tmp_path / "a b.txt").write_text("明天下雨吗", "utf-16")
    (tmp_path / "c.py").write_text("x = 1")
    server.enqueue(Reply("ok"), Reply("ok"))
    files = "-f", tmp_path / "a b.txt", "-f", tmp_path / "c.py"
    invoke_ask("--server", server.url, *files, "Sum", "up", input="  piped\r\n")
    assert get_sent_messages(server) == [
        (
            "user",
            "[file name]: a b.txt\n[file content begin]\n明天下雨吗\n[file content end]\n"
            "[file name]: c.py\n[file content begin]\nx = 1\n[file content end]\n"
            "  piped\n\nSum up",
        )
    ]
    invoke_ask("--server", server.url, "--no-stdin", os.fsdecode(b"stray \xff"), input="unread")
    assert get_sent_messages(server) == [("user", "stray \ufffd")]


def test_earlier_reasoning_is_kept_and_not_sent(server):
    server.enqueue(Reply("Blue", "MARKER-OWL"), Reply("other"), Reply("Red"))
    first = invoke_ask_json("--server", server.url, "One")["id"]
    invoke_ask("--server", server.url, "Another chat")
    invoke_ask("--resume", first[:6], "Two")
    assert get_sent_messages(server) == [("user", "One"), ("assistant", "Blue"), ("user", "Two")]
    assert "MARKER-OWL" not in json.dumps(server.requests)
    assert load_last_chat().get_active_path()[1].reasoning == "MARKER-OWL"


def test_precedence_is_command_line_then_chat_then_config(server, home):
    server.kind = "plain"  # it renders no prompt, so the name selects R1's defaults
    paths.create_private_directory(home)
    paths.get_config_path().write_text(f'server = "{server.url}"\ntemp = 0.1\ntop-p = 0.5\n')
    server.enqueue(*[Reply("ok")] * 4)
    invoke_ask("--temp", "0.2", "--system", "Be brief.", "q")
    paths.get_config_path().write_text(f'server = "{server.url}"\ntemp = 0.3\n')
    invoke_ask("-c", "q")
    assert get_sent_messages(server)[0] == ("system", "Be brief.")
    invoke_cli("-c", "--temp", "0", "ask", "q")
    invoke_ask("q")
    sampling = [(body["temperature"], body["top_p"]) for body in server.requests]
    assert sampling == [(0.2, 0.5), (0.2, 0.5), (0, 0.5), (0.3, 0.95)]


def test_remote_ask_imports_no_heavy_modules(server):
    server.enqueue(Reply("ok"))
    result = run_ask("--server", server.url, "q", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout == "ok\n" and "httpx2" in imported
    heavy_modules = {
        "mlx",
        "mlx_lm",
        "transformers",
        "textual",
        "mcp",
        "mlxchat.backends.daemon_client",
    }
    assert not imported & heavy_modules


def test_answer_streams(server):
    server.enqueue(Reply("one two", "Hm.", resume=(resume := threading.Event()), pause_at=2))
    command = [*MLXCHAT, "ask", "--no-stdin", "--server", server.url, "q"]
    with start_process(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(3) == b"one"
        resume.set()
        assert process.stdout.read() == b" two\n"


def test_output_is_utf8_in_any_locale(server):
    server.enqueue(Reply("四 ≤ 5"))
    result = run_ask("--server", server.url, "q", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.stdout == "四 ≤ 5\n"


def test_preset_sets_system_prompt_and_template_and_command_line_takes_precedence(server, home):
    (paths.create_private_directory(home) / "config.toml").write_text(
        f'temp = 0.1\n[presets.zh]\nserver = "{server.url}"\ntemp = 0.2\ntop_p = 0.5\n'
        'system = "You translate."\ntemplate = "To Chinese, as {json}: {input}"\n'
    )
    server.enqueue(Reply("猫"), Reply("Because."))
    invoke_ask("--preset", "zh", "--top-p", "0.7", "-m", MODEL, "cat {input}")
    user_message = ("user", "To Chinese, as {json}: cat {input}")
    assert get_sent_messages(server) == [("system", "You translate."), user_message]
    assert (server.requests[0]["temperature"], server.requests[0]["top_p"]) == (0.2, 0.7)
    invoke_ask("-c", "Why?")
    assert get_sent_messages(server)[::3] == [("system", "You translate."), ("user", "Why?")]
    assert "config.toml has: zh" in get_error_line(invoke_ask("--preset", "fr", "q"))


def test_local_ask_imports_no_heavy_modules(short_reply_model):
    result = run_ask(
        "-m", short_reply_model, "q", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout == "Blue\n" and "msgspec" in imported
    libraries = "mlx numpy textual rich markdown_it httpx2 huggingface_hub jsonschema chardet"
    assert not imported & {*libraries.split(), "mlxchat.documents", "mlxchat.tools"}
