"""Turns a reply's code block into a proposed change. Nothing here writes a file."""

import contextlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from mlxchat.core.chat import Message
from mlxchat.core.errors import UserError
from mlxchat.documents import file_types
from mlxchat.documents.reader import IndexRange
from mlxchat.editing import elisions
from mlxchat.editing.backups import Backup, BackupStore, read_if_exists
from mlxchat.editing.block_locator import BlockLocator
from mlxchat.editing.change import (
    EditPlan,
    FileChange,
    UnrelatedBlockError,
    create_change,
    format_lines,
)
from mlxchat.editing.excerpt_edges import EdgeResolver
from mlxchat.editing.hunk_locator import HunkLocator
from mlxchat.editing.indentation import convert_to_tabs, trim_blank_lines
from mlxchat.editing.patch_parser import Hunk, parse_patch
from mlxchat.editing.targets import PATH_COMMENT, Target, TargetFinder, View
from mlxchat.editing.text_file import LineEdit, TextFile, parse_text_file
from mlxchat.markup.block_parser import CodeBlock
from mlxchat.utils.formatting import format_count

_TERMINAL_LANGUAGES = "", "text", "plaintext", "output", "console", "bash", "sh", "shell"


class Proposal(NamedTuple):
    change: FileChange
    question: str
    notes: Sequence[str] = ()
    block_index: int = 0
    is_guess: bool = False


class ChangePlanner:
    """Every refusal is a UserError that names its cause."""

    def __init__(
        self, messages: Sequence[Message], backups: BackupStore, attached_paths: Sequence[str] = ()
    ) -> None:
        """`messages` are a branch of the chat, and end with the reply."""
        self._targets, self._backups = TargetFinder(messages, attached_paths), backups
        self._request = next((m.text for m in reversed(messages) if m.role == "user"), "")

    def plan_any_block(self, blocks: Sequence[CodeBlock], file_argument: str = "") -> Proposal:
        """Use the last block that belongs in a file. Replies often end with an example."""
        guesses, errors = [], []
        for index, block in reversed(list(enumerate(blocks))):
            try:
                proposal = self.plan_block(block, file_argument)._replace(block_index=index)
            except UnrelatedBlockError as error:
                errors.append((len(block.code), error))
                continue
            except UserError as error:
                prefix = f"Code block {index + 1} of {len(blocks)}: " if blocks[1:] else ""
                raise UserError(f"{prefix}{error}") from error
            if not proposal.is_guess:
                return proposal
            guesses.append((len(block.code), proposal))
        if guesses:
            return max(guesses, key=lambda pair: pair[0])[1]
        raise max(errors, key=lambda pair: pair[0])[1]

    def plan_block(self, block: CodeBlock, file_argument: str = "") -> Proposal:
        if not block.is_closed:
            raise UserError("The block is cut off. /continue lets the model finish it.")
        lines = block.code.split("\n")
        target, hunks = self._find_target(block, lines, file_argument)
        data = read_if_exists(target.path)
        file = _parse_target(target, data)
        scopes = [self._find_seen_lines(target, view, data, file) for view in target.views]
        scopes = [scope for scope, view in zip(scopes, target.views, strict=True) if view.was_sent]
        named_lines = _get_indices(target.span, file, target.name) if target.span else None
        if hunks:
            added_lines = [text for hunk in hunks for tag, text in hunk.lines if tag == "+"]
            elisions.check_placeholders(added_lines, file.lines)
            hunk_scopes = [named_lines] if named_lines else scopes
            plan = HunkLocator(file.lines, target.name, hunk_scopes).locate_hunks(hunks)
        else:
            lines = _clean_block(lines, target, file)
            try:
                elisions.check_placeholders(lines, file.lines)
            except UserError as error:
                if _is_terminal_text(block, lines, file):
                    raise UnrelatedBlockError(str(error)) from error
                raise
            if named_lines:
                locator = BlockLocator(file.lines, target.name, scopes)
                plan = locator.replace_lines(named_lines, lines)
            else:
                prose = f"{self._request}\n{block.introduction}"
                plan = EdgeResolver(file.lines, lines, target.name, prose).resolve_edges(
                    lambda old, new: BlockLocator(old, target.name, scopes).locate_block(
                        new, block.language
                    )
                )
        change = create_change(target.path, target.name, data, file, plan.edits)
        if not change.edits:
            raise UserError(f"{target.name} already has this code.")
        elisions.check_removed_lines(change)
        is_guess = plan.is_guess or data is None
        return Proposal(change, _format_question(change, plan), plan.notes, 0, is_guess)

    def plan_saving(self, block: CodeBlock, file_argument: str) -> Proposal:
        """The block as it is, as a replacement for the whole file or the named lines."""
        target = self._targets.resolve_argument(file_argument)
        path, name, lines = target.path, target.name, block.code.split("\n")
        data = read_if_exists(path)
        notes = [] if block.is_closed else ["The block is cut off."]
        if target.span:
            file = _parse_target(target, data)
            indices = _get_indices(target.span, file, name)
            edit = LineEdit(indices.start, indices.stop, lines)
            question = f"Replace {format_lines(indices)} of {name}?"
            return Proposal(create_change(path, name, data, file, [edit]), question, notes)
        try:
            file = parse_text_file(data or b"", name)
            change = create_change(path, name, data, file, [LineEdit(0, len(file.lines), lines)])
        except UserError:  # it is not text, or its encoding lacks a character
            change = create_change(path, name, data, TextFile(), [LineEdit(0, 0, lines)])
            return Proposal(change, f"Replace {name}? All of its content would be lost.", notes)
        spans = [view.span for view in target.views if view.span]
        if spans and (unseen_count := _count_other_lines(spans, len(file.lines))):
            first, last = spans[0]
            notes.append(
                f"Only a range was attached. The model did not see the other "
                f"{format_count(unseen_count, 'line')}. To replace only that range: "
                f"/save-code {name}:{first}-{last or ''}"
            )
        lost_count = format_count(len(file.lines), "line")
        question = f"Replace {name}? {change.removed_count:,} of its {lost_count} would be lost."
        return Proposal(change, question, notes)

    def _find_target(
        self, block: CodeBlock, lines: list[str], file_argument: str
    ) -> tuple[Target, list[Hunk]]:
        """The hunks are empty if the block is plain code."""
        patches = parse_patch(lines, block.language) or {"": []}
        if file_argument:
            target = self._targets.resolve_argument(file_argument)
            if target.path.suffix in (".diff", ".patch"):
                return target, []
            path = target.path.absolute().as_posix()
            names = [name for name in patches if len(patches) == 1 or path.endswith(f"/{name}")]
            if not names:
                raise UnrelatedBlockError(f"The diff does not change {target.name}.")
            return target, patches[max(names, key=len)]
        (name, hunks), *others = patches.items()
        if others:
            raise UserError(
                f"The diff changes {len(patches)} files: {', '.join(patches)}. "
                f"Apply it to each in turn, as in /apply {others[0][0]}"
            )
        return self._targets.resolve_name(name) if name else self._targets.find_target(block), hunks

    def _find_seen_lines(
        self, target: Target, view: View, data: bytes | None, file: TextFile
    ) -> range:
        """The lines that `view` showed, where they are now. Only our own writes may intervene."""
        if data is None:
            raise UserError(
                f"{target.name} was attached, but is not in this directory now. "
                "Name its path, as in /apply FILE."
            )
        history, later_changes = self._backups.iterate_history(target.path, data), list[Backup]()
        first, last = view.span or (1, None)
        while "\n".join(file.lines[first - 1 : last]).rstrip() != view.text.rstrip():
            backup, data = next(history, (None, b""))
            if backup is None:
                raise UserError(
                    f"{target.name} has changed since it was attached. Attach it and ask again."
                )
            later_changes.append(backup)
            with contextlib.suppress(UserError):
                file = parse_text_file(data, target.name)
        lines = range(len(file.lines))[first - 1 : last]
        for backup in reversed(later_changes):
            lines = backup.map_lines(lines)
        return lines


