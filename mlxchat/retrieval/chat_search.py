"""Ranks the passages of a chat's earlier turns for a new message."""

import dataclasses
import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlxchat.core.chat import Attachment, Message, Text, ToolResult
from mlxchat.retrieval.index import PassageIndex, extract_terms, is_unspaced
from mlxchat.retrieval.passages import Passage, split_attachment, split_text

_MAX_CANDIDATES = 50
_MIN_RELATIVE_SCORE = 0.3  # of the best match; each passage sent delays the first token
_USER_WEIGHT = 1.5  # users state facts briefly, and replies repeat them
_FIRST_PERSON_WEIGHT = 2  # a question about the user is answered by a statement about the user
_RECENCY_WEIGHT = 0.2
_NEIGHBOR_WEIGHT = 0.3
_CORRECTION_WEIGHT = 0.7
_PAIR_WEIGHT = 3
_MAX_RELATED_ENTRIES = 4
_MAX_CORRECTION_DEPTH = 3
_MAX_SHORT_BYTES = 120
_PREFIX_LENGTH = 5
_CORRECTION_CUE = re.compile(
    r"\b(?:actually|sorry|oops|wait|correct(?:ion|ed)|meant|mistake|typo|wrong|instead|rather"
    r"|no|not|now|anymore|changed?|renamed?|moved|switch(?:ed)?|update[ds]?|scratch|forget)\b"
    r"|不对|不是|错|其实|更正|纠正|改|换|现在|抱歉|应该是",
    re.IGNORECASE,
)
_FIRST_PERSON = re.compile(r"\b(?:i|me|my|we|our)\b|我", re.IGNORECASE)
# Not after an abbreviation such as "Mr.".
_SENTENCE_BREAK = re.compile(r"(?<=[.?!])(?<!\b[A-Z].\.)\s+|(?<=[。？！])")


class _Entry(NamedTuple):
    """What is indexed: a passage, or one sentence of a user's long passage."""

    text: str
    passage_index: int
    turn_number: int
    is_from_user: bool

    @property
    def is_statement(self) -> bool:
        return self.is_from_user and not self.text.endswith(("?", "？"))

    @property
    def has_cue(self) -> bool:
        return bool(_CORRECTION_CUE.search(self.text))


