"""Searching a chat, and saving its code blocks."""

from tests.support.server import Reply

FILLER = "\n\n".join(f"Paragraph {number}." for number in range(60))
TWO_CODE_BLOCKS = "Run:\n\n```python\nprint(1)\n```\n\nThen:\n\n```sh\nls\n```"


async def test_find_steps_through_matches_in_reasoning_and_answers(open_remote_window, server):
    answer = f"First otter.\n\n{FILLER}\n\nLast Otter."
    server.enqueue(Reply(answer, reasoning=f"{FILLER}\n\nA hidden otter.\n\n{FILLER}"))
    async with open_remote_window() as window:
        await window.send_message("Animals?")
        window.submit_line("/find badger")
        await window.wait_for_text("“badger” is not in this chat")
        window.press_keys("home", "ctrl+s", *"otter", "enter")
        await window.wait_for_text("Find “otter” 1/3", "A hidden otter.")
        for key, expected_texts in [
            ("down", ("2/3", "First otter.")),
            ("f3", ("3/3", "Last Otter.")),
            ("enter", ("1/3", "A hidden otter.")),
            ("up", ("3/3", "Last Otter.")),
        ]:
            window.press_keys(key)
            await window.wait_for_text(*expected_texts)
        window.press_keys("escape")
        await window.wait_for_no_text("Find “")


async def test_the_chat_list_opens_at_the_matching_word(open_remote_window, server):
    server.enqueue(Reply(f"{FILLER}\n\nThe capybara swims.\n\n{FILLER}"))
    async with open_remote_window() as window:
        await window.send_message("Animals?")
        window.press_keys("ctrl+n", "ctrl+o")
        await window.wait_for_dialog("Chats")
        window.submit_line("capybara")
        await window.wait_for_dialog(None)
        await window.wait_for_text("The capybara swims.")


async def test_a_code_block_is_saved_and_overwrites_only_when_confirmed(
    open_remote_window, server, working_directory
):
    server.enqueue(Reply(TWO_CODE_BLOCKS))
    async with open_remote_window() as window:
        await window.send_message("How?")
        window.submit_line("/save-code 1")
        await window.wait_for_dialog("Save the code block (1 of 2) as")
        await window.wait_for_text("code.py")
        window.press_keys("enter")
        await window.wait_for_text("Saved the code block (1 of 2)")
        for key in "ny":
            assert (working_directory / "code.py").read_text() == "print(1)\n"
            window.submit_line("/save-code code.py")
            await window.wait_for_dialog("Are you sure?")
            window.press_keys(key)
            await window.wait_for_dialog(None)
        await window.wait_for_text("Saved the code block (2 of 2)")
        assert (working_directory / "code.py").read_text() == "ls\n"
        window.submit_line("/save-code 3 other.py")
        await window.wait_for_text("from 1 to 2")
