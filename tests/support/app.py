"""The real app under Textual's Pilot.

async with open_window(server=mock.url) as window:
    await window.send_message("Why?")
    await window.wait_for_text("Because.")
"""

import asyncio
import threading
import time
from contextlib import asynccontextmanager
from unittest import mock

from rich.cells import cell_len
from textual import events

from mlxchat.backends.remote import stream
from mlxchat.session.manager import SessionManager
from mlxchat.storage import async_store
from mlxchat.tui.app import ChatApp
from mlxchat.tui.controllers import generation, tasks
from mlxchat.tui.dialogs.picker import Picker
from mlxchat.tui.widgets import text_input
from tests.support.idle import wait_until_idle
from tests.support.server import Reply

TIMEOUT_SECONDS = 60
MIN_POLL_INTERVAL_SECONDS, MAX_POLL_INTERVAL_SECONDS = 0.01, 0.25
# The interval grows with the wait, since most polls render the whole screen. On a slow machine,
# frequent polls would starve a reply's stream of the event loop, and the engine of the GIL.
POLL_INTERVAL_PER_ELAPSED_SECOND = 0.25
_KEY_BY_CHARACTER = {"\r": "enter", "\n": "ctrl+j", "\t": "tab", " ": "space"}


def drop_input_during_shutdown(app):
    """`run_test`, unlike `run`, removes the screens while the app still handles queued keys."""
    handle_event = app.on_event

    async def handle_unless_stopped(event):
        if app.is_running or not isinstance(event, (events.InputEvent, events.Paste)):
            await handle_event(event)

    app.on_event = handle_unless_stopped


@asynccontextmanager
async def open_window(size=(80, 24), resume=None, **options):
    loop_errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, error: loop_errors.append(error))
    manager = SessionManager(options)
    app = ChatApp(manager, manager.open_initial_session(resume))
    drop_input_during_shutdown(app)
    # With the real timeouts, the order of type-ahead and the results of queries would depend on
    # the machine's load.
    with (
        mock.patch.object(tasks, "KEY_TIMEOUT_SECONDS", TIMEOUT_SECONDS),
        mock.patch.object(generation, "START_TIMEOUT_SECONDS", TIMEOUT_SECONDS),
        mock.patch.object(async_store, "PENDING_WRITE_TIMEOUT_SECONDS", TIMEOUT_SECONDS),
        # Otherwise each preemption between two buffered chunks pauses the stream.
        mock.patch.object(stream, "_BUFFERED_READ_SECONDS", TIMEOUT_SECONDS),
    ):
        async with app.run_test(size=size) as pilot:
            window = WindowDriver(app, pilot)
            await window.wait_until(lambda: window.screen._is_started)
            yield window
            if app.is_running:  # `run_test` does not cancel commands before it removes the screens
                await window.wait_for_commands()
    assert not loop_errors


