"""The markers that stand for content with no text, and their summary for the user."""

import re

IMAGE_MARKER = "[image left out]"
HIDDEN_SHEET_MARKER = "[A hidden sheet is left out.]"
SCANNED_PAGE_MARKER = "[Page {} is an image with no text.]"

_PATTERNS_BY_NOUN = {
    "image": rf"{re.escape(IMAGE_MARKER)}|\[image: ",
    "hidden sheet": re.escape(HIDDEN_SHEET_MARKER),
    "scanned page": r"\d+".join(map(re.escape, SCANNED_PAGE_MARKER.split("{}"))),
}


def describe_omissions(text: str, is_workbook: bool) -> str | None:
    """For example, "without number formats, 2 hidden sheets"."""
    omissions = ["number formats"] * is_workbook
    for noun, pattern in _PATTERNS_BY_NOUN.items():
        if count := len(re.findall(pattern, text)):
            omissions.append(f"{count:,} {noun}{'s' * (count != 1)}")
    return f"without {', '.join(omissions)}" if omissions else None
