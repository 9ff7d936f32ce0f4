"""The command registry, dialogs, window sizes, and literal display of untrusted text."""

from pathlib import Path

import pytest

from mlxchat.core.chat import Message, Notice
from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy
from mlxchat.interchange.serialization import deserialize_message, serialize_message
from mlxchat.tui.advice import format_advice
from mlxchat.tui.commands.registry import COMMANDS
from tests.support.idle import wait_until_idle
from tests.support.server import RawResponse, Reply

MARKUP_AND_ESCAPES = "[b]x[/i][@click=app.quit]\x1b[2J\x9b\x07"
ESCAPED_TEXT = "[b]x[/i][@click=app.quit]␛[2J"


def test_every_command_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "chatting.md").read_text()
    for name, command in COMMANDS.items():
        assert f"`/{name}`" in manual or f"`/{name} " in manual
        assert command.key_label in manual


async def test_every_command_has_a_completion_a_palette_entry_and_a_help_line(open_remote_window):
    commands = COMMANDS.values()
    async with open_remote_window(size=(80, 110)) as window:
        window.press_keys("/")
        await window.wait_for_text("/stop")
        completions = window.state.input.completions
        assert [completion.text.strip("/ ") for completion in completions] == list(COMMANDS)
        window.press_keys("ctrl+p", "ctrl+p")
        await window.wait_for_dialog("Commands")
        await window.wait_for_text(
            *(f"/{command.name} {command.summary} {command.key_label}" for command in commands)
        )
        window.submit_line("help")
        await window.wait_for_dialog("Help")
        await window.wait_for_text(
            *(f"{command.key_label} {command.usage} {command.summary}" for command in commands)
        )
        window.press_keys("escape")
        await window.wait_for_dialog(None)


async def test_the_view_and_a_long_dialog_fit_80x24(open_remote_window, server):
    server.enqueue(Reply("A."))
    async with open_remote_window() as window:
        await window.send_message("Why?")
        await window.wait_until(lambda: window.view.size == (80, 19))
        window.press_keys("ctrl+p")
        await window.wait_for_text("/stop", "Enter choose · Esc close")


async def test_every_command_runs_in_an_empty_chat(open_remote_window):
    async with open_remote_window() as window:
        for name in [name for name in COMMANDS if name not in ("quit", "editor", "model")]:
            window.submit_line(f"/{name}")
            await window.wait_for_commands()
            await window.wait_until(
                lambda: not window.input_text or window.input_text.endswith(" ")
            )
            if window.app.screen is not window.screen:
                await window.wait_for_dialog(window.app.screen.title)
                await window.wait_until(
                    lambda: any("Esc" in line and "╯" in line for line in window.lines[:-2])
                )
                window.press_keys("escape")
                await window.wait_for_dialog(None)
            window.press_keys("ctrl+u")
        await window.wait_for_keys()
        assert window.app.is_running and not window.message_texts


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("/exprot md", "Did you mean /export?"),
        ("/quit smoking", "no argument"),
        ("/health", "F1 lists the commands"),
    ],
)
async def test_an_invalid_command_stays_in_the_input(open_remote_window, text, expected_error):
    async with open_remote_window() as window:
        window.submit_line(text)
        await window.wait_for_text(expected_error)
        assert (window.input_text, window.message_texts) == (text, [])


@pytest.mark.parametrize("keys", [["ctrl+q"], ["ctrl+c", "ctrl+c"], ["ctrl+d"]])
async def test_quit_keys_exit_the_app(open_remote_window, monkeypatch, keys):
    monkeypatch.setattr("mlxchat.tui.dispatcher.DOUBLE_INTERRUPT_SECONDS", 60)
    async with open_remote_window() as window:
        window.press_keys("a", "left", "ctrl+d", "b", "backspace", *keys[:-1])
        await window.wait_for_keys()
        assert window.app.is_running
        window.press_keys(keys[-1])
        await window.wait_until(lambda: not window.app.is_running)


async def test_clear_starts_a_new_chat(open_remote_window, server):
    server.enqueue(Reply("A."))
    async with open_remote_window() as window:
        await window.send_message("First")
        await window.send_message("/clear")
        await window.wait_for_text("/new", "Ctrl+O lists the earlier ones")
        assert window.message_texts == []