def _parse_target(target: Target, data: bytes | None) -> TextFile:
    header = (data or b"")[: file_types.HEADER_BYTES]
    document_format = file_types.detect_document_format(target.path, header)
    spans = [view.span for view in target.views] or [target.span]
    is_html_source = target.path.suffix.lower() in file_types.HTML_SUFFIXES and all(spans)
    if document_format and not is_html_source:
        raise UserError(
            f"{target.name} is {document_format.description}, and the model saw only its "
            "converted text. /copy-code copies the block."
        )
    return parse_text_file(data or b"", target.name)


def _is_terminal_text(block: CodeBlock, lines: list[str], file: TextFile) -> bool:
    """Whether the block is a command or its output, in which an ellipsis omits no code."""
    has_shared_line = not set(map(str.strip, file.lines)).isdisjoint(
        filter(None, map(str.strip, lines))
    )
    return block.language in _TERMINAL_LANGUAGES and not has_shared_line


def _get_indices(span: IndexRange, file: TextFile, name: str) -> range:
    if span.first > len(file.lines):
        raise UserError(f"{name} ends at line {len(file.lines):,}.")
    return range(len(file.lines))[span.first - 1 : span.last]


def _count_other_lines(spans: Sequence[IndexRange], line_count: int) -> int:
    indices = set(range(line_count))
    return len(indices.difference(*(range(line_count)[first - 1 : last] for first, last in spans)))


def _clean_block(lines: list[str], target: Target, file: TextFile) -> list[str]:
    """Without blank lines at its ends, and without a comment that only names the file."""
    comment = PATH_COMMENT.fullmatch(lines[0][:300])
    is_label = comment and PurePath(comment["path"]).name == target.path.name
    if is_label and lines[0] not in file.lines[:3]:
        lines = lines[1:]
    if not (indices := trim_blank_lines(lines, range(len(lines)))):
        raise UnrelatedBlockError("The block is empty.")
    return convert_to_tabs(lines[indices.start : indices.stop], file.lines)


def _format_question(change: FileChange, plan: EditPlan) -> str:
    if change.old_data is None:
        return f"Create {change.name}?"
    if plan.description == "the whole file":
        return f"Replace all of {change.name}?"
    if plan.description:
        return f"Replace {plan.description} in {change.name}?"
    return f"Change {change.name}?"
