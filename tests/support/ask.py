"""Runs `mlxchat ask`, and reads its output and the saved chat."""

import io
import json
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from mlxchat.cli.main import main
from mlxchat.core.errors import UserError
from mlxchat.storage.chat_store import ChatStore
from tests.support.command import run_mlxchat
from tests.support.processes import wait_until


def run_ask(*arguments, **options):
    return run_mlxchat("ask", *arguments, **options)


def invoke_cli(*arguments, input=""):
    """Run the command line in this process, which saves the time of starting Python."""
    data = input if isinstance(input, bytes) else input.encode()
    stdout, stderr = io.StringIO(), io.StringIO()
    streams = {"stdin": io.TextIOWrapper(io.BytesIO(data)), "stdout": stdout, "stderr": stderr}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "argv", ["mlxchat", *map(str, arguments)])
        patch.setattr("mlxchat.cli.progress._LOG_INTERVAL_SECONDS", 1000)  # a prefill may be slow
        for name, value in (streams | {"excepthook": sys.excepthook}).items():
            patch.setattr(sys, name, value)
        main()
    status = exit_info.value.code or 0
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def invoke_ask(*arguments, **options):
    return invoke_cli("ask", *arguments, **options)


def invoke_ask_json(*arguments, **options):
    result = invoke_ask("--json", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def get_notice_kinds(completion):
    return [notice["kind"] for notice in completion.get("notices", [])]


def get_error_line(result, status=1):
    """The one line that a failure prints."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    [line] = result.stderr.splitlines()
    assert line.startswith("mlxchat: ")
    return line


def load_last_chat():
    with closing(ChatStore()) as store:
        return store.load_chat("last")


def load_last_reply():
    return load_last_chat().get_active_path()[-1]


def wait_for_saved_reply(finish_reason):
    """A window displays a reply before it is saved, and even before its chat is."""

    def is_saved():
        with suppress(UserError):
            return load_last_reply().finish_reason == finish_reason
        return False

    wait_until(is_saved)


def format_r1_tool_call(name, **arguments):
    """A tool call as R1 writes one."""
    return (
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n"
        f"```json\n{json.dumps(arguments)}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    )
