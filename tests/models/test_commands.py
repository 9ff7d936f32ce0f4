import json
import os
import shutil
import subprocess
import sys
import termios
from contextlib import closing, redirect_stderr
from pathlib import Path

import pytest

from mlxchat.cli import progress
from mlxchat.core.events import Progress, Stage
from mlxchat.models import hub_cache
from mlxchat.models.catalog import VARIANTS
from mlxchat.storage.chat_store import ChatStore
from mlxchat.utils.formatting import format_progress
from tests.models.fakes import SHARD_2, add_cached_repo, add_cached_tier, create_fake_model
from tests.support.command import run_mlxchat
from tests.support.models import create_scripted_model


def get_default_model(*arguments):
    return json.loads(run_mlxchat("models", "--json", *arguments).stdout)["default"]


def test_ram_option_simulates_a_mac(home):
    add_cached_tier("1.5b", 4)
    listing = json.loads(run_mlxchat("models", "--ram", 16, "--json").stdout)
    repo = "mlx-community/DeepSeek-R1-Distill-Qwen-1.5B-8bit"
    assert listing["default"] == {"repo": repo, "size": "1.5b", "bits": 8}
    assert [model["downloaded"] for model in listing["models"]] == [False] * 24
    table = run_mlxchat("models", "--ram", 16).stdout
    assert "*   1.9 GB    2.7 GB  yes   -           -      1.5b --bits 8" in table
    assert "No default: R1 1.5B · 4-bit is too large" in run_mlxchat("models", "--ram", 2).stdout
    assert run_mlxchat("models", "--ram", "nan").returncode == 2
    assert not home.exists()


def test_listed_default_matches_the_app_default(home):
    with closing(ChatStore()) as store:
        store.set_preference("model", VARIANTS["14b", 4].repos[0])
    assert get_default_model("--ram", 64)["size"] == "14b"
    (home / "config.toml").write_text('model = "7B"\nbits = 4')
    assert get_default_model("--ram", 64)["repo"] == VARIANTS["7b", 4].repos[0]
    (home / "config.toml").write_text('server = "http://127.0.0.1:9/v1"')
    assert get_default_model("--ram", 64)["server"] == "http://127.0.0.1:9/v1"


def test_pull_then_rm(hub, tmp_path):
    hub.repos[VARIANTS["1.5b", 4].repos[0]] = create_fake_model(tmp_path / "served", bits=4)
    pull_result = run_mlxchat("models", "pull", "1.5B", "--bits", 4)
    assert (Path(pull_result.stdout.strip()) / "model.safetensors").is_file()
    assert "(100%)" in pull_result.stderr
    assert "\x1b" not in pull_result.stderr
    assert get_default_model()["bits"] == 4
    assert run_mlxchat("models", "rm", "1.5b").stdout.startswith("Deleted")
    assert hub_cache.list_cached_repos() == []
    second_result = run_mlxchat("models", "rm", "1.5b")
    assert (second_result.returncode, "not downloaded" in second_result.stderr) == (1, True)


def test_rm_requires_a_unique_tier_and_never_deletes_user_directories(user_directory):
    directory_4_bit, directory_8_bit = add_cached_tier("7b", 4), add_cached_tier("7b", 8)
    assert "Add --bits" in run_mlxchat("models", "rm", "7b").stderr
    run_mlxchat("models", "rm", "7b", "--bits", 8)
    assert (directory_4_bit.exists(), directory_8_bit.exists()) == (True, False)
    user_model = create_fake_model(user_directory / ".lmstudio/models/pub/chat")
    hub_cache.get_repo_directory("o/linked").symlink_to(user_model)
    for name in (user_model, "pub/chat", "o/linked"):
        assert run_mlxchat("models", "rm", name).returncode == 1
    assert (user_model / "model.safetensors").exists()


