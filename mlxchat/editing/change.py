"""A change to one file. Its diff and its bytes are derived from the same edits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Literal, NamedTuple

from mlxchat.core.errors import UserError
from mlxchat.editing.text_file import LineEdit, TextFile

DiffTag = Literal[" ", "-", "+", "@"]  # "@" stands for skipped lines

CONTEXT_LINE_COUNT = 3
_MAX_LISTED_COUNT = 5
_MAX_EXHAUSTIVE_LINE_COUNT = 1000  # above it, frequent lines are no anchors, to bound the time


class UnrelatedBlockError(UserError):
    """Nothing ties the block to the file, so it may be an example or a command."""


class EditPlan(NamedTuple):
    """The line edits that a block stands for."""

    edits: Sequence[LineEdit]
    description: str  # what is replaced: "lines 7-13", "parse"
    notes: Sequence[str] = ()
    is_guess: bool = False  # the block may be a quotation or an example, so other blocks come first


class DiffLine(NamedTuple):
    tag: DiffTag
    number: int  # in the old file for "-", and otherwise in the new
    text: str


@dataclass(frozen=True)
class FileChange:
    path: Path
    name: str
    old_data: bytes | None  # None if the file does not exist
    new_data: bytes
    old_lines: Sequence[str]
    edits: Sequence[LineEdit]  # in order, and without lines that stay the same

    @property
    def added_count(self) -> int:
        return sum(len(edit.lines) for edit in self.edits)

    @property
    def removed_count(self) -> int:
        return sum(edit.end - edit.start for edit in self.edits)

    def iterate_diff(self) -> Iterator[DiffLine]:
        position = shift = 0
        for index, (start, end, lines) in enumerate(self.edits):
            shown_end = min(start, position + CONTEXT_LINE_COUNT) if index else 0
            shown_start = max(shown_end, start - CONTEXT_LINE_COUNT)
            yield from _number_lines(" ", self.old_lines[position:shown_end], position + shift)
            if index and shown_end < shown_start:
                yield DiffLine("@", 0, "")
            yield from _number_lines(" ", self.old_lines[shown_start:start], shown_start + shift)
            yield from _number_lines("-", self.old_lines[start:end], start)
            yield from _number_lines("+", lines, start + shift)
            position, shift = end, shift + len(lines) - (end - start)
        last_lines = self.old_lines[position : position + CONTEXT_LINE_COUNT]
        yield from _number_lines(" ", last_lines, position + shift)


def _number_lines(tag: DiffTag, lines: Sequence[str], first_index: int) -> Iterator[DiffLine]:
    return (DiffLine(tag, number, line) for number, line in enumerate(lines, first_index + 1))


def create_change(
    path: Path, name: str, old_data: bytes | None, file: TextFile, edits: Sequence[LineEdit]
) -> FileChange:
    """Raises UserError if `edits` overlap. Insertions at one index keep their order."""
    minimal_edits: list[LineEdit] = []
    previous_end = 0
    for start, end, lines in sorted(edits, key=lambda edit: edit[:2]):
        if start < previous_end:
            raise UserError(f"The block changes line {start + 1:,} of {name} twice.")
        minimal_edits += [
            LineEdit(start + old_start, start + old_end, lines[new_start:new_end])
            for tag, old_start, old_end, new_start, new_end in create_matcher(
                file.lines[start:end], lines
            ).get_opcodes()
            if tag != "equal"
        ]
        previous_end = end
    new_data = file.encode_with_edits(minimal_edits, name)
    return FileChange(path, name, old_data, new_data, file.lines, minimal_edits)


def create_matcher(old_lines: Sequence[str], new_lines: Sequence[str]) -> SequenceMatcher[str]:
    is_large = len(new_lines) > _MAX_EXHAUSTIVE_LINE_COUNT
    return SequenceMatcher(None, old_lines, new_lines, autojunk=is_large)


def format_lines(lines: range) -> str:
    """`lines` holds indices."""
    return f"line {lines.stop}" if len(lines) == 1 else f"lines {lines.start + 1}-{lines.stop}"


def format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_COUNT]) + ", …" * (len(names) > _MAX_LISTED_COUNT)


def create_ambiguity_error(subject: str, name: str, indices: Sequence[int]) -> UserError:
    numbers = format_names([str(index + 1) for index in indices])
    return UserError(
        f"The position is ambiguous: {subject} fits {name} at lines {numbers}. "
        f"Attach only the lines that are meant, as in /attach {name}:FIRST-LAST, and ask again."
    )
