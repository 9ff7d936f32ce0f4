"""Decides whether a line at an edge of an excerpt is new, or renames the file's next line.

An edge has context on one side only, so the lines alone often allow both. The request and the
reply's introduction then decide.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from mlxchat.core.errors import UserError
from mlxchat.editing.alignment import get_line_key, has_no_new_line, is_rewrite, normalize_line
from mlxchat.editing.change import EditPlan, UnrelatedBlockError, create_matcher
from mlxchat.editing.indentation import get_indent
from mlxchat.editing.text_file import LineEdit

Locate = Callable[[Sequence[str], Sequence[str]], EditPlan]  # from the file's and the block's lines

_MAX_CONTEXT_MATCH_COUNT = 10
_MIN_EDIT_SIMILARITY = 0.6
_MAX_LINE_LENGTH = 300
_MAX_PROSE_LENGTH = 2000
_NAME_PATTERN = r"[A-Za-z_$][\w$-]*"
_NAME = re.compile(_NAME_PATTERN, re.ASCII)
_COMMENT = re.compile(r"\s*(?:#(?!\w)|//|;|/?\*)")
_VALUE = re.compile(r"""["'\s}]*(?:[:=]|(?:import|from|as)\b).*(?:\w|\[\]|\{\}|""|'')""")
_MODULE_PREFIX = re.compile(r"import .* from ")
_MAPPING_HEADER = re.compile(r"[^(]*[:{\[]$|\[.*\]$")
_SIBLING_PREFIX = re.compile(r"[\w.]+\(\W*$|[-*+|] ")  # before a first argument, or in a list item
_LIST_ITEMS = re.compile(r"""(?:\s*[-+|] |\* |\s*["'](?=\w[^:]*$)|[^=:]+[:=]\s*\[)(?P<text>.+)""")
_ADDITION_WORD = re.compile(r"\b(?:add|insert|append)(?:s|ed|ing)?\b|添加|新增|增加|加上", re.I)
_REPLACEMENT_WORD = re.compile(
    r"\b(?:renam|replac|instead|swap|switch|remov|delet|rewr[io]t)|命名|改[名为成]|换|删", re.I
)
_STATED_RENAME = re.compile(
    rf"\b(?=({_NAME_PATTERN})\W{{0,3}}(?: [a-z]+){{0,3}}?\W{{0,6}}(?:\b(?:to|with)\b|[→为成]|->)"
    rf"\W{{0,3}}(?:\w+\.)?({_NAME_PATTERN}))",
    re.ASCII,
)


class _LinePair(NamedTuple):
    """A line of the file and a line of the block, which are equal up to a name."""

    file_index: int
    block_index: int
    prefix: str
    old_name: str
    new_name: str
    old_suffix: str
    new_suffix: str


