"""A search through the reasoning and text of the displayed branch."""

from functools import partial
from typing import NamedTuple

from mlxchat.core.chat import Message, Reasoning, Text
from mlxchat.tui.widgets.transcript.matching import SearchPattern, compile_pattern, find_matches

SearchablePart = Reasoning | Text
_UNWRAPPED_WIDTH = 10_000


class SearchStatus(NamedTuple):
    query: str
    match_number: int  # 1-based; 0 if there is no match
    match_count: int


class MatchLocation(NamedTuple):
    message: Message
    part: SearchablePart
    occurrence: int  # the index among the part's matches


class Highlight(NamedTuple):
    pattern: SearchPattern
    current: MatchLocation | None

    def is_current(self, part: SearchablePart) -> bool:
        return self.current is not None and self.current.part is part


def get_searchable_parts(message: Message) -> list[SearchablePart]:
    return [part for part in message.parts if isinstance(part, Reasoning | Text)]


class ChatSearch:
    def __init__(self, query: str) -> None:
        self.status = SearchStatus(query, 0, 0)
        self._pattern = compile_pattern(query)
        self._current: MatchLocation | None = None
        self._counts_by_text: dict[tuple[str, bool], int] = {}

    @property
    def highlight(self) -> Highlight:
        return Highlight(self._pattern, self._current)

    def count_matches(self, message: Message, part: SearchablePart) -> int:
        """Lays out the part unless its count is cached. It may be called from a worker thread."""
        key = part.text, isinstance(part, Text) and message.role == "assistant"
        if key not in self._counts_by_text:
            self._counts_by_text[key] = self._count_in_text(*key)
        return self._counts_by_text[key]

    def move_to_next(self, messages: list[Message], step: int) -> None:
        """Advance by `step` matches, wrapping around. New text is included."""
        counted_parts = [
            (message, part, self.count_matches(message, part))
            for message in messages
            for part in get_searchable_parts(message)
        ]
        index, total = -1 if step > 0 else 0, 0
        for _, part, count in counted_parts:
            if self._current and part is self._current.part:
                index = total + self._current.occurrence
            total += count
        self._current, index = None, (index + step) % max(1, total)
        self.status = SearchStatus(self.status.query, min(index + 1, total), total)
        for message, part, count in counted_parts:
            if index < count:
                self._current = MatchLocation(message, part, index)
                return
            index -= count

    def _count_in_text(self, text: str, is_markdown: bool) -> int:
        from mlxchat.tui.widgets.transcript.markdown_layout import MarkdownRowBuilder
        from mlxchat.tui.widgets.transcript.plain_layout import PlainRowBuilder
        from mlxchat.tui.widgets.transcript.text_layout import IncrementalLayout

        lowercase_text = text.lower()
        if not all(word in lowercase_text for word in self._pattern.required_words):
            return 0
        builder_type = MarkdownRowBuilder if is_markdown else PlainRowBuilder
        rows = IncrementalLayout(partial(builder_type, _UNWRAPPED_WIDTH)).update_text(text)
        return len(find_matches(rows, self._pattern))


def locate_words(message: Message, words: list[str]) -> Highlight | None:
    """The first match of the whole phrase or else of its longest word, preferring the answer."""
    parts = sorted(get_searchable_parts(message), key=lambda part: isinstance(part, Reasoning))
    for query in [" ".join(words), *sorted(words, key=len, reverse=True)]:
        search = ChatSearch(query)
        for part in parts:
            if search.count_matches(message, part):
                return Highlight(search.highlight.pattern, MatchLocation(message, part, 0))
    return None
