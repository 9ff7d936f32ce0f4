"""Classifies a server's text as reasoning or answer, whether it comes in fields or inline."""

from collections.abc import Callable, Sequence

from mlxchat.chat_formats.reasoning_markers import ALL_MARKERS, ParserState, ReasoningMarkers
from mlxchat.chat_formats.reasoning_parser import ReasoningParser
from mlxchat.chat_formats.tool_call_parser import ToolCallParser
from mlxchat.core.chat import Notice, ToolCall
from mlxchat.core.events import AnswerDelta, Event, ReasoningDelta, TextReclassified
from mlxchat.generation.stop_strings import StopStringMatcher

TextDeltaType = type[ReasoningDelta] | type[AnswerDelta]

_MAX_MERGED_LENGTH = 10_000  # merging copies the text, and one chunk may hold a whole reply


class DeltaClassifier:
    """Buffers events for `drain_events`, merging adjacent ones of the same type.

    `provisional_type` is given if content without a start marker may still be followed by an end
    marker. Until that is known, the content is emitted as provisional events of that type. With
    `stop_strings` it is withheld instead, since emitted text cannot be cut. So is all of it from
    the start of a tool call on.
    """

    def __init__(
        self,
        markers: ReasoningMarkers,
        stop_strings: Sequence[str],
        state: ParserState = "undecided",
        resumed: bool = False,
        provisional_type: TextDeltaType | None = None,
        *,
        create_call_parser: Callable[[], ToolCallParser | None],
    ) -> None:
        self.calls: list[ToolCall] = []  # those in the answer's text; set by `finish`
        self._create_call_parser, self._call_parser = create_call_parser, create_call_parser()
        self._provisional_length = 0  # of the provisional text that was emitted
        self.reasoning_parts: list[str] = []
        self.reasoning_piece_count = 0
        self.has_answer = self.has_reasoning_field = self.has_unopened_end_marker = False
        self._provisional_type = provisional_type
        self._content_parser = ReasoningParser(
            "thinking" if provisional_type else state,
            resumed,
            (markers, *ALL_MARKERS),
            is_provisional=bool(provisional_type),
        )
        # A marker in the reasoning field is text, so this parser only trims whitespace.
        self._field_parser = ReasoningParser("answering", resumed and state == "thinking")
        self._stop_matcher = StopStringMatcher(stop_strings)
        self._withholds_provisional_text = bool(stop_strings)
        self._events: list[Event] = []
        self._buffered_piece_count = 0

    @property
    def is_complete(self) -> bool:
        """Whether a stop string or the end of the tool calls has ended the reply."""
        parser = None if self.is_provisional else self._call_parser
        return self._stop_matcher.is_matched or bool(parser and parser.complete)

    @property
    def call_notices(self) -> list[Notice]:
        return self._call_parser.notices if self._call_parser else []

    @property
    def markers(self) -> ReasoningMarkers:
        return self._content_parser.markers

    @property
    def is_provisional(self) -> bool:
        return self._provisional_type is not None

    @property
    def is_reasoning(self) -> bool:
        if self.has_reasoning_field:
            return not self.has_answer
        is_reasoning = self._content_parser.state == "thinking"
        return is_reasoning and self._provisional_type is not AnswerDelta

    def add_reasoning(self, piece: str) -> None:
        if not self.has_reasoning_field:
            self._flush_content(as_reasoning=False)
            self.has_reasoning_field = True
            self._content_parser = ReasoningParser("answering", self.has_answer, (self.markers,))
        self._buffered_piece_count += 1
        _, trimmed_text = self._field_parser.feed(piece)
        self._emit(trimmed_text, "")

    def add_content(self, piece: str) -> None:
        self._buffered_piece_count += 1
        self._process_parsed_text(*self._content_parser.feed(piece))

    def finish(self, as_reasoning: bool, is_truncated: bool) -> None:
        """Flush the buffered content. `as_reasoning` classifies text that is still provisional."""
        self._flush_content(as_reasoning)
        if self._call_parser and not self._stop_matcher.is_matched:
            self._call_parser.observe_reasoning("".join(self.reasoning_parts))
            text, self.calls = self._call_parser.finish(is_truncated)
            self._emit_answer(self._stop_matcher.feed(text))
        self._emit_answer(self._stop_matcher.finish())

    def drain_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _flush_content(self, as_reasoning: bool) -> None:
        self._process_parsed_text(*self._content_parser.finish())
        if self._provisional_type:
            self._resolve_provisional_text(as_reasoning)

    def _process_parsed_text(self, reasoning: str, answer: str) -> None:
        parser = self._content_parser
        if self._provisional_type and (parser.opened or parser.state == "answering"):
            self.has_unopened_end_marker = not parser.opened
            self._resolve_provisional_text(as_reasoning=True)
        self._emit(reasoning, answer)

    def _resolve_provisional_text(self, as_reasoning: bool) -> None:
        self._provisional_type = None
        text, piece_count = "".join(self.reasoning_parts), self.reasoning_piece_count
        if self._withholds_provisional_text or not as_reasoning:
            self.reasoning_parts, self.reasoning_piece_count = [], 0
        if not as_reasoning:
            self._content_parser.state = "answering"
        if text and self._withholds_provisional_text:
            self._buffered_piece_count += piece_count
            self._emit(*((text, "") if as_reasoning else ("", text)))
        elif text:
            if self._provisional_length:
                self._events.append(TextReclassified(as_reasoning))
            if not as_reasoning:
                self.has_answer = True
                return
            self._call_parser = self._create_call_parser()
            if withheld_text := text[self._provisional_length :]:
                self._append_event(ReasoningDelta, withheld_text)

    def _emit(self, reasoning: str, answer: str) -> None:
        if reasoning:
            self.reasoning_parts.append(reasoning)
            self.reasoning_piece_count += self._buffered_piece_count
            if not self._provisional_type:
                self._append_event(ReasoningDelta, reasoning)
            elif not self._withholds_provisional_text and (text := self._remove_calls(reasoning)):
                self._provisional_length += len(text)
                self._append_event(self._provisional_type, text)
            self._buffered_piece_count = 0
        if answer:
            self.has_answer = True
            self._emit_answer(self._stop_matcher.feed(self._remove_calls(answer)))

    def _remove_calls(self, text: str) -> str:
        return self._call_parser.feed(text) if self._call_parser else text

    def _emit_answer(self, text: str) -> None:
        if text:
            self._append_event(AnswerDelta, text)

    def _append_event(self, event_type: TextDeltaType, text: str) -> None:
        token_count, self._buffered_piece_count = self._buffered_piece_count, 0
        previous = self._events[-1] if self._events else None
        if (
            isinstance(previous, event_type)
            and previous.is_provisional == self.is_provisional
            and len(previous.text) < _MAX_MERGED_LENGTH
        ):
            text, token_count = previous.text + text, previous.tokens + token_count
            self._events.pop()
        self._events.append(event_type(text, token_count, self.is_provisional))
