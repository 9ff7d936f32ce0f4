"""The layout of one message."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, groupby
from typing import Any, NamedTuple, TypeVar

from mlxchat.core.chat import (
    ZERO_BUDGET,
    Message,
    Notice,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from mlxchat.tui.state import StreamState
from mlxchat.tui.widgets.transcript import annotations
from mlxchat.tui.widgets.transcript.deferred_layout import BuilderSpec, DeferredLayout
from mlxchat.tui.widgets.transcript.folding import (
    COLLAPSE_ROW,
    FoldedText,
    count_hidden_attachments,
    create_hidden_files_row,
    create_hidden_text_row,
    fold_text,
)
from mlxchat.tui.widgets.transcript.matching import find_matches, highlight_matches
from mlxchat.tui.widgets.transcript.reasoning_pane import ReasoningPane
from mlxchat.tui.widgets.transcript.screen_line import Cell, ScreenLine
from mlxchat.tui.widgets.transcript.search import Highlight, SearchablePart
from mlxchat.tui.widgets.transcript.section_layout import SectionLayout
from mlxchat.tui.widgets.transcript.wrapping import (
    BLANK_ROW,
    Row,
    Span,
    create_decoration_span,
    wrap_spans,
)

LEFT_MARGIN, RIGHT_MARGIN = 2, 1
_MIN_CONTENT_WIDTH = 4
_ESTIMATED_CHARACTERS_PER_LINE = 60
_UNFORMATTED_TAIL_LENGTH = 8000  # characters, about a large screen
_MARGIN_CELLS = (
    Cell(BLANK_ROW, LEFT_MARGIN),
    Cell(Row((create_decoration_span("▌", "accent"),)), LEFT_MARGIN),  # of the selected message
)
_PANEL_MARGIN_CELLS = [Cell(cell.row.add_panel_background(), LEFT_MARGIN) for cell in _MARGIN_CELLS]

_CachedValue = TypeVar("_CachedValue")


class LayoutContext(NamedTuple):
    width: int
    viewport_height: int
    pane_height: int  # available to an expanded reasoning pane
    highlight: Highlight | None
    on_ready: Callable[[], None] | None = None  # see `DeferredLayout.update_text`


class MessageLayout:
    """The first line is blank, to separate the message from the previous one."""

    def __init__(self, message: Message, is_reasoning_expanded: bool) -> None:
        self.message = message
        self.is_reasoning_expanded = is_reasoning_expanded
        self.is_text_expanded = False
        self.toggled_parts: set[ToolCall | Notice] = set()  # only a summary starts expanded
        self.summary: Notice | None = None  # of the chat up to this message
        self.version = (1, 1)  # the number and the count
        self.model_label = ""
        self.stream = StreamState()  # while `is_streaming`
        self.is_streaming = False
        self.is_stale = True
        self.sections: list[SectionLayout] = []
        self.section_tops: list[int] = []
        text_length = sum(len(part.text) for part in message.parts if isinstance(part, Text))
        self.height = 4 + text_length // _ESTIMATED_CHARACTERS_PER_LINE  # until it is laid out
        self._context = LayoutContext(0, 0, 0, None)
        # A section, and an index in its text or pane.
        self._current_match: tuple[SectionLayout, int] | None = None
        self._cache: dict[tuple[object, ...], tuple[Part, Any]] = {}
        self._previous_cache = self._cache

    @property
    def has_pending_rows(self) -> bool:
        """Whether a thread lays out one of its parts."""
        layouts = (
            value.layout if isinstance(value, ReasoningPane) else value
            for _, value in self._cache.values()
        )
        return any(isinstance(layout, DeferredLayout) and layout.is_pending for layout in layouts)

    def update_layout(self, context: LayoutContext) -> None:
        self._context, self.is_stale, self._current_match = context, False, None
        self._previous_cache, self._cache = self._cache, {}
        width = max(_MIN_CONTENT_WIDTH, context.width - LEFT_MARGIN - RIGHT_MARGIN)
        is_user = self.message.role == "user"
        self.sections = [self._build_user_section(width)] if is_user else self._build_reply(width)
        if summary := self.summary:
            state = width, summary not in self.toggled_parts
            self.sections.append(section := SectionLayout(width))
            section.add_rows(self._get_cached(annotations.create_notice_rows, summary, *state))
        self._previous_cache = {}
        heights = (section.height + 1 for section in self.sections)
        *self.section_tops, end = accumulate(heights, initial=1)
        self.height = end - 1

    def release_rows(self) -> None:
        """Free the rows' memory. The height is kept, so that no other message moves."""
        self.sections, self._cache, self._current_match, self.is_stale = [], {}, None, True

    def find_section(self, y: int) -> tuple[SectionLayout, int]:
        """The section that contains line `y`, or follows it if it is a gap, and its first line."""
        index = max(0, bisect_right(self.section_tops, y + 1) - 1)
        return self.sections[index], self.section_tops[index]

    def get_line(
        self, y: int, scrolled_line_count: int, is_selected: bool
    ) -> tuple[ScreenLine, int]:
        """The cells of line `y`, and the index of its reasoning row or the nearest visible one."""
        section, top = self.find_section(y)
        cells, row_index = section.get_line(y - top, scrolled_line_count - top)
        if y >= top and self.message.role == "assistant":
            return (_MARGIN_CELLS[is_selected], *cells), row_index
        width = max(0, self._context.width - LEFT_MARGIN)
        if y < top:
            return (_MARGIN_CELLS[is_selected and y > 0], Cell(BLANK_ROW, width, "text")), row_index
        row = cells[0].row.add_panel_background()
        return (_PANEL_MARGIN_CELLS[is_selected], Cell(row, width, "text")), row_index

    def reveal_current_match(self) -> range:
        """Scroll a pane to the current search match. Returns the lines that must be visible."""
        if self._current_match is None:
            return range(0, 1)
        section, row_index = self._current_match
        top = self.section_tops[self.sections.index(section)]
        highlight = self._context.highlight
        if section.pane and highlight and highlight.is_current(section.pane.reasoning):
            section.pane.scroll_to_row(row_index)
            return range(top, top + section.pane.height + 1)
        y = top + section.text_lines.start + row_index
        return range(y, y + 1)

    def _build_user_section(self, width: int) -> SectionLayout:
        section = SectionLayout(width)
        title = create_decoration_span("You", "heading"), create_decoration_span("  ")
        section.add_rows(
            [Row(title + annotations.create_version_spans(self.message, *self.version))]
        )
        attachments = self.message.attachments
        hidden_count = 0 if self.is_text_expanded else count_hidden_attachments(len(attachments))
        for attachment in attachments[: len(attachments) - hidden_count]:
            row = self._get_cached(annotations.create_attachment_row, attachment, width)
            section.add_rows([row], has_gap=False)
        if hidden_count:
            section.add_rows([create_hidden_files_row(hidden_count)], has_gap=False)
        for part in self.message.parts:
            if isinstance(part, Text):
                self._add_user_text(section, part)
            elif isinstance(part, Notice):
                section.add_rows(annotations.create_notice_rows(part, width))
        if self.is_text_expanded and (
            count_hidden_attachments(len(attachments)) or fold_text(self.message.text)
        ):
            section.add_rows([COLLAPSE_ROW], has_gap=False)
        return section

    def _add_user_text(self, section: SectionLayout, part: Text) -> None:
        folded = fold_text(part.text)
        if folded and not self.is_text_expanded:
            rows = _create_folded_rows(folded, section.text_width)
        else:
            layout, spec = (
                self._get_cached(_create_layout, part),
                _get_user_spec(section.text_width),
            )
            rows = layout.update_text(spec, part.text, False, self._context.on_ready)
        rows, match_index = self._highlight_rows(part, rows)
        top = section.add_rows(rows, has_gap=False)
        if match_index is not None:
            self._current_match = section, top + match_index

    def _build_reply(self, width: int) -> list[SectionLayout]:
        parts = self.message.parts
        streaming_part = parts[-1] if self.is_streaming and parts else None
        version_spans = annotations.create_version_spans(self.message, *self.version)
        footer_rows = annotations.create_footer_rows(version_spans, self.model_label)
        results = _pair_tool_results(parts)
        sections = []
        for reasoning, other_parts in _group_by_reasoning(parts):
            section = SectionLayout(width)
            sections.append(section)
            is_reasoning_streaming = reasoning is not None and reasoning is streaming_part
            answer = self.stream.answer_preview if is_reasoning_streaming else None
            if reasoning:
                reserved_height = (
                    2 * bool(footer_rows) + 3 * bool(answer)
                ) * is_reasoning_streaming
                self._add_pane(section, reasoning, is_reasoning_streaming, reserved_height)
            self._add_parts(section, other_parts, streaming_part, results)
            if answer:
                section.add_rows(annotations.create_provisional_rows(answer, section.text_width))
            if section.pane and is_reasoning_streaming and not self.is_reasoning_expanded:
                section.add_rows(section.pane.create_ticker_rows(section.text_width))
        if not self.is_streaming:
            finish_reason = self.message.finish_reason
            section.add_rows(annotations.create_finish_rows(finish_reason, section.text_width))
        elif not section.height or self.stream.wait_start_time is not None:
            section.add_rows([annotations.create_waiting_row(self.stream.wait_start_time)])
        section.add_rows(footer_rows)
        return sections

    def _add_pane(
        self, section: SectionLayout, reasoning: Reasoning, is_streaming: bool, reserved_height: int
    ) -> None:
        pane = self._get_cached(ReasoningPane, reasoning)
        pane.is_streaming = is_streaming
        pane.is_token_count_estimated = bool(self.message.usage and self.message.usage.is_estimated)
        context = self._context
        heights = context.pane_height - reserved_height, context.viewport_height
        section.add_pane(pane, self.is_reasoning_expanded, *heights, context.on_ready)
        pane.rows, match_index = self._highlight_rows(reasoning, pane.rows)
        if match_index is not None:
            self._current_match = section, match_index

    def _add_parts(
        self,
        section: SectionLayout,
        parts: list[Part],
        streaming_part: Part | None,
        results: dict[int, ToolResult],
    ) -> None:
        for _, same_type_parts in groupby(parts, type):
            for index, part in enumerate(same_type_parts):
                width = section.text_width
                if isinstance(part, Text):
                    self._add_answer(section, part, is_streaming=part is streaming_part)
                elif isinstance(part, Notice):
                    is_expanded = part in self.toggled_parts
                    rows = self._get_cached(
                        annotations.create_notice_rows, part, width, is_expanded
                    )
                    section.add_rows(rows, has_gap=not index)
                elif isinstance(part, ToolCall):
                    state = results.get(id(part)), part in self.toggled_parts
                    rows = self._get_cached(annotations.create_tool_rows, part, *state, width)
                    section.add_rows(rows, has_gap=not index)

    def _add_answer(self, section: SectionLayout, part: Text, is_streaming: bool) -> None:
        full_width = section.full_width if section.is_beside_collapsed_pane else 0
        layout = self._get_cached(_create_layout, part)
        spec = _get_answer_spec(section.text_width, full_width)
        rows = layout.update_text(spec, part.text, is_streaming, self._context.on_ready)
        if layout.rows_spec is None:  # a thread is building the first rows
            tail = Span(part.text[-_UNFORMATTED_TAIL_LENGTH:].rstrip(), "muted")
            rows = wrap_spans([tail], section.text_width) + rows
        rows, match_index = self._highlight_rows(part, rows)
        # Rows of the previous width may have been beside the pane.
        split_index = layout.full_width_start if full_width else None
        if split_index is None:
            top = section.add_rows(rows)
        else:
            top = section.add_rows(rows[:split_index])
            section.end_side_by_side()
            wide_top = section.add_rows(rows[split_index:], has_gap=not split_index)
            if match_index is not None and match_index >= split_index:
                top = wide_top - split_index
        if match_index is not None:
            self._current_match = section, top + match_index

    def _highlight_rows(
        self, part: SearchablePart, rows: list[Row]
    ) -> tuple[list[Row], int | None]:
        """`rows` with the search matches highlighted, and the current match's row if it is here."""
        highlight = self._context.highlight
        if not highlight or not (matches := find_matches(rows, highlight.pattern)):
            return rows, None
        if not (highlight.current and highlight.is_current(part)):
            return highlight_matches(rows, matches, None), None
        # Matches are counted at another width, and in a streaming part at another time.
        occurrence = min(highlight.current.occurrence, len(matches) - 1)
        return highlight_matches(rows, matches, occurrence), matches[occurrence][0].row_index

    def _get_cached(
        self, create: Callable[..., _CachedValue], part: Part, *arguments: object
    ) -> _CachedValue:
        """The value that `create` returned for this part in the previous layout, or a new one."""
        key = (id(part), *arguments)
        self._cache[key] = self._previous_cache.get(key) or (part, create(part, *arguments))
        value: _CachedValue = self._cache[key][1]
        return value


