"""The messages of a chat in a vertical list. Each is laid out only when it becomes visible."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import accumulate
from pathlib import PurePosixPath

from mlxchat.core.chat import Chat, Message, Notice
from mlxchat.tui.widgets.transcript.message_layout import LayoutContext, MessageLayout
from mlxchat.tui.widgets.transcript.screen_line import LinePosition, PositionedLine
from mlxchat.tui.widgets.transcript.search import Highlight

MAX_CACHED_LAYOUTS = 80  # more than fit on any screen
_SUMMARY_CAPTION = "Summary of the chat up to here. /summary corrects it."


class VirtualMessageList:
    def __init__(self, on_rows_ready: Callable[[], None]) -> None:
        """`on_rows_ready` is called when a thread has laid out a large message."""
        self._on_rows_ready = on_rows_ready
        self.layouts: list[MessageLayout] = []
        self.line_offsets = [0]  # the first line of each message, then the total height
        self.viewport_width = self.viewport_height = 0
        self.highlight: Highlight | None = None
        self._cached_layouts: dict[MessageLayout, None] = {}  # least recently used first

    @property
    def height(self) -> int:
        return self.line_offsets[-1] + 1 if self.layouts else 0

    def set_chat(self, chat: Chat, streaming_message: Message | None, expand_newest: bool) -> None:
        siblings_by_parent = defaultdict(list)
        for message in chat.messages.values():
            siblings_by_parent[message.parent].append(message)
        model_labels = _create_model_labels(chat)
        existing_layouts = {layout.message: layout for layout in self.layouts}
        self.layouts = []
        path = chat.get_active_path()
        summarized_message = chat.find_summarized_message(path)
        for message in path:
            is_expanded = expand_newest and message.id == chat.head
            layout = existing_layouts.get(message) or MessageLayout(message, is_expanded)
            siblings = siblings_by_parent[message.parent]
            layout.version = siblings.index(message) + 1, len(siblings)
            layout.model_label = model_labels.get(message.model, "")
            layout.summary = None
            if message is summarized_message:
                layout.summary = Notice(
                    "summary", _SUMMARY_CAPTION, detail=chat.summaries[message.id].text
                )
            layout.is_streaming, layout.is_stale = message is streaming_message, True
            self.layouts.append(layout)
        self._update_line_offsets(0)

    def resize_viewport(self, width: int, height: int) -> None:
        if (width, height) != (self.viewport_width, self.viewport_height):
            self.viewport_width, self.viewport_height = width, height
            self._invalidate_layouts()

    def set_highlight(self, highlight: Highlight | None) -> None:
        self.highlight = highlight
        self._invalidate_layouts()

    def find_index_at(self, y: int) -> int:
        return max(0, min(bisect_right(self.line_offsets, y), len(self.layouts)) - 1)

    def find_index(self, message: Message | None) -> int | None:
        layouts = enumerate(self.layouts)
        return next((index for index, layout in layouts if layout.message is message), None)

    def invalidate_pending_layouts(self) -> None:
        for layout in self._cached_layouts:
            layout.is_stale |= layout.has_pending_rows

    def ensure_layout(self, index: int, is_blocking: bool = False) -> MessageLayout:
        """Unless `is_blocking`, a large message keeps its previous rows for now."""
        layout = self.layouts[index]
        if layout.is_stale or (is_blocking and layout.has_pending_rows):
            on_ready = None if is_blocking else self._on_rows_ready
            pane_height = self._compute_pane_height(index) if layout.is_reasoning_expanded else 0
            layout.update_layout(
                LayoutContext(
                    self.viewport_width, self.viewport_height, pane_height, self.highlight, on_ready
                )
            )
            if layout.height != self.line_offsets[index + 1] - self.line_offsets[index]:
                self._update_line_offsets(index)
        self._cached_layouts.pop(layout, None)
        self._cached_layouts[layout] = None
        if len(self._cached_layouts) > max(MAX_CACHED_LAYOUTS, self.viewport_height):
            oldest = next(iter(self._cached_layouts))
            oldest.release_rows()
            del self._cached_layouts[oldest]
        return layout

    def lay_out_viewport(self, index: int, offset: int) -> int:
        """Lay out the viewport that starts `offset` lines into message `index`, and return its top.

        Estimated heights become exact, but that message keeps its position on the screen. `index`
        may be one past the last message.
        """
        height = self.viewport_height
        while True:
            top = max(0, min(self.line_offsets[index] + offset, self.height - height))
            visible = range(self.find_index_at(top), self.find_index_at(top + height - 1) + 1)
            stale = [
                candidate
                for candidate in visible
                if self.layouts and self.layouts[candidate].is_stale
            ]
            if not stale:
                return top
            self.ensure_layout(min(stale, key=lambda candidate: abs(candidate - index)))

    def get_visible_lines(self, top: int, selected_message: Message | None) -> list[PositionedLine]:
        """The lines of a viewport that lay_out_viewport has prepared."""
        lines = []
        bottom = top + self.viewport_height
        end_index = min(self.find_index_at(bottom - 1) + 1, len(self.layouts))
        for index in range(self.find_index_at(top), end_index):
            layout, scrolled_count = self.layouts[index], top - self.line_offsets[index]
            is_selected = layout.message is selected_message
            for y in range(
                max(0, scrolled_count), min(layout.height, bottom - self.line_offsets[index])
            ):
                line, row_index = layout.get_line(y, scrolled_count, is_selected)
                lines.append((line, LinePosition(index, y, row_index)))
        return lines

    def _compute_pane_height(self, index: int) -> int:
        """The viewport's height, less the blank lines and the user message, or the end of it."""
        has_user_message = index > 0 and self.layouts[index - 1].message.role == "user"
        is_reply = self.layouts[index].message.role == "assistant"
        user_height = self.ensure_layout(index - 1).height if has_user_message and is_reply else 0
        return self.viewport_height - min(user_height, self.viewport_height // 2) - 2

    def _invalidate_layouts(self) -> None:
        for layout in self._cached_layouts:
            layout.is_stale = True

    def _update_line_offsets(self, start: int) -> None:
        heights = [layout.height for layout in self.layouts[start:]]
        self.line_offsets[start:] = accumulate(heights, initial=self.line_offsets[start])


def _create_model_labels(chat: Chat) -> dict[str, str]:
    """The shortest distinct name of each model, or nothing if the chat has used only one."""
    models = {message.model for message in chat.messages.values() if message.model}
    if len(models) < 2:
        return {}
    names = {model: PurePosixPath(model).name for model in models}
    name_counts = Counter(names.values())
    return {model: name if name_counts[name] == 1 else model for model, name in names.items()}
