"""`ask -f`."""

import re

import pytest

from tests.support.ask import get_error_line, invoke_ask, load_last_chat
from tests.support.documents import write_files
from tests.support.server import Reply


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    names = ["src/a.py", "src/b.py", "src/secrets.py", "a/__init__.py", "b/__init__.py", "test"]
    write_files(tmp_path / "project", {name: f"# {name}" for name in names})
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def get_sent_text(server):
    return server.requests[-1]["messages"][-1]["content"]


def get_sent_names(server):
    return re.findall(r"\[file name\]: (.*)", get_sent_text(server))


@pytest.mark.parametrize(
    "paths", [["src/a.py", "src/b.py", "src/secrets.py"], ["src/*.py"], ["src"]]
)
def test_glob_attaches_every_match_whether_or_not_shell_expanded_it(server, paths):
    server.enqueue(Reply("ok"))
    result = invoke_ask("--server", server.url, "-f", *paths, "Review")
    assert get_sent_names(server) == ["src/a.py", "src/b.py"]
    assert get_sent_text(server).endswith("[file content end]\nReview")
    assert result.stdout == "ok\n"
    assert re.fullmatch(
        r"mlxchat: Left out: src/secrets.py \(likely secret\).\n"
        r" +~\d+ tokens  src/a.py\n +~\d+ tokens  src/b.py\n +~\d+ tokens  in 2 files\n",
        result.stderr,
    )


@pytest.mark.parametrize("word", ["test", "a/__init__.py"])
def test_path_that_may_be_prompt_word_is_usage_error(server, project, word):
    write_files(project, {"notes.txt": "x"})
    arguments = "--server", server.url, "-f", "notes.txt"
    assert f"'{word}' may be a path" in get_error_line(invoke_ask(*arguments, word, "this"), 2)
    server.enqueue(Reply("ok"))
    invoke_ask(*arguments, "--", word, "this")
    assert get_sent_names(server) == ["notes.txt"]
    assert get_sent_text(server).endswith(f"\n{word} this")


def test_files_with_one_name_are_sent_with_relative_paths(server):
    server.enqueue(Reply("ok"))
    invoke_ask("--server", server.url, "-f", "a/__init__.py", "-f", "b/__init__.py", "q")
    assert get_sent_names(server) == ["a/__init__.py", "b/__init__.py"]


def test_detected_encodings_are_named_on_stderr_and_saved(server, project):
    write_files(project, {"es.txt": "¿Él es el niño?".encode("cp1252")})
    server.enqueue(Reply("ok"))
    piped = "名前,年齢\n田中,30\n鈴木,25".encode("shift_jis")
    result = invoke_ask("--server", server.url, "-f", "es.txt", input=piped)
    assert "niño" in get_sent_text(server) and "鈴木,25" in get_sent_text(server)
    assert "es.txt (Windows-1252)" in result.stderr
    assert re.search("(?i)read as (shift_jis|cp932)", result.stderr)
    assert load_last_chat().get_active_path()[0].attachments[0].label == "es.txt (Windows-1252)"


def test_files_over_context_are_refused_with_largest_named(short_reply_model, project, home):
    write_files(project, {"src/big.py": "a" * 900})
    result = invoke_ask("-m", short_reply_model, "--context", "512", "-f", "src/[ab]*", "q")
    assert re.search(
        r"holds 512\. The largest: src/big.py \(9\d\d\), src/a.py.* search or .* scan",
        get_error_line(result),
    )
