"""Locates a block by the lines that it shares with the file."""

import re
from collections.abc import Sequence
from difflib import Match, SequenceMatcher
from typing import NamedTuple

from mlxchat.editing.change import create_matcher

_MIN_LINE_SIMILARITY = 0.6
_MAX_COMPARED_LENGTH = 200
# The number of lines that a block may delete after a line with words, and after a bracket.
_MAX_GAP, _MAX_BRACKET_GAP = 10, 2
_SETTING = re.compile(r"""["']?[\w.-]+["']?\s*[:=](?!=)""")
_WORD = re.compile(r"\w\w")


class Alignment(NamedTuple):
    lines: range  # of the file, which the block replaces
    score: int  # an equal line counts twice as much as a setting of the same name
    has_equal_line: bool  # otherwise only the names of settings match


def align_block(lines: Sequence[str], block: Sequence[str], scope: range) -> Alignment | None:
    """None if the block shares too little with the lines of `scope`."""
    indices = [index for index in scope if lines[index].strip()]
    old = [lines[index].strip() for index in indices]
    new = [line.strip() for line in block if line.strip()]
    shared = set(old) & set(new)
    keys = ([line if line in shared else _get_key(line) for line in lines] for lines in (old, new))
    matches = create_matcher(*keys).get_matching_blocks()
    anchors = [m for m in matches if any(map(_WORD.search, new[m.b : m.b + m.size]))]
    if not anchors:
        return None
    has_equal_line = any(map(_WORD.search, shared))
    first, last = matches[0], matches[-2]
    # The block is the whole scope if it is nearly as long, or begins and ends as the scope does.
    has_both_ends = first.a <= first.b and len(old) - last.a <= len(new) - last.b
    if len(new) >= len(old) * (0.5 if has_both_ends else 0.9):
        return Alignment(scope, _compute_score(matches, old, new), has_equal_line)
    cluster = _find_cluster(matches[:-1], anchors)
    first, last, matched_count = cluster[0], cluster[-1], sum(match.size for match in cluster)
    start = first.a - _count_similar_lines(old[: first.a][::-1], new[: first.b][::-1])
    old_end, new_end = last.a + last.size, last.b + last.size
    end = old_end + _count_similar_lines(old[old_end:], new[new_end:])
    is_enclosed = first.b == 0 and new_end == len(new)
    similar_count = matched_count + first.a - start + end - old_end
    if not is_enclosed and similar_count * 2 <= len(new):
        return None
    replaced = range(indices[start], indices[end - 1] + 1)
    return Alignment(replaced, _compute_score(cluster, old, new), has_equal_line)


def _compute_score(matches: list[Match], old: list[str], new: list[str]) -> int:
    return sum(1 + (old[a + i] == new[b + i]) for a, b, size in matches for i in range(size))


def _get_key(line: str) -> str:
    """A changed setting matches the one of its name."""
    match = _SETTING.match(line)
    return match[0] if match else line


def _find_cluster(matches: list[Match], anchors: list[Match]) -> list[Match]:
    """The longest anchor, and the matches that are as near to it in the file as in the block."""

    def is_near(before: Match, after: Match, added: Match) -> bool:
        max_gap = _MAX_GAP if added in anchor_set else _MAX_BRACKET_GAP
        return (after.a - before.a) - (after.b - before.b) <= max_gap

    anchor_set = set(anchors)
    start = end = matches.index(max(anchors, key=lambda match: match.size))
    while start and is_near(matches[start - 1], matches[start], matches[start - 1]):
        start -= 1
    while end + 1 < len(matches) and is_near(matches[end], matches[end + 1], matches[end + 1]):
        end += 1
    return matches[start : end + 1]


def _count_similar_lines(old: Sequence[str], new: Sequence[str]) -> int:
    """How many lines at the start of `new` are edited versions of those of `old`."""
    count = 0
    for old_line, new_line in zip(old, new, strict=False):
        matcher = SequenceMatcher(
            None, old_line[:_MAX_COMPARED_LENGTH], new_line[:_MAX_COMPARED_LENGTH]
        )
        if matcher.ratio() < _MIN_LINE_SIMILARITY:
            break
        count += 1
    return count