def _create_layout(_: Text) -> DeferredLayout:
    return DeferredLayout()


# The parsers are imported on first use, since an empty window does not need them.
def _get_user_spec(width: int) -> BuilderSpec:
    from mlxchat.tui.widgets.transcript.plain_layout import PlainRowBuilder

    return BuilderSpec(PlainRowBuilder, (width, "", True))


def _get_answer_spec(width: int, full_width: int) -> BuilderSpec:
    from mlxchat.tui.widgets.transcript.markdown_layout import MarkdownRowBuilder

    return BuilderSpec(MarkdownRowBuilder, (width, full_width))


def _create_folded_rows(folded: FoldedText, width: int) -> list[Row]:
    def lay_out_text(text: str) -> list[Row]:
        return DeferredLayout().update_text(_get_user_spec(width), text, False, None)

    if "```" in folded.tail or (folded.head + folded.hidden).count("```") % 2:
        tail_rows = wrap_spans([Span(folded.tail)], width)  # it may begin inside a code block
    else:
        tail_rows = lay_out_text(folded.tail)
    return [*lay_out_text(folded.head), create_hidden_text_row(folded), *tail_rows]


def _pair_tool_results(parts: list[Part]) -> dict[int, ToolResult]:
    """Each call's result, by the call's identity. Some servers reuse call IDs in every round."""
    results: dict[int, ToolResult] = {}
    next_results: dict[str, ToolResult] = {}
    for part in reversed(parts):
        if isinstance(part, ToolResult):
            next_results[part.call_id] = part
        elif isinstance(part, ToolCall) and part.id in next_results:
            results[id(part)] = next_results[part.id]
    return results


def _group_by_reasoning(parts: list[Part]) -> list[tuple[Reasoning | None, list[Part]]]:
    """Each non-blank reasoning part, with the parts up to the next one."""
    groups: list[tuple[Reasoning | None, list[Part]]] = [(None, [])]
    for part in parts:
        if isinstance(part, Reasoning | Text) and (not part.text or part.text.isspace()):
            continue
        if part == ZERO_BUDGET:  # the user chose it
            continue
        reasoning, other_parts = groups[-1]
        if not isinstance(part, Reasoning):
            other_parts += [] if isinstance(part, ToolResult) else [part]
        elif reasoning is None and all(isinstance(other, Notice) for other in other_parts):
            groups[-1] = (part, other_parts)
        else:
            groups.append((part, []))
    return groups
