"""The application: start-up, signals, shutdown and the crash report."""

import asyncio
import contextlib
import signal
import sys
from typing import Any

from textual.app import App
from textual.screen import Screen

from mlxchat.core.errors import SaveError, format_bug_report
from mlxchat.session.manager import SessionManager
from mlxchat.session.session import ChatSession
from mlxchat.tui.controllers.editor import EditorController
from mlxchat.tui.screen import ChatScreen
from mlxchat.tui.terminal import TerminalDriver, copy_with_pbcopy
from mlxchat.tui.themes import DARK_THEME, LIGHT_THEME
from mlxchat.utils.sanitize import escape_control_characters

EXIT_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class ChatApp(App[None], inherit_bindings=False):
    TITLE = "mlxchat"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # replaced by one that is built from the command registry

    def __init__(self, manager: SessionManager, session: ChatSession) -> None:
        super().__init__(driver_class=TerminalDriver)
        self._editor = EditorController(self)
        self._chat_screen = ChatScreen(self, manager, session, self._editor)
        self.workspace = self._chat_screen.workspace
        self._exit_task: asyncio.Task[None] | None = None
        self.animation_level = "none"
        self.register_theme(DARK_THEME)
        self.register_theme(LIGHT_THEME)
        saved_theme = manager.store.blocking.get_preference("theme") or ""
        self.theme = saved_theme if saved_theme in self.available_themes else DARK_THEME.name

    def get_default_screen(self) -> Screen[Any]:
        return self._chat_screen

    def on_mount(self) -> None:
        if not self.is_headless:
            for number in EXIT_SIGNALS:
                asyncio.get_running_loop().add_signal_handler(number, self._handle_signal, number)

    async def on_unmount(self) -> None:
        with contextlib.suppress(SaveError):
            await self.workspace.close()

    def watch_app_focus(self, has_focus: bool) -> None:
        """Textual focuses nothing on a screen that opened while the terminal lacked focus."""
        if has_focus and self.is_running and not self.screen.focused:
            self.screen.focus_next()

    def key_ctrl_q(self) -> None:
        """Reached only from a dialog, which hides the chat screen's keys."""
        self._chat_screen.dispatcher.run_command("quit")

    def copy_to_clipboard(self, text: str) -> None:
        if copy_with_pbcopy(text):
            self._clipboard = text
        else:
            super().copy_to_clipboard(text)

    def _handle_signal(self, number: int) -> None:
        is_for_editor = number == signal.SIGINT and self._editor.is_open
        if not is_for_editor and not self._exit_task:
            self._exit_task = asyncio.create_task(self._exit_with_code(128 + number))

    async def _exit_with_code(self, exit_code: int) -> None:
        await self._editor.terminate()
        self.exit(return_code=exit_code)

    def _print_error_renderables(self) -> None:
        """Textual's report prints local variables, which hold API keys and chat text."""
        self._exit_renderables.clear()
        if error := getattr(self._exception, "error", self._exception):
            print(escape_control_characters(format_bug_report(error)), file=sys.stderr)