@pytest.mark.parametrize(
    ("remedies", "expected_options", "expected_commands"),
    [
        (
            [Remedy("raise", {"max_tokens": None})],
            "Raise --max-tokens.",
            "Raise max_tokens with /set max_tokens N.",
        ),
        (
            [Remedy("use", {"context": 4096}), Remedy("use", {"server": "URL"})],
            "Use --context 4096 or --server URL.",
            "Use /set context 4096 or /server URL.",
        ),
        (
            [Remedy("close apps"), Remedy("use", {"model": "1.5b", "bits": 4})],
            "Close apps, or use --model 1.5b --bits 4.",
            "Close apps, or use /model 1.5b.",
        ),
        (
            [Remedy("use", {"loop_guard": False})],
            "Use --no-loop-guard.",
            "Use /set loop_guard off.",
        ),
        ([Remedy("attach less", command="/detach")], "Attach less.", "Attach less (/detach)."),
    ],
)
def test_remedies_name_options_or_window_commands(remedies, expected_options, expected_commands):
    cause = "A server said 'try --context 5'."
    notice = Notice.from_error(UserError(cause, remedies=remedies))
    [stored] = deserialize_message(serialize_message(Message("assistant", None, [notice]))).parts
    assert stored.text == f"{cause} {expected_options}"
    assert format_advice(stored.text, stored.remedies) == f"{cause} {expected_commands}"


async def test_a_tiny_window_keeps_working(open_remote_window, server):
    server.enqueue(Reply("An answer, with `code`.", reasoning="Think."))
    async with open_remote_window(size=(4, 24)) as window:
        await wait_until_idle(window.pilot)
        await window.send_message("为什么 why?")
        for size in (1, 1), (3, 2), (5, 24), (6, 3), (4, 24):
            await window.pilot.resize_terminal(*size)
            window.press_keys("/", "backspace", "ctrl+t")
            await window.wait_for_keys()
            assert window.lines
        for key, title in ("ctrl+p", "Commands"), ("ctrl+o", "Chats"), ("f1", "Help"):
            window.press_keys(key)
            await window.wait_for_dialog(title)
            await wait_until_idle(window.pilot)
            assert window.lines
            window.press_keys("escape")
            await window.wait_for_dialog(None)
        await window.pilot.resize_terminal(80, 24)
        await window.wait_for_text("An answer, with code.")


async def test_markup_and_escape_codes_stay_text_everywhere(
    open_remote_window, server, working_directory
):
    async def assert_displayed_literally(text=ESCAPED_TEXT):
        await window.wait_for_text(text)
        assert not set("".join(window.lines)) & set("\x1b\x9b\x07")

    server.models = ["[b]m[@click=app.quit]\x1b[2J"]
    server.enqueue(
        RawResponse(400, "refused " + MARKUP_AND_ESCAPES),
        Reply(MARKUP_AND_ESCAPES, reasoning=MARKUP_AND_ESCAPES),
    )
    (working_directory / (name := "[red]f\x1b[2J.txt")).write_text("text")
    async with open_remote_window(size=(140, 30)) as window:
        await assert_displayed_literally("[b]m[@click=app.quit]␛[2J")
        await window.wait_until(lambda: "[b]m[@click=app.quit]␛[2J" in window.lines[-1])
        window.paste_text(MARKUP_AND_ESCAPES)
        await assert_displayed_literally("[b]x[/i][@click=app.quit]")
        await window.send_message("")
        await assert_displayed_literally("refused " + ESCAPED_TEXT)
        await window.send_message("")
        await assert_displayed_literally("You " + ESCAPED_TEXT)
        assert window.message_texts == [MARKUP_AND_ESCAPES, MARKUP_AND_ESCAPES]

        window.press_keys(*"/attach ")
        await assert_displayed_literally("[red]f␛[2J.txt")
        window.press_keys("tab", "enter")
        await assert_displayed_literally("+ [red]f␛[2J.txt")
        assert window.state.input.attachments[0].name.startswith(name[:6])

        window.submit_line("/chats")
        await window.wait_for_dialog("Chats")
        await window.wait_until(
            lambda: any(ESCAPED_TEXT in line and "today" in line for line in window.lines)
        )
        window.paste_text("[/b]\x1b[2J")
        await assert_displayed_literally("Nothing found")
        window.press_keys("ctrl+u")
        await window.wait_for_text("today")
        window.press_keys("ctrl+d")
        await assert_displayed_literally("Delete “" + ESCAPED_TEXT)
        window.press_keys("n")
        await window.wait_for_dialog("Chats")
        window.press_keys("ctrl+r")
        await window.wait_for_dialog("Title")
        await assert_displayed_literally("Enter save")
