"""Replaces long text with a short placeholder, so that a text input stays readable and fast."""

import re

# A paste above either limit is folded.
MAX_PASTE_LINES, MAX_PASTE_CHARACTERS = 20, 2_000
# TextArea wraps and styles a whole line at each key, so longer text is never unfolded.
MAX_LINE_CHARACTERS, MAX_TEXT_CHARACTERS = 5_000, 200_000

_PLACEHOLDER = re.compile(r"\[Pasted text #\d+: [\d,]+ (?:lines|characters)\]")


def is_editable(text: str) -> bool:
    """Whether a text input can hold `text` unfolded without delaying keys."""
    return len(text) <= MAX_LINE_CHARACTERS or (
        len(text) <= MAX_TEXT_CHARACTERS and max(map(len, text.split("\n"))) <= MAX_LINE_CHARACTERS
    )


class FoldTable:
    """Maps each placeholder to the text that it stands for."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def fold_paste(self, text: str) -> str:
        """The text to insert for a paste."""
        is_short = len(text) <= MAX_PASTE_CHARACTERS and text.count("\n") < MAX_PASTE_LINES
        return text if is_short else self._create_placeholder(text)

    def fold_text(self, text: str) -> str:
        """The text to display for a restored value. Earlier pastes in it are folded again."""
        folded = text
        for placeholder, pasted_text in reversed(self._texts.items()):
            folded = folded.replace(pasted_text, placeholder)
        if is_editable(folded) and self.expand_text(folded) == text:
            return folded
        return self._create_placeholder(text)

    def expand_text(self, text: str) -> str:
        if not self._texts:
            return text
        return _PLACEHOLDER.sub(lambda match: self._texts.get(match[0], match[0]), text)

    def find_placeholders(self, line: str) -> list[tuple[int, int]]:
        """The start and end column of each placeholder in `line`."""
        return [match.span() for match in _PLACEHOLDER.finditer(line) if match[0] in self._texts]

    def _create_placeholder(self, text: str) -> str:
        line_count = text.removesuffix("\n").count("\n") + 1
        size = f"{line_count:,} lines" if line_count > 1 else f"{len(text):,} characters"
        placeholder = f"[Pasted text #{len(self._texts) + 1}: {size}]"
        self._texts[placeholder] = text
        return placeholder