def test_doctor_reports_each_problem_with_its_remedy(home, hub):
    add_cached_repo("o/chat")
    passing_result = run_mlxchat("doctor")
    assert (passing_result.returncode, "o/chat" in passing_result.stdout, home.exists()) == (
        0,
        True,
        False,
    )
    home.mkdir()
    (home / "config.toml").write_text("tempp = 1")
    (home / "mcp.json").write_text('{"mcpServers": {"bare": {}}}')
    (home / "chats.db").write_text("not a database" * 100)
    (add_cached_repo(VARIANTS["7b", 4].repos[0], shard_count=2) / SHARD_2).unlink()
    (add_cached_tier("8b", 4) / "config.json").write_text("{")
    failing_result = run_mlxchat("doctor")
    assert (failing_result.returncode, failing_result.stdout.count(" problem ")) == (1, 4)
    for expected_text in (
        "Did you mean 'temp'",
        "is damaged",
        "models pull mlx-",
        "models rm mlx-",
    ):
        assert expected_text in failing_result.stdout
    assert 'bare: it needs a "command"' in failing_result.stdout
    assert hub.requests == []


def test_ask_downloads_once_then_sends_no_request(hub, tmp_path):
    hub.repos["o/chat"] = create_scripted_model(tmp_path / "served", "Hm.</think>Seven.")
    first = run_mlxchat("ask", "--model", "o/chat", "A prime?")
    assert (first.stdout.strip(), "Downloading chat" in first.stderr) == ("Seven.", True)
    hub.requests.clear()
    assert run_mlxchat("ask", "--model", "o/chat", "A prime?").stdout.strip() == "Seven."
    assert hub.requests == []


_COMPLETION_SCRIPTS = {
    "bash": """eval "$(mlxchat completion bash)"
        COMP_WORDS=(mlxchat models pull 7); COMP_CWORD=3
        _mlxchat_completion mlxchat; printf '%s\\n' "${COMPREPLY[@]}" """,
    "zsh": """eval "$(mlxchat completion zsh)"
        compadd() { print -l $completions }; words=(mlxchat models pull 7); CURRENT=4
        $_comps[mlxchat]""",
    "fish": "mlxchat completion fish | source; complete -C 'mlxchat models pull 7'",
}


@pytest.mark.parametrize("shell", _COMPLETION_SCRIPTS)
def test_completion_in_the_real_shell(shell, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    completions = subprocess.check_output([shell, "-c", _COMPLETION_SCRIPTS[shell]], text=True)
    assert sorted(completions.split()) == ["70b", "7b"]


def test_progress_formatting():
    download_progress = Progress("Downloading", 2 * 10**9, 81 * 10**8, Stage.DOWNLOAD, 31e6)
    assert (
        format_progress(download_progress)
        == "Downloading: 2.0 GB of 8.1 GB (24%), 31 MB/s, 3 min left"
    )
    assert format_progress(Progress("Reading", 512, 2048)) == "Reading: 512 of 2,048 tokens (25%)"
    assert format_progress(Progress("Loading \x1b[2J")) == "Loading ␛[2J"


def test_progress_in_a_log_is_throttled(capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    line = progress.ProgressLine()
    for label, unit, step, lines in (
        ("a", Stage.DOWNLOAD, 0, 11),
        ("b", Stage.PREFILL, 0, 0),
        ("c", Stage.PREFILL, 1 / 32, 3),
    ):
        for done in range(1001):
            line.show(Progress(label, done, 1000, unit))
            now += step
        line.clear()
        assert len(capsys.readouterr().err.splitlines()) == lines


def test_progress_on_a_terminal_rewrites_one_line(monkeypatch):
    master_fd, slave_fd = os.openpty()
    termios.tcsetwinsize(slave_fd, (24, 25))
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(slave_fd, "w") as stderr, redirect_stderr(stderr):
        line = progress.ProgressLine()
        line.show(Progress("Reading", 1, 2))
        line.clear()
        line.clear()
        print("end", end="", file=stderr, flush=True)
        output = b""
        while not output.endswith(b"end"):
            output += os.read(master_fd, 100)
    os.close(master_fd)
    assert output == b"\r\x1b[K\x1b[?7lReading: 1 of 2 tokens\x1b[?7h\r\x1b[Kend"
