"""Chats and files that do not fit the context, through `mlxchat ask`."""

import re
from contextlib import closing

import pytest

from mlxchat.core import paths
from mlxchat.generation.truncation import GAP_MESSAGE
from mlxchat.storage.chat_store import ChatStore
from tests.support.ask import (
    get_error_line,
    get_notice_kinds,
    invoke_ask,
    invoke_ask_json,
    load_last_chat,
)
from tests.support.chats import save_new_chat
from tests.support.long_input import LONG_CHAT, LONG_TEXT, get_prompt
from tests.support.server import MockServer, RawResponse, Reply


@pytest.fixture(autouse=True)
def long_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.txt").write_text(LONG_TEXT)


@pytest.fixture
def server():
    replies = (Reply(f"REPLY-{n}.") for n in range(1, 99))
    with MockServer(*replies, models=["tutor"], context=2048) as server:
        yield server


@pytest.fixture
def long_chat():
    with closing(ChatStore()) as store:
        return save_new_chat(store, *LONG_CHAT)


@pytest.fixture
def ask(server):
    return lambda *arguments, **options: invoke_ask_json(
        "--server", server.url, *arguments, **options
    )


def test_refusal_names_search_and_scan(server):
    for result in (
        invoke_ask("--server", server.url, "-f", "log.txt", "Why?"),
        invoke_ask("--server", server.url, "Why?", input=LONG_TEXT),
    ):
        assert "--long-input search or --long-input scan" in get_error_line(result)
    assert not server.requests


def test_search_sends_passages_with_their_lines_for_each_question(ask, server):
    completion = ask("--long-input", "search", "-f", "log.txt", "Who repaired the lighthouse?")
    [notice], prompt = completion["notices"], get_prompt(server.requests[0])
    assert notice["kind"] == "excerpts" and notice["detail"] in prompt
    assert "Ingrid repaired" in prompt and "warehouse" not in prompt
    for first, last, text in re.findall(
        r"\[log.txt:(\d+)-(\d+)\]\n(.*?)\n(?=\n\[|\[)", prompt, re.S
    ):
        assert text.splitlines() == LONG_TEXT.splitlines()[int(first) - 1 : int(last)]
    assert "log.txt:" in notice["text"] and int(last) > 100
    ask("-c", "仓库的密码是多少？")
    follow_up = get_prompt(server.requests[1])
    assert "7391" in follow_up and "REPLY-1." in follow_up
    assert "7391" not in get_prompt(server.requests[1], slice(-1))
    assert load_last_chat().get_active_path()[0].attachments[0].text == LONG_TEXT


def test_file_that_is_attached_again_whole_is_no_longer_searched(ask, server, tmp_path):
    ask("--long-input", "search", "-f", "log.txt", "Who repaired the lighthouse?")
    (tmp_path / "log.txt").write_text("Olga repaired the lighthouse.")
    assert not get_notice_kinds(ask("-c", "-f", "log.txt", "Who repaired the lighthouse?"))
    assert "Ingrid" not in get_prompt(server.requests[1])


def test_input_that_fits_is_sent_whole(ask, server, tmp_path):
    (tmp_path / "task.txt").write_text("Answer in French.")
    assert not get_notice_kinds(ask("--long-input", "scan", "-f", "task.txt", "Hi", input="Piped"))
    assert get_prompt(server.requests[0]).endswith("French.\n[file content end]\nPiped\n\nHi")
    ask("--long-input", "search", "-f", "task.txt", "The lighthouse?", input=LONG_TEXT)
    prompt = get_prompt(server.requests[1])
    assert "French.\n[file content end]" in prompt and "[stdin:" in prompt


def test_question_without_a_match_gets_the_start_and_advice(ask, server):
    [notice] = ask("--long-input", "search", "-f", "log.txt", "Summarize.")["notices"]
    assert re.search(r"only their start.*log.txt:1-\d+\. Use --long-input scan", notice["text"])


