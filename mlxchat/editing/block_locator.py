"""Decides which lines of a file a block of plain code replaces."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from mlxchat.core.errors import UserError
from mlxchat.editing import key_merging
from mlxchat.editing.alignment import (
    Alignment,
    align_block,
    find_edited_line,
    has_no_new_line,
    is_contiguous_excerpt,
    is_rewrite,
)
from mlxchat.editing.change import (
    EditPlan,
    UnrelatedBlockError,
    create_ambiguity_error,
    format_lines,
    format_names,
)
from mlxchat.editing.definitions import DefinitionMerger
from mlxchat.editing.indentation import get_indent, restore_indent, trim_blank_lines
from mlxchat.editing.outline import Kind, Outline
from mlxchat.editing.pruning import prune_lines
from mlxchat.editing.text_file import LineEdit
from mlxchat.markup.lexers import find_file_language, find_lexer, is_file_language

_MIN_COPY_LINE_COUNT, _MIN_COPIED_FRACTION = 20, 0.9
_MAX_UNPRUNED_LINE_COUNT = 1000
_SHEBANG = re.compile(r"#!.*?\b(python|bash|sh|zsh|ruby|perl|node)")
_HEADING = re.compile(r"#{1,6} ")
_PARAGRAPH_START = re.compile(r"(?:\A|\n[ \t]*\n)\s*(#*)")


class BlockLocator:
    """`scopes` are the lines that the model saw: the whole file, some ranges, or none."""

    def __init__(self, lines: Sequence[str], name: str, scopes: Sequence[range]) -> None:
        self._lines, self._name = lines, name
        self._all_lines = trim_blank_lines(lines, range(len(lines)))
        self._scopes = [trim_blank_lines(lines, scope) or scope for scope in scopes]
        self._language = _detect_language(name, lines[0] if lines else "")

    def locate_block(self, block: Sequence[str], language: str) -> EditPlan:
        if not self._all_lines:
            return EditPlan([LineEdit(0, len(self._lines), block)], "")
        if data_format := key_merging.find_data_format(self._name):
            return self._locate_keys(block, language, data_format)
        if self._language == "markdown" and (plan := self._locate_sections(block)):
            return plan
        if scope := next((s for s in self._scopes if self._is_near_copy(s, block)), None):
            return self.replace_lines(scope, block)
        outline = Outline(block, self._language or language)
        if _may_match_definitions(outline) and (plan := self._locate_definitions(outline)):
            return plan
        try:
            return self._locate_lines(block, language)
        except UnrelatedBlockError:
            if plan := self._locate_statement(outline):
                return plan._replace(is_guess=True)
            raise

    def replace_lines(self, indices: range, block: Sequence[str]) -> EditPlan:
        is_whole = indices.start <= self._all_lines.start and indices.stop >= self._all_lines.stop
        if is_whole and self._all_lines not in self._scopes:
            raise self._create_unseen_error()
        lines = restore_indent(block, self._lines[indices.start : indices.stop])
        description = "the whole file" if is_whole else format_lines(indices)
        return EditPlan([LineEdit(indices.start, indices.stop, lines)], description)

    def _is_near_copy(self, scope: range, block: Sequence[str]) -> bool:
        lines = self._lines[scope.start : scope.stop]
        if len(lines) < _MIN_COPY_LINE_COUNT or (lines[0], lines[-1]) != (block[0], block[-1]):
            return False
        return (Counter(lines) & Counter(block)).total() >= _MIN_COPIED_FRACTION * len(lines)

    def _locate_keys(self, block: Sequence[str], language: str, data_format: str) -> EditPlan:
        """Keys are removed only by a block that changes nothing else."""
        plan = key_merging.merge_keys(self._lines, block, data_format)
        is_removal = has_no_new_line(self._lines, block) and (
            not plan or all(has_no_new_line(self._lines[a:b], new) for a, b, new in plan.edits)
        )
        plan = None if is_removal else plan
        if not plan and key_merging.has_all_keys(self._lines, block, data_format):
            plan = self.replace_lines(self._all_lines, block)
        plan = plan or self._locate_lines(block, language)
        [(start, end, lines)] = plan.edits
        result = [*self._lines[:start], *lines, *self._lines[end:]]
        error_type = UnrelatedBlockError if plan.is_guess else UserError
        missing_keys = key_merging.find_missing_keys(self._lines, result, data_format)
        if missing_keys and not is_removal:
            raise self._create_omission_error(missing_keys, error_type)
        if not key_merging.is_valid_syntax(result, data_format) and key_merging.is_valid_syntax(
            self._lines, data_format
        ):
            raise error_type(
                f"With this block, {self._name} would not be valid {data_format}. "
                "Ask for the whole file, or for a diff."
            )
        if missing_keys:
            notes = [f"The block only removes keys: {format_names(missing_keys)}"]
            return plan._replace(notes=notes, is_guess=True)
        return plan

    def _locate_sections(self, block: Sequence[str]) -> EditPlan | None:
        """For a block that starts with a heading of the file, and lacks some of its sections."""
        headings, block_headings = _find_headings(self._lines), _find_headings(block)
        titles, block_titles = list(headings.values()), list(block_headings.values())
        if titles.count(block_headings.get(0, "")) != 1 or has_no_new_line(self._lines, block):
            return None
        first = last = titles.index(block_titles[0])
        if not first and len(block_titles) >= len(titles):
            return None
        for title in block_titles[1:]:
            last = titles.index(title, last + 1) if title in titles[last + 1 :] else last
        if last - first >= len(block_titles):
            missing_titles = [title for title in titles[first:last] if title not in block_titles]
            raise self._create_omission_error(missing_titles)
        starts = [*headings, len(self._lines)]
        sections = trim_blank_lines(self._lines, range(starts[first], starts[last + 1]))
        if not any(sections.start in scope and sections[-1] in scope for scope in self._scopes):
            return None
        alignment = align_block(self._lines, block, sections, is_selection=True)
        return self.replace_lines(alignment.lines if alignment else sections, block)

    def _locate_definitions(self, outline: Outline) -> EditPlan | None:
        lines, block, whole_scopes = self._lines, outline.lines, self._scopes
        if len(lines) > max(_MAX_UNPRUNED_LINE_COUNT, 10 * len(block)):
            whole_scopes = [scope for scope in whole_scopes if len(scope) <= 10 * len(block)]
            lines = prune_lines(lines, [unit.name for unit in outline.units], whole_scopes)
        file_outline = Outline(lines, outline.language)
        merger = DefinitionMerger(file_outline, outline, self._name, self._scopes)
        if not merger.has_matches:
            return None
        merger.check_members()
        if scope := next(filter(merger.is_whole_scope, whole_scopes), None):
            return self.replace_lines(scope, block)
        plan = merger.merge_definitions()
        old = [line for start, end, _ in plan.edits for line in self._lines[start:end]]
        new = [line for edit in plan.edits for line in edit.lines]
        is_duplication = has_no_new_line(self._lines, block) and not has_no_new_line(old, new)
        if old != new and not is_duplication:
            return plan
        # The change, if there is one, is between or after the definitions.
        if len(plan.edits) > 1 and len(self._scopes) == 1:
            [scope] = self._scopes
            is_contiguous = is_contiguous_excerpt(self._lines, block)
            if is_contiguous and not plan.notes and len(scope) > len(block) >= len(scope) / 2:
                return self.replace_lines(scope, block)._replace(is_guess=True)
        if alignment := self._align_block(block):
            return self.replace_lines(alignment.lines, block)._replace(is_guess=True)
        return plan

    def _locate_lines(self, block: Sequence[str], language: str) -> EditPlan:
        alignment = self._align_block(block)
        if alignment and alignment.has_equal_line:
            return self.replace_lines(alignment.lines, block)
        head = Outline(self._lines[:_MAX_UNPRUNED_LINE_COUNT], self._language or language)
        is_program = any(unit.is_definition for unit in head.iterate_units())
        if alignment and not is_program:
            return self.replace_lines(alignment.lines, block)
        return self._guess_position(block, language, is_program)

    def _locate_statement(self, block: Outline) -> EditPlan | None:
        """For imports, or for one statement, if too few of the lines are in the file."""
        if not (block.units and self._scopes):
            return None
        if all(unit.kind is Kind.IMPORT for unit in block.units):
            head = Outline(self._lines[:_MAX_UNPRUNED_LINE_COUNT], block.language)
            has_imports = any(unit.kind is Kind.IMPORT for unit in head.units)
            merger = DefinitionMerger(head, block, self._name, self._scopes)
            plan = merger.merge_definitions() if has_imports else None
            return plan if plan and plan.edits else None
        start = find_edited_line(self._lines, block.lines[0], set[int]().union(*self._scopes))
        if start is None or len(block.units) > 1:
            return None
        if len(block.lines) == 1:
            return self.replace_lines(range(start, start + 1), block.lines)
        rest = Outline(self._lines[start : start + _MAX_UNPRUNED_LINE_COUNT], block.language)
        if not (rest.units and block.code[-1] == rest.code[rest.units[0].end - 1]):
            return None  # without an equal closing line, the statement's end is unknown
        return self.replace_lines(range(start, start + rest.units[0].end), block.lines)

    def _align_block(self, block: Sequence[str]) -> Alignment | None:
        alignments = []
        for scope in self._scopes or [self._all_lines]:
            if not (alignment := align_block(self._lines, block, scope, scope != self._all_lines)):
                continue
            alignments.append(alignment)
            before = range(scope.start, alignment.lines.start)
            for rest in before, range(alignment.lines.stop, scope.stop):
                alignments += filter(None, [align_block(self._lines, block, rest)])
        best_score = max((alignment.score for alignment in alignments), default=0)
        best = [alignment for alignment in alignments if alignment.score == best_score]
        if len(best) > 1:
            indices = sorted(alignment.lines.start for alignment in best)
            raise create_ambiguity_error("the block", self._name, indices)
        return best[0] if best else None

    def _guess_position(self, block: Sequence[str], language: str, is_program: bool) -> EditPlan:
        """A block with few equal lines may be a rewrite or a translation of what was attached."""
        is_prose = self._language in ("", "text", "markdown")
        is_same_language = is_file_language(language, PurePath(self._name).name) or (
            (is_prose or self._all_lines not in self._scopes)
            and (language in ("text", "markdown", "md") or not find_lexer(language))
        )
        if len(self._scopes) == 1 and is_same_language:
            [scope] = self._scopes
            # In a program, an unknown function is as likely an addition as a replacement.
            if scope != self._all_lines or (not is_program and self._is_full_version(block)):
                return self.replace_lines(scope, block)._replace(is_guess=True)
        if not self._scopes:
            raise self._create_unseen_error(UnrelatedBlockError)
        raise UnrelatedBlockError(
            f"The position is ambiguous: the block has too little in common with {self._name}. "
            f"Name the lines that it replaces, as in /apply {self._name}:10-20 or, for all of "
            f"them, /apply {self._name}:1-"
        )

    def _is_full_version(self, block: Sequence[str]) -> bool:
        """Whether the block has the file's words, or its sequence of headings and paragraphs.

        A file of one line has too little of either, and is taken as a stub.
        """
        lines = self._lines[self._all_lines.start : self._all_lines.stop]
        old_shape, new_shape = (_PARAGRAPH_START.findall("\n".join(s)) for s in (lines, block))
        is_same_shape = old_shape == new_shape and (len(old_shape) > 1 or len(lines) == len(block))
        is_reworded = 2 * len(block) >= len(lines) and is_rewrite(lines, block)
        return is_same_shape or is_reworded or len(lines) == 1

    def _create_omission_error(
        self, names: Sequence[str], error_type: type[UserError] = UserError
    ) -> UserError:
        return error_type(
            f"The block leaves out what {self._name} has: {format_names(names)}. Ask for a diff "
            f"or, if the block is meant as the whole file, use /apply {self._name}:1-"
        )

    def _create_unseen_error(self, error_type: type[UserError] = UserError) -> UserError:
        return error_type(
            f"The model did not see all of {self._name}, so the block may not replace it. Attach "
            f"the file and ask again, or name the lines, as in /apply {self._name}:10-20."
        )


def _detect_language(name: str, first_line: str) -> str:
    shebang = _SHEBANG.match(first_line)
    interpreter = shebang[1].replace("node", "javascript") if shebang else ""
    return find_file_language(PurePath(name).name) or interpreter


def _may_match_definitions(block: Outline) -> bool:
    """An indented statement is part of an excerpt, whatever definitions follow it."""
    are_definitions = [unit.is_definition for unit in block.units]
    if not block.units or block.is_fragment:
        return False
    if get_indent(block.lines[block.units[0].header]) and any(are_definitions):
        return are_definitions[0]
    return any(are_definitions) or all(unit.name for unit in block.units)


def _find_headings(lines: Sequence[str]) -> dict[int, str]:
    """Markdown's headings by line index."""
    headings, is_in_fence = {}, False
    for index, line in enumerate(lines):
        is_in_fence ^= line.lstrip().startswith(("```", "~~~"))
        if not is_in_fence and _HEADING.match(line):
            headings[index] = line.strip()
    return headings
