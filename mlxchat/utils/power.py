"""Prevents a Mac's idle sleep during long work."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator


class _SleepInhibitor:
    """One `caffeinate` process for any number of overlapping blocks, on one thread."""

    def __init__(self) -> None:
        self._block_count = 0
        self._process: subprocess.Popen[bytes] | None = None

    @contextlib.contextmanager
    def prevent_sleep(self) -> Iterator[None]:
        if not self._process and (caffeinate := shutil.which("caffeinate")):
            # With -w it ends by itself if this process is killed.
            command, devnull = [caffeinate, "-i", "-w", str(os.getpid())], subprocess.DEVNULL
            self._process = subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull)
        self._block_count += 1
        try:
            yield
        finally:
            self._block_count -= 1
            if self._process and not self._block_count:
                self._process.kill()
                self._process.wait()
                self._process = None


prevent_sleep = _SleepInhibitor().prevent_sleep
