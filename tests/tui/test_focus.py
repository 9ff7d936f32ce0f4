"""tmux reports a window without focus at its start, if `focus-events` is on."""

from textual import events


async def test_a_dialog_that_opens_without_focus_takes_keys(open_remote_window):
    async with open_remote_window() as window:
        await window.wait_for_model()
        window.app.post_message(events.AppBlur())
        await window.wait_until(lambda: not window.app.app_focus)
        window.screen.dispatcher.run_command("palette")
        await window.wait_until(lambda: window.app.screen.is_mounted and window.app.screen.title)
        window.press_keys(*"help", "enter")
        await window.wait_for_dialog("Help")
        window.press_keys("escape")
        await window.wait_for_dialog(None)
        window.press_keys(*"Hi")
        await window.wait_for_input("Hi")
