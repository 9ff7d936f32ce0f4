"""The syntax of a /command and of a path in its argument."""

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from mlxchat.core.paths import expand_user

_COMMAND_PATTERN = re.compile(r"\s*/([a-zA-Z][a-zA-Z-]*)(?:\s(.*))?", re.DOTALL)


class CommandLine(NamedTuple):
    name: str
    argument: str


def parse_command(text: str) -> CommandLine | None:
    """None for a message, which may start with a path such as /usr/bin."""
    match = _COMMAND_PATTERN.fullmatch(text)
    return CommandLine(match[1].lower(), (match[2] or "").strip()) if match else None


def parse_path(text: str) -> Path:
    """Accepts a path as typed, or as quoted by a shell or Finder."""
    path = expand_user(text)
    with contextlib.suppress(ValueError):
        if not os.path.lexists(path) and len(words := shlex.split(text)) == 1:
            return expand_user(words[0])
    return path