def test_scan_reads_every_line_once_and_answers_from_the_notes(ask, server):
    server.replies[1] = Reply("NONE")
    completion = ask("--long-input", "scan", "-f", "log.txt", "Who repaired the lighthouse?")
    *part_prompts, prompt = map(get_prompt, server.requests)
    read_lines = [line for text in part_prompts for line in text.splitlines()]
    assert all(read_lines.count(line) == 1 for line in LONG_TEXT.splitlines() if line)
    assert all("Who repaired the lighthouse?" in text for text in part_prompts)
    assert re.search(r"\[log.txt:1-\d+\]\nREPLY-1\.", prompt) and "NONE" not in prompt
    [notice], count = completion["notices"], len(part_prompts)
    assert (
        notice["text"]
        == f"Read the files in {count} parts, and sent notes from {count - 1} of them."
    )
    assert get_notice_kinds(ask("-c", "And the warehouse?")) == ["scanned", "excerpts"]
    assert len(server.requests) == count + 2 and "REPLY-1." in get_prompt(server.requests[-1])


def test_notes_that_do_not_fit_are_condensed(ask, server):
    server.replies.extendleft([Reply("LONG-NOTE " * 120)] * 6)
    ask("--long-input", "scan", "-f", "log.txt", "Why?")
    prompts = list(map(get_prompt, server.requests))
    assert "LONG-NOTE" not in prompts[-1] and "REPLY-" in prompts[-1]
    assert sum(prompt.count("LONG-NOTE") for prompt in prompts) == 6 * 120


def test_failed_scan_saves_nothing(server):
    server.replies[2] = RawResponse(400, "Out of credit.")
    result = invoke_ask("--server", server.url, "--long-input", "scan", "-f", "log.txt", "Why?")
    assert result.returncode == 1 and "Out of credit" in result.stderr
    with closing(ChatStore()) as store:
        assert not store.search_chats()


def test_dropped_turns_are_summarized_once_and_recalled(ask, server, long_chat):
    completion = ask("-c", "What is my dog called?")
    *summary_prompts, prompt = map(get_prompt, server.requests)
    count = len(summary_prompts)
    assert "Biscuit" in summary_prompts[0] and f"REPLY-{count - 1}." in summary_prompts[-1]
    assert get_notice_kinds(completion) == ["compacted"]
    assert prompt.index(f"REPLY-{count}.") < prompt.index(LONG_CHAT[-1]) < prompt.index("Biscuit")
    assert prompt.index("My dog is Biscuit") < prompt.index("Waffles")
    ask("-c", "Thanks.")
    assert len(server.requests) == count + 2
    assert get_prompt(server.requests[-1]).startswith(get_prompt(server.requests[-2], slice(-1)))
    assert [m.text for m in load_last_chat().get_active_path()][: len(LONG_CHAT)] == LONG_CHAT


def test_summary_is_written_by_a_server_that_cannot_skip_reasoning(long_chat):
    with MockServer(*[Reply("GIST", reasoning="MARKER-OWL")] * 20, context=4096) as server:
        invoke_ask_json("-c", "--server", server.url, "Go on.")
    assert "GIST\n[summary end]" in get_prompt(server.requests[-1])
    assert "MARKER-OWL" not in str(server.requests)


def test_failed_summary_leaves_a_marked_gap(ask, server, long_chat):
    server.replies.appendleft(RawResponse(400, "Out of credit."))
    assert get_notice_kinds(ask("-c", "Go on.")) == ["compact_failed", "turns_dropped"]
    assert get_prompt(server.requests[-1]).startswith(GAP_MESSAGE["content"])


def test_no_compact_makes_one_request(ask, server, long_chat):
    assert get_notice_kinds(ask("-c", "--no-compact", "My dog's name?")) == ["turns_dropped"]
    [prompt] = map(get_prompt, server.requests)
    assert prompt.startswith(GAP_MESSAGE["content"]) and "Waffles" in prompt


def test_no_save_stores_no_summary(ask, long_chat):
    assert get_notice_kinds(ask("-c", "--no-save", "Go on.")) == ["compacted"]
    files = [path for path in paths.get_data_directory().rglob("*") if path.is_file()]
    assert not any(b"REPLY-" in path.read_bytes() for path in files)


def test_local_model_gets_a_summary_and_excerpts_within_its_context(short_reply_model, long_chat):
    options = "-c", "--model", short_reply_model, "--context", "4096"
    prompt = invoke_ask(*options, "--show-prompt", "My dog's name?").stdout
    assert "\nBlue\n[summary end]" in prompt and "Waffles" in prompt
    assert not load_last_chat().summaries
    completion = invoke_ask_json(*options, "--long-input", "search", "-f", "log.txt", "Lighthouse?")
    assert get_notice_kinds(completion) == ["compacted", "excerpts"]
    assert completion["usage"]["prompt_tokens"] <= 3072
