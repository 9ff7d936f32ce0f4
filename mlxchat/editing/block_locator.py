"""Decides which lines of a file a block of plain code replaces."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from mlxchat.core.errors import UserError
from mlxchat.editing.alignment import Alignment, align_block
from mlxchat.editing.change import (
    EditPlan,
    UnrelatedBlockError,
    create_ambiguity_error,
    format_lines,
)
from mlxchat.editing.definitions import DefinitionMerger
from mlxchat.editing.indentation import restore_indent, trim_blank_lines
from mlxchat.editing.outline import Outline
from mlxchat.editing.pruning import prune_lines
from mlxchat.editing.text_file import LineEdit
from mlxchat.markup.lexers import find_file_language, find_lexer, is_file_language

_MIN_COPY_LINE_COUNT, _MIN_COPIED_FRACTION = 20, 0.9
_MAX_UNPRUNED_LINE_COUNT = 1000
_SHEBANG = re.compile(r"#!.*?\b(python|bash|sh|zsh|ruby|perl|node)")


class BlockLocator:
    """`scopes` are the lines that the model saw: the whole file, some ranges, or none."""

    def __init__(self, lines: Sequence[str], name: str, scopes: Sequence[range]) -> None:
        self._lines, self._name = lines, name
        self._all_lines = trim_blank_lines(lines, range(len(lines)))
        self._scopes = [trim_blank_lines(lines, scope) or scope for scope in scopes]

    def locate_block(self, block: Sequence[str], language: str) -> EditPlan:
        if not self._all_lines:
            return EditPlan([LineEdit(0, len(self._lines), block)], "")
        if scope := next((s for s in self._scopes if self._is_near_copy(s, block)), None):
            return self.replace_lines(scope, block)
        file_language = self._get_file_language() or language
        block_outline = Outline(block, file_language)
        if _may_match_definitions(block_outline) and (
            plan := self._locate_definitions(block_outline, file_language)
        ):
            return plan
        alignment = self._align_block(block)
        if alignment and alignment.has_equal_line:
            return self.replace_lines(alignment.lines, block)
        head = Outline(self._lines[:_MAX_UNPRUNED_LINE_COUNT], file_language)
        is_program = any(unit.is_definition for unit in head.iterate_units())
        if alignment and not is_program:
            return self.replace_lines(alignment.lines, block)
        return self._guess_position(block, language, is_program)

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

    def _locate_definitions(self, outline: Outline, language: str) -> EditPlan | None:
        lines, block, whole_scopes = self._lines, outline.lines, self._scopes
        if len(lines) > max(_MAX_UNPRUNED_LINE_COUNT, 10 * len(block)):
            whole_scopes = [scope for scope in whole_scopes if len(scope) <= 10 * len(block)]
            lines = prune_lines(lines, [unit.name for unit in outline.units], whole_scopes)
        merger = DefinitionMerger(Outline(lines, language), outline, self._name, self._scopes)
        if not merger.has_matches:
            return None
        if scope := next(filter(merger.is_whole_scope, whole_scopes), None):
            return self.replace_lines(scope, block)
        plan = merger.merge_definitions()
        is_unchanged = all(self._lines[start:end] == new for start, end, new in plan.edits)
        if is_unchanged and len(plan.edits) > 1 and len(self._scopes) == 1:
            [scope] = self._scopes
            if len(scope) > len(block) >= len(scope) / 2:  # its only change is what it lacks
                return self.replace_lines(scope, block)._replace(is_guess=True)
        return plan

    def _get_file_language(self) -> str:
        shebang = _SHEBANG.match(self._lines[0])
        interpreter = shebang[1].replace("node", "javascript") if shebang else ""
        return find_file_language(PurePath(self._name).name) or interpreter

    def _align_block(self, block: Sequence[str]) -> Alignment | None:
        alignments = []
        for scope in self._scopes or [self._all_lines]:
            if not (alignment := align_block(self._lines, block, scope)):
                continue
            if scope != self._all_lines and len(block) * 2 >= len(scope):
                alignment = alignment._replace(lines=scope)  # a new version of the attached range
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
        """A block with nothing in common may be a rewrite of what was attached."""
        file_name = PurePath(self._name).name
        is_prose = self._get_file_language() in ("", "text", "markdown")
        is_same_language = is_file_language(language, file_name) or (
            (is_prose or self._all_lines not in self._scopes)
            and (language in ("text", "markdown", "md") or not find_lexer(language))
        )
        if len(self._scopes) == 1 and is_same_language:
            [scope] = self._scopes
            # In a program, an unknown function is as likely an addition as a replacement.
            if scope != self._all_lines or (len(block) * 2 >= len(scope) and not is_program):
                return self.replace_lines(scope, block)._replace(is_guess=True)
        if not self._scopes:
            raise self._create_unseen_error(UnrelatedBlockError)
        raise UnrelatedBlockError(
            f"The position is ambiguous: the block has too little in common with {self._name}. "
            f"Name the lines that it replaces, as in /apply {self._name}:10-20, or ask for a diff."
        )

    def _create_unseen_error(self, error_type: type[UserError] = UserError) -> UserError:
        return error_type(
            f"The model did not see all of {self._name}, so the block may not replace it. Attach "
            f"the file and ask again, or name the lines, as in /apply {self._name}:10-20."
        )


def _may_match_definitions(block: Outline) -> bool:
    has_definition = any(unit.is_definition for unit in block.units)
    is_all_named = bool(block.units) and all(unit.name for unit in block.units)
    return (has_definition or is_all_named) and not block.is_fragment
