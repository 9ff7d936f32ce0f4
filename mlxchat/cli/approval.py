"""Asks on the terminal whether a tool may run."""

import asyncio
import os
import select
import sys
import termios
from typing import TYPE_CHECKING, BinaryIO

from mlxchat.cli.output import write_text

if TYPE_CHECKING:
    from mlxchat.tools.approval import Approval, ApprovalRequest

_APPROVALS_BY_INPUT: dict[bytes, "Approval"] = {b"y": "once", b"yes": "once", b"a": "chat"}


async def prompt_for_approval(request: "ApprovalRequest") -> "Approval":
    # Standard input may be piped input, so the terminal is opened by name.
    try:
        terminal = open("/dev/tty", "rb", buffering=0)  # noqa: PTH123, SIM115
    except OSError:
        return "unattended"
    with terminal:
        if not sys.stderr.isatty() or os.tcgetpgrp(terminal.fileno()) != os.getpgrp():
            return "unattended"
        termios.tcflush(terminal, termios.TCIFLUSH)  # input typed ahead must not approve the call
        chat_choice = f"[a] {request.chat_choice}, " if request.chat_choice else ""
        lines = [f"Run {request.name} with {request.arguments}", request.warning]
        lines.append(f"[y] once, {chat_choice}[N] no: ")
        write_text(sys.stderr, "\n".join(filter(None, lines)))
        return _APPROVALS_BY_INPUT.get((await _read_line(terminal)).strip().lower(), "deny")


async def _read_line(terminal: BinaryIO) -> bytes:
    # On macOS the event loop's kqueue refuses /dev/tty.
    while not select.select([terminal], [], [], 0)[0]:
        await asyncio.sleep(0.05)
    return terminal.read(4096)
