"""Attaching files by /attach, by dropping them and by @, and detaching them."""

import threading

import pytest

from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.documents import attachments, file_index
from mlxchat.tui.completion import find_file_reference
from mlxchat.tui.controllers import tasks
from tests.support.app import create_paused_reply
from tests.support.server import Reply


@pytest.fixture
def project(working_directory):
    (directory := working_directory / "src").mkdir()
    for size, name in enumerate(["a", "b", "c", "d", "e", "model_runner"], 1):
        (directory / f"{name}.py").write_text("".join(f"x = {n}\n" for n in range(size * 10)))
    (directory / "prod.env").write_text("KEY=1")
    return directory


def block_function(monkeypatch, module, name):
    """The function waits until the returned event is set."""
    release, original = threading.Event(), getattr(module, name)

    def wait_and_call(*arguments):
        assert release.wait(60)
        return original(*arguments)

    monkeypatch.setattr(module, name, wait_and_call)
    return release


async def test_attach_with_path_completion(open_remote_window, server, working_directory):
    (working_directory / "src").mkdir()
    (working_directory / "src" / "My notes.txt").write_text("会议在周二\r\n", encoding="utf-16")
    server.enqueue(Reply("Tuesday."))
    async with open_remote_window() as window:
        window.press_keys(*"/att", "enter", "s", "tab", "m")
        await window.wait_for_text("src/My notes.txt")
        window.press_keys("tab", "enter")
        await window.wait_for_text("+ src/My notes.txt")
        await window.wait_for_no_text("counting")
        assert " tokens" in window.screen_text
        await window.send_message("When?")
        await window.wait_until(lambda: "tokens" not in window.lines[-5])
        assert window.attachment_names == []
    content = server.requests[0]["messages"][0]["content"]
    assert content.startswith("[file name]: src/My notes.txt\n[file content begin]\n会议在周二\n")
    assert content.endswith("[file content end]\nWhen?")


async def test_a_directory_is_listed_with_costs_and_files_detach_singly(
    open_remote_window, project
):
    async with open_remote_window() as window:
        window.submit_line("/attach src")
        await window.wait_for_text("6 files", "+ src/model_runner.py", "prod.env (likely secret)")
        await window.wait_for_no_text("counting")
        await window.send_message("/detach b.py")
        window.submit_line("/files")
        await window.wait_for_dialog("Attached files")
        await window.wait_for_text("src/a.py")
        window.press_keys("enter")  # the largest is first
        await window.wait_for_no_text("model_runner")
        window.press_keys("escape")
        await window.wait_for_dialog(None)
        assert window.attachment_names == ["src/a.py", "src/c.py", "src/d.py", "src/e.py"]
        window.submit_line("/detach nothing.py")
        await window.wait_for_text("No attached file matches")


async def test_attach_takes_several_paths_globs_and_ranges(open_remote_window, server, project):
    server.enqueue(Reply("Read."))
    async with open_remote_window() as window:
        window.submit_line("/attach src/[ab].py src/e.py:2-3")
        await window.send_message("Review")
        files = window.session.chat.get_active_path()[0].attachments
    assert [file.name for file in files] == ["src/a.py", "src/b.py", "src/e.py:2-3"]
    assert files[2].text == "x = 1\nx = 2"


async def test_dropped_files_are_attached_unless_binary_or_too_large(
    open_remote_window, server, working_directory
):
    (working_directory / "a b.py").write_text("x = 1")
    (working_directory / "big.txt").write_text("word " * 9000)
    (working_directory / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9)
    async with open_remote_window() as window:
        window.press_keys(*"Review", "ctrl+j")
        window.paste_text(f"{working_directory}/a\\ b.py {working_directory}/photo.png ")
        await window.wait_for_text("+ a b.py", "photo.png")
        assert (window.input_text, window.attachment_names) == ("Review\n", ["a b.py"])
        window.paste_text(f"'{working_directory}/big.txt'")
        await window.wait_for_text("The files do not fit the context")
        window.press_keys("backspace", "ctrl+u", *"/detach", "enter")
        await window.wait_for_no_text("+ a b.py")


