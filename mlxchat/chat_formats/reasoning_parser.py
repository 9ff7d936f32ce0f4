"""Splits a streamed reply into reasoning and answer, independently of chunk boundaries."""

from collections.abc import Sequence

from mlxchat.chat_formats.marker_context import MAX_LOOKAHEAD, Evidence, MarkerContext
from mlxchat.chat_formats.reasoning_markers import ALL_MARKERS, ParserState, ReasoningMarkers

_MAX_HEADER_LENGTH = 300


class ReasoningParser:
    """`feed` and `finish` return the (reasoning, answer) text that has become certain.

    Neither has markers, or blank lines at its ends.

    `state` is "thinking" if the prompt opened the reasoning. `resumed` says that the open section
    already has text. `candidates` are the markers that the reply may start with; the first is
    assumed until it does. `is_provisional` says that "thinking" is only a guess, so an end marker
    needs stronger evidence. `has_end_token` says that the caller reports that marker's token.
    """

    def __init__(
        self,
        state: ParserState = "undecided",
        resumed: bool = False,
        candidates: Sequence[ReasoningMarkers] = ALL_MARKERS,
        *,
        is_provisional: bool = False,
        has_end_token: bool = False,
    ) -> None:
        self.state = state
        self.markers = candidates[0]
        self.opened = False  # the text itself began with a start marker or a header
        self._candidates = candidates
        self._is_provisional, self._has_end_token = is_provisional, has_end_token
        self._at_start, self._in_header = not resumed and state != "answering", False
        self._context = MarkerContext(self.markers.start)
        self._buffer, self._position = "", 0  # the text from `_position` on is not parsed yet
        self._buffer_offset = 0  # of the buffer in the whole reply
        self._end_token_offsets: set[int] = set()
        self._reasoning = _WhitespaceTrimmer(has_text=resumed and state == "thinking")
        self._answer = _WhitespaceTrimmer(has_text=resumed and state != "thinking")

    def feed(self, chunk: str, is_end_token: bool = False) -> tuple[str, str]:
        """`is_end_token` says that `chunk` ends with the end marker's own token."""
        self._buffer += chunk
        if is_end_token:
            offset = self._buffer_offset + len(self._buffer) - len(self.markers.end)
            self._end_token_offsets.add(offset)
        return self._parse(is_final=False)

    def finish(self) -> tuple[str, str]:
        """The text that was buffered as a possible marker. This may still change `state`."""
        return self._parse(is_final=True)

    def _parse(self, is_final: bool) -> tuple[str, str]:
        has_progress = True
        while has_progress and self._position < len(self._buffer):
            if self._at_start:
                has_progress = self._parse_start(is_final)
            elif self._in_header:
                has_progress = self._parse_header(is_final)
            else:
                has_progress = self._parse_body(is_final)
        self._buffer_offset += self._position
        self._buffer, self._position = self._buffer[self._position :], 0
        return self._reasoning.take_text(), self._answer.take_text()

    def _parse_start(self, is_final: bool) -> bool:
        head = self._buffer[self._position :].lstrip()
        indent = self._buffer[self._position : len(self._buffer) - len(head)]
        self._position += len(indent)
        self._reasoning.add(indent)
        self._answer.add(indent)
        is_partial = False
        for markers in self._candidates:
            for marker in markers.header_starts or (markers.start, markers.end):
                if head.startswith(marker):
                    self._start_with(markers, marker)
                    return True
                is_partial |= marker.startswith(head)
        if is_partial and not is_final:
            return False
        self._at_start = False
        if self.state == "undecided":
            self.state = "answering"
        return True

    def _start_with(self, markers: ReasoningMarkers, marker: str) -> None:
        self.markers, self._context = markers, MarkerContext(markers.start)
        self._at_start = self._is_provisional = False
        self._reasoning, self._answer = _WhitespaceTrimmer(), _WhitespaceTrimmer()
        self.opened = marker != markers.end
        if markers.header_end:
            self.state, self._in_header = "undecided", True
        else:
            self.state = "thinking" if self.opened else "answering"
            self._position += len(marker)

    def _parse_header(self, is_final: bool) -> bool:
        header_end = self.markers.header_end
        window = self._buffer[self._position : self._position + _MAX_HEADER_LENGTH]
        header, is_complete, _ = window.partition(header_end)
        if is_complete:
            self._position += len(header) + len(header_end)
            self.state, text = self.markers.parse_header(header)
            self._context = MarkerContext(self.markers.start)
            self._get_output().start_paragraph()
            self._get_output().add(text)
        elif len(window) < _MAX_HEADER_LENGTH and (not is_final or self._is_header(window)):
            return False
        else:
            self.state = "answering"  # text that is not a header must not be lost
        self._in_header = False
        return True

    def _is_header(self, text: str) -> bool:
        starts = self.markers.header_starts
        return any(start.startswith(text.strip()[: len(start)]) for start in starts)

    def _parse_body(self, is_final: bool) -> bool:
        buffer, marker = self._buffer, self.markers.end
        if self.state == "answering" and not self.markers.header_end:
            self._answer.add(buffer[self._position :])
            self._position = len(buffer)
            return False
        index = buffer.find(marker, self._position)
        if index < 0:
            partial = buffer.rfind(marker[0], max(self._position, len(buffer) - len(marker) + 1))
            is_partial = partial >= 0 and not is_final and marker.startswith(buffer[partial:])
            self._emit_until(partial if is_partial else len(buffer))
            return False
        self._emit_until(index)
        end = index + len(marker)
        following = buffer[end : end + MAX_LOOKAHEAD]
        evidence = self._get_evidence(index)
        # The next header confirms the end of a message, however the marker was tokenized.
        if (
            evidence is not Evidence.TOKEN
            and self.markers.header_end
            and self._is_header(following)
        ):
            if following.lstrip().startswith(self.markers.header_starts):
                evidence = Evidence.TOKEN
            elif not is_final:
                return False
        is_marker = self._context.is_marker(evidence, following, is_final)
        if is_marker:
            self._position, self._in_header = end, bool(self.markers.header_end)
            self.state = "undecided" if self._in_header else "answering"
            self._answer.discard_whitespace()
        elif is_marker is not None:
            self._emit_until(end)
        return is_marker is not None

    def _get_evidence(self, index: int) -> Evidence:
        if self._buffer_offset + index in self._end_token_offsets:
            return Evidence.TOKEN
        if self._has_end_token:
            return Evidence.SPELLED
        return Evidence.UNOPENED if self._is_provisional else Evidence.TEXT

    def _emit_until(self, index: int) -> None:
        text, self._position = self._buffer[self._position : index], index
        self._context.feed(text)
        self._get_output().add(text)

    def _get_output(self) -> "_WhitespaceTrimmer":
        return self._reasoning if self.state == "thinking" else self._answer


