"""Detects repetition loops, in constant time per token and bounded memory.

Text is split into units (words, numbers, Chinese characters, punctuation runs), so the result
depends little on tokenization. A score rises on n-grams of units that were seen before, and falls
on new ones.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from mlxchat.generation.prose import is_prose, is_word_sequence

# Scores, in tokens.
EXACT_THRESHOLD = 1000
TEMPLATE_THRESHOLD = 2000  # for text in which only numbers change
PROSE_THRESHOLD = 6500  # high enough for a line that a user requests 100 times

# A program that is drafted and then revised twice is not a loop, so only a fourth copy counts.
ALLOWED_COPIES = 3
# Weights for text that is inherently repetitive.
GRID_WEIGHT = 1 / 16
DATA_WEIGHT = 1 / 4
MAX_NGRAMS = 2**16
_MAX_SEGMENT_UNITS = 128
_WORD_CYCLE_PERIOD = 12  # a multiple of each period from 1 to 4

# Each kind has a maximum length, so that text without separators is split too.
_UNIT_PATTERN = re.compile(
    r" ?(?:(?P<word>[^\W\d_\u0800-\U0010ffff]{1,12}|[^\W\d_])|(?P<number>[0-9]{1,12})"
    r"|[!-/:-@\[-`{-~]{1,8}|\S)|(?P<newline>\n{1,4})|[^\S\n]{1,16}"
)


class _Unit(NamedTuple):
    text: str
    kind: str | None  # a group name of _UNIT_PATTERN
    token_count: int


class _UnitSplitter:
    def __init__(self) -> None:
        self._incomplete_unit = ""
        self._token_count = 0

    def feed(self, token_text: str) -> Iterator[_Unit]:
        self._token_count += 1
        if not token_text:
            return
        *matches, last = _UNIT_PATTERN.finditer(self._incomplete_unit + token_text)
        self._incomplete_unit = last[0]
        for match in matches:
            yield _Unit(match[0], match.lastgroup, max(1, self._token_count))
            self._token_count = 0


class _NgramCounter:
    def __init__(self, order: int) -> None:
        self._ngram: deque[str] = deque(maxlen=order)
        self._counts: dict[int, int] = {}

    def add_unit(self, text: str) -> bool:
        """Whether the n-gram that ends with `text` has exceeded ALLOWED_COPIES."""
        if len(self._counts) >= MAX_NGRAMS:
            self._counts.clear()
        self._ngram.append(text)
        key = hash(tuple(self._ngram))
        count = self._counts[key] = self._counts.get(key, 0) + 1
        return count > ALLOWED_COPIES


class _LayoutTracker:
    """Classifies the current position as a sentence, code, a table or a grid of numbers."""

    def __init__(self) -> None:
        self.line_unit_count = 0
        self._in_fence = self._in_table = self._after_grid_row = self._line_has_words = False
        self._consecutive_words = self._remaining_sentence_units = 0

    def add_unit(self, unit: _Unit) -> None:
        self._consecutive_words = self._consecutive_words + 1 if unit.kind == "word" else 0
        self._remaining_sentence_units -= 1
        if self._consecutive_words >= 3:
            self._remaining_sentence_units = 24
        if unit.kind == "newline":
            self._after_grid_row = not self._line_has_words and self.line_unit_count >= 12
            self.line_unit_count, self._line_has_words = 0, False
        elif text := unit.text.strip():
            if not self.line_unit_count:
                self._in_table = text.startswith("|")
                self._in_fence ^= text.startswith(("```", "~~~"))
            self.line_unit_count += 1
            self._line_has_words |= unit.kind == "word" or "=" in text or self.line_unit_count > 256

    @property
    def is_grid(self) -> bool:
        """A matrix or a game board, whose rows may all be equal."""
        return self._after_grid_row and not self._line_has_words

    @property
    def is_code_or_table(self) -> bool:
        return self._in_fence or self._in_table

    @property
    def is_sentence(self) -> bool:
        return self._remaining_sentence_units > 0 and not self.is_code_or_table


class _WordCycleCounter:
    """Counts the tokens since the words last broke a short cycle, such as one repeated word."""

    def __init__(self) -> None:
        self.token_count = 0
        self._words = deque([""] * _WORD_CYCLE_PERIOD, maxlen=_WORD_CYCLE_PERIOD)

    def add_unit(self, unit: _Unit) -> None:
        self.token_count += unit.token_count
        if unit.kind == "word":
            if (word := unit.text.strip()) != self._words[0]:
                self.token_count = 0
            self._words.append(word)


class RepetitionDetector:
    """Detects any sustained repetition, including text in which only the numbers change."""

    def __init__(self) -> None:
        self._splitter, self._layout = _UnitSplitter(), _LayoutTracker()
        self._exact_ngrams, self._template_ngrams = _NgramCounter(16), _NgramCounter(6)
        self._exact_score = self._template_score = 0.0

    def feed(self, token_text: str) -> bool:
        """Whether a score has reached its threshold."""
        for unit in self._splitter.feed(token_text):
            self._add_unit(unit)
        return self._exact_score >= EXACT_THRESHOLD or self._template_score >= TEMPLATE_THRESHOLD

    def _add_unit(self, unit: _Unit) -> None:
        layout = self._layout
        layout.add_unit(unit)
        weight = GRID_WEIGHT if layout.is_grid else 1
        change = weight if self._exact_ngrams.add_unit(unit.text) else -10
        self._exact_score = max(0.0, self._exact_score + change * unit.token_count)

        weight = GRID_WEIGHT if layout.is_grid else 1 if layout.is_sentence else DATA_WEIGHT
        is_repeated = self._template_ngrams.add_unit("0" if unit.kind == "number" else unit.text)
        change = weight if is_repeated else -3
        self._template_score = max(0.0, self._template_score + change * unit.token_count)


class ProseRepetitionDetector:
    """Detects sentences or words that repeat verbatim; never code, numbers, tables or data."""

    def __init__(self) -> None:
        self._splitter, self._layout = _UnitSplitter(), _LayoutTracker()
        self._ngrams, self._word_cycle = _NgramCounter(16), _WordCycleCounter()
        self._segment: list[str] = []  # the current line, or a part of a long one
        self._repeated_tokens = self._score = 0

    def feed(self, token_text: str) -> bool:
        """Whether the score has reached its threshold."""
        for unit in self._splitter.feed(token_text):
            self._add_unit(unit)
        return self._score >= PROSE_THRESHOLD

    def _add_unit(self, unit: _Unit) -> None:
        is_list_number = unit.kind == "number" and not self._layout.line_unit_count
        self._layout.add_unit(unit)
        if self._ngrams.add_unit("0" if is_list_number else unit.text):
            self._repeated_tokens += unit.token_count
        else:
            self._score = max(0, self._score - 10 * unit.token_count)
        self._word_cycle.add_unit(unit)
        self._segment.append(unit.text)
        if unit.kind == "newline" or len(self._segment) >= _MAX_SEGMENT_UNITS:
            self._score_segment("".join(self._segment), is_complete_line=unit.kind == "newline")
            self._segment, self._repeated_tokens = [], 0

    def _score_segment(self, text: str, is_complete_line: bool) -> None:
        is_candidate = self._repeated_tokens and not self._layout.is_code_or_table
        if is_candidate and is_prose(text, is_complete_line):
            self._score += self._repeated_tokens
        # Words that form no sentence may be a column of labels, so only a strict cycle counts.
        if is_candidate and is_word_sequence(text, is_complete_line):
            self._score = max(self._score, self._word_cycle.token_count)
        else:
            self._word_cycle.token_count = 0
