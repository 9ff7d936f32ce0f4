"""What a document holds and its text does not, for the note beside the file's name."""

from collections import Counter


class Omissions:
    def __init__(self) -> None:
        self._features: dict[str, None] = {}
        self._counts: Counter[str] = Counter()

    def add(self, noun: str, count: int = 1) -> None:
        self._counts[noun] += count

    def add_feature(self, description: str) -> None:
        """For a loss that has no count, such as "number formats"."""
        self._features[description] = None

    def add_image(self, description: str = "") -> str:
        """Count an image, and return the text that stands for it."""
        self.add("image")
        description = " ".join(description.split())
        return f"[image: {description}]" if description else "[image left out]"

    def format_note(self) -> str:
        """For example, "without number formats, 2 hidden sheets"."""
        counts = [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in (+self._counts).items()]
        items = [*self._features, *counts]
        return f"without {', '.join(items)}" if items else ""
