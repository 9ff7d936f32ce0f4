"""Renders the formulas in streamed Markdown for a terminal, and leaves all else as written."""

import re

from mlxchat.markup.block_parser import BlockParser
from mlxchat.markup.incremental_parser import CHUNK_LENGTH, MAX_BUFFERED_FORMULA_LENGTH
from mlxchat.markup.math_delimiters import Formula, may_contain_formula, scan_paragraph

_INDENT = "    "
_CONTEXT_LENGTH = 100  # of the output text that the delimiter rules may look back at
# The end of a line that may yet become a formula, or a code span that protects one.
_POSSIBLE_OPENER = re.compile(r"(?:\\?[$`].{0,120}|\\{1,8}[a-z]{0,5}(?: |\{[A-Za-z*]{0,12})?)\Z")


class MathStreamRenderer:
    """Text is delayed only while it may belong to a formula."""

    def __init__(self, width: int = 80) -> None:
        self._width = width
        self._parser = BlockParser()
        self._line_prefix = ""  # enough of the current line to classify it
        self._classified_line: tuple[str, bool] | None = None  # a prefix, and whether it is code
        self._text = ""
        self._position = 0  # the length of `_text` that is already output
        self._is_at_line_start = True
        self._is_newline_required = False  # after display math

    def feed(self, text: str) -> str:
        output = []
        for fragment in re.findall(r"[^\n]*\n|[^\n]+", text):
            self._text += fragment
            self._line_prefix = (self._line_prefix + fragment.removesuffix("\n"))[:CHUNK_LENGTH]
            output.append(self._render_pending(is_final=False))
            if fragment.endswith("\n"):
                self._parser.feed_chunk(self._line_prefix + "\n")
                self._line_prefix, self._classified_line = "", None
        return "".join(output)

    def flush(self) -> str:
        """The delayed text. Call it when the stream ends."""
        return self._render_pending(is_final=True)

    def _render_pending(self, is_final: bool) -> str:
        text, output, end = self._text, "", len(self._text)
        is_final = is_final or len(text) - self._position > MAX_BUFFERED_FORMULA_LENGTH
        pending = text[self._position :]
        if (may_contain_formula(pending) or "`" in pending) and not self._is_code_line():
            scanned_end = self._position
            for item in scan_paragraph(text, self._position):
                # The character after a closing delimiter decides whether it is one.
                if item.end == len(text) and not is_final:
                    end = item.start
                    break
                scanned_end = item.end
                if isinstance(item, Formula) and item.is_closed:
                    output += self._take_text(item.start) + self._take_formula(item)
            if not is_final and (opener := _POSSIBLE_OPENER.search(text, scanned_end)):
                end = min(end, opener.start())
        output += self._take_text(end)
        discarded_length = max(0, end - _CONTEXT_LENGTH)
        self._text, self._position = text[discarded_length:], end - discarded_length
        return output

    def _is_code_line(self) -> bool:
        prefix = self._line_prefix
        if self._classified_line is None or self._classified_line[0] != prefix:
            self._classified_line = prefix, self._parser.is_code_line(prefix)
        return self._classified_line[1]

    def _take_text(self, end: int) -> str:
        text, self._position = self._text[self._position : end], end
        if self._is_newline_required and (text := text.lstrip(" ")):
            self._is_newline_required = False
            text = text if text.startswith(("\n", "\r\n")) else "\n" + text
        if "\n" in text or text.strip():
            self._is_at_line_start = not text.rpartition("\n")[2].strip()
        return text

    def _take_formula(self, formula: Formula) -> str:
        from mlxchat.markup.latex.unicode import render_unicode  # slow to import

        rendered = render_unicode(formula.latex, formula.is_display, self._width - 2 * len(_INDENT))
        if rendered is None:
            return self._take_text(formula.end)
        lines = [
            "".join(f"⟦{run.text}⟧" if run.is_boxed else run.text for run in line)
            for line in rendered
        ]
        needs_newline = self._is_newline_required
        if formula.is_display:
            line_prefix = self._text[: formula.start].rpartition("\n")[2]
            existing_indent = line_prefix if self._is_at_line_start else ""
            needs_newline = not self._is_at_line_start
            text = _INDENT + f"\n{existing_indent}{_INDENT}".join(lines)
        else:
            text = lines[0]
        self._position, self._is_at_line_start = formula.end, False
        self._is_newline_required = formula.is_display
        return "\n" * needs_newline + text
