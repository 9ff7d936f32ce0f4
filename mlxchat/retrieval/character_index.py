"""Ranks texts by BM25 over characters and their pairs, for scripts that have no spaces.

Sorting an array of the characters is several times faster than inserting each into FTS5.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

_K1, _B = 1.2, 0.75  # as in FTS5, whose scores are added to these


class CharacterIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        # A line may break between any two characters.
        encoded = [f"{''.join(text.split())}\n".encode("utf-16-le") for text in texts]
        codes = np.frombuffer(b"".join(encoded), "<u2")
        lengths = np.array([len(text) // 2 for text in encoded])
        self._length_norms = _K1 * (1 - _B + _B * lengths / lengths.mean())
        # The occurrences of a code are a range in each of the next two arrays.
        order = codes.argsort(kind="stable")
        self._text_indices = np.arange(len(texts), dtype=np.int32).repeat(lengths)[order]
        self._next_codes = np.roll(codes, -1)[order]
        self._range_ends = np.bincount(codes, minlength=2**16).cumsum()

    def score_texts(
        self, terms: Iterable[str], word_scores: dict[int, float], limit: int
    ) -> dict[int, float]:
        """The best `limit` sums with `word_scores`. A term is one or two UTF-16 code units."""
        text_count = len(self._length_norms)
        scores = np.zeros(text_count)
        scores[list(word_scores)] = list(word_scores.values())
        for term in terms:
            occurrences = slice(*self._range_ends[ord(term[0]) - 1 : ord(term[0]) + 1])
            indices = self._text_indices[occurrences]
            if term[1:]:
                indices = indices[self._next_codes[occurrences] == ord(term[1])]
            counts = np.bincount(indices, minlength=text_count)
            match_count = np.count_nonzero(counts)
            idf = max(math.log((text_count - match_count + 0.5) / (match_count + 0.5)), 1e-6)
            scores += idf * (_K1 + 1) * counts / (counts + self._length_norms)
        best = scores.argsort(kind="stable")[::-1][:limit].tolist()
        return {index: float(scores[index]) for index in best if scores[index]}
