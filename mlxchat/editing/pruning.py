"""Blanks the parts of a large file that a block cannot concern, since lexing them takes seconds."""

import re
from collections.abc import Collection, Sequence

_KEPT_HEAD_LINE_COUNT = 200  # the imports
_BRACKET_PAIRS = ("(", ")"), ("[", "]"), ("{", "}"), ("/*", "*/")
_MULTILINE_QUOTES = '"""', "'''", "`"
_WORD = re.compile(r"\w+")


def prune_lines(lines: Sequence[str], names: Collection[str], kept: Sequence[range]) -> list[str]:
    """Only a top-level section that is balanced and has no word of `names` is blanked."""
    words = {word for name in names for word in _WORD.findall(name)}
    starts = [
        index
        for index in range(_KEPT_HEAD_LINE_COUNT, len(lines))
        if lines[index][:1].isalpha() and not lines[index - 1].strip()
    ]
    pruned = list(lines)
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        text = "\n".join(lines[start:end])
        is_kept = any(scope.start < end and start < scope.stop for scope in kept)
        if not is_kept and _is_balanced(text) and words.isdisjoint(_WORD.findall(text)):
            pruned[start:end] = [""] * (end - start)
    return pruned


def _is_balanced(text: str) -> bool:
    """Whether removing `text` leaves the strings, comments and brackets around it as they were."""
    return (
        "<<" not in text  # a here document
        and all(text.count(opener) == text.count(closer) for opener, closer in _BRACKET_PAIRS)
        and not any(text.count(quote) % 2 for quote in _MULTILINE_QUOTES)
    )
