"""The program of a `run_python` call, and its output."""

import json
from contextlib import suppress

from mlxchat.core.chat import ToolCall, ToolResult
from mlxchat.tui.widgets.transcript.wrapping import Row, Span, create_decoration_span, wrap_spans

_COLLAPSED_PROGRAM_ROWS = 8
_COLLAPSED_OUTPUT_ROWS = 4
_MAX_HIGHLIGHTED_CHARACTERS = 10_000


def get_program(call: ToolCall) -> str | None:
    if call.name == "run_python":
        with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
            return str(json.loads(call.arguments, strict=False)["code"].strip("\n"))
    return None


def create_program_rows(
    call: ToolCall, program: str, result: ToolResult | None, is_expanded: bool, width: int
) -> list[Row]:
    from mlxchat.tui.widgets.transcript.highlighting import Highlighter  # imports Pygments

    highlighter = Highlighter("python" if len(program) <= _MAX_HIGHLIGHTED_CHARACTERS else "")
    program_rows: list[Row] = []
    for line in program.split("\n"):
        spans, highlighter = highlighter.highlight_line(line.expandtabs(4), is_partial=False)
        program_rows += wrap_spans(spans, width - 2) or [Row(())]
    output = Span(result.text, "error" if result.failed else "") if result else None
    sections = [
        (create_decoration_span("│ ", "faint"), program_rows, _COLLAPSED_PROGRAM_ROWS),
        (
            create_decoration_span("» ", "accent"),
            wrap_spans([output], width - 2) if output else [],
            _COLLAPSED_OUTPUT_ROWS,
        ),
    ]
    all_rows = []
    for marker, rows, max_row_count in sections:
        if not is_expanded and len(rows) > max_row_count + 1:
            label = f"… {len(rows) - max_row_count:,} more rows (/calls)"
            gap_row = Row((create_decoration_span(label, "muted italic", call),))
            # The last row is usually the result, or the error.
            rows = [*rows[: max_row_count - 1], gap_row, rows[-1]]
        all_rows += [row.prepend_spans(marker) for row in rows]
    return all_rows
