from tests.support.app import create_paused_reply


async def test_a_stopped_reply_keeps_an_estimate_of_the_context(open_remote_window, server):
    server.enqueue(create_paused_reply())
    async with open_remote_window() as window:
        window.paste_text("abcdefg" * 100)
        window.press_keys("enter")
        await window.wait_for_text("one two")
        window.press_keys("escape")
        await window.wait_for_text("~202/4,096")
