"""Tools through `ask`."""

import json
import threading

import pytest

from tests.support.ask import (
    format_r1_tool_call,
    get_notice_kinds,
    invoke_ask,
    invoke_ask_json,
    load_last_reply,
)
from tests.support.command import MLXCHAT
from tests.support.mcp_server import STDIO, write_mcp_json
from tests.support.models import create_scripted_model
from tests.support.processes import wait_until
from tests.support.pseudo_terminal import Terminal
from tests.support.server import Reply
from tests.support.web import FakeNetwork

READ_FILE_REPLY = Reply(calls=[("read_file", '{"path": "note.txt"}')])


@pytest.fixture(autouse=True)
def note_file(tmp_path, monkeypatch):
    (tmp_path / "note.txt").write_text("private")
    monkeypatch.chdir(tmp_path)


def get_tool_results():
    return [result for _, result in load_last_reply().tool_calls]


def test_mcp_call_runs_and_call_in_reasoning_does_not(tmp_path, home, monkeypatch):
    monkeypatch.setattr("mlxchat.tools.registry.STARTUP_WAIT_SECONDS", 120)
    write_mcp_json(home, test=STDIO)
    reasoning_call, call = (format_r1_tool_call("add", a=a, b=b) for a, b in ((1, 1), (20, 3)))
    text = f"Perhaps {reasoning_call}</think>{call}"
    model = create_scripted_model(tmp_path / "model", text, second_answer="It is 23.")
    completion = invoke_ask_json("--model", model, "--tools", "--allow-tool", "add", "q")
    call = {"name": "add", "arguments": {"a": 20, "b": 3}, "result": "23"}
    assert completion["tool_calls"] == [call]
    assert completion["choices"][0]["message"]["content"] == "It is 23."


def test_tool_round_limit_forces_answer(tmp_path):
    text = f"Again.</think>{format_r1_tool_call('calculator', expression='6*7')}"
    completion = invoke_ask_json(
        "--model", create_scripted_model(tmp_path / "model", text), "--tools", "q"
    )
    assert [call["result"] for call in completion["tool_calls"]] == ["42"] * 8
    assert get_notice_kinds(completion) == ["tool_rounds"]
    [choice] = completion["choices"]
    assert choice["message"]["content"] == "From the results so far, and so on."
    assert choice["finish_reason"] == "stop"


def test_with_no_terminal_call_is_denied_and_model_is_notified(server):
    server.enqueue(Reply("Let me look.", calls=READ_FILE_REPLY.calls), Reply("I may not."))
    result = invoke_ask("--server", server.url, "--tools", "q")
    assert (result.returncode, result.stdout) == (0, "Let me look.\n\nI may not.\n")
    assert result.stdout == load_last_reply().text + "\n"
    assert "--allow-tool read_file" in result.stderr
    assert "denied" in server.requests[-1]["messages"][-1]["content"]
    assert "private" not in json.dumps(server.requests)


def test_tools_are_off_by_default(server):
    server.enqueue(READ_FILE_REPLY)
    invoke_ask("--server", server.url, "--allow-tool", "read_file", "q")
    assert "tools" not in server.requests[0] and not get_tool_results()


def test_arguments_that_are_not_json_are_listed_as_text(server):
    server.enqueue(Reply(calls=[("calculator", '{"expression": 1e999}')]), Reply("Oh."))
    [call] = invoke_ask_json("--server", server.url, "--tools", "q")["tool_calls"]
    assert call["arguments"] == '{"expression": 1e999}' and call["result"].startswith("Error")


@pytest.mark.parametrize(
    ("answers", "failed"),
    [(["y", ""], [False, True]), (["A"], [False, False]), (["no", "\x04"], [True, True])],
)
def test_approval_prompt_discards_typeahead(server, answers, failed):
    first = Reply(calls=READ_FILE_REPLY.calls, resume=threading.Event())
    server.enqueue(first, READ_FILE_REPLY, Reply("Done."))
    with Terminal([*MLXCHAT, "ask", "--server", server.url, "--tools", "q"]) as terminal:
        terminal.type("a\ry")
        terminal.expect("a\r\ny")  # the terminal's echo
        first.resume.set()
        for number, answer in enumerate(answers, 1):
            wait_until(lambda number=number: terminal.text.count("[N] no: ") == number)
            terminal.type(answer + "\r")
        assert terminal.wait() == 0
    assert 'Run read_file with {"path": "note.txt"}' in terminal.text
    assert [result.failed for result in get_tool_results()] == failed


def test_ctrl_c_at_approval_prompt_cancels_call(server):
    server.enqueue(READ_FILE_REPLY)
    with Terminal([*MLXCHAT, "ask", "--server", server.url, "--tools", "q"]) as terminal:
        terminal.expect("[N] no: ")
        terminal.type("\x03")
        assert terminal.wait() == 130
    assert [result.text for result in get_tool_results()] == ["The call was cancelled."]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "There is no tool fetch_url"),
        (["--enable-tool", "fetch_url"], "no terminal to ask on"),
        (["--allow-tool", "fetch_url"], "text of a.test"),
    ],
)
def test_fetch_url_is_enabled_by_name(server, monkeypatch, options, expected):
    network = FakeNetwork(monkeypatch)
    server.enqueue(Reply(calls=[("fetch_url", '{"url": "https://a.test/"}')]), Reply("Done."))
    invoke_ask("--server", server.url, "--tools", *options, "q")
    assert expected in get_tool_results()[0].text
    assert len(network.requests) == ("--allow-tool" in options)
