"""The text input: keys, pastes, history, drafts and the clipboard."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.storage.chat_store import ChatStore
from mlxchat.tui.completion import complete_path
from mlxchat.tui.widgets.folding import FoldTable, is_editable
from tests.support.chats import read_draft_texts
from tests.support.server import Reply

CODE = "        return " + " + ".join(["value"] * 18)
ANSWER = f"Like \\(x^2\\) so:\n\n```python\ndef f(value):\n{CODE}\n```\n\n```sh\nls\n```"


async def test_new_lines_and_history(open_remote_window, server):
    server.enqueue(Reply("A."), Reply("B."))
    async with open_remote_window() as window:
        window.press_keys("x", "backspace", "a", "ctrl+j", "b", "shift+enter", "tab", "c")
        await window.send_message("")
        await window.send_message("second")
        await window.send_message("/budget 7")
        window.press_keys(*"unsent")
        for text in ("/budget 7", "second", "a\nb\n\tc", "a\nb\n\tc"):
            window.press_keys("up")
            await window.wait_for_keys()
            assert window.input_text == text
        window.press_keys("down", "down", "down")
        await window.wait_for_input("unsent")


async def test_an_answer_is_copied_exactly_and_pastes_back_unsent(
    open_remote_window, server, clipboard_file
):
    server.enqueue(Reply(ANSWER, reasoning="私下想想"))
    async with open_remote_window() as window:
        await window.send_message("How?")
        for command, notification, text in [
            ("/copy-thinking", "Copied the reasoning", "私下想想"),
            ("/copy-code", "block (2 of 2)", "ls"),
            ("/copy-code 1", "block (1 of 2)", f"def f(value):\n{CODE}"),
            ("/copy", "Copied the answer", ANSWER),
        ]:
            window.submit_line(command)
            await window.wait_for_text(notification)
            assert clipboard_file.read_text() == text
        window.paste_text(ANSWER.replace("\n", "\r") + "\r")
        await window.wait_for_input(ANSWER + "\n")
        assert len(server.requests) == 1


async def test_a_mouse_selection_is_copied(open_remote_window, server, clipboard_file):
    server.enqueue(Reply("alpha beta gamma"))
    async with open_remote_window() as window:
        await window.send_message("Greek?")
        x, y = start = await window.find_offset("alpha beta gamma")
        end = x + len("alpha beta") - 1, y
        await window.pilot.mouse_down(offset=start)
        await window.pilot.hover(offset=end)
        await window.pilot.mouse_up(offset=end)
        await window.wait_for_text("Copied the selection")
        assert clipboard_file.read_text() == "alpha beta"


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
async def test_an_unbracketed_paste_is_not_submitted(open_remote_window, server, line_end):
    server.enqueue(Reply("Read."))
    async with open_remote_window() as window:
        window.press_keys(*"def f():\n\n\treturn 1\n".replace("\n", line_end), interval=0.001)
        await window.wait_for_input("def f():\n\n\treturn 1\n")
        await window.send_message("")
        assert window.message_texts == ["def f():\n\n\treturn 1", "Read."]


async def test_a_paste_taller_than_the_input_scrolls_to_its_end(open_remote_window):
    async with open_remote_window() as window:
        window.paste_text("line\n" * 15 + "the end")
        await window.wait_for_text("the end")


async def test_a_line_typed_by_a_program_is_sent(open_remote_window, server):
    server.enqueue(Reply("Read."))
    async with open_remote_window() as window:
        window.press_keys(*"quick\r", interval=0.001)
        await window.wait_for_text("You quick", "Read.")


async def test_each_chat_keeps_its_draft_through_a_restart(open_remote_window, server):
    server.enqueue(Reply("A."))
    async with open_remote_window() as window:
        await window.send_message("First")
        window.press_keys(*"follow-up", "ctrl+n")
        await window.wait_for_text("Enter sends")
        window.press_keys(*"半句话")
        await window.wait_until(lambda: read_draft_texts() == ["半句话"])  # before any clean exit
    async with open_remote_window() as window:
        await window.wait_for_input("半句话")
    async with open_remote_window(resume="last") as window:
        await window.wait_for_input("follow-up")


async def test_browsing_history_preserves_the_draft(open_remote_window, server):
    server.enqueue(Reply("A."), Reply("B."))
    async with open_remote_window() as window:
        await window.send_message("First")
        window.press_keys(*"unsent", "up")
        await window.send_message("")
        assert (window.message_texts, window.input_text) == (
            ["First", "A.", "First", "B."],
            "unsent",
        )
        window.press_keys("up")
        await window.wait_for_input("First")
    async with open_remote_window(resume="last") as window:
        await window.wait_for_input("unsent")


async def test_deleting_a_saved_chat_works_with_no_save_too(open_remote_window, server):
    server.enqueue(Reply("A."))
    async with open_remote_window() as window:
        await window.send_message("First")
    async with open_remote_window(resume="last", save=False) as window:
        window.submit_line("/delete")
        await window.wait_for_dialog("Are you sure?")
        window.press_keys("y")
        await window.wait_for_text("Deleted the chat")
    assert not ChatStore().search_chats()


async def test_no_save_writes_nothing(open_remote_window, server, home):
    server.enqueue(Reply("A."))
    async with open_remote_window(save=False) as window:
        await window.send_message("Secret")
        window.press_keys("up")
        await window.wait_for_input("Secret")
        await window.wait_for_text("not saved")
    assert not home.exists() or not list(home.rglob("*"))


async def test_a_command_from_the_palette_restores_the_draft(open_remote_window, working_directory):
    (working_directory / "a.py").write_text("x = 1")
    async with open_remote_window() as window:
        window.press_keys(*"Review this", "ctrl+p")
        await window.wait_for_dialog("Commands")
        window.submit_line("attach")
        await window.wait_for_input("/attach ")
        window.submit_line("a.py")
        await window.wait_for_text("+ a.py")
        assert window.input_text == "Review this"


def test_path_completion_ignores_case_and_normalization(working_directory):
    def list_labels(argument):
        return [completion.label for completion in complete_path("/attach ", argument, True)]

    (working_directory / "Cafe\u0301.txt").touch()
    (working_directory / ".hidden").touch()
    assert list_labels("~/café") == ["~/Cafe\u0301.txt"]
    assert list_labels("") == list_labels("first.py ca") == ["Cafe\u0301.txt"]
    assert list_labels("~nobody-here/\0") == []


async def test_a_long_paste_is_folded_and_sent_whole(open_remote_window, server):
    log = "".join(f"line {number}\n" for number in range(120))
    server.enqueue(Reply("Read."))
    async with open_remote_window() as window:
        window.press_keys(*"Why? ")
        window.paste_text(log)
        window.press_keys("left", "left", *"Thanks")  # typing inside a placeholder follows it
        await window.wait_for_text("Why? [Pasted text #1: 120 lines]Thanks")
        await window.send_message("")
        assert window.message_texts[0] == f"Why? {log}Thanks"


async def test_a_folded_paste_is_deleted_restored_and_unfolded_as_a_unit(open_remote_window):
    log = "".join(f"line {number}\n" for number in range(30)) + "the end"
    async with open_remote_window() as window:
        window.paste_text(log)
        window.press_keys("backspace")
        await window.wait_for_keys()
        assert window.input_text == ""
        window.press_keys("ctrl+z")
        await window.wait_for_input(log)
        window.press_keys("tab")
        await window.wait_for_text("line 29 the end")
        assert window.text_input.text == log

        window.paste_text(log)
        window.press_keys("ctrl+p")
        await window.wait_for_dialog("Commands")
        window.submit_line("unfold")
        await window.wait_until(lambda: window.text_input.text == log * 2)


async def test_a_huge_line_never_enters_the_text_area(open_remote_window):
    line = "x" * 300_000
    async with open_remote_window() as window:
        window.paste_text(line)
        window.press_keys("tab", "!")
        await window.wait_for_input(line + "!")
        assert window.text_input.text == "[Pasted text #1: 300,000 characters]!"
    async with open_remote_window() as window:
        await window.wait_for_input(line + "!")
        assert len(window.text_input.text) < 100


async def test_a_long_unbracketed_line_is_inserted_in_few_edits(open_remote_window):
    line = "word " * 600
    async with open_remote_window() as window:
        window.press_keys(*line, interval=0.0001)
        await window.wait_for_input(line)
        assert "[Pasted text #1" in window.text_input.text


async def test_short_pastes_that_add_up_to_a_huge_line_are_folded(open_remote_window):
    async with open_remote_window() as window:
        for _ in range(3):
            window.paste_text("word " * 380)
        await window.wait_for_input("word " * 380 * 3)
        assert len(window.text_input.text) < 100


@given(st.lists(st.tuples(st.sampled_from(["a", "b\n", "[", "好"]), st.integers(0, 6000))))
def test_folding_never_changes_the_value(runs):
    folds, texts = FoldTable(), [unit * count for unit, count in runs]
    value = "".join(texts)
    assert folds.expand_text("".join(map(folds.fold_paste, texts))) == value
    displayed = folds.fold_text(value)
    assert is_editable(displayed) and folds.expand_text(displayed) == value


async def test_a_draft_keeps_its_attachments_and_a_leading_slash(
    open_remote_window, working_directory
):
    (working_directory / "app.log").write_text("500")
    text = "/health returns 500\nsince Monday\nwhy?"
    async with open_remote_window() as window:
        window.submit_line("/attach app.log")
        await window.wait_for_text("+ app.log")
        window.paste_text(text)
        await window.wait_for_input(text)
    async with open_remote_window() as window:
        await window.wait_for_text("+ app.log", "/health returns 500")
        assert (window.input_text, window.state.input.attachments[0].text) == (text, "500")


async def test_each_window_keeps_its_own_draft(open_remote_window, server):
    server.enqueue(Reply("A."))
    async with open_remote_window() as first:
        first.press_keys(*"first draft")
        await first.wait_until(lambda: read_draft_texts() == ["first draft"])
        async with open_remote_window() as second:
            await second.wait_for_model()
            second.press_keys("ctrl+u")
            await second.send_message("Something else")
            assert second.message_texts == ["Something else", "A."]
    async with open_remote_window() as window:
        await window.wait_for_input("first draft")
