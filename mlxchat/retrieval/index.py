"""Ranks passages by BM25, in memory only. Words are indexed by SQLite's FTS5."""

import re
import sqlite3
import string
import unicodedata
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from mlxchat.retrieval.passages import Passage

if TYPE_CHECKING:
    from mlxchat.retrieval.character_index import CharacterIndex

_MAX_QUERY_TERMS = 128  # a query's time is proportional to its terms
_MAX_QUERY_CHARACTERS = 4000
_HEADING_WEIGHT = 0.5

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}][{_UNSPACED}]*)")
# Combining marks are not \w, and belong to their word in Indic scripts.
_WORD = re.compile(r"[\w\u0300-\u036f\u0900-\u0963\u0980-\u0dff]+")
# Each pattern starts with a character class, which `re` scans for much faster than for a word.
_CAMEL_CASE_TAIL = re.compile(r"[A-Z](?:(?<=[a-z\d].)|(?<=[A-Z]{3})(?=[a-z]{2}))[A-Za-z]*")
_UNNORMALIZED_CHARACTER = re.compile(
    r"[\ud800-\udfff\ufb00-\ufb06\uff10-\uff19\uff21-\uff5a\uff66-\uff9f]"
)
_CAMEL_CASE_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Frequent in questions and often rare in what is searched, so BM25 alone would overrate them.
_STOP_WORDS = frozenset(
    """a about again am an and any are as at be been but by can could did do does for from had has
    have how i if in is it its many me much my of on or our please remind s should so t tell than
    that the their them then there these they this to us was we were what when where which who whom
    whose why will with would you your""".split()  # noqa: SIM905
)
_CHINESE_STOP_WORDS = re.compile("为什么|什么|怎么样?|如何|多少|哪[里个些一种]?|请问|[谁吗呢]")
_CHINESE_PARTICLES = frozenset("的了是在我你有和")


class PassageIndex:
    """Every method blocks. Any thread may call it, but only one at a time."""

    def __init__(self) -> None:
        self.passages: list[Passage] = []
        self._texts: list[str] = []  # normalized, each with its heading
        self._character_index: CharacterIndex | None = None
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.executescript(
            """PRAGMA temp_store = MEMORY;
            CREATE VIRTUAL TABLE passages USING fts5 (
                text, heading, content = '',
                tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
            );
            INSERT INTO passages (passages, rank) VALUES ('hashsize', 16777216)"""
        )

    def add_passages(self, passages: Sequence[Passage]) -> None:
        rows = []
        for index, passage in enumerate(passages, len(self.passages)):
            text = _normalize_text(passage.text)
            heading = _normalize_text(f"{passage.source} {passage.heading}" * bool(passage.unit))
            self._texts.append(f"{heading}\n{text}")
            rows.append((index, _prepare_words(text), _prepare_words(heading)))
        with self._connection:
            sql = "INSERT INTO passages (rowid, text, heading) VALUES (?, ?, ?)"
            self._connection.executemany(sql, rows)
        self.passages += passages
        if passages:
            self._character_index = None

    def score_passages(self, terms: Iterable[str], limit: int) -> dict[int, float]:
        """The best `limit` scores by passage index, best first. Among equals, the later wins.

        A term is from `extract_terms`, or is a word's prefix followed by "*".
        """
        substrings: list[str] = []
        words: list[str] = []
        for term in terms:
            (substrings if is_unspaced(term) else words).append(term)
        if not substrings or not self.passages:
            return self._score_words(words, limit)
        from mlxchat.retrieval.character_index import CharacterIndex  # imports NumPy

        self._character_index = self._character_index or CharacterIndex(self._texts)
        word_scores = self._score_words(words, len(self.passages))
        return self._character_index.score_texts(substrings, word_scores, limit)

    def _score_words(self, words: Sequence[str], limit: int) -> dict[int, float]:
        if not words:
            return {}
        query = " OR ".join(f'"{word}"' for word in words).replace('*"', '"*')
        sql = """SELECT rowid, -bm25(passages, 1, ?) AS score FROM passages
            WHERE passages MATCH ? ORDER BY score DESC, rowid DESC LIMIT ?"""
        return dict(self._connection.execute(sql, (_HEADING_WEIGHT, query, limit)))


def is_unspaced(term: str) -> bool:
    """Whether `term` is in a script that is searched by characters and their pairs."""
    return bool(_UNSPACED_RUN.match(term))


def extract_terms(text: str) -> list[str]:
    """Words, identifiers and their parts, and characters and their pairs in unspaced scripts."""
    if len(text) > _MAX_QUERY_CHARACTERS:  # the question precedes or follows what was pasted
        text = f"{text[-_MAX_QUERY_CHARACTERS // 8 :]} {text[:_MAX_QUERY_CHARACTERS]}"
    text = _CHINESE_STOP_WORDS.sub(" ", _normalize_text(text))
    terms = []
    for segment in _UNSPACED_RUN.sub(r" \g<0> ", text).split():
        if is_unspaced(segment):
            for index, character in enumerate(segment):
                terms += [segment[index - 1 : index + 1]] if index else []
                terms += [] if character in _CHINESE_PARTICLES else [character]
            continue
        for word in _WORD.findall(segment):
            parts = _split_camel_case(word.replace("_", " ")).split() or word.split("_")
            # FTS5 splits a term at underscores too, and then matches it as a phrase.
            terms += [word, "_".join(parts), *parts]
    unique_terms = dict.fromkeys(term.lower().strip("_") for term in terms)
    return [term for term in unique_terms if term and term not in _STOP_WORDS][:_MAX_QUERY_TERMS]


def _prepare_words(text: str) -> str:
    """What FTS5 indexes: no unspaced script, and the parts of identifiers as well."""
    text = text if text.isascii() else _UNSPACED_RUN.sub(" ", text)
    return f"{text} {_split_camel_case(text)}"


def _normalize_text(text: str) -> str:
    """Ligatures and full-width letters become plain ones, and SQLite takes no lone surrogate."""
    if text.isascii():
        return text
    return _UNNORMALIZED_CHARACTER.sub(_normalize_character, text)


def _normalize_character(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0]).encode(errors="replace").decode()


def _split_camel_case(text: str) -> str:
    """The parts of those words of `text` that are in camel case."""
    words = []
    for tail in _CAMEL_CASE_TAIL.finditer(text):
        before = text[max(0, tail.start() - 30) : tail.start()]
        words += [before[len(before.rstrip(string.ascii_letters)) :], tail[0]]
    return " ".join(_CAMEL_CASE_PART.findall(" ".join(words)))
