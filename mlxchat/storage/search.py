"""Full-text search for chats that contain every word of a query, as a substring, in any script."""

import bisect
import unicodedata
from dataclasses import dataclass

from mlxchat.core.errors import UserError
from mlxchat.storage.connection import Connection
from mlxchat.utils.sanitize import replace_surrogates

MAX_WORD_LENGTH = 64  # a longer word is matched as overlapping substrings of this length
MAX_WORD_COUNT = 250
_MAX_SNIPPET_QUERIES = 32  # SQLite limits the number of arguments of `coalesce`
# The characters of a snippet before and after the start of the match.
_SNIPPET_PREFIX_LENGTH, _SNIPPET_SUFFIX_LENGTH = 24, 96


@dataclass(frozen=True)
class ChatSummary:
    id: str
    title: str
    updated: float
    snippet: str = ""  # the text around a match, unless only the title matched


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")


def normalize_for_search(text: str) -> str:
    """Case-folded, with a character for each UTF-8 byte, so a Chinese character is a trigram."""
    return _fold_case(replace_surrogates(text)).encode().decode("latin-1")


def search_chats(connection: Connection, query: str, limit: int | None) -> list[ChatSummary]:
    # The longest word is the most selective, so it is tested first.
    words = sorted(_split_query(query), key=lambda word: -len(normalize_for_search(word)))
    parameters: dict[str, str | int] = {"limit": -1 if limit is None else limit}
    conditions, snippet_queries = [], []
    for index, word in enumerate(map(normalize_for_search, words)):
        parameters[f"word{index}"] = word
        parameters[f"trigrams{index}"] = _build_trigram_query(word)
        # The index only selects candidates. The + makes SQLite scan by chat, newest first, so that
        # it can stop at the limit.
        is_candidate = f"+pieces.key IN (SELECT rowid FROM trigrams (:trigrams{index}))"
        matches = f"""FROM pieces WHERE chat = chats.key AND folded IS NOT NULL
            AND {is_candidate if len(word) >= 3 else 1} AND instr(folded, :word{index})"""
        conditions.append(f"(instr(folded_title, :word{index}) OR EXISTS (SELECT 1 {matches}))")
        snippet_queries.append(f"(SELECT text {matches})")
    del snippet_queries[_MAX_SNIPPET_QUERIES:]
    rows = connection.execute(
        f"""SELECT id, title, updated, coalesce({", ".join([*snippet_queries, "''", "''"])})
        FROM chats WHERE {" AND ".join(conditions) or 1}
        ORDER BY updated DESC, key DESC LIMIT :limit""",
        parameters,
    )
    return [
        ChatSummary(chat_id, title, updated, _extract_snippet(text, words))
        for chat_id, title, updated, text in rows
    ]


def _split_query(query: str) -> list[str]:
    stride = MAX_WORD_LENGTH // 2
    # Composed first, so that no substring ends between a letter and its accent.
    words = dict.fromkeys(
        word[start : start + MAX_WORD_LENGTH]
        for word in unicodedata.normalize("NFC", query).replace("\0", " ").split()
        for start in range(0, max(1, len(word) - stride), stride)
    )
    if len(words) > MAX_WORD_COUNT:
        raise UserError(f"The search is over the limit of {MAX_WORD_COUNT} words. Shorten it.")
    return list(words)


def _build_trigram_query(word: str) -> str:
    trigrams = dict.fromkeys(word[i : i + 3].replace('"', '""') for i in range(len(word) - 2))
    return " AND ".join(f'"{trigram}"' for trigram in trigrams)


def _extract_snippet(text: str, words: list[str]) -> str:
    if not text:
        return ""
    folded = _fold_case(text)
    offset = next((index for word in words if (index := folded.find(_fold_case(word))) >= 0), 0)
    if len(folded) != len(text):
        offset = bisect.bisect_left(
            range(len(text)), offset, key=lambda length: len(_fold_case(text[:length]))
        )
    start, end = max(0, offset - _SNIPPET_PREFIX_LENGTH), offset + _SNIPPET_SUFFIX_LENGTH
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
