"""Parses paths as users type, paste or drop them."""

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from mlxchat.core.errors import UserError
from mlxchat.core.paths import expand_user
from mlxchat.documents.reader import IndexRange

_MAX_DROPPED_CHARACTERS = 2**16
_SPAN_SUFFIX = re.compile(r"(?P<path>.+):(?P<first>\d{1,12})(?P<dash>[-–](?P<last>\d{1,12})?)?")
_GLOB_SYNTAX = re.compile(r"[*?[]|\{[^{},]*+,[^{}]*+\}")


class PathArgument(NamedTuple):
    path: Path  # of a glob, the directory before its first wildcard
    span: IndexRange | None = None
    glob_components: tuple[str, ...] = ()


def parse_path_argument(text: str) -> PathArgument:
    """A path that exists wins over range and glob syntax."""
    if not text or "\0" in text:
        raise UserError("Name a file, a directory, a glob or a URL.")
    if path := _find_existing_path(text):
        return PathArgument(path)
    if (match := _SPAN_SUFFIX.fullmatch(text)) and (path := _find_existing_path(match["path"])):
        return PathArgument(path, _parse_span(match))
    parts = expand_user(text).parts
    for index, part in enumerate(parts):
        if _GLOB_SYNTAX.search(part) and not os.path.lexists(Path(*parts[: index + 1])):
            return PathArgument(Path(*parts[:index]), glob_components=parts[index:])
    return PathArgument(expand_user(match["path"] if match else text))


def is_url(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def split_page_range(url: str) -> tuple[str, IndexRange | None]:
    """Only after .pdf, since other URLs end in a port, or in a name such as John_3:16."""
    if (match := _SPAN_SUFFIX.fullmatch(url)) and match["path"].lower().endswith(".pdf"):
        return match["path"], _parse_span(match)
    return url, None


def _parse_span(match: re.Match[str]) -> IndexRange:
    first = int(match["first"])
    last = int(match["last"]) if match["last"] else None if match["dash"] else first
    if first < 1 or (last is not None and last < first):
        raise UserError(f"{match[0]}: a range is FIRST-LAST, counted from 1, as in :10-20.")
    return IndexRange(first, last)


def split_path_arguments(text: str) -> list[str]:
    """Split the argument of /attach as a shell would, unless all of it names one file."""
    text = text.strip()
    match = _SPAN_SUFFIX.fullmatch(text)
    if not (_find_existing_path(text) or (match and _find_existing_path(match["path"]))):
        with contextlib.suppress(ValueError):
            return shlex.split(text)
    return [text] if text else []


def parse_dropped_paths(text: str) -> list[str]:
    """The paths, if `text` is only what a drag from a file manager writes."""
    text = text.strip()
    if len(text) > _MAX_DROPPED_CHARACTERS or not text.lstrip("'\"").startswith(("/", "file://")):
        return []
    words = [word for line in text.splitlines() for word in split_path_arguments(line)]
    paths = [_find_existing_path(word) for word in words]
    # A lone "/" is the start of a command.
    if all(path and path.is_absolute() and path.name for path in paths):
        return [str(path) for path in paths]
    return []


def _find_existing_path(text: str) -> Path | None:
    candidates = [text, unquote(text, errors="surrogateescape")]
    if text.startswith(("file:///", "file://localhost/")):
        candidates = [unquote(urlsplit(text).path, errors="surrogateescape")]
    paths = (expand_user(candidate) for candidate in candidates if "\0" not in candidate)
    return next((path for path in paths if text and os.path.lexists(path)), None)
