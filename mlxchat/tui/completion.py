"""Completions for a /command, its argument, and an @ file reference."""

import contextlib
import heapq
import os
import re
from collections.abc import Iterable

from mlxchat.tui.command_line import parse_path
from mlxchat.tui.input_state import Completion
from mlxchat.utils.files import normalize_file_name

MAX_COMPLETED_LENGTH = 4096  # characters; PATH_MAX on Linux
MAX_PATH_COMPLETIONS = 200

_FILE_REFERENCE = re.compile(r"(?<![!-~])@([^\s@]*?)(:\d*-?\d*)?\Z")


def find_file_reference(text_before_cursor: str) -> re.Match[str] | None:
    """Group 1 is the query after an @ at the cursor; group 2 is a line range, if any."""
    start = max(0, len(text_before_cursor) - MAX_COMPLETED_LENGTH)
    return _FILE_REFERENCE.search(text_before_cursor, start)


def complete_file_reference(reference: re.Match[str], paths: Iterable[str]) -> list[Completion]:
    prefix, line_range = reference.string[: reference.start()], (reference[2] or "").rstrip(":-")
    return [
        Completion(path + line_range, f"{prefix}{path} ", attachment_path=path + line_range)
        for path in paths
    ]


def complete_path(prefix: str, argument: str, accepts_several: bool) -> list[Completion]:
    """Reads a directory. With `accepts_several`, the last word of `argument` is completed too."""
    paths = _list_matching_paths(argument)
    if not paths and accepts_several and " " in argument:
        earlier_words, _, last_word = argument.rpartition(" ")
        prefix, argument = f"{prefix}{earlier_words} ", last_word
        paths = _list_matching_paths(last_word) if last_word else []
        return [
            _create_completion(prefix, p, p.replace(" ", "\\ ")) for p in paths if p != argument
        ]
    return [_create_completion(prefix, path, path) for path in paths if path != argument]


def _create_completion(prefix: str, path: str, quoted_path: str) -> Completion:
    return Completion(path, prefix + quoted_path, is_partial=path.endswith("/"))


def _list_matching_paths(partial_path: str) -> list[str]:
    directory, separator, name_prefix = partial_path.rpartition("/")
    directory, name_prefix = directory + separator, normalize_file_name(name_prefix)
    with contextlib.suppress(OSError, ValueError), os.scandir(parse_path(directory)) as entries:
        paths = (
            directory + entry.name + ("/" if entry.is_dir() else "")
            for entry in entries
            if normalize_file_name(entry.name).startswith(name_prefix)
            and (name_prefix or not entry.name.startswith("."))
        )
        return heapq.nsmallest(MAX_PATH_COMPLETIONS, paths)
    return []