class EdgeResolver:
    def __init__(self, lines: Sequence[str], block: Sequence[str], name: str, prose: str) -> None:
        self._lines, self._block, self._name = lines, block, name
        self._file_texts = set(map(normalize_line, lines))
        self._block_keys = set(map(get_line_key, block))
        self._block_names = set(_NAME.findall("\n".join(block)))
        prose = prose[-_MAX_PROSE_LENGTH:]
        self._is_replacement_stated = is_replacement = bool(_REPLACEMENT_WORD.search(prose))
        self._is_addition_stated = bool(_ADDITION_WORD.search(prose)) and not is_replacement
        self._stated_renames = set(_STATED_RENAME.findall(prose) if is_replacement else ())

    def resolve_edges(self, locate: Locate) -> EditPlan:
        """Raises UserError if a line may be a replacement as well as an addition."""
        try:
            plan = locate(self._lines, self._block)
        except UnrelatedBlockError:  # one line of context is too little without other evidence
            if renames := self._find_renames(EditPlan([], ""), UnrelatedBlockError):
                return self._apply_renames(renames, locate)._replace(is_guess=True)
            if len(self._block) == 2 and (block := self._enclose_addition(None)):
                return locate(self._lines, block)._replace(is_guess=True)
            raise
        if plan.description == "the whole file":
            return plan
        if renames := self._find_renames(plan, UserError):
            return self._apply_renames(renames, locate)
        if plan.description.startswith("line") and (block := self._enclose_addition(plan)):
            plan = locate(self._lines, block)
        self._check_list_items(plan)
        return plan

    def _find_renames(self, plan: EditPlan, error_type: type[UserError]) -> set[_LinePair]:
        """Among the lines that `plan` keeps. Raises `error_type` if one is ambiguous."""
        kept_pairs = [
            (pair, self._has_equal_value(pair, step))
            for pair, step in self._iterate_adjacent_pairs()
            if self._is_kept(pair.file_index, plan)
        ]
        renames = {pair for pair, is_equal in kept_pairs if self._is_rename(pair, is_equal)}
        renames = renames or {
            p for p in self._find_stated_pairs() if self._is_kept(p.file_index, plan)
        }
        renamed_indices = [pair.block_index for pair in renames]
        for pair, is_equal in [*kept_pairs, *((pair, True) for pair in renames)]:
            match_count = renamed_indices.count(pair.block_index)
            is_addition = self._is_addition_stated or pair.old_name in self._block_names
            if match_count > 1 or (is_equal and not (match_count or is_addition)):
                raise self._create_ambiguity_error(pair, error_type)
        return renames

    def _enclose_addition(self, plan: EditPlan | None) -> list[str] | None:
        """The block with the file's next line as context, if the prose says that it adds a line.

        Calls of one function and items of one list resemble edits of each other, so this raises
        UserError if `plan` replaces one with another and the prose states no intent.
        """
        for pair, step in () if self._is_replacement_stated else self._iterate_adjacent_pairs():
            line, *outer_lines = self._block[pair.block_index :: step]
            outer_texts = filter(_NAME.search, map(normalize_line, outer_lines))
            if pair.old_name in _NAME.findall(line) or not self._file_texts.isdisjoint(outer_texts):
                continue  # an edit, or not at an edge
            if any(text and not text.startswith(get_indent(line)) for text in outer_lines):
                continue  # a closing line encloses it
            if plan and (
                self._is_kept(pair.file_index, plan) or not _SIBLING_PREFIX.match(pair.prefix)
            ):
                continue
            # A comment between the lines would be removed.
            if self._is_addition_stated and not _COMMENT.match(self._lines[pair.file_index - step]):
                context = get_indent(line) + self._lines[pair.file_index].strip()
                return [*self._block, context] if step > 0 else [context, *self._block]
            old_text, new_text = pair.old_name + pair.old_suffix, pair.new_name + pair.new_suffix
            if plan and create_matcher(old_text, new_text).ratio() < _MIN_EDIT_SIMILARITY:
                raise self._create_ambiguity_error(pair, UserError)
        return None

    def _create_ambiguity_error(self, pair: _LinePair, error_type: type[UserError]) -> UserError:
        return error_type(
            f"The block is ambiguous: “{pair.new_name}” may be new, or may replace "
            f"“{pair.old_name}” on line {pair.file_index + 1:,} of {self._name}. Ask for a diff."
        )

    def _check_list_items(self, plan: EditPlan) -> None:
        """Raises UserError if a stated addition removes items, as a block of only new ones does."""
        for start, end, lines in plan.edits if self._is_addition_stated else ():
            kept_texts = set(map(normalize_line, lines))
            for index, line in enumerate(self._lines[start:end], start):
                items = normalize_line(line) not in kept_texts and _LIST_ITEMS.match(line)
                if items and not is_rewrite([items["text"]], lines):
                    raise UserError(
                        f"The block is meant as an addition, but removes “{line.strip()[:60]}” "
                        f"on line {index + 1:,} of {self._name}. Ask for a diff."
                    )

    def _apply_renames(self, renames: set[_LinePair], locate: Locate) -> EditPlan:
        lines = list(self._lines)
        for pair in renames:
            line, start = (
                lines[pair.file_index],
                len(get_indent(lines[pair.file_index]) + pair.prefix),
            )
            lines[pair.file_index] = (
                line[:start] + pair.new_name + line[start + len(pair.old_name) :]
            )
        # A block without another change would be located as a removal of what it lacks.
        is_complete = has_no_new_line(lines, self._block)
        plan = EditPlan([], "") if is_complete else locate(lines, self._block)
        edits = [
            LineEdit(index, index + 1, [lines[index]])
            for index in {pair.file_index for pair in renames}
            if not any(start <= index < end for start, end, _ in plan.edits)
        ]
        return plan._replace(edits=[*plan.edits, *edits])

    @cached_property
    def _new_indices(self) -> list[int]:
        """Of the block's lines that the file lacks."""
        texts = enumerate(map(normalize_line, self._block))
        return [index for index, text in texts if text and text not in self._file_texts]

    def _iterate_adjacent_pairs(self) -> Iterator[tuple[_LinePair, int]]:
        """Lines on the same side of a shared line. The step is 1 below it, and -1 above it."""
        indices_by_key = defaultdict(list)
        for line_index, line in enumerate(self._lines):
            indices_by_key[get_line_key(line)].append(line_index)
        for step in 1, -1:
            paired_indices = defaultdict[int, list[int]](list)  # to pair consecutive lines too
            for block_index in self._new_indices[::step]:
                if (context := _find_next_code(self._block, block_index, -step)) is None:
                    continue
                key = get_line_key(self._block[context])
                matches = indices_by_key[key] if _NAME.search(key) else []
                for match in (matches or paired_indices[context])[:_MAX_CONTEXT_MATCH_COUNT]:
                    index = _find_next_code(self._lines, match, step)
                    if index is not None and (pair := self._create_pair(index, block_index)):
                        paired_indices[block_index].append(index)
                        yield pair, step

    def _find_stated_pairs(self) -> list[_LinePair]:
        """A block of some keys may show a renamed one without its neighbors."""
        return [
            pair
            for old_name, new_name in self._stated_renames
            if old_name not in self._block_names
            and (block_indices := [i for i in self._new_indices if new_name in self._block[i]])
            for index, line in enumerate(self._lines)
            if old_name in line
            and (pair := self._create_pair(index, block_indices[0]))
            and (pair.old_name, pair.new_name) == (old_name, new_name)
        ]

    def _create_pair(self, index: int, block_index: int) -> _LinePair | None:
        if get_line_key(self._lines[index]) in self._block_keys:
            return None
        old, new = (
            normalize_line(line)[:_MAX_LINE_LENGTH]
            for line in (self._lines[index], self._block[block_index])
        )
        for a, b in zip(_NAME.finditer(old), _NAME.finditer(new), strict=False):
            if (prefix := old[: a.start()]) == new[: b.start()] and a[0] != b[0]:
                return _LinePair(
                    index, block_index, prefix, a[0], b[0], old[a.end() :], new[b.end() :]
                )
        return None

    def _is_kept(self, index: int, plan: EditPlan) -> bool:
        text = normalize_line(self._lines[index])
        return all(
            text in map(normalize_line, lines)
            for start, end, lines in plan.edits
            if start <= index < end
        )

    def _has_equal_value(self, pair: _LinePair, step: int) -> bool:
        """The value of a mapping's header is the line below it."""
        if pair.old_suffix != pair.new_suffix:
            return False
        if _MODULE_PREFIX.match(pair.prefix):
            return True
        line = self._lines[pair.file_index].strip()
        if _MAPPING_HEADER.match(line) and not line.endswith("[]"):
            old, new = (
                self._lines[pair.file_index + 1 :][:1],
                self._block[pair.block_index + 1 :][:1],
            )
            return step < 0 and not pair.prefix.strip("\"'[") and has_no_new_line(old, new)
        return bool(_VALUE.match(pair.old_suffix)) and not line.endswith((":", "{"))

    def _is_rename(self, pair: _LinePair, has_equal_value: bool) -> bool:
        if pair.old_name in self._block_names:
            return False
        old, new = (re.sub("[_-]", "", name).lower() for name in (pair.old_name, pair.new_name))
        if (pair.old_name, pair.new_name) in self._stated_renames:
            return True
        is_use_renamed = not self._is_addition_stated and any(
            normalize_line(self._block[index].replace(pair.new_name, pair.old_name))
            in self._file_texts
            for index in self._new_indices
            if has_equal_value and index != pair.block_index
        )
        return has_equal_value and (old == new or is_use_renamed)


def _find_next_code(lines: Sequence[str], index: int, step: int) -> int | None:
    """The index of the nearest line in the direction of `step` that is not blank or a comment."""
    indices = range(index + step, len(lines) if step > 0 else -1, step)
    return next((i for i in indices if lines[i].strip() and not _COMMENT.match(lines[i])), None)
