import json
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner

from mlxchat.cli.main import app
from mlxchat.core.errors import UserError
from mlxchat.interchange.exporter import render_chat
from mlxchat.storage.chat_store import ChatStore
from tests.support.chats import create_full_chat, save_chat, save_new_chat
from tests.support.command import MLXCHAT
from tests.support.exports import create_chatgpt_chat, create_zip
from tests.support.pseudo_terminal import Terminal


@pytest.fixture
def store():
    with closing(ChatStore()) as store:
        yield store


def invoke_command(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)


def test_export_remove_and_import(store, tmp_path):
    save_chat(store, chat := create_full_chat())
    path = tmp_path / "chat.JSON"
    assert invoke_command("export", "last", "-o", path).exit_code == 0
    with pytest.raises(UserError, match="--force"):
        invoke_command("export", "last", "-o", path)
    with pytest.raises(UserError, match="No chat has the id"):
        invoke_command("rm", "0123", "nothing")
    assert invoke_command("rm", "0123").stdout == "Deleted 0123456789ab  Is 221 prime?\n"
    assert json.loads(invoke_command("list", "--json").stdout) == []
    assert invoke_command("import", path).stderr == "Imported 1 chat.\n"
    assert "1 already here" in invoke_command("import", "-", stdin=path.read_text()).stderr
    expected_markdown = render_chat(chat, "md", include_reasoning=False)
    assert invoke_command("export", chat.id, "--no-thinking").stdout == expected_markdown
    for export_format, suffix in [("html", "html"), ("r1", "r1.jsonl")]:
        invoke_command("export", chat.id, "--format", export_format, "-o", tmp_path)
        assert (tmp_path / f"is-221-prime.{suffix}").read_text() == render_chat(chat, export_format)


def test_list_searches(store):
    expected = save_new_chat(store, "天气", "明天下雨 maybe")
    save_new_chat(store, "other", "maybe")
    [row] = json.loads(invoke_command("list", "下雨", "MAYBE", "--json").stdout)
    assert (row["id"], row["title"], row["snippet"]) == (expected.id, "天气", "明天下雨 maybe")
    titles = [line.split()[-1] for line in invoke_command("list").stdout.splitlines()]
    assert titles == ["other", "天气"]


def test_partial_import_names_what_it_left_out_and_exits_3():
    archive = create_zip({"conversations.json": [create_chatgpt_chat(), {"title": "Broken"}]})
    process = subprocess.run([*MLXCHAT, "import", "-"], input=archive, capture_output=True)
    assert process.returncode == 3 and process.stdout.endswith(b"  Primes\n")
    assert b'Left out chat 2 ("Broken")' in process.stderr
    assert process.stderr.endswith(b"Imported 1 chat.\n")


def run_on_terminal(*arguments):
    with Terminal([*MLXCHAT, *arguments]) as terminal:
        assert terminal.wait() == 0
    return terminal.raw


def test_escape_sequences_reach_a_pipe_but_not_a_terminal(store):
    save_new_chat(store, "\x1b]0;title\x07", "\x1b]0;answer\x07")
    for arguments in (["export", "last"], ["list", "answer"]):
        output = run_on_terminal(*arguments)
        assert "␛]0;answer" in output and "\x1b]" not in output
    assert "\x1b]0;answer" in invoke_command("export", "last").stdout
