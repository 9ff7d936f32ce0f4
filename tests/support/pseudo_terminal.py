"""Runs a program on its own pseudo-terminal, sends it keys and records its output."""

import contextlib
import fcntl
import os
import re
import select
import subprocess
import termios
import threading

from tests.support.processes import wait_until

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MODE_SEQUENCE = re.compile(r"\x1b\[\?(\d+)([hl])")
_INITIALLY_ENABLED_MODES = {"7", "25"}  # line wrap and the cursor


class Terminal:
    """`options` go to Popen, and can point a standard stream elsewhere."""

    def __init__(self, command, env=None, **options):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (30, 100))
        self._initial_attributes = termios.tcgetattr(self._master)
        self.received, self._is_open = bytearray(), True
        self.process = subprocess.Popen(
            [str(argument) for argument in command],
            env={**(env or os.environ), "TERM": "xterm-256color"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(slave, termios.TIOCSCTTY, 0),
            **{"stdin": slave, "stdout": slave, "stderr": slave} | options,
        )
        os.close(slave)
        self._reader_thread = threading.Thread(target=self._read_output, daemon=True)
        self._reader_thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.close()

    @property
    def raw(self):
        return self.received.decode(errors="replace")

    @property
    def text(self):
        """All output so far, without escape sequences."""
        return _ESCAPE_SEQUENCE.sub("", self.raw)

    @property
    def lines(self):
        """What a program that only rewrites its last line has left on the screen."""
        lines = [line.rpartition("\r\x1b[K")[2] for line in self.raw.split("\r\n")]
        return [_ESCAPE_SEQUENCE.sub("", line) for line in lines]

    @property
    def is_restored(self):
        """Whether echo, the cursor, the mouse and the screen are in their initial state."""
        modes = dict(_MODE_SEQUENCE.findall(self.raw))
        restored = all(
            (state == "h") == (mode in _INITIALLY_ENABLED_MODES) for mode, state in modes.items()
        )
        return restored and termios.tcgetattr(self._master) == self._initial_attributes

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, text):
        wait_until(lambda: text in self.text, lambda: f"No {text!r} in {self.text[-2000:]!r}")

    def wait(self):
        """The exit status, after all output has been read."""
        status = self.process.wait(90)
        self._reader_thread.join(90)
        return status

    def close(self):
        """Hang up, as closing the terminal's window does."""
        if self._is_open:
            self._is_open = False
            self._reader_thread.join()
            os.close(self._master)

    def _read_output(self):
        with contextlib.suppress(OSError):  # EIO on Linux, when the program has closed its end
            while self._is_open:
                if select.select([self._master], [], [], 0.02)[0]:
                    if not (data := os.read(self._master, 65536)):
                        return
                    self.received += data
