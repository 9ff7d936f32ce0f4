"""Extracts the short final answer of a reply, and normalizes its notation."""

import re
import unicodedata

MAX_ANSWER_LENGTH = 200
_MAX_PLAIN_ANSWER_LENGTH = 40
_SEARCH_LENGTH = 4000  # characters at the end of a reply

_CODE_FENCE = re.compile(r"^ *```.*?(?:^ *``` *$|\Z)", re.DOTALL | re.MULTILINE)
_BOX_START = re.compile(r"\\(?:boxed|fbox)\s*(?=\{)")
_BOX_SEPARATOR = re.compile(r"(?:[\s$,，、]|\\[][()]|\\quad|\\text|[{}]|and|or|和|或)*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_ANSWER_TAG = re.compile(r"<(answer|result)>([^<]+)</\1>")
_ANSWER_LABEL = re.compile(
    r"(?:\banswer\b[\s*]*(?:is\b[\s*]*:?|:)|^[#* ]*final answer[* ]*$|答案[\s*]*[是为:：]+)"
    r"[\s*]*(?:\\\[\s*)?(?P<answer>.+)",
    re.IGNORECASE | re.MULTILINE,
)
_BOLD_NUMBER = re.compile(r"\*\*([^*\n]*\d[^*\n]*)\*\*")
_MATH_DELIMITER = re.compile(r"(?<!\\)\$|(?<!\\)\\[][()]|\*\*")
_NOTATION_REPLACEMENTS = [
    (re.compile(r"\\[dt]frac"), r"\\frac"),
    (re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}"), r"\1"),
    (re.compile(r"(?<=\d)\s+(?=\d)"), "_"),  # keeps "1 1/2" apart from "11/2"
    (re.compile(r"\\(?:left|right)(?![a-z])|(?<!\\)\\[,;! ]|\s"), ""),
]


def extract_final_answer(reply: str) -> str | None:
    """Return the short answer that `reply` ends with. `reply` excludes the reasoning."""
    text = _CODE_FENCE.sub("", reply)[-_SEARCH_LENGTH:].strip()
    if boxed_answer := _extract_boxed_answer(text):
        return boxed_answer if len(boxed_answer) <= MAX_ANSWER_LENGTH else None
    candidates = [match[2] for match in _ANSWER_TAG.finditer(text)][-1:]
    candidates += [match["answer"] for match in _ANSWER_LABEL.finditer(text)][-1:]
    if len(bold_numbers := _BOLD_NUMBER.findall(text.rpartition("\n")[2])) == 1:
        candidates += bold_numbers
    if "\n" not in reply.strip():
        candidates.append(text)
    for candidate in candidates:
        answer = _MATH_DELIMITER.sub("", candidate).strip().rstrip(".。").strip()
        if 0 < len(answer) <= _MAX_PLAIN_ANSWER_LENGTH and not answer.endswith((":", "：")):
            return answer
    return None


def read_braced_text(text: str, start: int = 0) -> str | None:
    """Return the content of the group that opens at `start`, or None if it does not close."""
    if not text.startswith("{", start):
        return None
    depth = 0
    for match in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return text[start + 1 : match.start()]
    return None


def normalize_answer(answer: str) -> str:
    """Remove differences of notation alone, such as spacing and `\\dfrac` for `\\frac`."""
    answer = unicodedata.normalize("NFC", answer)
    for pattern, replacement in _NOTATION_REPLACEMENTS:
        answer = pattern.sub(replacement, answer)
    return answer


def _extract_boxed_answer(text: str) -> str:
    """Return the last box. Adjacent boxes, such as two roots, form one answer."""
    answers: list[str] = []
    previous_end = 0
    for match in _BOX_START.finditer(text):
        if (content := read_braced_text(text, match.end())) is None:
            continue
        if not _BOX_SEPARATOR.fullmatch(text, previous_end, match.start()):
            answers = []
        answers.append(content.strip())
        previous_end = match.end() + len(content) + 2
    return ", ".join(dict.fromkeys(filter(None, answers)))
