"""Locates a block by its functions and types: each replaces the one of its name in the file."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlxchat.core.errors import UserError
from mlxchat.editing.alignment import IMPORTED_NAME, has_no_new_line, is_contiguous_excerpt
from mlxchat.editing.change import EditPlan, create_ambiguity_error, create_matcher, format_lines
from mlxchat.editing.elisions import OmittedTail, find_omitted_tail
from mlxchat.editing.indentation import get_indent, shift_lines, trim_blank_lines
from mlxchat.editing.outline import Kind, Outline, Unit
from mlxchat.editing.text_file import LineEdit

_MIN_RENAMED_SIMILARITY = 0.7
_WORD = re.compile(r"[\w$]+")
_IMPORT_CLAUSE = re.compile(r'(?:import|const|let|var) (.*)(?:from "|= require\()')
_DECLARED_NAME = re.compile(r"([\w$]+) *(?:[,}]|$)")


class DefinitionMerger:
    """`scopes` are the lines that the model saw."""

    def __init__(self, file: Outline, block: Outline, name: str, scopes: Sequence[range]) -> None:
        self._file, self._block, self._name, self._scopes = file, block, name, scopes
        self._block_words = set(_WORD.findall("\n".join(block.code)))
        self._file_names = {unit.name for unit in file.iterate_units()}
        self._replaced_names: list[str] = []
        self._notes: list[str] = []
        self._ambiguous: dict[Unit, list[int]] = {}  # the line indices of equal candidates
        top_units = set(file.units)
        units = [unit for unit in file.iterate_units() if unit.is_definition or unit in top_units]
        self._matches = self._match_units(block.units, units)

    @property
    def has_matches(self) -> bool:
        """False also if an attached range holds only a part of a matched definition."""
        units = self._matches.values()
        is_cut = any(
            unit.header < index < unit.end and not self._has_matched_child(block_unit, unit)
            for block_unit, unit in self._matches.items()
            for scope in self._scopes
            for index in (scope.start, scope.stop)
        )
        is_all_matched = len(self._matches) == len(self._block.units) > 0
        return not is_cut and (is_all_matched or any(unit.is_definition for unit in units))

    def is_whole_scope(self, scope: range) -> bool:
        """Whether the block is a new version of all those lines, and not only of some."""
        if not all(unit.header in scope for unit in self._matches.values()):
            return False
        units = list(_find_units_in(self._file.units, scope))
        is_import_inside = any(unit.kind is Kind.IMPORT for unit in units) or not scope.start
        if not is_import_inside and any(unit.kind is Kind.IMPORT for unit in self._block.units):
            return False
        has_header_comment = not self._file.code[scope.start] and self._block.code[0]
        return not has_header_comment and self._covers_units(units, self._block.units)

    def check_members(self) -> None:
        """Raises UserError if the block changes a literal or a record, and lacks most of it."""
        for block_unit, unit in self._matches.items():
            if unit.kind is Kind.FUNCTION or _has_methods(unit) or not block_unit.children:
                continue
            old, new = (
                self._file.get_stripped_lines(unit),
                self._block.get_stripped_lines(block_unit),
            )
            is_partial = len(unit.children) > 2 * len(block_unit.children)
            if is_partial and old[0] == new[0] and not has_no_new_line(old, new):
                raise self._create_omission_error(f"most members of {unit.name}", unit)

    def merge_definitions(self) -> EditPlan:
        edits = self._merge_units(self._block.units, self._matches, self._file.units)
        return EditPlan(edits, ", ".join(self._replaced_names), self._notes)

    def _has_matched_child(self, block_unit: Unit, unit: Unit) -> bool:
        """Whether the type is merged member by member, and so may be cut."""
        return unit.kind is Kind.TYPE and not self._covers_units(unit.children, block_unit.children)

    def _match_units(self, block_units: list[Unit], file_units: list[Unit]) -> dict[Unit, Unit]:
        units_by_name, matches = defaultdict(list), {}
        for unit in file_units:
            units_by_name[unit.name].append(unit)
        for block_unit in block_units:
            candidates = units_by_name[block_unit.name] if block_unit.name else []
            candidates = [unit for unit in candidates if unit.kind is block_unit.kind]
            if not candidates and block_unit.is_definition:
                candidates = [unit for unit in file_units if self._is_renamed(unit, block_unit)]
            if candidates:
                matches[block_unit] = self._select_candidate(block_unit, candidates)
        return matches

    def _select_candidate(self, block_unit: Unit, candidates: list[Unit]) -> Unit:
        """Overloads, and methods of different classes, have one name."""
        header = self._block.lines[block_unit.header].strip()
        seen = [u for u in candidates if any(u.header in scope for scope in self._scopes)]
        candidates = seen or candidates
        equal = [unit for unit in candidates if self._file.lines[unit.header].strip() == header]
        if len(candidates := equal or candidates) > 1:
            self._ambiguous[block_unit] = [unit.header for unit in candidates]
        return candidates[0]

    def _is_renamed(self, unit: Unit, block_unit: Unit) -> bool:
        """The bodies are similar, and neither name is still used on the other side."""
        if unit.kind is not block_unit.kind or unit.name in self._block_words:
            return False
        old, new = self._file.get_stripped_lines(unit), self._block.get_stripped_lines(block_unit)
        old, new = ([line for line in lines[1:] if _WORD.search(line)] for lines in (old, new))
        is_new_name = block_unit.name not in self._file_names
        return (
            is_new_name
            and bool(set(old) & set(new))
            and create_matcher(old, new).ratio() >= _MIN_RENAMED_SIMILARITY
        )

    def _covers_units(self, file_units: list[Unit], block_units: list[Unit]) -> bool:
        """Whether whatever `block_units` lack was removed on purpose, and not just left out."""
        if not (file_units and block_units):
            return not file_units
        block_texts = {tuple(self._block.get_stripped_lines(unit)) for unit in block_units}
        repeated = [u for u in file_units if tuple(self._file.get_stripped_lines(u)) in block_texts]
        counterparts = {unit.name: unit for unit in block_units if unit.name}
        counterparts |= {unit.name: block_unit for block_unit, unit in self._matches.items()}
        absent = [u for u in file_units if u not in repeated and u.name not in counterparts]
        for unit, block_unit in (file_units[0], block_units[0]), (file_units[-1], block_units[-1]):
            if unit in absent and (unit.is_definition or block_unit.is_definition):
                return False
        is_excerpt = _count_lines(absent) > 2 * _count_lines(block_units)
        if is_excerpt or any(self._is_still_used(unit) for unit in absent):
            return False
        new_count = sum(unit.kind is Kind.VARIABLE for unit in block_units)
        is_much_absent = any(unit.is_definition for unit in absent) or (
            sum(unit.kind is Kind.VARIABLE for unit in absent) > new_count
        )
        if is_much_absent and not any(unit.is_definition for unit in repeated):
            return False  # a model that shows only what it changed repeats no definition
        if (last := counterparts.get(file_units[-1].name)) and self._find_tail(
            last, file_units[-1]
        ):
            return False
        return all(
            self._covers_units(unit.children, counterparts[unit.name].children)
            for unit in file_units
            if unit.kind is Kind.TYPE and unit.name in counterparts and _has_methods(unit)
        )

    def _is_still_used(self, unit: Unit) -> bool:
        if unit.kind is not Kind.IMPORT:
            return unit.name in self._block_words
        imports = [u for u in self._block.units if u.kind is Kind.IMPORT]
        imported_words = set[str]().union(*(_get_words(self._block, u) for u in imports))
        words = _get_words(self._file, unit) - imported_words - {"as", "from", "const", "h"}
        return bool(words & self._block_words)

    def _merge_units(
        self, block_units: list[Unit], matches: dict[Unit, Unit], siblings: list[Unit]
    ) -> list[LineEdit]:
        edits: list[LineEdit] = []
        sibling_texts = {tuple(self._file.get_stripped_lines(unit)) for unit in siblings}
        last_definition = max((u.end for u in block_units if u.is_definition), default=0)
        is_top_level = siblings is self._file.units
        previous: Unit | None = None
        for block_unit in block_units:
            lines = self._block.get_stripped_lines(block_unit)
            is_trailing = block_unit.start >= last_definition and is_top_level
            if block_unit in matches:
                previous = block_unit
                edits += self._replace_unit(block_unit, matches[block_unit])
            elif block_unit.kind is Kind.IMPORT:
                edits += self._add_import(block_unit)
            elif tuple(lines) in sibling_texts:
                continue  # context
            elif _is_docstring(self._block, block_unit) and not is_top_level:
                end = (
                    siblings[0].end if _is_docstring(self._file, siblings[0]) else siblings[0].start
                )
                indices = range(block_unit.start, block_unit.end)
                docstring = self._shift_lines(block_unit, siblings[0], indices)
                edits.append(LineEdit(siblings[0].start, end, docstring))
            elif is_trailing or _is_docstring(self._block, block_unit):  # usually an example
                self._notes.append(f"Left out, as it has no position in the file: {lines[0]}")
            elif block_unit.is_definition and not matches:  # a new last member of a type
                indices = range(block_unit.start, block_unit.end)
                member = ["", *self._shift_lines(block_unit, siblings[-1], indices)]
                edits.append(LineEdit(siblings[-1].end, siblings[-1].end, member))
            elif block_unit.kind is Kind.OTHER or not matches:
                raise UserError(
                    f"The position is ambiguous: {self._name} has nothing like “{lines[0][:60]}”. "
                    "Ask for a diff, or for the whole file."
                )
            else:
                neighbour = previous or next(iter(matches))
                edits.append(self._insert_unit(block_unit, neighbour, matches[neighbour]))
        return edits

    def _replace_unit(self, block_unit: Unit, unit: Unit) -> list[LineEdit]:
        if indices := self._ambiguous.get(block_unit):
            raise create_ambiguity_error(unit.name, self._name, indices)
        end, block_end, edits = unit.end, block_unit.end, []
        if _has_methods(unit) and self._has_matched_child(block_unit, unit):
            matches = self._match_units(block_unit.children, unit.children)
            edits = self._merge_units(block_unit.children, matches, unit.children)
            end, block_end = unit.header + 1, block_unit.header + 1
        else:
            self._replaced_names.append(unit.name)
            end = self._find_replaced_end(block_unit, unit)
        # The file keeps its comments and decorators unless the block has its own.
        lines = [
            *self._copy_lines(block_unit, unit, "start", "code_start"),
            *self._copy_lines(block_unit, unit, "code_start", "header"),
            *self._shift_lines(block_unit, unit, range(block_unit.header, block_end)),
        ]
        if self._file.code[end - 1] == "}," and lines[-1].endswith("}"):  # a member of an object
            lines[-1] += ","
        return [LineEdit(unit.start, end, lines), *edits]

    def _find_tail(self, block_unit: Unit, unit: Unit) -> OmittedTail | None:
        """Only the block's last definition may be cut, unless a bracket or `end` closes it."""
        old = self._file.lines[unit.header : unit.end]
        new = self._shift_lines(block_unit, unit, range(block_unit.header, block_unit.end))
        has_closer = get_indent(old[-1]) == get_indent(old[0])
        if has_closer or len(new) == 1 or any(self._block.code[block_unit.end :]):
            return None
        return find_omitted_tail(old, new)

    def _find_replaced_end(self, block_unit: Unit, unit: Unit) -> int:
        """Raises UserError if the block may be an excerpt as well as a shortened definition."""
        if not (tail := self._find_tail(block_unit, unit)):
            return unit.end
        indices = range(unit.header + tail.start, unit.end)
        description = format_lines(trim_blank_lines(self._file.lines, indices))
        if tail.is_certain:
            self._notes.append(f"The block ends inside {unit.name}, which keeps {description}.")
            return indices.start
        if is_contiguous_excerpt(self._file.lines, self._block.lines):
            return unit.end  # that removal is the only change
        raise self._create_omission_error(f"{description}, at the end of {unit.name}", unit)

    def _create_omission_error(self, description: str, unit: Unit) -> UserError:
        return UserError(
            f"The block leaves code out: {description}. Ask for a diff or, to replace the "
            f"definition anyway, use /apply {self._name}:{unit.header + 1}-{unit.end}"
        )

    def _copy_lines(self, block_unit: Unit, unit: Unit, start: str, end: str) -> Sequence[str]:
        indices = range(getattr(block_unit, start), getattr(block_unit, end))
        file_lines = self._file.lines[getattr(unit, start) : getattr(unit, end)]
        return self._shift_lines(block_unit, unit, indices) or file_lines

    def _shift_lines(self, block_unit: Unit, unit: Unit, indices: range) -> list[str]:
        old_indent = get_indent(self._block.lines[block_unit.header])
        new_indent = get_indent(self._file.lines[unit.header])
        return shift_lines(self._block.lines[indices.start : indices.stop], old_indent, new_indent)

    def _insert_unit(self, block_unit: Unit, neighbour: Unit, unit: Unit) -> LineEdit:
        """Beside `unit`, as `block_unit` is beside `neighbour`, with the same blank lines."""
        lines, start, end = self._block.lines, block_unit.start, block_unit.end
        is_after = start >= neighbour.end
        while is_after and not lines[start - 1].strip():
            start -= 1
        while not is_after and not lines[end].strip():
            end += 1
        index = unit.end if is_after else unit.start
        return LineEdit(index, index, self._shift_lines(neighbour, unit, range(start, end)))

    def _add_import(self, block_unit: Unit) -> list[LineEdit]:
        lines = self._block.lines[block_unit.header : block_unit.end]
        words = _get_words(self._block, block_unit, IMPORTED_NAME)
        imports = [unit for unit in self._file.units if unit.kind is Kind.IMPORT]
        keyword = lines[0].split()[:1]
        similar = [u for u in imports if self._file.lines[u.header].split()[:1] == keyword]
        if any(words <= _get_words(self._file, unit, IMPORTED_NAME) for unit in similar):
            return []
        for unit in similar:
            if words > _get_words(self._file, unit, IMPORTED_NAME):
                return [LineEdit(unit.header, unit.end, lines)]
        # JavaScript does not allow a name to be imported twice.
        names = _find_imported_names(self._block, block_unit)
        if overlapping := [u for u in similar if names & _find_imported_names(self._file, u)]:
            raise UserError(
                f"The block is ambiguous: “{lines[0][:60]}” may extend or replace the import on "
                f"line {overlapping[0].header + 1:,} of {self._name}. Ask for a diff."
            )
        groups = [unit for unit in similar if self._file.code[unit.header] == "import ("]
        if groups and self._block.code[block_unit.header] == "import (":  # Go's
            known_lines, index = self._file.get_stripped_lines(groups[0]), groups[0].end - 1
            return [
                LineEdit(index, index, [s for s in lines if s.strip() not in ["", *known_lines]])
            ]
        if imports:
            return [LineEdit(imports[-1].end, imports[-1].end, lines)]
        code = self._file.code
        first = next(u for u in self._file.units if not code[u.header].startswith(('"', "package")))
        index = first.code_start if self._file.lines[first.start].startswith("#!") else first.start
        end = block_unit.end
        while not self._block.lines[end].strip():
            end += 1
        return [LineEdit(index, index, self._block.lines[block_unit.header : end])]


def _find_units_in(units: list[Unit], scope: range) -> Iterator[Unit]:
    """The outermost units that lie within `scope`."""
    for unit in units:
        if unit.header in scope and unit.end <= scope.stop:
            yield unit
        elif unit.start < scope.stop and unit.end > scope.start:
            yield from _find_units_in(unit.children, scope)


def _find_imported_names(outline: Outline, unit: Unit) -> set[str]:
    """The names that a JavaScript import declares."""
    match = _IMPORT_CLAUSE.match(" ".join(outline.code[unit.header : unit.end]))
    return set(_DECLARED_NAME.findall(match[1])) if match else set()


def _count_lines(units: list[Unit]) -> int:
    return sum(unit.end - unit.header for unit in units)


def _is_docstring(outline: Outline, unit: Unit) -> bool:
    return outline.code[unit.header].startswith('"')


def _has_methods(unit: Unit) -> bool:
    return unit.kind is Kind.TYPE and any(child.is_definition for child in unit.children)


def _get_words(outline: Outline, unit: Unit, pattern: re.Pattern[str] = _WORD) -> set[str]:
    return set(pattern.findall("\n".join(outline.get_stripped_lines(unit))))
