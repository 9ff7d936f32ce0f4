"""Ranks the passages of a chat's earlier turns for a new message."""

import re
import threading
from collections.abc import Iterator, Sequence

from mlxchat.core.chat import Attachment, Message, Text, ToolResult
from mlxchat.retrieval.index import PassageIndex, extract_terms
from mlxchat.retrieval.passages import Passage, split_attachment, split_text

_MAX_CANDIDATES = 50
_MAX_MATCHES = 8
_MIN_RELATIVE_SCORE = 0.3  # of the best match; each passage sent delays the first token
_USER_WEIGHT = 1.5  # users state facts briefly, and replies repeat them
_RECENCY_WEIGHT = 0.2
_MAX_CORRECTION_DEPTH = 3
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
        self, turns: Sequence[Sequence[Message]], text: str
    ) -> list[tuple[int, Passage]]:
        """Passages with their positions in the chat, best first.

        What may correct a passage precedes it, so no prefix of the list has only the stale one.
        """
        with self._lock:
            self._update_index(turns)
            passages = self._index.passages
            scores = self._index.score_passages(extract_terms(text), _MAX_CANDIDATES)
            for index in scores:
                scores[index] *= 1 + _RECENCY_WEIGHT * index / len(passages)
                scores[index] *= _USER_WEIGHT if index in self._user_passage_turns else 1
            min_score = _MIN_RELATIVE_SCORE * max(scores.values(), default=0)
            ranking: list[int] = []
            for index in sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_MATCHES]:
                if scores[index] >= min_score and index not in ranking:
                    ranking += sorted({index, *self._find_corrections(index)}, reverse=True)
            return [(index, passages[index]) for index in dict.fromkeys(ranking)]

    def _find_corrections(self, index: int) -> Iterator[int]:
        """A correction often shares no word with the question: "Sorry, not Biscuit: Waffles"."""
        for _ in range(_MAX_CORRECTION_DEPTH):
            terms = extract_terms(self._index.passages[index].text)
            terms = [term for term in terms if not _CORRECTION_CUE.fullmatch(term.replace(" ", ""))]
            scores = self._index.score_passages(terms, _MAX_CANDIDATES, first_index=index + 1)
            # Only a user's passage among the closest matches is about the same thing.
            min_score = max(scores.values(), default=0) / 2
            related = [
                other
                for other, score in scores.items()
                if score >= min_score and other in self._user_passage_turns
            ]
            if (following := self._find_next_user_passage(index)) and self._has_cue(following):
                yield following
            if correction := next(filter(self._has_cue, related), None):
                yield (index := correction)
            else:
                yield from related[:1]
                return

    def _find_next_user_passage(self, index: int) -> int | None:
        turn_number = self._user_passage_turns.get(index)
        return None if turn_number is None else self._first_user_passages.get(turn_number + 1)

    def _has_cue(self, index: int) -> bool:
        return bool(_CORRECTION_CUE.search(self._index.passages[index].text))

    def _reset_index(self) -> None:
        self._index = PassageIndex()
        self._last_message_ids: list[str] = []  # of each indexed turn
        self._user_passage_turns: dict[int, int] = {}  # the turn number, by passage index
        self._first_user_passages: dict[int, int] = {}  # the passage index, by turn number

    def _update_index(self, turns: Sequence[Sequence[Message]]) -> None:
        message_ids = [turn[-1].id for turn in turns]
        if message_ids[: len(self._last_message_ids)] != self._last_message_ids:
            self._reset_index()
        passages: list[Passage] = []
        indexed_count = len(self._last_message_ids)
        for turn_number, turn in enumerate(turns[indexed_count:], indexed_count + 1):
            for message in turn:
                for passage in self._split_message(message, turn_number):
                    if message.role == "user" and not passage.unit:
                        index = len(self._index.passages) + len(passages)
                        self._user_passage_turns[index] = turn_number
                        self._first_user_passages.setdefault(turn_number, index)
                    passages.append(passage)
        self._index.add_passages(passages)
        self._last_message_ids = message_ids

    def _split_message(self, message: Message, turn_number: int) -> Iterator[Passage]:
        sizes = self.max_passage_bytes // 4, self.max_passage_bytes
        for part in message.parts:
            if isinstance(part, Attachment) and not part.long_input:
                yield from split_attachment(part, *sizes)
            elif isinstance(part, Text | ToolResult):
                source = f"turn {turn_number}, {message.role if isinstance(part, Text) else 'tool'}"
                yield from (Passage(source, piece) for _, piece in split_text(part.text, *sizes))