class ChatSearch:
    """Every method blocks, and any thread may call it. The index grows with the branch."""

    def __init__(self, max_passage_bytes: int) -> None:
        self.max_passage_bytes = max_passage_bytes
        self._lock = threading.Lock()
        self._reset_index()

    def rank_passages(
        self, turns: Sequence[Sequence[Message]], text: str, limit: int
    ) -> list[tuple[int, Passage]]:
        """Up to `limit` matches and their corrections, with their positions, best first.

        A likely correction has the score of what it corrects and precedes it, so a prefix of the
        list seldom has only the stale passage.
        """
        with self._lock:
            self._update_index(turns)
            scores = self._score_entries(text)
            min_score = _MIN_RELATIVE_SCORE * max(scores.values(), default=0)
            best = sorted(scores, key=scores.__getitem__, reverse=True)[:limit]
            totals: dict[int, float] = {}
            pending = [(index, scores[index], 0) for index in best]
            for index, score, depth in pending:
                if score >= min_score and score > totals.get(index, 0):
                    totals[index] = score
                    if depth < _MAX_CORRECTION_DEPTH:
                        corrections = self._find_later_corrections(index)
                        pending += [(n, score * weight, depth + 1) for n, weight in corrections]
                        if following := self._find_immediate_correction(index):
                            # Without a cue it is seldom a correction, so its own are not sought.
                            is_cued = self._entries[following].has_cue
                            pending += [
                                (following, score, depth + 1 if is_cued else _MAX_CORRECTION_DEPTH)
                            ]
            ranking = sorted(totals, key=lambda index: (totals[index], index), reverse=True)
            positions = dict.fromkeys(self._entries[index].passage_index for index in ranking)
            return [(position, self._passages[position]) for position in positions]

    def _score_entries(self, text: str) -> dict[int, float]:
        """An entry shares its score with its turn, since an answer seldom repeats the subject."""
        totals: dict[int, float] = defaultdict(float)
        entries, is_first_person = self._entries, _FIRST_PERSON.search(text)
        terms = extract_terms(text)
        # A fact has few words, and stems alone keep "allergies" from "allergic".
        terms += [f"{t[:_PREFIX_LENGTH]}*" for t in terms if t.isalpha() and t[_PREFIX_LENGTH:]]
        for index, score in self._index.score_passages(terms, _MAX_CANDIDATES).items():
            entry = entries[index]
            score *= 1 + _RECENCY_WEIGHT * index / len(entries)
            weight = _USER_WEIGHT if entry.is_from_user else 1
            if is_first_person and entry.is_statement and _FIRST_PERSON.search(entry.text):
                weight *= _FIRST_PERSON_WEIGHT
            totals[index] += score * weight
            for other in range(max(0, index - 2), min(index + 3, len(entries))):
                if other != index and entries[other].turn_number == entry.turn_number:
                    totals[other] += score * _NEIGHBOR_WEIGHT / abs(other - index)
        return totals

    def _find_immediate_correction(self, index: int) -> int | None:
        """The user's next entry, if it may correct this one without naming it: "Er, Waffles"."""
        entry = self._entries[index]
        if following := self._first_user_entries.get(entry.turn_number + 1):
            other = self._entries[following]
            if entry.is_statement + _is_short(other.text) + other.has_cue >= 2:
                return following
        return None

    def _find_later_corrections(self, index: int) -> Iterator[tuple[int, float]]:
        """The user's later entries that may correct this one, each with a confidence up to 1.

        A correction often shares no word with the question: "Sorry, not Biscuit: Waffles".
        """
        entries, entry = self._entries, self._entries[index]
        terms = extract_terms(_CORRECTION_CUE.sub(" ", entry.text))
        terms = [term for term in terms if len(term) > 1]  # single characters match everywhere
        scores = self._index.score_passages(terms, _MAX_CANDIDATES)
        later = [n for n in scores if entries[n].turn_number > entry.turn_number]
        related = [n for n in later if entries[n].is_from_user][:_MAX_RELATED_ENTRIES]
        # A correction repeats few terms even of a long entry, and fewer still of its character
        # pairs, most of which span two words.
        scale = math.sqrt(sum(_PAIR_WEIGHT if is_unspaced(term) else 1 for term in terms))
        for candidate in related:
            other = entries[candidate]
            similarity = scores[candidate] / max(scores.values())  # the entry's own score
            confidence = similarity * scale * _CORRECTION_WEIGHT * (1 + other.has_cue)
            confidence *= 1 + (entry.is_statement and other.is_statement)
            # Many similar statements must not all precede the match, and take its room.
            yield candidate, min(confidence, 1 if other.has_cue or candidate == related[0] else 0.9)

    def _reset_index(self) -> None:
        self._index = PassageIndex()  # of `_entries`
        self._entries: list[_Entry] = []
        self._passages: list[Passage] = []
        self._turn_keys: list[tuple[str, int]] = []  # of each indexed turn
        self._first_user_entries: dict[int, int] = {}  # the entry's index, by turn number

    def _update_index(self, turns: Sequence[Sequence[Message]]) -> None:
        # A continued reply keeps its id.
        turn_keys = [(turn[-1].id, len(turn[-1].text)) for turn in turns]
        if turn_keys[: len(self._turn_keys)] != self._turn_keys:
            self._reset_index()
        added: list[Passage] = []
        indexed_count = len(self._turn_keys)
        for turn_number, turn in enumerate(turns[indexed_count:], indexed_count + 1):
            for message in turn:
                for passage in self._split_message(message, turn_number):
                    is_from_user = message.role == "user" and not passage.unit
                    texts = [passage.text]
                    if is_from_user:
                        self._first_user_entries.setdefault(turn_number, len(self._entries))
                        if not _is_short(passage.text):
                            texts = _SENTENCE_BREAK.split(passage.text)
                    for text in filter(None, texts):
                        entry = _Entry(text, len(self._passages), turn_number, is_from_user)
                        self._entries.append(entry)
                        added.append(dataclasses.replace(passage, text=text))
                    self._passages.append(passage)
        self._index.add_passages(added)
        self._turn_keys = turn_keys

    def _split_message(self, message: Message, turn_number: int) -> Iterator[Passage]:
        sizes = self.max_passage_bytes // 4, self.max_passage_bytes
        for part in message.parts:
            if isinstance(part, Attachment) and not part.long_input:
                yield from split_attachment(part, *sizes)
            elif isinstance(part, Text | ToolResult):
                source = f"turn {turn_number}, {message.role if isinstance(part, Text) else 'tool'}"
                yield from (Passage(source, piece) for _, piece in split_text(part.text, *sizes))


def _is_short(text: str) -> bool:
    return len(text.encode(errors="replace")) <= _MAX_SHORT_BYTES
