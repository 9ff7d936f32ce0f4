"""Runs an MCP server until standard input closes: `python supervisor.py MAX_BYTES COMMAND...`.

The pipe closes however the app ends, SIGKILL included, and macOS has no other signal of a parent's
death. This process leads the server's process group, so whatever the server started ends too.
It also stops a message of over MAX_BYTES, which the SDK would buffer without bound. It writes one
line to standard error: why the server ended. It uses the standard library only, to start quickly.
"""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Thread
from typing import IO

_GRACE_PERIOD_SECONDS = 0.5  # before SIGTERM, and again before SIGKILL
_FAILURE_TIMEOUT_SECONDS = 5.0  # for the exit status and last output of a server that ends itself


class ProcessSupervisor:
    def __init__(self, max_message_bytes: int, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self._server = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._max_message_bytes = max_message_bytes
        self._finished = Event()
        # A queue, so that a server which stops reading cannot block the detection of EOF.
        self._requests: SimpleQueue[bytes] = SimpleQueue()
        self._log_lines: deque[bytes] = deque(maxlen=20)
        self._has_oversized_message = self._is_input_closed = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)
        self._start_thread(self._read_requests)
        self._start_thread(self._forward_requests, self._server.stdin)
        self._start_thread(self._server.wait)
        readers = [
            self._start_thread(self._forward_responses, self._server.stdout),
            self._start_thread(self._collect_log, self._server.stderr, is_essential=False),
        ]
        self._finished.wait()
        if self._is_input_closed or self._has_oversized_message:
            self._wait_for_exit(_GRACE_PERIOD_SECONDS)
        else:
            deadline = time.monotonic() + _FAILURE_TIMEOUT_SECONDS
            self._wait_for_exit(_FAILURE_TIMEOUT_SECONDS)
            for reader in readers:  # a child of the server may keep a pipe open
                reader.join(deadline - time.monotonic())
        with suppress(OSError):
            print(self._describe_exit(), file=sys.stderr, flush=True)
        os.killpg(os.getpid(), signal.SIGTERM)
        self._wait_for_exit(_GRACE_PERIOD_SECONDS)
        time.sleep(0.05)  # for the server's own children
        os.killpg(os.getpid(), signal.SIGKILL)

    def _start_thread(
        self, target: Callable[..., object], *arguments: object, is_essential: bool = True
    ) -> Thread:
        def run_target() -> None:
            with suppress(OSError):
                target(*arguments)
            if is_essential:
                self._finished.set()

        thread = Thread(target=run_target, daemon=True)
        thread.start()
        return thread

    def _wait_for_exit(self, timeout_seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._server.wait(timeout_seconds)

    def _read_requests(self) -> None:
        while data := os.read(0, 2**16):
            self._requests.put(data)
        self._is_input_closed = True
        self._requests.put(b"")

    def _forward_requests(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := self._requests.get():
                pipe.write(data)
                pipe.flush()

    def _forward_responses(self, pipe: IO[bytes]) -> None:
        while line := pipe.readline(self._max_message_bytes + 1):
            if len(line) > self._max_message_bytes:
                self._has_oversized_message = True
                return
            if line.lstrip().startswith(b"{"):  # anything else is a stray print
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()

    def _collect_log(self, pipe: IO[bytes]) -> None:
        while line := pipe.readline(4096):
            self._log_lines.append(line)

    def _describe_exit(self) -> str:
        if self._has_oversized_message:
            return f"it sent a message of over {self._max_message_bytes // 2**20} MB"
        lines = [
            line.decode(errors="replace").strip() for line in self._log_lines.copy() if line.strip()
        ]
        error_lines = [line for line in lines if "error" in line.lower()] or lines
        status = self._server.returncode
        description = (
            "it closed its output" if status is None else f"it exited with status {status}"
        )
        return f"{description}: {error_lines[-1]}" if error_lines else description


if __name__ == "__main__":
    try:
        ProcessSupervisor(int(sys.argv[1]), sys.argv[2:]).run()
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[2]}: {error.strerror}")
