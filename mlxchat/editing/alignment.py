"""Locates a block by the lines that it shares with the file."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import Match, SequenceMatcher
from typing import NamedTuple

from mlxchat.editing.change import create_matcher

IMPORTED_NAME = re.compile(r"[\w$./@-]+")

_MIN_LINE_SIMILARITY = 0.6
_MAX_COMPARED_LENGTH = 200
# The number of lines that a block may delete after a line with words, and after a bracket.
_MAX_GAP, _MAX_BRACKET_GAP = 10, 2
_SETTING = re.compile(r"""["']?[\w.-]+["']?\s*[:=](?!=)""")
_IMPORT = re.compile(r"(import|from \S+ import|use|using|#include) ")
_STATEMENT_SHAPE = re.compile(r"(return)\b|(\w+) .*([({:])$")
_WORD = re.compile(r"\w\w")
_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(r"[A-Za-z0-9]+|\w")  # Chinese has no spaces, so each character is one


class Alignment(NamedTuple):
    lines: range  # of the file, which the block replaces
    score: int  # an equal line counts twice as much as a setting of the same name
    has_equal_line: bool  # otherwise only the names of settings match


def align_block(
    lines: Sequence[str], block: Sequence[str], scope: range, is_selection: bool = False
) -> Alignment | None:
    """None if the block shares too little with the lines of `scope`.

    `is_selection` says that `scope` is a range or a section that the block probably replaces.
    """
    indices = [index for index in scope if lines[index].strip()]
    old = [lines[index].strip() for index in indices]
    new = [line.strip() for line in block if line.strip()]
    shared = set(old) & set(new)
    old_keys, new_keys = (
        [line if line in shared else get_line_key(line) for line in side] for side in (old, new)
    )
    matches = _find_matches(old_keys, new_keys)
    anchors = [m for m in matches if any(map(_WORD.search, new[m.b : m.b + m.size]))]
    if not anchors:
        return None
    has_equal_line = any(map(_WORD.search, shared))
    if _is_whole_scope(old, new, matches, is_selection):
        return Alignment(scope, _compute_score(matches, old, new), has_equal_line)
    cluster = _find_cluster(old_keys, new_keys, max(anchors, key=lambda match: match.size))
    first, last, matched_count = cluster[0], cluster[-1], sum(match.size for match in cluster)
    start = first.a - count_edited_lines(old[: first.a][::-1], new[: first.b][::-1])
    old_end, new_end = last.a + last.size, last.b + last.size
    end = old_end + count_edited_lines(old[old_end:], new[new_end:])
    is_enclosed = first.b == 0 and new_end == len(new)
    similar_count = matched_count + first.a - start + end - old_end
    if not is_enclosed and similar_count * 2 <= len(new):
        return None
    replaced = range(indices[start], indices[end - 1] + 1)
    return Alignment(replaced, _compute_score(cluster, old, new), has_equal_line)


def find_edited_line(lines: Sequence[str], line: str, indices: Iterable[int]) -> int | None:
    """The index of the only line that `line` edits without removing an identifier."""
    identifiers = set(_IDENTIFIER.findall(line))
    candidates = [
        index
        for index in indices
        if len(old_identifiers := set(_IDENTIFIER.findall(lines[index]))) > 1
        and old_identifiers <= identifiers
        and _is_edited_line(lines[index], line)
    ]
    return candidates[0] if len(candidates) == 1 else None


def normalize_line(line: str) -> str:
    return line.strip().removesuffix(",")


def get_line_key(line: str) -> str:
    """A changed setting matches the one of its name."""
    match = _SETTING.match(line := line.strip())
    return match[0] if match else line


def has_no_new_line(old: Sequence[str], new: Sequence[str]) -> bool:
    """Whether the only change from `old` to `new` can be a removal."""
    old_counts, new_counts = (Counter(filter(None, map(normalize_line, s))) for s in (old, new))
    return new_counts <= old_counts


def is_contiguous_excerpt(lines: Sequence[str], block: Sequence[str]) -> bool:
    text, block_text = ("\n".join(filter(None, map(str.strip, side))) for side in (lines, block))
    return f"\n{block_text}\n" in f"\n{text}\n"


def is_rewrite(old: Sequence[str], new: Sequence[str]) -> bool:
    """Whether `new` has at least half of the words of `old`."""
    old_words, new_words = (set(_TOKEN.findall(" ".join(side).lower())) for side in (old, new))
    return 2 * len(old_words & new_words) >= len(old_words)


def count_edited_lines(old: Sequence[str], new: Sequence[str]) -> int:
    """How many lines at the start of `new` are edited versions of those of `old`."""
    count = 0
    while count < min(len(old), len(new)) and _is_edited_line(old[count], new[count]):
        count += 1
    return count


def _is_edited_line(old: str, new: str) -> bool:
    """Imports and settings resemble each other, so theirs is a stricter test."""
    old, new = old.strip()[:_MAX_COMPARED_LENGTH], new.strip()[:_MAX_COMPARED_LENGTH]
    if new.startswith(f"{old} ") and _WORD.search(old):
        return True
    if _IMPORT.match(old) and _IMPORT.match(new):
        if old.startswith("from"):
            return old.split()[1] == new.split()[1]
        old_words, new_words = (set(IMPORTED_NAME.findall(line)) for line in (old, new))
        return old_words <= new_words or new_words <= old_words
    if (old_key := _SETTING.match(old)) and (new_key := _SETTING.match(new)):
        old_value, new_value = old[old_key.end() :], new[new_key.end() :]
        is_header = old.endswith(("(", "[", "{"))
        return old_key[0] == new_key[0] or (old_value == new_value and is_header)
    old_shape, new_shape = _STATEMENT_SHAPE.match(old), _STATEMENT_SHAPE.match(new)
    if old_shape and new_shape and old_shape.groups() == new_shape.groups():
        return True
    return SequenceMatcher(None, old, new).ratio() >= _MIN_LINE_SIMILARITY


def _is_whole_scope(
    old: list[str], new: list[str], matches: list[Match], is_selection: bool
) -> bool:
    """Whether `new` has a counterpart of each end of `old`, or only removes a little of it."""
    if len(new) >= len(old) * (0.5 if is_selection else 0.9) and has_no_new_line(old, new):
        return True
    first, last = matches[0], matches[-1]
    heads = old[: first.a], new[: first.b]
    tails = old[last.a + last.size :], new[last.b + last.size :]
    for old_end, new_end in heads, tails:
        extra_count = len(old_end) - len(new_end)
        is_same_size = extra_count == 0 or (is_selection and extra_count <= 2)
        if old_end and not (new_end and (is_same_size or is_rewrite(old_end, new_end))):
            return False
    return 2 * len(new) >= len(old)


def _compute_score(matches: list[Match], old: list[str], new: list[str]) -> int:
    return sum(1 + (old[a + i] == new[b + i]) for a, b, size in matches for i in range(size))


def _find_matches(old: Sequence[str], new: Sequence[str]) -> list[Match]:
    return create_matcher(old, new).get_matching_blocks()[:-1]


def _find_cluster(old: list[str], new: list[str], anchor: Match) -> list[Match]:
    """`anchor`, and the matches that are about as near to it in `old` as in `new`."""
    a, b, size = anchor
    before = _find_near_matches(old[:a][::-1], new[:b][::-1])
    after = _find_near_matches(old[a + size :], new[b + size :])
    return [
        *(Match(a - m.a - m.size, b - m.b - m.size, m.size) for m in reversed(before)),
        anchor,
        *(Match(a + size + m.a, b + size + m.b, m.size) for m in after),
    ]


def _find_near_matches(old: list[str], new: list[str]) -> list[Match]:
    """The matches from the start up to the first wide gap. Of equal lines, the nearest matches."""
    matches, previous_shift = [], 0
    for match in _find_matches(old[: 2 * len(new) + _MAX_GAP], new):
        has_word = any(map(_WORD.search, new[match.b : match.b + match.size]))
        if match.a - match.b - previous_shift > (_MAX_GAP if has_word else _MAX_BRACKET_GAP):
            break
        matches.append(match)
        previous_shift = match.a - match.b
    return matches
