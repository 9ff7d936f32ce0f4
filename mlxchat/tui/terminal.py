"""Terminal-specific behaviour: the keyboard protocol, key bursts, hangups and the clipboard."""

import contextlib
import os
import shutil
import subprocess
import threading
from typing import IO, Any

from textual import constants, events
from textual.drivers import linux_driver
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

from mlxchat.tui.paste_parser import PasteParser

# Textual requests every key as an escape sequence, which breaks Chinese input methods.
constants.DISABLE_KITTY_KEY = True  # type: ignore[misc]
linux_driver.XTermParser = PasteParser  # type: ignore[attr-defined]
_REPORT_AMBIGUOUS_KEYS = "\x1b[>1u"  # sufficient to distinguish Shift+Enter from Enter
_KEY_BATCH_SECONDS = 0.005


class _HangupSafeOutput:
    """Ignores write errors. They would end Textual's writer thread, whose queue then blocks."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self.fileno = file.fileno

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._file.flush()


class TerminalDriver(LinuxDriver):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._file = _HangupSafeOutput(self._file)  # type: ignore[assignment, arg-type]
        self._key_batch: list[events.Key] = []
        self._key_batch_lock = threading.RLock()
        self._batch_deadline = 0.0

    def send_message(self, message: Message) -> None:
        """Printable keys that closely follow another become one key with a longer `character`.

        Without bracketed paste, each pasted character would pass through three message queues.
        """
        key = message if isinstance(message, events.Key) and message.is_printable else None
        with self._key_batch_lock:
            if key and key.time < self._batch_deadline:
                if not self._key_batch:
                    self._loop.call_soon_threadsafe(
                        self._loop.call_later, _KEY_BATCH_SECONDS, self._flush_key_batch
                    )
                self._key_batch.append(key)
            else:
                self._flush_key_batch()
                super().send_message(message)
            self._batch_deadline = key.time + _KEY_BATCH_SECONDS if key else 0.0

    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        if not os.environ.get("TEXTUAL_DISABLE_KITTY_KEY"):
            self.write(_REPORT_AMBIGUOUS_KEYS)

    def write(self, data: str) -> None:
        # While the app is suspended for an editor, the event loop runs and the thread does not.
        if self._writer_thread and self._writer_thread.is_alive():
            super().write(data)

    def _flush_key_batch(self) -> None:
        with self._key_batch_lock:
            if keys := self._key_batch:
                self._key_batch = []
                keys[-1].character = "".join([key.character or "" for key in keys])
                super().send_message(keys[-1])


def copy_with_pbcopy(text: str) -> bool:
    """Terminal.app ignores OSC 52. Over ssh, pbcopy would set the remote Mac's clipboard."""
    if "SSH_TTY" in os.environ or not (pbcopy := shutil.which("pbcopy")):
        return False
    environment = os.environ | {"LC_ALL": "en_US.UTF-8"}  # it assumes MacRoman in the C locale
    result = subprocess.run([pbcopy], input=text.encode(), env=environment, capture_output=True)
    return result.returncode == 0
