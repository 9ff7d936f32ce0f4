"""Ranks the passages of long attachments for a question."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence

from mlxchat.core.chat import Attachment
from mlxchat.retrieval.index import PassageIndex, extract_terms
from mlxchat.retrieval.passages import Passage, split_attachment

_MAX_CANDIDATES = 100
# A follow-up such as "And when?" takes its subject from the question before it.
_PREVIOUS_QUESTION_WEIGHT = 0.3
# An answer often lies just beside the passage that names its subject.
_NEIGHBOR_WEIGHT = 0.25


class FileSearch:
    """Every method blocks, and any thread may call it. The first search builds the index."""

    def __init__(self, attachments: Sequence[Attachment], max_passage_bytes: int) -> None:
        self.attachments, self.max_passage_bytes = attachments, max_passage_bytes
        self._index = PassageIndex()
        self._lock = threading.Lock()
        self._last_result: tuple[str, dict[int, float]] = "", {}

    @property
    def passages(self) -> list[Passage]:
        return self._index.passages

    def rank_passages(self, question: str, previous_question: str = "") -> list[int]:
        """Indices into `passages`, best first. Empty if no passage matches."""
        with self._lock:
            if not self.passages:
                self._build_index()
            previous_scores = self._score_passages(previous_question)
            scores = self._score_passages(question)
        totals = defaultdict(float, scores)
        if previous_scores:
            # Scaled to the question's own best score, so that a new subject always comes first.
            scale = max(scores.values(), default=1) / max(previous_scores.values())
            for index, score in previous_scores.items():
                totals[index] += _PREVIOUS_QUESTION_WEIGHT * scale * score
        for index, score in list(totals.items()):
            for neighbor in (index - 1, index + 1):
                is_in_range = 0 <= neighbor < len(self.passages)
                if is_in_range and self.passages[neighbor].source == self.passages[index].source:
                    totals[neighbor] += _NEIGHBOR_WEIGHT * score
        return sorted(totals, key=totals.__getitem__, reverse=True)[:_MAX_CANDIDATES]

    def rank_by_position(self) -> list[int]:
        """Indices of each file's first passage, then of each one's second. Later files lead."""
        groups = itertools.groupby(self.passages, lambda passage: passage.source)
        positions = [position for _, group in groups for position, _ in enumerate(group)]
        return sorted(range(len(positions)), key=lambda i: (positions[i], -i))[:_MAX_CANDIDATES]

    def _score_passages(self, question: str) -> dict[int, float]:
        """The last result is kept, since each question is the next one's previous question."""
        if question != self._last_result[0]:
            scores = self._index.score_passages(extract_terms(question), _MAX_CANDIDATES)
            self._last_result = question, scores
        return self._last_result[1]

    def _build_index(self) -> None:
        sizes = self.max_passage_bytes // 6, self.max_passage_bytes
        self._index.add_passages(
            [passage for file in self.attachments for passage in split_attachment(file, *sizes)]
        )
