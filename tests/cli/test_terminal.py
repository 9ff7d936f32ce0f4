"""What `ask` leaves on a terminal."""

import json
import os
import re
import shlex
import threading

import pytest

from tests.support.ask import invoke_ask, load_last_reply
from tests.support.command import MLXCHAT, build_patched_command
from tests.support.processes import start_process
from tests.support.pseudo_terminal import Terminal
from tests.support.server import RawResponse, Reply

ESCAPE_SEQUENCES = "a\x1b]0;title\x07b\x1b[2Jc\x9bd\re"


def run_on_terminal(server, *arguments, shell_suffix="", program=MLXCHAT):
    command = shlex.join([*program, "ask", "--server", server.url, *arguments, "q"])
    with Terminal(["sh", "-c", command + shell_suffix]) as terminal:
        terminal.wait()
        assert terminal.is_restored
    return terminal


def test_escape_codes_are_shown_on_terminal_and_kept_in_file(server):
    call = (ESCAPE_SEQUENCES, json.dumps(ESCAPE_SEQUENCES))
    server.enqueue(
        Reply(ESCAPE_SEQUENCES, ESCAPE_SEQUENCES, calls=[call]),
        RawResponse(400, ESCAPE_SEQUENCES),
        Reply("\x1b[2J"),
    )
    terminal = run_on_terminal(server, "--show-thinking", "--tools")
    assert terminal.raw.count("a␛]0;title␇b␛[2Jc\\x9bd␍e") == 2
    assert not re.search(r"\x07|\x9b|\x1b\]|\x1b\[2J", terminal.raw)
    assert invoke_ask("--server", server.url, "q").stdout == "\x1b[2J\n"


def test_math_is_rendered_on_terminal_and_kept_in_pipe(server):
    answer = r"So \(x^2 = 9\) and `\(y\)` cost $5"
    server.enqueue(Reply(answer), Reply(answer))
    assert r"So x² = 9 and `\(y\)` cost $5" in run_on_terminal(server).lines
    assert invoke_ask("--server", server.url, "q").stdout == answer + "\n"


def test_json_on_terminal_is_still_json(server):
    server.enqueue(Reply(ESCAPE_SEQUENCES))
    [line, _] = run_on_terminal(server, "--json").lines
    assert json.loads(line)["choices"][0]["message"]["content"] == ESCAPE_SEQUENCES


@pytest.mark.parametrize("shell_suffix", ["", " | cat"])
def test_reasoning_token_counter_does_not_erase_answer(server, shell_suffix):
    calls = [("calculator", '{"expression": "1+1"}')]
    reasoning = "hm " * 12
    server.enqueue(Reply("Let me see.", reasoning, calls=calls), Reply("It is 2.", reasoning))
    program = build_patched_command("mlxchat.cli.output", TOKEN_COUNT_INTERVAL_SECONDS=0)
    terminal = run_on_terminal(server, "--tools", shell_suffix=shell_suffix, program=program)
    counts = [int(count) for count in re.findall(r"Thinking: (\d+) tokens", terminal.text)]
    assert counts == sorted(set(counts)) and len(counts) > 1
    note = 'mlxchat: calling calculator {"expression": "1+1"}'
    displayed_text = "".join(terminal.lines).replace(note, "")
    assert displayed_text == "Let me see.It is 2."


def test_blank_line_separates_reasoning_from_answer(server):
    server.enqueue(Reply("Four", "Halve it.", finish_reason="length"))
    *lines, notice, _ = run_on_terminal(server, "--show-thinking").lines
    assert lines == ["Halve it.", "", "Four"] and notice.startswith("mlxchat: ")


def test_write_to_closed_terminal_gives_129_without_sighup(server):
    """This is not the controlling terminal, so only the failed write tells of its closing."""
    server.enqueue(Reply("one two", "Hm.", resume=(resume := threading.Event()), pause_at=2))
    controller, device = os.openpty()
    command = [*MLXCHAT, "ask", "--no-stdin", "--server", server.url, "q"]
    with start_process(command, stdout=device, stderr=device) as process:
        os.close(device)
        while b"one" not in os.read(controller, 4096):
            pass
        os.close(controller)
        resume.set()
    assert process.returncode == 129
    assert (load_last_reply().text[:3], load_last_reply().finish_reason) == ("one", "stopped")
