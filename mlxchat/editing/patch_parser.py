"""Parses unified diffs and search/replace blocks, with the mistakes that models make in them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mlxchat.core.errors import UserError
from mlxchat.editing.change import create_matcher
from mlxchat.editing.elisions import is_ellipsis, is_placeholder_comment

DIFF_LANGUAGES = "diff", "patch", "udiff"
_PROSE_LANGUAGES = "markdown", "md", "text", "txt"

_SEARCH, _DIVIDER, _REPLACE = map(
    re.compile,
    (r"[<-]{4,9} ?(SEARCH|ORIGINAL)\s*$", r"={4,9}\s*$", r"[>+]{4,9} ?(REPLACE|UPDATED)"),
)
_HUNK_HEADER = re.compile(r"@@(?: *-(?P<line>\d{1,9})[^@]*@@|[^@]*@@)? *(?P<section>.*)")
_FILE_HEADER = re.compile(r"\*\*\* (?:Update|Add) File: *(?P<path>.+)")
_IGNORED_LINE = re.compile(
    r"diff -|index [0-9a-f]+\.\.|(new|deleted) file mode |\\ No newline|\*\*\* (Begin|End) |Index: "
)
_PATH_LINE = re.compile(r"[\w./~-]+\.\w+")


@dataclass
class Hunk:
    lines: list[tuple[str, str]] = field(default_factory=list)  # " ", "-" or "+", and the text
    line_number: int | None = None  # as the header states it, which is often wrong
    section: str = ""  # a line above the hunk, such as its function's first

    @property
    def is_change(self) -> bool:
        return any(tag != " " for tag, _ in self.lines)


def parse_patch(lines: Sequence[str], language: str) -> dict[str, list[Hunk]] | None:
    """The hunks by path, which is "" if the block names none. None if the block is no patch."""
    if any(map(_SEARCH.match, lines)):
        return _parse_replacements(lines)
    has_header = any(line.startswith(("@@ ", "*** Update File")) for line in lines[:6])
    has_header |= any(_is_file_header(lines, index) for index in range(min(4, len(lines))))
    if not (has_header or language in DIFF_LANGUAGES or _has_diff_tags(lines, language)):
        return None
    patches = {
        path: changes
        for path, hunks in _parse_unified_diff(lines).items()
        if (changes := [hunk for hunk in hunks if hunk.is_change])
    }
    return patches or None


def _has_diff_tags(lines: Sequence[str], language: str) -> bool:
    """For a diff without headers that is labeled with its file's language."""
    if language in _PROSE_LANGUAGES:  # in which both signs are bullets
        return False
    tags = "".join(line[0] for line in lines if line.strip() and not line.startswith(("++", "+-")))
    return "-+" in tags or set(tags) == {" ", "+"}


def _is_file_header(lines: Sequence[str], index: int) -> bool:
    following = lines[index + 1] if index + 1 < len(lines) else ""
    return lines[index].startswith("--- ") and following.startswith("+++ ")


def _parse_unified_diff(lines: Sequence[str]) -> dict[str, list[Hunk]]:
    hunks = [Hunk()]
    patches = {"": hunks}
    for index, line in enumerate(lines):
        path = match["path"] if (match := _FILE_HEADER.match(line)) else None
        if _is_file_header(lines, index):
            path = _parse_header_path(line, lines[index + 1])
        if path is not None:
            hunks = patches.setdefault(path, [])
            hunks.append(Hunk())
        elif header := _HUNK_HEADER.match(line):
            hunks.append(Hunk([], int(header["line"] or 0) or None, header["section"].strip()))
        elif is_ellipsis(line) or (line[:1] not in "+-" and is_placeholder_comment(line)):
            hunks.append(Hunk())
        elif not (_IGNORED_LINE.match(line) or (index and _is_file_header(lines, index - 1))):
            is_tagged = line.startswith((" ", "-", "+"))  # models drop the space of context lines
            hunks[-1].lines.append((line[0], line[1:]) if is_tagged else (" ", line))
    return patches


def _parse_header_path(old_header: str, new_header: str) -> str:
    old_path, new_path = (
        header[4:].partition("\t")[0].strip(' "') for header in (old_header, new_header)
    )
    if new_path == "/dev/null":
        raise UserError(f"The diff deletes {old_path.removeprefix('a/')}, which /apply never does.")
    return new_path.removeprefix("b/") if old_path == "/dev/null" else old_path.removeprefix("a/")


def _parse_replacements(lines: Sequence[str]) -> dict[str, list[Hunk]]:
    patches: dict[str, list[Hunk]] = {}
    path = ""
    sides: list[list[str]] = []  # the search lines, and then the replacement
    for line in lines:
        if not sides and _SEARCH.match(line):
            sides = [[]]
        elif not sides:
            path = line.strip() if _PATH_LINE.fullmatch(line.strip()) else path
        elif len(sides) == 1 and _DIVIDER.match(line):
            sides.append([])
        elif len(sides) == 2 and _REPLACE.match(line):
            patches.setdefault(path, []).append(_create_hunk(*sides))
            sides = []
        else:
            sides[-1].append(line)
    if sides:
        raise UserError("The block is cut off: a SEARCH has no matching REPLACE line.")
    return patches


def _create_hunk(old_lines: list[str], new_lines: list[str]) -> Hunk:
    hunk = Hunk()
    for tag, start, end, new_start, new_end in create_matcher(old_lines, new_lines).get_opcodes():
        hunk.lines += [(" " if tag == "equal" else "-", line) for line in old_lines[start:end]]
        if tag != "equal":
            hunk.lines += [("+", line) for line in new_lines[new_start:new_end]]
    return hunk