class WindowDriver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot
        self.screen = app.screen_stack[0]
        self.text_input = self.screen.query_one(text_input.TextInput)
        self._last_key_time = 0.0
        self._has_queued_input = False

    @property
    def view(self):
        return self.screen.view

    @property
    def session(self):
        return self.app.workspace.active.session

    @property
    def state(self):
        return self.app.workspace.active.state

    @property
    def is_generating(self):
        return self.app.workspace.active.generation.is_running

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen_text(self):
        """The whole screen and then the answer column alone, with whitespace collapsed."""
        lines = self.lines
        answer_column = [line.partition("│")[2] for line in lines]
        return " ".join(" ".join(lines + answer_column).replace("│", " ").split())

    @property
    def input_text(self):
        return self.text_input.value

    @property
    def attachment_names(self):
        return [file.name for file in self.state.input.attachments]

    @property
    def message_texts(self):
        return [message.text for message in self.session.chat.get_active_path()]

    @property
    def last_message(self):
        return self.session.chat.get_active_path()[-1]

    def press_keys(self, *keys, interval=1.0):
        """The keys are queued at once, with timestamps `interval` seconds apart."""
        self._last_key_time = max(self._last_key_time, events.Key("", None).time)
        for key in keys:
            event = events.Key(_KEY_BY_CHARACTER.get(key, key), key if len(key) == 1 else None)
            self._last_key_time = event.time = self._last_key_time + interval
            self.app.post_message(event)
        self._has_queued_input = True

    def paste_text(self, text):
        self.app.post_message(events.Paste(text))
        self._has_queued_input = True

    def submit_line(self, text):
        self.press_keys(*text, "enter")

    async def send_message(self, text):
        """Also takes a /command. Returns the last message, once no reply is running."""
        self.submit_line(text)
        return await self.wait_for_reply()

    async def find_offset(self, text):
        """The screen coordinates of `text`, once no pending layout can move it."""
        await self.wait_for_text(text)
        await wait_until_idle(self.pilot)
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        return cell_len(line[: line.index(text)]), y

    async def click_text(self, text):
        await self.pilot.click(offset=await self.find_offset(text))

    async def wait_until(self, condition):
        start_time = time.monotonic()
        while not condition():
            assert not self.app._exception, "The app crashed."
            elapsed = time.monotonic() - start_time
            assert elapsed < TIMEOUT_SECONDS, "\n".join(["Timed out on:", *self.lines])
            interval = max(MIN_POLL_INTERVAL_SECONDS, elapsed * POLL_INTERVAL_PER_ELAPSED_SECOND)
            await asyncio.sleep(min(interval, MAX_POLL_INTERVAL_SECONDS))

    async def wait_for_text(self, *texts):
        def is_displayed():
            screen_text = self.screen_text
            return all(text in screen_text for text in texts)

        await self._wait_for_screen(is_displayed)

    async def wait_for_no_text(self, text):
        await self._wait_for_screen(lambda: text not in self.screen_text)

    async def wait_for_input(self, text):
        await self._wait_for_screen(lambda: self.input_text == text)

    async def wait_for_dialog(self, title):
        """Wait until that dialog receives keys, or the chat screen does if `title` is None."""
        await self._wait_for_screen(lambda: self.app.screen.title == title)
        if title is None:  # the command that opened the dialog continues after it closes
            await self.wait_for_commands()
        await self.wait_until(lambda: self.app.focused or not self.app.screen.focus_chain)

    async def wait_for_keys(self):
        """Wait until every key so far has been handled, and its command has started."""
        self._has_queued_input = False
        for message_pump in (self.app, self.text_input, self.screen):
            drained = asyncio.Event()
            message_pump.call_later(drained.set)
            await self.wait_until(drained.is_set)

    async def wait_for_commands(self):
        """Wait until the commands of every key so far have ended, or a dialog is open."""
        await self.wait_for_keys()
        running_commands = self.screen.dispatcher._running_commands
        await self.wait_until(lambda: not running_commands or self.app.screen is not self.screen)

    async def wait_for_reply(self):
        await self.wait_for_commands()
        await self.wait_until(lambda: not self.is_generating)
        await self.session.flush()
        return self.last_message if self.session.chat.head else None

    async def wait_for_model(self):
        await self.wait_until(lambda: self.state.model_info and not self.state.progress)

    async def _wait_for_screen(self, condition):
        """`condition` is not evaluated on a partly typed line, or on a dialog that is opening."""
        if self._has_queued_input:
            await self.wait_for_keys()
        await self.wait_until(lambda: self._is_screen_ready() and condition())

    def _is_screen_ready(self):
        screen = self.app.screen
        if isinstance(screen, Picker) and screen._listed_query != screen.search_text:
            return False
        has_focus = screen is self.screen or screen.focused or not screen.focus_chain
        return screen.is_mounted and has_focus and bool(screen._compositor.size)


def create_paused_reply(answer="one two three four", pause_at=2, **fields):
    """The mock server sends `pause_at` chunks, and the rest after `reply.resume.set()`."""
    return Reply(answer, resume=threading.Event(), pause_at=pause_at, **fields)
