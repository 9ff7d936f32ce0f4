"""Ranks the passages of a chat's earlier turns for a new message."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlxchat.core.chat import Attachment, Message, Text, ToolResult
from mlxchat.retrieval.index import PassageIndex, extract_terms
from mlxchat.retrieval.passages import Passage, split_attachment, split_text

_MAX_CANDIDATES = 50
_MIN_RELATIVE_SCORE = 0.3  # of the best match; each passage sent delays the first token
_USER_WEIGHT = 1.5  # users state facts briefly, and replies repeat them
_RECENCY_WEIGHT = 0.2
_NEIGHBOR_WEIGHT = 0.3
_MIN_CORRECTION_SCORE = 0.5
_MAX_CORRECTION_DEPTH = 3
_MAX_SHORT_BYTES = 120
_PREFIX_LENGTH = 6
_CORRECTION_CUE = re.compile(
    r"\b(?:actually|sorry|oops|wait|correct(?:ion|ed)|meant|mistake|typo|wrong|instead|rather"
    r"|no|not|now|anymore|changed?|renamed?|moved|switch(?:ed)?|update[ds]?|scratch|forget)\b"
    r"|不对|不是|错|其实|更正|纠正|改|换|现在|抱歉|应该是",
    re.IGNORECASE,
)


class ChatSearch:
    """Every method blocks, and any thread may call it. The index grows with the branch."""

    def __init__(self, max_passage_bytes: int) -> None:
        self.max_passage_bytes = max_passage_bytes
        self._lock = threading.Lock()
        self._reset_index()

    def rank_passages(
        self, turns: Sequence[Sequence[Message]], text: str, limit: int
    ) -> list[tuple[int, Passage]]:
        """About `limit` passages with their positions in the chat, best first.

        What may correct a passage precedes it, so no prefix of the list has only the stale one.
        """
        with self._lock:
            self._update_index(turns)
            scores = self._score_passages(text)
            min_score = _MIN_RELATIVE_SCORE * max(scores.values(), default=0)
            ranking: list[int] = []
            for index in sorted(scores, key=scores.__getitem__, reverse=True):
                if scores[index] < min_score or len(ranking) >= limit:
                    break
                if index not in ranking:
                    ranking += sorted({index, *self._find_corrections(index)}, reverse=True)
            return [(index, self._index.passages[index]) for index in dict.fromkeys(ranking)]

    def _score_passages(self, text: str) -> dict[int, float]:
        """A passage shares its score with its turn, since an answer seldom repeats the subject."""
        totals: dict[int, float] = defaultdict(float)
        turn_numbers = self._turn_numbers
        terms = extract_terms(text)
        # A fact has few words, and stems alone keep "allergies" from "allergic".
        terms += [f"{t[:_PREFIX_LENGTH]}*" for t in terms if t.isalpha() and t[_PREFIX_LENGTH:]]
        matches = self._index.score_passages(terms, _MAX_CANDIDATES)
        for index, score in matches.items():
            score *= 1 + _RECENCY_WEIGHT * index / len(turn_numbers)
            totals[index] += score * (_USER_WEIGHT if index in self._user_passages else 1)
            for other in range(max(0, index - 2), min(index + 3, len(turn_numbers))):
                if other != index and turn_numbers[other] == turn_numbers[index]:
                    totals[other] += score * _NEIGHBOR_WEIGHT / abs(other - index)
        return totals

    def _find_corrections(self, index: int, depth: int = _MAX_CORRECTION_DEPTH) -> Iterator[int]:
        """A correction often shares no word with the question: "Sorry, not Biscuit: Waffles"."""
        terms = extract_terms(_CORRECTION_CUE.sub(" ", self._index.passages[index].text))
        terms = [term for term in terms if len(term) > 1]  # single characters match everywhere
        scores = self._index.score_passages(terms, _MAX_CANDIDATES, first_index=index + 1)
        # Only a user's passage among the closest matches is about the same thing.
        min_score = _MIN_CORRECTION_SCORE * max(scores.values(), default=0)
        related = [
            other
            for other, score in scores.items()
            if score >= min_score and other in self._user_passages
        ]
        following = self._first_user_passages.get(self._turn_numbers[index] + 1)
        if following and (
            self._has_cue(following)
            or (index in self._user_passages and self._is_short(following))  # "My bad, Waffles."
        ):
            yield following
        cued = list(filter(self._has_cue, related))
        for correction in cued[:2] or related[: index in self._user_passages]:
            yield correction
            if depth > 1:
                yield from self._find_corrections(correction, depth - 1)

    def _is_short(self, index: int) -> bool:
        return len(self._index.passages[index].text.encode(errors="replace")) <= _MAX_SHORT_BYTES

    def _has_cue(self, index: int) -> bool:
        return bool(_CORRECTION_CUE.search(self._index.passages[index].text))

    def _reset_index(self) -> None:
        self._index = PassageIndex()
        self._turn_keys: list[tuple[str, int]] = []  # of each indexed turn
        self._turn_numbers: list[int] = []  # of each passage
        self._user_passages: set[int] = set()
        self._first_user_passages: dict[int, int] = {}  # the passage index, by turn number

    def _update_index(self, turns: Sequence[Sequence[Message]]) -> None:
        # A continued reply keeps its id.
        turn_keys = [(turn[-1].id, len(turn[-1].text)) for turn in turns]
        if turn_keys[: len(self._turn_keys)] != self._turn_keys:
            self._reset_index()
        passages: list[Passage] = []
        indexed_count = len(self._turn_keys)
        for turn_number, turn in enumerate(turns[indexed_count:], indexed_count + 1):
            for message in turn:
                for passage in self._split_message(message, turn_number):
                    if message.role == "user" and not passage.unit:
                        self._user_passages.add(index := len(self._turn_numbers))
                        self._first_user_passages.setdefault(turn_number, index)
                    passages.append(passage)
                    self._turn_numbers.append(turn_number)
        self._index.add_passages(passages)
        self._turn_keys = turn_keys

    def _split_message(self, message: Message, turn_number: int) -> Iterator[Passage]:
        sizes = self.max_passage_bytes // 4, self.max_passage_bytes
        for part in message.parts:
            if isinstance(part, Attachment) and not part.long_input:
                yield from split_attachment(part, *sizes)
            elif isinstance(part, Text | ToolResult):
                source = f"turn {turn_number}, {message.role if isinstance(part, Text) else 'tool'}"
                yield from (Passage(source, piece) for _, piece in split_text(part.text, *sizes))
