"""Distinguishes prose from code and data that are not in a code block."""

import re

_DATA_SYNTAX = re.compile(r"\t|[^\s\d][,;|][^\s\"”')]|\d[,;|][^\s\d]| \| |\": |\w\(['\"]")
_CODE_LINE = re.compile(r"^(?: {4}|\s*(?://|/\*|<\w))|(?<!\\)[;{]\s*$|[\"')\]}],\s*$")
_WORD_RUN = re.compile(r"(?<![\w.-])(?:[^\W\d_]{1,20}(?:['’][a-z]+)?,? ){2,}[^\W\d_]{1,20}\b")
_SHORT_SENTENCE = re.compile(r"(?:^| )[^\W\d_][^\W\dA-Z_]{1,19}[.!?](?:\s|$)")
_CJK_SENTENCE = re.compile(r"[\u3040-\u9fff]{4}|[\u3040-\u9fff][。！？]")
_ENCODED_WORD = re.compile(r"[a-f]+|[acgtun]{4,}|[A-Z]+")  # hexadecimal, DNA, constants
_WORD_SEQUENCE = re.compile(r"(?:[^\W\d_]|[\s,.!?…*'’，。、！？-])*")
_NATURAL_WORD = re.compile(r"(?<![^\W\d_])[^\W\d_][^\W\dA-Z_]+\b|[\u3040-\u9fff]")
_LITERAL = re.compile(r"(?i)true|false|none|null|nil|nan|inf|undefined")


def is_word_sequence(text: str, is_complete_line: bool) -> bool:
    """Whether `text` is only words and punctuation, which need not form a sentence."""
    if _has_code_syntax(text, is_complete_line) or not _WORD_SEQUENCE.fullmatch(text):
        return False
    words = _NATURAL_WORD.findall(text)
    return any(not (_ENCODED_WORD.fullmatch(word) or _LITERAL.fullmatch(word)) for word in words)


def is_prose(text: str, is_complete_line: bool) -> bool:
    """`text` is a line, or a part of a long one."""
    if _has_code_syntax(text, is_complete_line):
        return False
    if _SHORT_SENTENCE.search(text) or (_CJK_SENTENCE.search(text) and len(set(text)) > 2):
        return True
    words = {word.strip(",") for run in _WORD_RUN.findall(text) for word in run.split()}
    return sum(not _ENCODED_WORD.fullmatch(word) for word in words) >= 3


def _has_code_syntax(text: str, is_complete_line: bool) -> bool:
    return bool(_DATA_SYNTAX.search(text) or (is_complete_line and _CODE_LINE.search(text)))
