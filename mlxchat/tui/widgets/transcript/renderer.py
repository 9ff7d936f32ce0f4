"""Converts screen lines to Textual strips."""

from functools import lru_cache

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.strip import Strip

from mlxchat.tui.widgets.transcript.screen_line import LinePosition, ScreenLine
from mlxchat.tui.widgets.transcript.selection import COLUMN_OFFSETS, SelectionRange, split_spans
from mlxchat.tui.widgets.transcript.styles import StyleMap

_STRIP_CACHE_SIZE = 300  # a few screens


class LineRenderer:
    def __init__(self, theme: dict[str, str], background: Color) -> None:
        self.background = background
        self._styles = StyleMap(theme, background)
        self.base_style = self._styles[""]
        # A strip caches its escape sequences, so a line that only scrolled is nearly free.
        self._get_cached_strip = lru_cache(_STRIP_CACHE_SIZE)(self._create_strip)

    def render_line(
        self, line: ScreenLine, position: LinePosition, selection: SelectionRange | None
    ) -> Strip:
        if selection is None:
            return self._get_cached_strip(line)
        segments = []
        for cell in line:
            selected_range = selection.get_selected_range(position, cell.column, cell.click_target)
            for span, is_selected in split_spans(cell.fit_spans(), selected_range):
                suffix = " selected" if is_selected and span.copy_text != "" else ""
                segments.append(Segment(span.text, self._styles[span.style + suffix]))
        return Strip(segments)

    def _create_strip(self, line: ScreenLine) -> Strip:
        spans = (span for cell in line for span in cell.fit_spans())
        segments = [Segment(span.text, self._styles[span.style]) for span in spans]
        return Strip(segments, sum(cell.width for cell in line))


def render_offsets(line: ScreenLine, position: LinePosition) -> Strip:
    """The line, annotated with the offsets that Textual's selection reads under the pointer."""
    segments = []
    x, y = -COLUMN_OFFSETS["text"], position.pack()  # margins precede the column to their right
    for cell in line:
        text = "".join(span.text for span in cell.fit_spans())
        x = COLUMN_OFFSETS[cell.column] if cell.column else x
        segments.append(Segment(text, Style.from_meta({"offset": (x, y)})))
        x += len(text)
    return Strip(segments or [Segment(" ", Style.from_meta({"offset": (0, y)}))])
