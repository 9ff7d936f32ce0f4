"""Edits the input in $VISUAL or $EDITOR. Replies in other chats continue meanwhile."""

import asyncio
import contextlib
import os
import signal
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual.app import App

from mlxchat.core.errors import UserError
from mlxchat.session.session import MAX_MESSAGE_CHARACTERS
from mlxchat.tui.state import Change, ChatState
from mlxchat.utils.files import read_text

if TYPE_CHECKING:
    import psutil

MAX_FILE_BYTES = MAX_MESSAGE_CHARACTERS * 4
TERMINATION_TIMEOUT_SECONDS = 2
POLL_INTERVAL_SECONDS = 0.02


class EditorController:
    def __init__(self, app: App[Any]) -> None:
        self._app = app
        self._task: asyncio.Task[Any] | None = None

    @property
    def is_open(self) -> bool:
        return self._task is not None

    async def edit_input(self, state: ChatState) -> None:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "nano"
        self._task = asyncio.current_task()
        try:
            with tempfile.TemporaryDirectory(prefix="mlxchat-") as directory:
                path = Path(directory) / "prompt.md"
                path.write_text(state.input.text, encoding="utf-8")
                try:
                    exit_code = await self._run_editor(editor, path)
                finally:
                    state.input.set_text(_read_edited_text(path))
                    state.notify(Change.INPUT)
        except OSError as error:
            raise UserError(f"Cannot create a file to edit: {error.strerror}.") from error
        finally:
            self._task = None
        if exit_code:
            raise UserError(f"The editor '{editor}' ended with status {exit_code}. Check $EDITOR.")

    async def terminate(self) -> None:
        """End the editor, if one is open, and keep its text. The app stays suspended."""
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])

    async def _run_editor(self, editor: str, path: Path) -> int:
        with self._app.suspend():
            # As in git, the variable is a shell command and the file is its argument.
            process = await asyncio.create_subprocess_exec(
                "/bin/sh", "-c", f'{editor} "$1"', editor, str(path)
            )
            try:
                return await process.wait()
            except asyncio.CancelledError:
                await _terminate_process_tree(process)
                raise


async def _terminate_process_tree(process: asyncio.subprocess.Process) -> None:
    import psutil

    processes = []
    with contextlib.suppress(psutil.Error):
        shell = psutil.Process(process.pid)
        processes = [*shell.children(recursive=True), shell]
    for number in (signal.SIGTERM, signal.SIGKILL):
        for target in processes:
            with contextlib.suppress(psutil.Error):
                target.send_signal(number)
        deadline = time.monotonic() + TERMINATION_TIMEOUT_SECONDS
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
    await process.wait()


def _is_alive(process: "psutil.Process") -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _read_edited_text(path: Path) -> str:
    # On SIGHUP or SIGTERM, nano writes its unsaved buffer to FILE.save.
    recovery_path = path.with_name(f"{path.name}.save")
    return read_text(recovery_path if recovery_path.exists() else path, MAX_FILE_BYTES).rstrip("\n")
