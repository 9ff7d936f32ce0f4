"""Prints a reply's events: the answer on standard output, all else on standard error."""

import shutil
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from mlxchat.cli.progress import ProgressLine
from mlxchat.core.chat import ZERO_BUDGET, Attachment, Notice, Reasoning, Text, ToolCall, ToolResult
from mlxchat.core.events import (
    AnswerDelta,
    AnswerPreview,
    Event,
    ModelInfo,
    Progress,
    ReasoningDelta,
    ReplyStarted,
    TextReclassified,
    VoteFinished,
)
from mlxchat.utils.formatting import truncate_text
from mlxchat.utils.sanitize import escape_control_characters, sanitize_line

if TYPE_CHECKING:
    from mlxchat.markup.stream_renderer import MathStreamRenderer

TOKEN_COUNT_INTERVAL_SECONDS = 0.1
MAX_TOOL_NOTICE_LENGTH = 300


def write_text(stream: TextIO, text: str) -> None:
    stream.write(escape_control_characters(text) if stream.isatty() else text)
    stream.flush()


def format_notice(text: str) -> str:
    return f"mlxchat: {sanitize_line(text)}\n"


class EventPrinter:
    def __init__(self, show_answer: bool, show_reasoning: bool, show_preview: bool) -> None:
        self._show_answer, self._show_reasoning = show_answer, show_reasoning
        self._show_preview = show_preview
        # A pipe must get the answer alone, so there the text waits until it is classified.
        self._streams_provisional_answer = show_answer and sys.stdout.isatty()
        self.is_math_rendered = True  # on a terminal only
        self._math_renderer: MathStreamRenderer | None = None  # of the open stream
        self._progress_line = ProgressLine()
        self._provisional_deltas: list[ReasoningDelta | AnswerDelta] = []
        self._open_stream: TextIO | None = None  # its last line is not terminated
        self._deferred_notices: list[str] = []
        self._has_answer = False
        self._reasoning_token_count, self._last_count_time = 0, 0.0

    def print_event(self, event: Event) -> None:
        match event:
            case ReplyStarted(reply) if reply.text:  # it is being continued
                self._print_answer(reply.text)
                if not isinstance(reply.parts[-1], Text):
                    self.end_line()
            case ReasoningDelta() | AnswerDelta():
                self._print_delta(event)
            case TextReclassified(as_reasoning):
                self._print_reclassified_text(as_reasoning)
            case AnswerPreview(answer) if self._show_preview:
                self.print_notice(f"provisional answer: {answer or 'withdrawn'}")
            case Progress():
                self.print_progress(event)
            case ModelInfo(should_report_reason=True):
                self.print_notice(event.reason)
            case Notice() if event != ZERO_BUDGET:  # the user chose that
                self.print_notice(event.text)
            case ToolCall():
                self.end_line()
                text = f"calling {event.name} {event.arguments}"
                self.print_notice(truncate_text(text, MAX_TOOL_NOTICE_LENGTH))
            case ToolResult(failed=True):
                self.print_notice(truncate_text(event.text, MAX_TOOL_NOTICE_LENGTH))

    def print_sample_event(self, event: Event) -> None:
        """With several samples, no text is printed until the vote has selected one."""
        match event:
            case VoteFinished(replies):
                for part in replies[0].parts:
                    if isinstance(part, Reasoning):
                        self._print_reasoning(part.text, 0)
                    elif isinstance(part, Text):
                        self._print_answer(part.text)
                    elif isinstance(part, Notice):
                        self.print_event(part)
            case ReasoningDelta() | AnswerDelta():
                self._show_token_count(event.tokens)
            case Progress() | ModelInfo():
                self.print_event(event)

    def print_attachments(
        self, attachments: Sequence[Attachment], token_counts: Sequence[int], is_estimated: bool
    ) -> None:
        rows = [(file.label, count) for file, count in zip(attachments, token_counts, strict=True)]
        if len(rows) > 1:
            rows.append((f"in {len(rows):,} files", sum(token_counts)))
        self.end_line()
        for label, count in rows:
            count_text = f"{'~' * is_estimated}{count:,}"
            write_text(sys.stderr, f"{count_text:>8} tokens  {sanitize_line(label)}\n")

    def print_progress(self, progress: Progress) -> None:
        """It rewrites the cursor's line, where `ask | cat` may put the answer at any time."""
        if not self._open_stream and (not self._has_answer or sys.stdout.isatty()):
            self._progress_line.show(progress)

    def print_notice(self, text: str, is_urgent: bool = False) -> None:
        """A notice waits for the end of the answer's line, so that it does not split the answer."""
        line = format_notice(text)
        if self._open_stream is not sys.stdout:
            self.end_line()
            write_text(sys.stderr, line)
        elif is_urgent:
            write_text(sys.stderr, "\n" * sys.stderr.isatty() + line)
        else:
            self._deferred_notices.append(line)

    def end_line(self) -> None:
        self._progress_line.clear()
        stream, self._open_stream = self._open_stream, None
        renderer, self._math_renderer = self._math_renderer, None
        if stream:
            write_text(stream, (renderer.flush() if renderer else "") + "\n")
        while self._deferred_notices:
            write_text(sys.stderr, self._deferred_notices.pop(0))

    def _print_delta(self, delta: ReasoningDelta | AnswerDelta) -> None:
        if delta.is_provisional:
            self._provisional_deltas.append(delta)
        if isinstance(delta, ReasoningDelta):
            self._print_reasoning(delta.text, delta.tokens)
        elif not delta.is_provisional or self._streams_provisional_answer:
            self._print_answer(delta.text)

    def _print_reclassified_text(self, as_reasoning: bool) -> None:
        deltas, self._provisional_deltas = self._provisional_deltas, []
        text = "".join(delta.text for delta in deltas)
        was_answer = any(isinstance(delta, AnswerDelta) for delta in deltas)
        if was_answer and self._streams_provisional_answer:
            if as_reasoning:
                self.end_line()
                self.print_notice("That was the model's reasoning. The answer follows.")
        elif not as_reasoning:
            self._print_answer(text)
        elif was_answer:
            self._print_reasoning(text, 0)

    def _print_reasoning(self, text: str, token_count: int) -> None:
        if self._show_reasoning:
            self._write_delta(sys.stderr, text)
        else:
            self._show_token_count(token_count)

    def _show_token_count(self, added_count: int) -> None:
        self._reasoning_token_count += added_count
        if time.monotonic() - self._last_count_time > TOKEN_COUNT_INTERVAL_SECONDS:
            self._last_count_time = time.monotonic()
            self.print_progress(Progress(f"Thinking: {self._reasoning_token_count:,} tokens"))

    def _print_answer(self, text: str) -> None:
        if self._show_answer and text:
            follows_reasoning = self._open_stream is sys.stderr and sys.stdout.isatty()
            if self._open_stream is not sys.stdout and (self._has_answer or follows_reasoning):
                text = "\n" + text
            self._has_answer = True
            self._write_delta(sys.stdout, text)

    def _write_delta(self, stream: TextIO, text: str) -> None:
        if text:
            if stream is not self._open_stream:
                self.end_line()
                self._open_stream = stream
                if self.is_math_rendered and stream.isatty():
                    from mlxchat.markup.stream_renderer import MathStreamRenderer

                    self._math_renderer = MathStreamRenderer(shutil.get_terminal_size().columns)
            write_text(stream, self._math_renderer.feed(text) if self._math_renderer else text)
