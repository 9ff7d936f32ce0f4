"""The widget that displays a chat, through Textual's Line API."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from textual import events
from textual.geometry import Region, Size
from textual.message import Message as TextualMessage
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from mlxchat.core.chat import Chat, Message, Notice, Reasoning, ToolCall
from mlxchat.core.events import AnswerPreview, Event, ReplyStarted
from mlxchat.tui.state import StreamState
from mlxchat.tui.timer import OneShotTimer
from mlxchat.tui.widgets.transcript.annotations import VersionStep
from mlxchat.tui.widgets.transcript.folding import FoldToggle
from mlxchat.tui.widgets.transcript.message_layout import MessageLayout
from mlxchat.tui.widgets.transcript.reasoning_pane import ReasoningPane
from mlxchat.tui.widgets.transcript.renderer import LineRenderer, render_offsets
from mlxchat.tui.widgets.transcript.screen_line import (
    LinePosition,
    PositionedLine,
    find_changed_ranges,
    find_click_target,
)
from mlxchat.tui.widgets.transcript.search import (
    ChatSearch,
    Highlight,
    SearchStatus,
    get_searchable_parts,
    locate_words,
)
from mlxchat.tui.widgets.transcript.selection import SelectionRange
from mlxchat.tui.widgets.transcript.virtual_list import VirtualMessageList

FRAMES_PER_SECOND = 15


class TranscriptView(ScrollView, can_focus=False):
    """It draws its own margins, so give it no padding or border."""

    ALLOW_MAXIMIZE = False
    DEFAULT_CSS = """
    TranscriptView {
        height: 1fr;
        overflow: hidden scroll;
        scrollbar-size-vertical: 1;
        scrollbar-background: transparent;
        scrollbar-background-hover: transparent;
        scrollbar-background-active: transparent;
        scrollbar-color: $foreground 25%;
    }
    """

    @dataclass
    class VersionClicked(TextualMessage):
        message: Message
        step: int

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.selected_message: Message | None = None
        self._chat: Chat | None = None
        self._messages = VirtualMessageList(self._show_ready_rows)
        self._streaming_layout: MessageLayout | None = None
        self._search: ChatSearch | None = None
        self._is_reveal_pending = False  # until the view has a size and the match has rows
        self._expand_new_panes = False
        self._is_following = True
        self._top = 0
        self._frame_timer = OneShotTimer(self._draw_frame)
        self._ticker_timer = OneShotTimer(self._draw_frame)
        self._frame_count = 0
        self._visible_lines: list[PositionedLine] = []
        self._renderer: LineRenderer | None = None
        self._pressed_pane: ReasoningPane | None = None

    def show_chat(
        self,
        chat: Chat,
        streaming_message: Message | None = None,
        stream: StreamState | None = None,
    ) -> None:
        """Display the chat's active branch."""
        index, offset = self._get_anchor(self._top)
        self._messages.set_chat(chat, streaming_message, self._expand_new_panes)
        layouts = self._messages.layouts
        self._streaming_layout = next((layout for layout in layouts if layout.is_streaming), None)
        if layout := self._streaming_layout:
            layout.stream = stream or StreamState()
        if chat is not self._chat:
            self._chat, self._is_following, self._search = chat, True, None
            self._messages.set_highlight(None)
            self._clear_text_selection()
        if self._messages.find_index(self.selected_message) is None:
            self.selected_message = None
        self._draw_viewport(min(index, len(layouts)), offset)
        self._schedule_ticker_update()

    def show_event(self, event: Event) -> None:
        """`event` is of the streaming reply. The deltas between two frames are drawn together."""
        if isinstance(event, ReplyStarted):
            self.clear_search()
            self.select_message(None)
            self.follow_output()
        elif isinstance(event, AnswerPreview) and (layout := self._streaming_layout):
            self._redraw_message(layout)
        elif self.is_running:
            self._frame_timer.start(1 / FRAMES_PER_SECOND)

    def follow_output(self) -> None:
        """Scroll the chat, and the streaming reasoning, to the end and keep them there."""
        self._is_following = True
        if pane := self._get_streaming_pane():
            pane.follow_output()
        self._clear_revealed_words()
        self._redraw_viewport()

    def select_message(self, message: Message | None) -> None:
        index = self._messages.find_index(message)
        self.selected_message = None if index is None else message
        self._clear_revealed_words()
        self._redraw_viewport()
        if index is not None:
            free_height = self.size.height - self._messages.ensure_layout(index).height
            offset = self._top - self._messages.line_offsets[index]
            self._scroll_to_line(index, min(0, max(offset, -free_height)))

    def toggle_reasoning(self) -> None:
        """Expand or collapse the pane of the selected reply, or else of the newest."""
        if (index := self._find_current_reply()) is None:
            self._expand_new_panes = not self._expand_new_panes
        else:
            self._toggle_pane(index)

    def toggle_tool_calls(self) -> None:
        """Expand or collapse a selected user message, or else a reply's calls and excerpts."""
        index = self._messages.find_index(self.selected_message)
        if index is not None and self._messages.layouts[index].message.role == "user":
            self._toggle_fold(index)
        elif (index := self._find_current_reply()) is not None:
            layout = self._messages.layouts[index]
            parts: set[ToolCall | Notice] = {call for call, _ in layout.message.tool_calls}
            parts.update(notice for notice in layout.message.notices if notice.detail)
            layout.toggled_parts = set() if parts <= layout.toggled_parts else parts
            self._clear_text_selection()
            self._redraw_message(layout)

    @property
    def has_pending_rows(self) -> bool:
        return any(layout.has_pending_rows for layout in self._messages.layouts)

    @property
    def search_status(self) -> SearchStatus | None:
        return self._search.status if self._search else None

    async def find_text(self, query: str) -> SearchStatus:
        """Highlight `query` in the branch, reasoning included, and scroll to its first match."""
        search = self._search = ChatSearch(query)
        for message in [layout.message for layout in self._messages.layouts]:
            for part in get_searchable_parts(message):
                await asyncio.to_thread(search.count_matches, message, part)
                if search is not self._search:
                    return search.status
        self.find_next()
        return search.status

    def find_next(self, step: int = 1) -> SearchStatus | None:
        """Scroll to the next (1) or previous (-1) match. None if no search is active."""
        if self._search:
            self._search.move_to_next([layout.message for layout in self._messages.layouts], step)
            self._show_highlight(self._search.highlight)
        return self.search_status

    def clear_search(self) -> None:
        self._search = None
        self._show_highlight(None)

    def reveal_words(self, message: Message, words: list[str]) -> None:
        """Select `message` and highlight `words` in it, until the selection changes."""
        self._search = None
        self.select_message(message)
        self._show_highlight(locate_words(message, words))

    def scroll_to(self, *args: Any, **options: Any) -> None:
        # Heights above the viewport are estimates that change on arrival, so nothing is animated.
        super().scroll_to(*args, **{**options, "animate": False})

    def scroll_page_up(self, **options: Any) -> None:
        if not self._page_pane(-1):
            super().scroll_page_up(**options)

    def scroll_page_down(self, **options: Any) -> None:
        if not self._page_pane(1):
            super().scroll_page_down(**options)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        top = round(new_value)
        if top == self._top:
            return
        self._is_following = top >= self.max_scroll_y
        if top and abs(top - self._top) <= self.size.height:
            index, offset = self._get_anchor(self._top)
            self._draw_viewport(index, offset + top - self._top)
        else:
            self._draw_viewport(*self._get_anchor(top))

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.notify_style_update())

    def on_unmount(self) -> None:
        self._frame_timer.cancel()
        self._ticker_timer.cancel()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._renderer = None
        self.refresh()

    def on_resize(self) -> None:
        self._messages.resize_viewport(*self.scrollable_content_region.size)
        self._clear_text_selection()
        self._redraw_reflowed_messages()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._pressed_pane = self._find_expanded_pane(event)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # by default a double click selects the whole chat
        if self.text_selection is not None:  # the end of a drag
            return
        line, position = self._get_visible_line(event.y)
        match find_click_target(line, event.x):
            case VersionStep(message, step):
                self._is_following = False
                self.post_message(self.VersionClicked(message, step))
            case ReasoningPane():
                self._toggle_pane(position.message_index)
            case FoldToggle():
                self._toggle_fold(position.message_index)
            case ToolCall() | Notice() as part:
                layout = self._messages.layouts[position.message_index]
                layout.toggled_parts ^= {part}
                self._is_following = False
                self._redraw_message(layout)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._handle_wheel(event, -1)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._handle_wheel(event, 1)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        index, offset = self._get_anchor(self._top)
        text = SelectionRange(selection, self._messages, self._pressed_pane).extract_text()
        self._draw_viewport(index, offset)  # copying may have laid out messages above the viewport
        return text, "\n"

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own cache is keyed by screen line, so each scroll would render every line.
        if self._renderer is None:
            self._renderer = LineRenderer(self.app.theme_variables, self.background_colors[1])
        renderer, selection = self._renderer, self.text_selection
        selected = (
            SelectionRange(selection, self._messages, self._pressed_pane) if selection else None
        )
        strips = [
            renderer.render_line(*self._get_visible_line(y), selected) for y in crop.line_range
        ]
        strips = [strip.crop_extend(crop.x, crop.right, renderer.base_style) for strip in strips]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, renderer.background) for strip in strips]
        return strips

    def render_line(self, y: int) -> Strip:
        """Textual requests a single line only to find what is under the pointer."""
        return render_offsets(*self._get_visible_line(y))

    def _get_visible_line(self, y: int) -> PositionedLine:
        if y < len(self._visible_lines):
            return self._visible_lines[y]
        return (), LinePosition(len(self._messages.layouts), 0, 0)

    def _get_anchor(self, top: int) -> tuple[int, int]:
        """The index of the message at line `top`, and the line's offset in it."""
        index = self._messages.find_index_at(top)
        return index, top - self._messages.line_offsets[index]

    def _draw_frame(self) -> None:
        self._frame_count += 1
        if self._streaming_layout:
            self._streaming_layout.is_stale = True
            self._draw_viewport(*self._get_anchor(self._top), is_stream_frame=True)
            self._schedule_ticker_update()

    def _schedule_ticker_update(self) -> None:
        """The ticker must catch up, and the timer of a wait advance, while no event arrives."""
        pane = self._get_streaming_pane()
        delay = pane.ticker.get_update_delay(pane.reasoning.text) if pane and pane.ticker else None
        if (layout := self._streaming_layout) and layout.stream.wait_start_time is not None:
            delay = 1 - (time.monotonic() - layout.stream.wait_start_time) % 1
        if delay is not None and self.is_running:
            self._ticker_timer.start(delay)

    def _show_ready_rows(self) -> None:
        if self.is_running:
            self._messages.invalidate_pending_layouts()
            self._redraw_reflowed_messages()

    def _redraw_reflowed_messages(self) -> None:
        """The top line stays at the same fraction of its message, unless that is still growing."""
        index, offset = self._get_anchor(self._top)
        if offset and not self._is_following:
            layout = self._messages.layouts[index]
            if not (layout.is_streaming and layout.has_pending_rows):
                fraction = offset / layout.height
                offset = round(fraction * self._messages.ensure_layout(index).height)
        self._draw_viewport(index, offset)
        if self._is_reveal_pending:
            self._show_highlight(self._messages.highlight)

    def _redraw_viewport(self) -> None:
        self._draw_viewport(*self._get_anchor(self._top))

    def _redraw_message(self, layout: MessageLayout) -> None:
        layout.is_stale = True
        self._redraw_viewport()

    def _scroll_to_line(self, index: int, offset: int) -> None:
        self._is_following = False
        self._draw_viewport(index, offset)

    def _draw_viewport(self, index: int, offset: int, is_stream_frame: bool = False) -> None:
        """Draw the end of the chat if following, or else from `offset` lines into a message."""
        messages = self._messages
        width, height = messages.viewport_width, messages.viewport_height
        if not width:
            return
        if self._is_following:
            index, offset = len(messages.layouts), 0
        self._top = messages.lay_out_viewport(index, offset)
        self._is_following = self._top >= messages.height - height
        previous_lines = self._visible_lines
        self._visible_lines = messages.get_visible_lines(self._top, self.selected_message)
        changed_ranges = find_changed_ranges(previous_lines, self._visible_lines)
        if regions := [Region(0, y, width, line_count) for y, line_count in changed_ranges]:
            self.refresh(*regions)
        # Assigning these reactives would lay out the whole screen for each new row.
        self.set_reactive(ScrollView.virtual_size, Size(width, messages.height))
        if round(self.scroll_y) != self._top:
            self.set_reactive(ScrollView.scroll_y, self._top)
        self.set_reactive(ScrollView.scroll_target_y, self._top)
        # The scrollbar costs more to paint than the text, so most frames of a stream skip it.
        if not is_stream_frame or self._frame_count % FRAMES_PER_SECOND == 0:
            scrollbar = self.vertical_scrollbar
            scrollbar.window_size, scrollbar.window_virtual_size = height, messages.height
            scrollbar.position = self._top

    def _show_highlight(self, highlight: Highlight | None) -> None:
        messages, match = self._messages, highlight.current if highlight else None
        messages.set_highlight(highlight)
        index = messages.find_index(match.message) if match else None
        self._is_reveal_pending = index is not None and not messages.viewport_width
        self._redraw_viewport()
        if match is None or index is None or self._is_reveal_pending:
            return
        layout = messages.layouts[index]
        layout.is_reasoning_expanded |= isinstance(match.part, Reasoning)
        layout.is_text_expanded = layout.is_stale = True
        lines = messages.ensure_layout(index).reveal_current_match()
        self._is_reveal_pending = layout.has_pending_rows
        offset, free_height = (
            self._top - messages.line_offsets[index],
            messages.viewport_height - len(lines),
        )
        if not 0 <= lines.start - offset <= free_height:
            offset = lines.start - free_height // 3
        self._scroll_to_line(index, offset)

    def _clear_revealed_words(self) -> None:
        if self._messages.highlight and not self._search:
            self._messages.set_highlight(None)

    def _find_current_reply(self) -> int | None:
        if self.selected_message and self.selected_message.role == "assistant":
            return self._messages.find_index(self.selected_message)
        layouts = self._messages.layouts
        indices = reversed(range(len(layouts)))
        return next(
            (candidate for candidate in indices if layouts[candidate].message.role == "assistant"),
            None,
        )

    def _get_streaming_pane(self) -> ReasoningPane | None:
        sections = self._streaming_layout.sections if self._streaming_layout else []
        pane = sections[-1].pane if sections else None
        return pane if pane and pane.is_streaming else None

    def _toggle_pane(self, index: int) -> None:
        layout = self._messages.layouts[index]
        self._expand_new_panes = layout.is_reasoning_expanded = not layout.is_reasoning_expanded
        self._clear_text_selection()
        self._redraw_message(layout)
        if layout.message.reasoning.strip() and not self._find_visible_panes(index):
            self._scroll_to_line(index, 0)

    def _toggle_fold(self, index: int) -> None:
        layout = self._messages.layouts[index]
        layout.is_text_expanded, layout.is_stale = not layout.is_text_expanded, True
        self._clear_text_selection()
        self._scroll_to_line(index, min(0, self._top - self._messages.line_offsets[index]))

    def _find_visible_panes(self, index: int) -> list[ReasoningPane]:
        """The panes of message `index` whose heading is in the viewport."""
        return [
            cell.click_target
            for line, position in self._visible_lines
            for cell in line
            if position.message_index == index
            and isinstance(cell.click_target, ReasoningPane)
            and cell.row.text.startswith(("▸", "▾"))
        ]

    def _page_pane(self, direction: int) -> bool:
        """Page keys scroll the current reply's expanded pane before they scroll the chat."""
        index = self._find_current_reply()
        panes = [] if index is None else self._find_visible_panes(index)
        return any(self._scroll_pane(pane, direction * (pane.height - 1)) for pane in panes)

    def _handle_wheel(self, event: events.MouseEvent, direction: int) -> None:
        pane = self._find_expanded_pane(event)
        if pane and self._scroll_pane(pane, direction * round(self.app.scroll_sensitivity_y)):
            event.stop()
            event.prevent_default()

    def _scroll_pane(self, pane: ReasoningPane, row_count: int) -> bool:
        has_moved = pane.scroll_by(row_count)
        self._redraw_viewport()
        return has_moved

    def _find_expanded_pane(self, event: events.MouseEvent) -> ReasoningPane | None:
        target = find_click_target(self._get_visible_line(event.y)[0], event.x)
        return target if isinstance(target, ReasoningPane) and target.height else None

    def _clear_text_selection(self) -> None:
        if self.is_mounted and self.text_selection:
            self.screen.clear_selection()