class _WhitespaceTrimmer:
    """Collects one section's text, without its leading and trailing blank lines."""

    def __init__(self, has_text: bool = False) -> None:
        self._has_text = has_text
        self._whitespace: list[str] = []
        self._pieces: list[str] = []

    def add(self, text: str) -> None:
        if not (body := text.rstrip()):
            self._whitespace.append(text)
            return
        body, self._whitespace = "".join(self._whitespace) + body, [text[len(body) :]]
        if not self._has_text:
            self._has_text = True
            words = body.lstrip()
            # Indentation after a newline is kept, since the text may be code.
            _, newline, indent = body[: len(body) - len(words)].rpartition("\n")
            body = indent + words if newline else words
        self._pieces.append(body)

    def start_paragraph(self) -> None:
        self._whitespace = ["\n\n"] if self._has_text else []

    def discard_whitespace(self) -> None:
        self._whitespace = []

    def take_text(self) -> str:
        text, self._pieces = "".join(self._pieces), []
        return text


def split_reply(text: str) -> tuple[str, str]:
    """The reasoning and the answer in a complete reply from an unknown model."""
    parser = ReasoningParser("thinking", is_provisional=True)
    (reasoning, answer), (last_reasoning, last_answer) = parser.feed(text), parser.finish()
    if parser.state == "thinking" and not parser.opened:
        return "", text
    return reasoning + last_reasoning, answer + last_answer
