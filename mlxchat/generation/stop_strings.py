"""Ends a streamed answer at the first stop string."""

import re
from collections.abc import Sequence


class StopStringMatcher:
    """Passes on the text before the stop string, wherever the chunk boundaries are.

    If stop strings overlap, the one that ends first wins. An empty one matches any text.
    """

    def __init__(self, stop_strings: Sequence[str]) -> None:
        self.matched_string: str | None = None
        self._stop_strings = stop_strings
        self._max_length = max(map(len, self._stop_strings), default=0)
        first_characters = "".join(re.escape(text[:1]) for text in self._stop_strings)
        self._first_character = re.compile(f"[{first_characters}]" if first_characters else "(?!)")
        self._buffer = ""

    @property
    def is_matched(self) -> bool:
        return self.matched_string is not None

    def feed(self, chunk: str) -> str:
        """The text that is now certain to precede any stop string."""
        if self.is_matched or not chunk:
            return ""
        text = self._buffer + chunk
        spans = [(i + len(stop), i) for stop in self._stop_strings if (i := text.find(stop)) >= 0]
        if spans:
            end, start = min(spans)
            self.matched_string, self._buffer = text[start:end], ""
            return text[:start]
        index = self._find_partial_match(text)
        self._buffer = text[index:]
        return text[:index]

    def finish(self) -> str:
        """The text that was buffered as the possible start of a stop string."""
        text, self._buffer = self._buffer, ""
        return text

    def _find_partial_match(self, text: str) -> int:
        for match in self._first_character.finditer(text, max(0, len(text) - self._max_length)):
            suffix = text[match.start() :]
            if any(stop.startswith(suffix) for stop in self._stop_strings):
                return match.start()
        return len(text)
