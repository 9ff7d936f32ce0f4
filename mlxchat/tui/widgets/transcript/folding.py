"""Folds a long user message. Its start and end stay visible, since the question is at either."""

from typing import NamedTuple

from mlxchat.tui.widgets.transcript.wrapping import Row, SourceText, Span, create_decoration_span

MAX_UNFOLDED_LINES = 20
MAX_UNFOLDED_LENGTH = 2000
MAX_ATTACHMENT_ROWS = 4
_HEAD_LINES, _HEAD_LENGTH = 6, 400
_TAIL_LINES, _TAIL_LENGTH = 3, 240


class FoldToggle:
    """The click target that folds or unfolds a message."""


FOLD_TOGGLE = FoldToggle()
COLLAPSE_ROW = Row((create_decoration_span("▴ Fold this message", "accent", FOLD_TOGGLE),))


class FoldedText(NamedTuple):
    head: str
    hidden: str
    tail: str


def fold_text(text: str) -> FoldedText | None:
    """`text` in three parts, or None if it is short enough to show whole."""
    if len(text) <= MAX_UNFOLDED_LENGTH and text.count("\n") < MAX_UNFOLDED_LINES:
        return None
    text = text.rstrip()
    head_lines = text[:_HEAD_LENGTH].split("\n")
    head = "\n".join(head_lines[:-1][:_HEAD_LINES] or head_lines)
    tail_lines = text[len(head) :][-_TAIL_LENGTH:].split("\n")
    tail = "\n".join(tail_lines[1:][-_TAIL_LINES:] or tail_lines)
    hidden = text[len(head) : len(text) - len(tail)].removeprefix("\n").removesuffix("\n")
    return FoldedText(head, hidden, tail) if hidden else None


def count_hidden_attachments(attachment_count: int) -> int:
    """The last of `MAX_ATTACHMENT_ROWS` stands for the attachments that have no row."""
    return (
        attachment_count - MAX_ATTACHMENT_ROWS + 1 if attachment_count > MAX_ATTACHMENT_ROWS else 0
    )


def create_hidden_files_row(hidden_count: int) -> Row:
    return Row((create_decoration_span(f"▸ {hidden_count:,} more files", "accent", FOLD_TOGGLE),))


def create_hidden_text_row(folded: FoldedText) -> Row:
    line_count = folded.hidden.count("\n") + 1
    amount = (
        f"{line_count:,} more lines"
        if line_count > 1
        else f"{len(folded.hidden):,} more characters"
    )
    return Row((Span(f"▸ {amount}", "accent", SourceText(folded.hidden), FOLD_TOGGLE),))