async def test_a_url_or_percent_encoded_path_is_attached(open_remote_window, working_directory):
    for name in ("a b.txt", "c d.txt"):
        (working_directory / name).write_text("text")
    async with open_remote_window() as window:
        window.paste_text((working_directory / "a b.txt").as_uri())
        window.paste_text(f"{working_directory}/c%20d.txt")
        await window.wait_for_text("+ a b.txt", "+ c d.txt")
        assert window.input_text == ""


async def test_a_path_pasted_into_a_sentence_is_text(open_remote_window, server, working_directory):
    (path := working_directory / ".env").write_text("KEY=OTTER")
    server.enqueue(Reply("Add it."))
    async with open_remote_window() as window:
        window.press_keys(*" to gitignore", *["left"] * 13)
        window.paste_text(str(path))
        window.press_keys("ctrl+e", *", or ")
        window.paste_text(str(path))
        await window.send_message("")
    assert server.requests[0]["messages"][0]["content"] == f"{path} to gitignore, or {path}"


async def test_other_pastes_on_an_empty_line_are_text(open_remote_window, working_directory):
    (working_directory / "a.py").write_text("x = 1")
    async with open_remote_window() as window:
        for text in ["/", "/no/such/file", "/a 'b", "/\0", "/" + "x" * 999, "a.py"]:
            window.paste_text(text)
            await window.wait_for_input(text)
            window.press_keys("f7", "backspace")  # F7 selects all
            await window.wait_for_input("")
        assert window.attachment_names == []


async def test_a_detected_encoding_is_named_beside_the_file(open_remote_window, working_directory):
    text = "会议改到周二下午三点，请大家准时参加，并带上上个季度的销售报告。"
    (working_directory / "notes.txt").write_text(text, encoding="gb18030")
    async with open_remote_window() as window:
        window.submit_line("/attach notes.txt")
        await window.wait_until(lambda: "notes.txt (gb18030)" in window.screen_text.lower())


async def test_a_reference_attaches_only_when_it_is_accepted(open_remote_window, server, project):
    server.enqueue(Reply("A."), Reply("B."))
    async with open_remote_window() as window:
        window.press_keys(*"What is @model")
        await window.wait_for_text("src/model_runner.py Tab attaches")
        await window.send_message("")
        window.press_keys(*"Explain please", *["left"] * 6, *"@mdlrun:1-2", "tab")
        await window.send_message("")
        first, _, second, _ = window.session.chat.get_active_path()
    assert (first.text, first.attachments) == ("What is @model", [])
    assert second.text == "Explain src/model_runner.py please"
    assert [file.name for file in second.attachments] == ["src/model_runner.py:1-2"]


@pytest.mark.parametrize(
    ("text", "expected_query"),
    [("@", ""), ("see @a/b", "a/b"), ("看看@模型", "模型"), ("me@host", None), ("@a b", None)],
)
def test_a_reference_starts_at_a_word_boundary(text, expected_query):
    reference = find_file_reference(text)
    assert (reference and reference[1]) == expected_query


async def test_keys_are_handled_while_files_are_indexed_and_read(
    open_remote_window, server, project, monkeypatch
):
    release_index = block_function(monkeypatch, file_index, "build_file_index")
    release_read = block_function(monkeypatch, attachments, "load_attachments")
    server.enqueue(Reply("Read."))
    async with open_remote_window() as window:
        tasks.KEY_TIMEOUT_SECONDS = 0  # open_window restores it
        window.submit_line("/attach src/a.py")
        window.press_keys(*"Compare @mo", "tab", "d")
        await window.wait_for_text("Reading files…", "Compare @mod")
        release_index.set()
        await window.wait_for_text("src/model_runner.py")
        await window.send_message("")
        assert not server.requests  # the message waits for its file
        release_read.set()
        await window.wait_for_text("Read.")
    assert "[file name]: src/a.py" in server.requests[0]["messages"][0]["content"]


async def test_context_usage_counts_attachments_while_streaming(
    open_remote_window, server, project
):
    server.enqueue(create_paused_reply())
    async with open_remote_window() as window:
        window.submit_line("/attach src/e.py")
        await window.wait_until(lambda: window.attachment_names)
        token_count = estimate_tokens(window.state.input.attachments[0].text)
        window.submit_line(r"Is \(x^2\) odd?")
        await window.wait_for_text("one two")
        assert window.state.stream.initial_context_tokens == token_count + 5  # the question
        assert window.lines[0].strip() == "Is x² odd?"
