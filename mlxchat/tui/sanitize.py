"""Converts text from users, files, tools and models to values that Textual displays literally."""

from rich.segment import Segment
from textual.content import Content
from textual.strip import Strip

from mlxchat.utils.sanitize import escape_control_characters, sanitize_line

# A text input keeps control characters in its value. Their width is 0, so they are not drawn.
_DELETE_CONTROL_CHARACTERS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)])


def create_plain_content(text: str, style: str = "") -> Content:
    """`text` is interpreted neither as markup nor as escape sequences."""
    escaped = escape_control_characters(text)
    return Content.styled(escaped, style) if style else Content(escaped)


def render_title(title: str) -> str:
    """A chat's title on one line, with its formulas rendered."""
    if "\\" in title or "$" in title:  # most launches then import no LaTeX module
        from mlxchat.markup.latex.unicode import render_unicode
        from mlxchat.markup.math_delimiters import find_formulas

        for formula in reversed(list(find_formulas(title))):
            if lines := render_unicode(formula.latex):
                rendered = "".join(run.text for run in lines[0])
                title = title[: formula.start] + rendered + title[formula.end :]
    return sanitize_line(title)


def sanitize_strip(strip: Strip) -> Strip:
    if strip.text.isprintable():
        return strip
    return Strip(
        [Segment(part.text.translate(_DELETE_CONTROL_CHARACTERS), part.style) for part in strip]
    )
