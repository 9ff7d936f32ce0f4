"""The reasoning pane: a heading with statistics and, when expanded, a scrollable viewport."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mlxchat.core.chat import Reasoning
from mlxchat.tui.widgets.transcript.deferred_layout import BuilderSpec, DeferredLayout
from mlxchat.tui.widgets.transcript.wrapping import Row, create_decoration_span
from mlxchat.utils.formatting import format_elapsed_time

if TYPE_CHECKING:
    from mlxchat.tui.widgets.transcript.ticker import Ticker


class ReasoningPane:
    def __init__(self, reasoning: Reasoning) -> None:
        self.reasoning = reasoning
        self.is_streaming = False
        self.is_token_count_estimated = False
        self.scroll_offset = 0
        self.height = 0
        self.rows: list[Row] = []
        self.ticker: Ticker | None = None
        self._is_following = False
        self.layout: DeferredLayout | None = None  # while it is expanded

    @property
    def _max_scroll_offset(self) -> int:
        return len(self.rows) - self.height

    def create_heading_rows(self, is_expanded: bool) -> list[Row]:
        """The title, the duration and the token count, each at most 14 cells wide."""
        token_count = self.reasoning.tokens
        statistics = []
        if self.reasoning.seconds or self.is_streaming:
            statistics.append(format_elapsed_time(round(self.reasoning.seconds)))
        if token_count:
            number = f"{token_count // 1000}k" if token_count >= 10_000 else str(token_count)
            prefix = "~" * self.is_token_count_estimated
            statistics.append(f"{prefix}{number} token{'s' * (token_count != 1)}")
        title = f"{'▾' if is_expanded else '▸'} {'Thinking' if self.is_streaming else 'Thought'}"
        return [
            Row(
                (
                    create_decoration_span(
                        title, "accent bold" if self.is_streaming else "muted bold"
                    ),
                )
            ),
            *(Row((create_decoration_span(f"  {text}", "muted"),)) for text in statistics),
        ]

    def create_ticker_rows(self, width: int) -> list[Row]:
        from mlxchat.tui.widgets.transcript.ticker import Ticker

        self.ticker = self.ticker or Ticker()
        return self.ticker.get_rows(self.reasoning.text, width)

    def expand(self, width: int, max_height: int, on_ready: Callable[[], None] | None) -> None:
        from mlxchat.tui.widgets.transcript.plain_layout import PlainRowBuilder

        if self.layout is None:
            self.scroll_offset, self._is_following, self.ticker = 0, self.is_streaming, None
            self.layout = DeferredLayout()
        scroll_fraction = self.scroll_offset / max(1, len(self.rows))
        spec, previous_spec = BuilderSpec(PlainRowBuilder, (width, "muted")), self.layout.rows_spec
        self.rows = self.layout.update_text(spec, self.reasoning.text, self.is_streaming, on_ready)
        self.height = min(len(self.rows), max_height)
        if self.layout.rows_spec != previous_spec:
            self.scroll_offset = round(scroll_fraction * len(self.rows))
        if self._is_following or self.scroll_offset > self._max_scroll_offset:
            self.scroll_offset = self._max_scroll_offset

    def collapse(self) -> None:
        self.rows, self.height, self.layout = [], 0, None
        if not self.is_streaming:
            self.ticker = None

    def scroll_by(self, row_count: int) -> bool:
        """Whether the viewport moved. At the last row it follows new text again."""
        previous_offset = self.scroll_offset
        self.scroll_offset = max(0, min(previous_offset + row_count, self._max_scroll_offset))
        if self.scroll_offset != previous_offset:
            self._is_following = self.scroll_offset == self._max_scroll_offset
        return self.scroll_offset != previous_offset

    def scroll_to_row(self, row_index: int) -> None:
        if not 0 <= row_index - self.scroll_offset < self.height:
            self.scroll_by(row_index - self.height // 3 - self.scroll_offset)
        self._is_following = False

    def follow_output(self) -> None:
        self.scroll_offset, self._is_following = self._max_scroll_offset, True

    def is_scrollbar_thumb(self, y: int) -> bool:
        if not self._max_scroll_offset:
            return False
        thumb_height = max(1, self.height * self.height // len(self.rows))
        thumb_top = round(
            (self.height - thumb_height) * self.scroll_offset / self._max_scroll_offset
        )
        return 0 <= y - thumb_top < thumb_height
