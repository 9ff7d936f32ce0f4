"""Prevents a Mac's idle sleep during long work."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator


@contextlib.contextmanager
def prevent_sleep() -> Iterator[None]:
    if not (caffeinate := shutil.which("caffeinate")):
        yield
        return
    # With -w it ends by itself if this process is killed.
    command, devnull = [caffeinate, "-i", "-w", str(os.getpid())], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull) as process:
        try:
            yield
        finally:
            process.kill()
