"""Each error is one line that names the cause and the remedy."""

import json
import shutil

import pytest

from mlxchat.cli.commands.ask import MAX_STDIN_BYTES
from mlxchat.core import paths
from mlxchat.session.session import MAX_MESSAGE_CHARACTERS
from tests.support.ask import get_error_line, invoke_ask, invoke_cli
from tests.support.hub import MockHub
from tests.support.server import Reply


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ask", "Give a PROMPT"),
        ("ask --temp hot q", "from 0 to 100"),
        ("ask --bits 5 q", "4, 8 or 16"),
        ("ask --think-budgt 5 q", "--think-budget"),
        ("ask --server localhost:8000 q", "such as http://"),
        ("ask -c --resume abc q", "not both"),
        ("ask --local --server http://127.0.0.1:9 q", "not both"),
        ("--temp 1 list", "go after 'list'"),
        ("hello", "No such command"),
        ("", "needs a terminal"),
    ],
)
def test_usage_error_exits_with_status_2(arguments, cause, home):
    line = get_error_line(invoke_cli(*arguments.split()), 2)
    assert cause in line and "--help" in line
    assert not home.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "9b"], "1.5b"),
        (["--model", "./nowhere"], "nowhere"),
        (["-c"], "No chat is saved"),
        (["--resume", ""], "mlxchat list"),
        (["-f", "missing.txt"], "missing.txt"),
        (["--server", "http://127.0.0.1:9", "--show-prompt"], "--local"),
    ],
)
def test_missing_resource_is_named(arguments, cause):
    assert cause in get_error_line(invoke_ask(*arguments, "q"))


@pytest.mark.parametrize(
    ("size", "character", "cause"),
    [
        (9, "\0", "not text"),
        (MAX_MESSAGE_CHARACTERS + 1, "a", "4,000,000"),
        (MAX_STDIN_BYTES + 1, "a", "16 MB"),
    ],
)
def test_binary_or_oversized_stdin_is_refused(size, character, cause):
    assert cause in get_error_line(invoke_ask(input=character * size))


@pytest.mark.parametrize(
    ("hub_state", "cause"),
    [
        ({"repos": {}}, "a/b"),
        ({"is_offline": True}, "connection"),
        ({"size_overrides": {"tokenizer.json": 10**15}}, "disk"),
    ],
)
def test_failed_download_names_cause_and_saves_nothing(
    short_reply_model, monkeypatch, home, hub_state, cause
):
    with MockHub({"a/b": short_reply_model}) as hub:
        vars(hub).update(hub_state)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert cause in get_error_line(invoke_ask("--model", "a/b", "q"))
    assert invoke_cli("list", "--json").stdout.strip() == "[]"
    assert not any(paths.get_cache_directory().glob("kv/*"))


def test_oversized_model_is_refused(short_reply_model, tmp_path):
    config = shutil.copytree(short_reply_model, tmp_path / "huge") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 10**7}))
    assert "needs" in get_error_line(invoke_ask("--model", config.parent, "q"))


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_corrupt_model_is_reported(short_reply_model, tmp_path, name):
    file = shutil.copytree(short_reply_model, tmp_path / "damaged") / name
    file.write_bytes(file.read_bytes()[:-900])
    assert "damaged" in get_error_line(invoke_ask("--model", file.parent, "q"))


def test_unknown_config_key_suggests_closest(home):
    (paths.create_private_directory(home) / "config.toml").write_text("think_budgt = 5")
    assert "'think_budgt'. Did you mean 'think_budget'?" in get_error_line(invoke_ask("q"))


def test_corrupt_database_does_not_block_no_save(server, home):
    (paths.create_private_directory(home) / "chats.db").write_text("junk" * 100)
    server.enqueue(Reply("ok"))
    assert "backup" in get_error_line(invoke_ask("--server", server.url, "q"))
    assert invoke_ask("--server", server.url, "--no-save", "q").stdout == "ok\n"
    assert paths.get_database_path().read_text() == "junk" * 100
