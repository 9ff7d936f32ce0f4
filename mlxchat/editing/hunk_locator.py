"""Locates the hunks of a patch by their text. Line numbers only choose between equal positions."""

from collections import defaultdict
from collections.abc import Sequence

from mlxchat.core.errors import UserError
from mlxchat.editing.change import EditPlan, create_ambiguity_error
from mlxchat.editing.indentation import convert_to_tabs, get_indent, shift_lines
from mlxchat.editing.patch_parser import Hunk
from mlxchat.editing.text_file import LineEdit

_MAX_IGNORED_CONTEXT_LINES = 2  # at each end of a hunk, like the fuzz factor of `patch`


class HunkLocator:
    """Indentation and blank lines are ignored in the search. `scopes` are what the model saw."""

    def __init__(self, lines: Sequence[str], name: str, scopes: Sequence[range]) -> None:
        self._lines, self._name, self._scopes = lines, name, scopes
        self._indices = [index for index, line in enumerate(lines) if line.strip()]
        self._texts = [lines[index].strip() for index in self._indices]
        self._positions_by_text = defaultdict(list)
        for position, text in enumerate(self._texts):
            self._positions_by_text[text].append(position)

    def locate_hunks(self, hunks: Sequence[Hunk]) -> EditPlan:
        edits: list[LineEdit] = []
        for number, hunk in enumerate(hunks, 1):
            subject = f"change {number} of {len(hunks)}" if hunks[1:] else "the change"
            edits += self._locate_hunk(hunk, subject, edits[-1].end if edits else 0)
        return EditPlan(edits, "")

    def _locate_hunk(self, hunk: Hunk, subject: str, previous_end: int) -> list[LineEdit]:
        if not any(tag != "+" and text.strip() for tag, text in hunk.lines):
            if self._texts:
                raise UserError(
                    f"The position is ambiguous: {subject} has no line of {self._name} around it. "
                    "Ask for a diff with context lines."
                )
            return [LineEdit(0, 0, [text for tag, text in hunk.lines if tag == "+"])]
        for ignored_count in range(_MAX_IGNORED_CONTEXT_LINES + 1):
            tagged_lines = _trim_context(hunk.lines, ignored_count)
            old_lines = [text for tag, text in tagged_lines if tag != "+" and text.strip()]
            if matches := self._find_matches(old_lines):
                indices = self._select_match(matches, hunk, old_lines, previous_end)
                if len(indices) > 1:
                    raise create_ambiguity_error(subject, self._name, [m[0] for m in indices])
                return self._create_edits(tagged_lines, indices[0])
            if not any(tag == "-" and text.strip() for tag, text in hunk.lines):
                break  # context is all that locates an insertion
        old_texts = [text.strip() for tag, text in hunk.lines if tag != "+" and text.strip()]
        new_lines = [text for tag, text in hunk.lines if tag != "-" and text.strip()]
        if len(new_lines) > 1 and self._find_matches(new_lines):
            raise UserError(f"{self._name} already has {subject}.")
        unknown = next((text for text in old_texts if text not in self._positions_by_text), None)
        cause = f"has no line “{unknown[:60]}”" if unknown else "has those lines in another order"
        raise UserError(
            f"{subject.capitalize()} does not fit: {self._name} {cause}. "
            "Ask for the complete function instead."
        )

    def _find_matches(self, old_lines: list[str]) -> list[list[int]]:
        """For each match, the index in the file of each of `old_lines`."""
        texts = [line.strip() for line in old_lines]
        return [
            self._indices[position : position + len(texts)]
            for position in self._positions_by_text.get(texts[0], ())
            if self._texts[position : position + len(texts)] == texts
        ]

    def _select_match(
        self, matches: list[list[int]], hunk: Hunk, old_lines: list[str], previous_end: int
    ) -> list[list[int]]:
        """Each hint in turn discards matches, unless it would discard all."""
        blank_count = next(i for i, (tag, text) in enumerate(hunk.lines) if text.strip())
        offsets = {0, *(scope.start for scope in self._scopes)}  # a model counts from its excerpt
        stated = {(hunk.line_number or 0) - 1 + blank_count + offset for offset in offsets}
        section_starts = [
            index for index in self._indices if self._lines[index].strip().startswith(hunk.section)
        ] if hunk.section and matches[1:] else []  # fmt: skip
        section_match = next((m for m in matches if m[:1] >= section_starts), None)
        for is_preferred in (
            lambda match: any(match[0] in scope for scope in self._scopes),
            lambda match: [self._lines[index] for index in match] == old_lines,
            lambda match: len(section_starts) == 1 and match is section_match,
            lambda match: hunk.line_number and match[0] in stated,
            lambda match: match[0] >= previous_end,
        ):
            matches = list(filter(is_preferred, matches)) or matches
        return matches

    def _create_edits(
        self, tagged_lines: list[tuple[str, str]], match: list[int]
    ) -> list[LineEdit]:
        """Context lines keep the file's text, and added lines take the file's indentation."""
        texts = convert_to_tabs([text for _, text in tagged_lines], self._lines)
        old = [(tag, text) for (tag, _), text in zip(tagged_lines, texts, strict=True)]
        anchors = [(tag, text) for tag, text in old if tag != "+" and text.strip()]
        # A context line may have lost its leading space, so a removed line is the better sample.
        (tag, sample), index = max(zip(anchors, match, strict=True), key=lambda p: p[0][0] == "-")
        indents = get_indent(sample), get_indent(self._lines[index])
        if tag == " " and len(indents[1]) - len(indents[0]) == 1 and "\t" not in indents[1]:
            indents = "", ""
        while indents[0] and indents[0][-1:] == indents[1][-1:]:
            indents = indents[0][:-1], indents[1][:-1]
        edits, indices, position = [], iter(match), match[0]
        for tag, text in old:  # blank lines before the first anchor
            if tag != "+" and text.strip():
                break
            position -= tag != "+" and position > 0 and not self._lines[position - 1].strip()
        for tag, text in old:
            if tag == "+":
                edits.append(LineEdit(position, position, shift_lines([text], *indents)))
                continue
            if text.strip():
                position = next(indices)
            elif position == len(self._lines) or self._lines[position].strip():
                continue  # the file has no blank line here
            if tag == "-":
                edits.append(LineEdit(position, position + 1, ()))
            position += 1
        return _join_adjacent_edits(edits)


def _trim_context(lines: list[tuple[str, str]], count: int) -> list[tuple[str, str]]:
    """Without up to `count` non-blank context lines at each end."""
    for _ in range(2):
        start = 0
        for _ in range(count):
            while lines[start][0] == " " and not lines[start][1].strip():
                start += 1
            start += lines[start][0] == " "
        lines = lines[start:][::-1]
    return lines


def _join_adjacent_edits(edits: list[LineEdit]) -> list[LineEdit]:
    spans: list[tuple[int, int, list[str]]] = []
    for start, end, lines in edits:
        new_lines = list[str]()
        if spans and spans[-1][1] == start:
            start, _, new_lines = spans.pop()
        new_lines += lines
        spans.append((start, end, new_lines))
    return [LineEdit(*span) for span in spans]
