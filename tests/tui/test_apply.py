"""`/apply`, `/undo-apply` and `/save-code` in the window."""

from pathlib import Path

from mlxchat.tui.dialogs.diff import DiffView
from tests.support.editing import create_fence, write_files
from tests.support.server import Reply

OLD = "def add(a, b):\n    return a - b\n\n\ndef keep():\n    pass\n"
NEW = OLD.replace("a - b", "a + b")
FIX = create_fence("def add(a, b):\n    return a + b")


async def ask_about_file(window, argument):
    window.submit_line(f"/attach {argument}")
    await window.wait_until(lambda: window.attachment_names)
    await window.send_message("Fix it")


async def test_apply_shows_a_diff_and_is_undone_after_a_restart(open_remote_window, server):
    write_files({"a.py": OLD})
    server.enqueue(Reply(f"{FIX}\nRun it:\n{create_fence('python a.py', 'bash')}"))
    async with open_remote_window() as window:
        await ask_about_file(window, "a.py")
        for key in "ny":
            assert Path("a.py").read_text() == OLD
            window.submit_line("/apply")
            await window.wait_for_dialog("Apply the code block (1 of 2)")
            await window.wait_for_text("Replace add in a.py?", "2 - return a - b 2 + return a + b")
            window.press_keys(key)
            await window.wait_for_dialog(None)
        await window.wait_for_text("Changed a.py (+1 −1). /undo-apply")
        assert Path("a.py").read_text() == NEW
        chat_id = window.session.chat.id
    async with open_remote_window() as window:
        window.submit_line("/undo-apply")
        await window.wait_for_text("Another chat changed")
        window.press_keys("n")
        await window.wait_for_dialog(None)
    async with open_remote_window(resume=chat_id) as window:
        window.submit_line("/undo-apply")
        await window.wait_for_text("Restored a.py.")
        assert Path("a.py").read_text() == OLD
        window.submit_line("/undo-apply")
        await window.wait_for_text("There is no change to undo.")


async def test_a_refusal_is_shown_and_writes_nothing(open_remote_window, server):
    write_files({"a.py": OLD})
    server.enqueue(Reply(create_fence("def add(a, b):\n    return a + b\n# ... rest unchanged")))
    async with open_remote_window() as window:
        await ask_about_file(window, "a.py")
        window.submit_line("/apply 1 a.py")
        await window.wait_for_text("The block leaves code out")
    assert Path("a.py").read_text() == OLD


async def test_the_diff_shows_all_of_a_long_change_as_text(open_remote_window, server):
    write_files({"a.txt": "old\n"})
    lines = [f"line {number}" for number in range(60)] + ["[b]\x1b[2J" + "word " * 30 + "END"]
    server.enqueue(Reply(create_fence("\n".join(lines), "")))
    async with open_remote_window(save=False) as window:
        await ask_about_file(window, "a.txt")
        window.submit_line("/apply a.txt:1-")
        await window.wait_for_dialog("Apply the code block")
        await window.wait_for_text("1 - old")
        window.press_keys("end")
        await window.wait_for_text("Replace all of a.txt?", "61 + [b]␛[2Jword", "↳ word", "END")
        window.press_keys("y")
        await window.wait_for_text("until you quit")


async def test_the_diff_scrolls_in_its_first_frame(open_remote_window, server, monkeypatch):
    # Show is posted by the first layout, so its handler runs before any other layout.
    monkeypatch.setattr(
        DiffView, "on_show", lambda view: view.run_action("scroll_end"), raising=False
    )
    write_files({"a.txt": "old\n"})
    server.enqueue(Reply(create_fence("x" * 3000 + " END", "")))
    async with open_remote_window() as window:
        await ask_about_file(window, "a.txt")
        window.submit_line("/apply a.txt:1-")
        await window.wait_for_dialog("Apply the code block")
        await window.wait_for_text("Replace all of a.txt?", "x END")


async def test_save_code_over_a_partly_attached_file(open_remote_window, server):
    write_files({"a.py": OLD})
    server.enqueue(Reply(FIX))
    async with open_remote_window() as window:
        await ask_about_file(window, "a.py:1-2")
        window.submit_line("/save-code a.py")
        await window.wait_for_text("5 of its 6 lines would be lost", "the other 4 lines")
        window.press_keys("y")
        await window.wait_for_text("Saved the code block")
        window.submit_line("/undo-apply")
        await window.wait_for_text("Restored a.py.")
        assert Path("a.py").read_text() == OLD
        window.submit_line("/save-code a.py:1-2")
        await window.wait_for_text("Replace lines 1-2 of a.py?")
        window.press_keys("y")
        await window.wait_for_text("Saved the code block")
    assert (Path("a.py").read_text(), list(Path().iterdir())) == (NEW, [Path("a.py")])
