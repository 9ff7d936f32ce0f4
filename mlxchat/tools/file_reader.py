"""The `read_file` tool."""

import io
import os
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.documents.exclusions import Exclusion, ExclusionRules, contains_private_key
from mlxchat.documents.reader import read_file_text
from mlxchat.tools.base import MAX_RESULT_CHARACTERS, ToolError
from mlxchat.utils.files import read_header

MAX_FILE_BYTES = 10 * 2**20
_MAX_PAGE_CHARACTERS = MAX_RESULT_CHARACTERS - 400  # the rest is for the notices


class FileReader:
    def __init__(self, working_directory: Path) -> None:
        self._root = working_directory.resolve()

    def check_sensitivity(self, path: str) -> str | None:
        """The reason for which attaching the working directory would leave this file out."""
        target = Path(os.path.realpath(self._root / path))
        if not target.is_relative_to(self._root):
            return None  # `read_page` refuses it
        rules = ExclusionRules(self._root)
        exclusion = rules.check_path(target)
        if not exclusion and target.is_file():
            text = read_header(target, MAX_FILE_BYTES).decode("latin-1")
            exclusion = Exclusion.SECRET if contains_private_key(text) else None
        if exclusion and target != Path(os.path.normpath(self._root / path)):
            # The user would approve the link's name, not the file behind it.
            target_name = target.relative_to(self._root)
            raise ToolError(f"{path} is a link to {target_name} ({exclusion}). Name that path.")
        return exclusion

    def read_page(self, path: str, start_line: int = 1) -> str:
        target = (self._root / path).resolve()
        if not target.is_relative_to(self._root):
            raise ToolError(f"{path} leads outside the working directory, so it was not read.")
        note = None
        if target.is_dir():
            lines = sorted(entry.name + "/" * entry.is_dir() + "\n" for entry in target.iterdir())
        elif target.is_file():
            try:
                text, note = read_file_text(target, path, max_text_bytes=MAX_FILE_BYTES)
            except UserError as error:  # a server's model is not told the absolute path
                raise ToolError(str(error).replace(str(target), path)) from error
            lines = io.StringIO(text).readlines()
        else:
            raise ToolError(f'There is no file {path}. The path "." lists the working directory.')
        return format_page(lines, int(start_line), note) if lines else f"{path} is empty."


def format_page(lines: list[str], first: int, note: str | None) -> str:
    if first > len(lines):
        raise ToolError(f"There are only {len(lines):,} lines.")
    last, page = first, lines[first - 1]
    while last < len(lines) and len(page) + len(lines[last]) <= _MAX_PAGE_CHARACTERS:
        page += lines[last]
        last += 1
    if len(page) > _MAX_PAGE_CHARACTERS:
        page = f"{page[:_MAX_PAGE_CHARACTERS]}\n[Line {first} is cut here.]\n"
    if last < len(lines):
        page += f"[Lines {first} to {last} of {len(lines)}. For more, set start_line {last + 1}.]"
    return f"[Note: {note}]\n{page}" if note and first == 1 else page
