"""The ticker: the latest whole sentence of streaming reasoning, held long enough to read."""

import re
from time import monotonic

from mlxchat.markup.math_delimiters import scan_paragraph
from mlxchat.tui.widgets.transcript.annotations import PLACEHOLDER_ROW
from mlxchat.tui.widgets.transcript.inline import create_markdown_spans
from mlxchat.tui.widgets.transcript.wrapping import Row, Span, wrap_spans
from mlxchat.utils.formatting import truncate_text

MAX_ROWS = 3
MIN_HOLD_SECONDS = 1.0
MAX_HOLD_SECONDS = 4.0
_CHARACTERS_PER_SECOND = 35
_MAX_SCAN_LENGTH = 3000
_MAX_SENTENCE_LENGTH = 400
# A display formula has lines of its own, inside the sentence that surrounds it.
_FORMULA_JOINT = re.compile(r"[^.?!。？！]\n(?:\\\[|\$\$)|(?:\\\]|\$\$)\n[a-z]")
# A period after a digit may be a decimal point, and "!" after a symbol is a factorial.
_SENTENCE_END = re.compile(
    r"(?:(?<!e\.g)(?<!i\.e)(?<!^\d)\.|\?|(?<=[a-z]{2})!)[\"”')]?(?=\s)"
    r"|(?:(?<![\d.])\.|\?)\Z|[。？！]”?|\n",
    re.MULTILINE,
)


class Ticker:
    def __init__(self) -> None:
        self._sentence = ""
        self._hold_until = 0.0
        self._sentence_end = 0  # in the reasoning text
        self._scanned_length = 0

    def get_rows(self, text: str, width: int) -> list[Row]:
        if len(text) != self._scanned_length and monotonic() >= self._hold_until:
            self._select_latest_sentence(text)
        if not self._sentence:
            return [PLACEHOLDER_ROW]
        rows = wrap_spans(create_markdown_spans(self._sentence, "muted", {}, None), width)
        if len(rows) > MAX_ROWS:
            last_text = truncate_text(rows[MAX_ROWS - 1].text + rows[MAX_ROWS].text + " …", width)
            rows[MAX_ROWS - 1 :] = [Row((Span(last_text, "muted"),))]
        return rows

    def get_update_delay(self, text: str) -> float | None:
        """The seconds until unscanned text may be shown, or None if there is no such text."""
        return None if len(text) == self._scanned_length else max(0, self._hold_until - monotonic())

    def _select_latest_sentence(self, text: str) -> None:
        """Skip to the latest sentence: a model writes faster than anyone reads."""
        start = self._sentence_end if self._sentence_end <= len(text) else 0
        if len(text) - start > _MAX_SCAN_LENGTH:
            start = len(text) - _MAX_SCAN_LENGTH
            paragraph_start = text.find("\n\n", start, len(text) - _MAX_SENTENCE_LENGTH)
            start = max(start, paragraph_start)
        self._scanned_length = len(text)
        sentence_start = start
        for end in _find_sentence_ends(text[start:]):
            sentence = " ".join(text[sentence_start : start + end].split())
            sentence_start = self._sentence_end = start + end
            if any(map(str.isalnum, sentence)) and not sentence.startswith("```"):
                is_short = len(self._sentence) + len(sentence) < _MAX_SENTENCE_LENGTH
                if is_short and _FORMULA_JOINT.search(f"{self._sentence}\n{sentence}"):
                    sentence = f"{self._sentence} {sentence}"
                seconds = max(MIN_HOLD_SECONDS, len(sentence) / _CHARACTERS_PER_SECOND)
                self._sentence = sentence
                self._hold_until = monotonic() + min(seconds, MAX_HOLD_SECONDS)


def _find_sentence_ends(text: str) -> list[int]:
    """The offset after each complete sentence. None is inside a formula or code span."""
    protected = [range(item.start, item.end) for item in scan_paragraph(text)]
    ends = [
        match.end()
        for match in _SENTENCE_END.finditer(text)
        if not any(match.start() in offsets for offsets in protected)
    ]
    is_run_on = not ends and len(text) > _MAX_SENTENCE_LENGTH
    if is_run_on and not any(len(text) - 1 in offsets for offsets in protected):
        return [len(text)]
    return ends
