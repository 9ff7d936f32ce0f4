"""The rows around a message's text: tool calls, notices, attachments, versions and status."""

import time
from typing import NamedTuple

from rich.cells import cell_len
from rich.filesize import decimal

from mlxchat.core.chat import Attachment, FinishReason, Message, Notice, ToolCall, ToolResult
from mlxchat.tui.advice import format_advice
from mlxchat.tui.widgets.transcript.program_rows import create_program_rows, get_program
from mlxchat.tui.widgets.transcript.wrapping import (
    Row,
    Span,
    create_decoration_span,
    wrap_spans,
)
from mlxchat.utils.formatting import format_elapsed_time, truncate_text
from mlxchat.utils.sanitize import sanitize_line

PLACEHOLDER_ROW = Row((create_decoration_span("…", "muted"),))
MIN_DISPLAYED_WAIT_SECONDS = 2
_UNFINISHED_LABELS = {"stopped": "Stopped.", "interrupted": "Interrupted."}


class VersionStep(NamedTuple):
    """The click target that requests the next (1) or the previous (-1) version of a message."""

    message: Message
    step: int


def create_version_spans(message: Message, number: int, count: int) -> tuple[Span, ...]:
    if count < 2:
        return ()
    previous = ("accent bold", VersionStep(message, -1)) if number > 1 else ("faint", None)
    following = ("accent bold", VersionStep(message, 1)) if number < count else ("faint", None)
    return (
        create_decoration_span("‹ ", *previous),
        create_decoration_span(f"{number}/{count}", "muted"),
        create_decoration_span(" ›", *following),
    )


def create_footer_rows(version_spans: tuple[Span, ...], model_label: str) -> list[Row]:
    spans = version_spans
    if model_label:
        separator = "  " if spans else ""
        spans += (create_decoration_span(separator + sanitize_line(model_label), "muted"),)
    return [Row(spans)] if spans else []


def create_attachment_row(attachment: Attachment, width: int) -> Row:
    size = f"  {decimal(len(attachment.text.encode(errors='replace')))}"
    size += {"search": ", searched", "scan": ", scanned", None: ""}[attachment.long_input]
    label = truncate_text(sanitize_line(attachment.label), width - len(size) - 2)
    return Row((create_decoration_span("▤ ", "accent"), Span(label), Span(size, "muted")))


def create_notice_rows(notice: Notice, width: int, is_expanded: bool = False) -> list[Row]:
    """A notice with a `detail` takes at most two rows until it is expanded."""
    text = format_advice(notice.text, notice.remedies)
    if not notice.detail:
        style = {"error": "error bold", "compacted": "faint"}.get(notice.kind, "warning bold")
        marker = create_decoration_span("· " if style == "faint" else "! ", style)
        return _wrap_with_marker(marker, [Span(text, "muted italic")], width)
    if not is_expanded and not notice.remedies:
        text = truncate_text(sanitize_line(text), width * 3 // 2)
    marker = create_decoration_span("▾ " if is_expanded else "▸ ", "accent", notice)
    span = Span(text, "muted italic")._replace(click_target=notice)
    rows = _wrap_with_marker(marker, [span], width)
    return rows + _create_quoted_rows([Span(notice.detail)], width) if is_expanded else rows


def create_waiting_row(start_time: float | None) -> Row:
    seconds = 0 if start_time is None else time.monotonic() - start_time
    if seconds < MIN_DISPLAYED_WAIT_SECONDS:
        return PLACEHOLDER_ROW
    text = f"… waiting for the model · {format_elapsed_time(int(seconds))}"
    return Row((create_decoration_span(text, "muted"),))


def create_finish_rows(finish_reason: FinishReason, width: int) -> list[Row]:
    if finish_reason not in _UNFINISHED_LABELS:
        return []
    spans = [
        Span(f"{_UNFINISHED_LABELS[finish_reason]} ", "muted italic"),
        Span("/continue", "accent"),
        Span(" goes on from here.", "muted italic"),
    ]
    return _wrap_with_marker(create_decoration_span("■ ", "warning"), spans, width)


def create_provisional_rows(answer: str, width: int) -> list[Row]:
    from mlxchat.tui.widgets.transcript.inline import create_formula_spans

    latex = sanitize_line(answer)
    spans = [Span("Answer so far: ", "warning"), *create_formula_spans(latex, latex, "", None)]
    spans[1:] = [span._replace(style="provisional") for span in spans[1:]]
    hint = [
        create_decoration_span("It may change. ", "muted italic"),
        create_decoration_span("/accept or Tab", "accent"),
        create_decoration_span(" takes it now.", "muted italic"),
    ]
    marker = create_decoration_span("◇ ", "warning")
    return _wrap_with_marker(marker, [*spans, Span("\n"), *hint], width)


def create_tool_rows(
    call: ToolCall, result: ToolResult | None, is_expanded: bool, width: int
) -> list[Row]:
    """A one-row summary of the call or, if `is_expanded`, its full arguments and result."""
    if result is None:
        status = Span(" …", "muted")
    else:
        status = Span(" ✗", "error") if result.failed else Span(" ✓", "success")
    name = truncate_text(sanitize_line(call.name), width - 4)
    summary = [
        create_decoration_span("▾ " if is_expanded else "▸ ", "accent"),
        Span(name, "accent bold"),
    ]
    details = [call.arguments, result.text if result else ""]
    program = get_program(call)
    if is_expanded or program:
        summary.append(status)
    elif (available_width := width - cell_len(name) - 6) > 4:
        arguments, output = (sanitize_line(text[: 8 * width]) for text in details)
        arguments_width = max(available_width // 2, available_width - cell_len(output))
        arguments = truncate_text(arguments, arguments_width)
        output = truncate_text(output, available_width - cell_len(arguments))
        summary += [Span(f" {arguments}", "muted"), status, Span(f" {output}")]
    rows = [Row(tuple(span._replace(click_target=call) for span in summary))]
    if program:
        return rows + create_program_rows(call, program, result, is_expanded, width)
    for label, text in zip(("Arguments", "Result"), details, strict=True):
        if is_expanded and text:
            body = [Span(f"{label}\n", "muted italic"), Span(text.rstrip("\n"))]
            rows += _create_quoted_rows(body, width)
    return rows


def _create_quoted_rows(spans: list[Span], width: int) -> list[Row]:
    bar = create_decoration_span("│ ", "faint")
    return [row.prepend_spans(bar) for row in wrap_spans(spans, width - 2)]


def _wrap_with_marker(marker: Span, spans: list[Span], width: int) -> list[Row]:
    first, *rest = wrap_spans(spans, width - 2)
    indent = create_decoration_span("  ")
    return [first.prepend_spans(marker), *(row.prepend_spans(indent) for row in rest)]
