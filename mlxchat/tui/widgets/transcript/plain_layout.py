"""Rows for plain text with formulas: reasoning and user messages."""

from mlxchat.markup.block_events import BlockEvent, CodeLine, InlineText
from mlxchat.markup.plain_parser import PlainTextParser
from mlxchat.tui.widgets.transcript.inline import create_plain_spans
from mlxchat.tui.widgets.transcript.text_layout import RowBuilder
from mlxchat.tui.widgets.transcript.wrapping import BLANK_ROW, Span


class PlainRowBuilder(RowBuilder):
    def __init__(self, width: int, style: str = "", is_user_text: bool = False) -> None:
        super().__init__(PlainTextParser(), width)
        self._style = style
        self._is_user_text = is_user_text

    def _handle_event(self, event: BlockEvent) -> None:
        match event:
            case InlineText(text, is_partial):
                spans = create_plain_spans(text, self._style, self.width, self._is_user_text)
                self._append_rows(self._wrap_spans(spans, self.width, is_partial))
            case CodeLine(text, is_partial):
                self._append_rows(
                    self._wrap_spans([Span(text, self._style)], self.width, is_partial)
                )
            case _ if self._is_user_text:
                self._pending_gap = None
                self._append_rows([BLANK_ROW])
            case _:
                self._pending_gap = BLANK_ROW
