"""Recognizes code that a model omits, silently or with a placeholder such as "# ... rest"."""

import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from mlxchat.core.errors import UserError
from mlxchat.editing.alignment import count_edited_lines, is_rewrite
from mlxchat.editing.change import FileChange, create_matcher
from mlxchat.editing.indentation import get_indent

_MAX_PLACEHOLDER_LENGTH = 160
_MAX_UNCERTAIN_LINE_COUNT = 3
_RETURN = re.compile(r"\s*(return|yield)\b")
_EXIT = re.compile(r"\s*(return|raise)\b")
_COMMENT = re.compile(r"(?:^|\s|\{)(?:#+|//+|/\*+|<!--|--|;+|%|\(\*)\s*[(\[]?\s*(?P<text>.*)")
_ELLIPSIS = r"(?:\.\.\.|…)"
_CODE_NOUN = (
    r"(?:code|file|class|classes|functions?|methods?|imports|logic|implementation|content|script"
    r"|program|module|lines|routes|handlers|fields|styles|config\w*|settings|tests|parts?|body)"
)
# These mean an omission wherever they stand.
_CERTAIN_PLACEHOLDER = re.compile(
    rf"{_ELLIPSIS}"
    rf"|(?:the )?(?:rest|remainder) of (?:\S+ ){{0,3}}{_CODE_NOUN}\b\W*(?:\w+\b\W*){{0,5}}$"
    r"|(?:the )?(?:rest|remainder) (?:\w+ )?(?:unchanged|the same)|same as before\W*$"
    r"|(?:keep |your |all |the )*(?:existing|other|remaining|previous|original|same) (?:\S+ ){0,2}"
    rf"{_CODE_NOUN}\W*(?:$|(?:\w+ )?(?:here|unchanged|omitted|the same|as before|as is)\b)"
    r"|.{0,12}(?:其余|其他|其它|原有|现有|剩余).{0,12}(?:不变|省略|同上|相同)|(?:此处|以下)?省略",
    re.IGNORECASE,
)
# These may also be ordinary text, so they count only where lines disappear.
_POSSIBLE_PLACEHOLDER = re.compile(
    r"\b(?:unchanged|omitted|as before|as above|the same|no changes?|snip|brevity)\b"
    r"|\b(?:code|logic) (?:goes )?here\b|^(?:etc|keep everything else)\b"
    r"|^\W*(?:keep |your |the )*(?:rest of|existing|original|remaining|previous|same|other) "
    rf"(?:\w+ ){{0,2}}(?:{_CODE_NOUN}|steps)\b"
    r"|(?:其余|其他|其它|原有|现有|原来|之前)的?(?:代码|逻辑|实现)"
    rf"|不变|同上|保持原样|(?<![策忽战侵])略\W*$|{_ELLIPSIS}",
    re.IGNORECASE,
)
_EMPTY_BODY = re.compile(rf"(?:^|[:{{\[(,]\s*){_ELLIPSIS}[\s}}\]),;]*$")
_OMITTED_KEYS = re.compile(rf'"{_ELLIPSIS}"\s*:')
_PROSE_PLACEHOLDER = re.compile(rf"(?:[(\[<]\s*{_ELLIPSIS}?|[\"']*{_ELLIPSIS})\s*(?P<text>[^.…].*)")


class OmittedTail(NamedTuple):
    start: int  # the index of its first line in the definition
    is_certain: bool  # False if the model may have removed it on purpose


def check_placeholders(block: Sequence[str], file_lines: Sequence[str]) -> None:
    """Raises UserError if a line of `block` that the file does not have stands for omitted code."""
    known_lines, previous = {line.strip() for line in file_lines}, ""
    for line in filter(None, map(str.strip, block)):
        if line not in known_lines:
            is_stub = previous.endswith((":", '"""'))  # as in a Python protocol
            if is_placeholder_comment(line) or (is_ellipsis(line) and not is_stub):
                _raise_error(line)
        previous = line


def check_removed_lines(change: FileChange) -> None:
    """Raises UserError if a possible placeholder replaces code."""
    for start, end, lines in change.edits:
        removed_lines = set(map(str.strip, change.old_lines[start:end]))
        for line in map(str.strip, lines if end > start else ()):
            is_shorter = len(lines) < end - start or len(lines) == 1
            is_placeholder = line not in removed_lines and is_placeholder_comment(line, is_shorter)
            if (
                is_placeholder
                and len(lines) == end - start
                and _COMMENT.search(change.old_lines[start])
            ):
                continue  # a comment was reworded
            if (
                is_placeholder
                or _EMPTY_BODY.search(line[-_MAX_PLACEHOLDER_LENGTH:])
                or _OMITTED_KEYS.match(line)
            ):
                _raise_error(line)


def find_omitted_tail(old: Sequence[str], new: Sequence[str]) -> OmittedTail | None:
    """None unless `new` stops before the end of `old`, a definition with an indented body."""
    indices = [index for index, line in enumerate(old) if line.strip()]
    old, new = [old[index] for index in indices], list(filter(str.strip, new))
    a, b, size = create_matcher(old, new).get_matching_blocks()[-2:][0]
    old_end, new_end = (a + size, b + size) if size else (1, 1)  # the headers always correspond
    edited_count = count_edited_lines(old[old_end:], new[new_end:])
    tail, added = old[old_end + edited_count :], new[new_end + edited_count :]
    if not tail or set(map(str.strip, tail)) <= set(map(str.strip, new)):
        return None
    body_indent = min({*map(get_indent, old)} - {get_indent(old[0])}, key=len, default="")
    if any(_EXIT.match(line) and get_indent(line) == body_indent for line in new):
        return None
    has_result = any(map(_RETURN.match, tail))
    if added:
        has_lost_result = has_result and len(tail) > 1 and not any(map(_RETURN.match, new))
        is_docstring_only = new[-1].endswith('"""') and not old[-1].endswith('"""')
        if not (is_docstring_only or (has_lost_result and not is_rewrite(tail, added))):
            return None
    is_certain = not added and (has_result or len(tail) > _MAX_UNCERTAIN_LINE_COUNT)
    return OmittedTail(indices[old_end + edited_count - 1] + 1, is_certain)


def is_placeholder_comment(line: str, replaces_code: bool = False) -> bool:
    """With `replaces_code`, phrases that may also be ordinary text count too."""
    comment = _COMMENT.search(line := line.strip()) or _PROSE_PLACEHOLDER.match(line)
    text = comment["text"][:_MAX_PLACEHOLDER_LENGTH] if comment else ""
    return bool(
        _CERTAIN_PLACEHOLDER.match(text) or (replaces_code and _POSSIBLE_PLACEHOLDER.search(text))
    )


def is_ellipsis(line: str) -> bool:
    return line.strip(" \t,;[]()") in ("...", "…", "……", "⋮")


def _raise_error(line: str) -> NoReturn:
    raise UserError(
        f"The block leaves code out (“{line[:60]}”). Ask for the complete function, or for a diff."
    )
