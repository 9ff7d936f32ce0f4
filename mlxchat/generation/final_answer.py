"""Extracts the short final answer of a reply."""

import re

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
_MATH_DELIMITER = re.compile(r"\$\$|(?<!\\)\$(.*?[^\\\s])\$|(?<!\\)\\[][()]|\*\*")
# A unit or a magnitude just outside the box or the bold text is part of the answer.
_TRAILING_UNIT = re.compile(
    r"(?:[ $*~]|\\[),; ]|\\(?:text|mathrm)\{)*(?P<unit>\\?%|°[CF]?|\^\{?\\circ\}?|_\{?\d+\}?"
    r"|(?:(?:square |cubic )?(?:kilo|centi|milli|micro|nano|mega|giga)?"
    r"(?:met(?:er|re)|lit(?:er|re)|gram|second|byte|bit|watt|joule|volt|mile|yard)s?"
    r"|(?:hundred|thousand|[mb]illion|trillion|dozen|percent|degree|radian|minute|hour|day|week"
    r"|month|year|cent|dollar|euro|pound|ounce|ton|gallon)s?|inch(?:es)?|f(?:oo|ee)t"
    r"|[aApP]\.?[mM]|[kcmμnMGT]?(?:[mgsLNJWVB]|Hz|Pa|eV|mol)|min|h|mph|ft|lbs?|oz|K)"
    r"(?:/[a-z]+)?(?:[²³]|\}?\^\d)?(?![a-zA-Z'])"
    r"|[百千万亿]+|(?:[平立]方)?(?:[千厘毫分]?[米克升秒]|公[里斤])|小时|分钟|[元角天年度吨])"
)


def extract_final_answer(reply: str, include_unit: bool = True) -> str | None:
    """Return the short answer that `reply` ends with. `reply` excludes the reasoning.

    `include_unit` adds a unit that follows a box.
    """
    text = _CODE_FENCE.sub("", reply)[-_SEARCH_LENGTH:].strip()
    if boxed_answer := _extract_boxed_answer(text, include_unit):
        return boxed_answer if len(boxed_answer) <= MAX_ANSWER_LENGTH else None
    candidates = [match[2] for match in _ANSWER_TAG.finditer(text)][-1:]
    candidates += [match["answer"] for match in _ANSWER_LABEL.finditer(text)][-1:]
    if len(bold_numbers := list(_BOLD_NUMBER.finditer(text, text.rfind("\n") + 1))) == 1:
        candidates.append(bold_numbers[0][1] + _read_unit(text, bold_numbers[0].end()))
    if "\n" not in reply.strip():
        candidates.append(text)
    for candidate in candidates:
        answer = _MATH_DELIMITER.sub(r"\1", candidate).strip().rstrip(".。").strip()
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


def _read_unit(text: str, start: int) -> str:
    match = _TRAILING_UNIT.match(text, start)
    return f" {match['unit'].replace('}^', '^')}" if match else ""


def _extract_boxed_answer(text: str, include_unit: bool) -> str:
    """Return the last box. Adjacent boxes, such as two roots, form one answer."""
    answers: list[str] = []
    previous_end = 0
    for match in _BOX_START.finditer(text):
        if (content := read_braced_text(text, match.end())) is None:
            continue
        if not _BOX_SEPARATOR.fullmatch(text, previous_end, match.start()):
            answers = []
        previous_end = match.end() + len(content) + 2
        answer = content.strip()
        answers.append(
            answer + _read_unit(text, previous_end) if answer and include_unit else answer
        )
    return ", ".join(dict.fromkeys(filter(None, answers)))
