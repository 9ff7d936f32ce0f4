"""The Markdown block parser of the transcript, the clipboard and the exports.

markdown-it cannot resume inside a list, table or code block, and follows CommonMark where models
do not. It therefore parses only inline text. As in other chat clients, every line end is a break.
"""

import copy
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from mlxchat.markup import block_events as events
from mlxchat.markup.block_events import BlockEvent, Container
from mlxchat.markup.fences import FENCE, MARKDOWN_LANGUAGES, is_closing_fence
from mlxchat.markup.incremental_parser import MAX_BUFFERED_FORMULA_LENGTH, IncrementalParser
from mlxchat.markup.math_delimiters import MAX_NESTING, ends_inside_formula
from mlxchat.markup.table_syntax import parse_delimiter_row, split_cells

_CODE_INDENT = 4
_MAX_LOOKAHEAD_CHUNKS = 60
_QUOTE = re.compile(r" {0,3}> ?")
_LIST_ITEM = re.compile(
    r"(?P<indent> *)(?P<marker>[-+*]|(?P<number>\d{1,9})[.)])(?: {1,4}(?! )| |$)", re.ASCII
)
_HEADING = re.compile(r" *(#{1,6})(?: +|$)")
_THEMATIC_BREAK = re.compile(r" *(?:([-*_])(?: *\1){2,}|={3,}) *$")
_JSON_START = re.compile(r'\{ *"|\[ *[{"]|[{[] *$')
_BLOCK_STARTS = (_QUOTE, _LIST_ITEM, _HEADING, _THEMATIC_BREAK, FENCE)


@dataclass(frozen=True)
class CodeBlock:
    language: str
    code: str
    info: str = field(default="", compare=False)  # all that follows the opening fence
    introduction: str = field(default="", compare=False)  # the line of prose before it
    is_closed: bool = field(default=True, compare=False)


class _CodeState(NamedTuple):
    fence: str  # empty for an indented block, and for bare JSON, which has no indent
    indent: int
    is_markdown: bool = False
    nested_fence_count: int = 0
    line_count: int = 0
    may_precede_fence: bool = False  # the last line could introduce a nested code block
    is_outdented: bool = False  # the first line lacked its list item's indent
    is_tab_indented: bool = False  # the opening fence
    pending_blank_count: int = 0


def parse_blocks(text: str) -> list[BlockEvent]:
    return BlockParser().parse_document(text)


def extract_code_blocks(text: str) -> list[CodeBlock]:
    blocks: list[CodeBlock] = []
    start, introduction, lines = events.CodeStart(""), "", list[str]()
    for event in parse_blocks(text):
        if isinstance(event, events.InlineText):
            introduction = event.text
        elif isinstance(event, events.CodeStart):
            start, lines = event, []
        elif isinstance(event, events.CodeLine):
            lines.append(event.text)
        elif isinstance(event, events.CodeEnd):
            code = "\n".join(lines)
            blocks.append(
                CodeBlock(start.language, code, start.info, introduction, event.is_closed)
            )
            introduction = ""
    return blocks


class BlockParser(IncrementalParser):
    def __init__(self) -> None:
        super().__init__()
        self._containers: tuple[Container, ...] = ()
        self._code: _CodeState | None = None
        self._is_in_paragraph = False
        self._column_count = 0  # of the open table
        self._is_first_block = True
        self._header_candidate = ""  # a table's header, if a delimiter row follows
        self._row_prefix = ""  # the first chunks of a possible table row, which is parsed whole
        self._ambiguous_fence = ""  # closes a Markdown code block, or opens one nested in it
        self._lookahead: tuple[tuple[str, bool], ...] = ()  # the chunks after that fence

    def is_code_line(self, line: str) -> bool:
        """Whether `line`, if it came next, would belong to a code block. Consumes nothing."""
        code_event_types = events.CodeStart | events.CodeLine
        checkpoint = copy.copy(self)
        return any(
            isinstance(event, code_event_types) for event in checkpoint.feed_chunk(f"{line}\n")
        )

    def _parse_chunk(self, text: str, is_partial: bool) -> None:
        if self._ambiguous_fence:
            self._look_ahead(text, is_partial)
            return
        text, self._row_prefix = self._row_prefix + text, ""
        if self._is_mid_line and self._code:
            self._events.append(events.CodeLine(text, is_partial))
        elif self._is_mid_line:
            self._buffer_text(text, is_partial)
        elif (
            is_partial
            and not self._code
            and "|" in text
            and len(text) < MAX_BUFFERED_FORMULA_LENGTH
        ):
            self._row_prefix = text
            return
        else:
            self._parse_line(text, is_partial)
        self._is_mid_line = is_partial
        if self._heading_level and not is_partial:
            self._close_leaf_block()

    def _close_document(self, is_streaming: bool) -> None:
        while self._ambiguous_fence:
            self._resolve_ambiguous_fence(is_nested=is_streaming)
        if is_streaming and self._buffer.count("**") % 2 and not ends_inside_formula(self._buffer):
            # Close the delimiter, so that bold text is bold from its first word.
            text = self._buffer.rstrip("*\n ")
            self._buffer = text + "**" * (text.count("**") % 2) + "\n"
        self._close_leaf_block(is_cut_off=bool(self._code and self._code.fence))
        self._close_containers(0)

    def _has_open_delimiter(self, text: str, is_partial: bool) -> bool:
        if text.count("**") % 2:
            return True
        has_open_star = (text.count("*") - text.count(" * ")) % 2 == 1
        has_open_bracket = text.count("[") > text.count("]")
        return is_partial and (
            has_open_star or has_open_bracket or super()._has_open_delimiter(text, is_partial)
        )

    def _parse_line(self, line: str, is_partial: bool) -> None:
        depth, text = self._match_containers(line)
        if self._code and self._continue_code(line, depth, text, is_partial):
            return
        is_blank = not text.strip(" \t") and not is_partial
        if not is_blank and ends_inside_formula(self._buffer) and not FENCE.match(text):
            self._buffer_text(text, is_partial)
            return
        text = _expand_indent(text)
        starts_block = any(pattern.match(text) for pattern in _BLOCK_STARTS)
        is_contained = depth == len(self._containers) and not is_partial
        if is_contained and self._header_candidate and (alignments := parse_delimiter_row(text)):
            header = split_cells(self._header_candidate, len(alignments))
            self._header_candidate = ""
            self._close_leaf_block()
            self._column_count = len(alignments)
            self._events += [events.TableStart(alignments), events.TableRow(header)]
        elif is_contained and self._column_count and "|" in text and not starts_block:
            self._events.append(events.TableRow(split_cells(text, self._column_count)))
        elif is_blank:
            self._close_leaf_block()
            self._close_containers(depth)
            self._events.append(events.BlankLine())
        elif self._is_in_paragraph and not starts_block:
            self._add_paragraph_line(text.lstrip(" ") if self._containers else text, is_partial)
        else:
            self._start_block(depth, text, is_partial)
            if self._code and line.startswith("\t"):
                self._code = self._code._replace(is_tab_indented=True)

    def _match_containers(self, line: str) -> tuple[int, str]:
        """The number of open containers that `line` continues, and its text after them."""
        for depth, container in enumerate(self._containers):
            if container.is_quote:
                if not (quote := _QUOTE.match(line)):
                    return depth, line
                line = line[quote.end() :]
                continue
            line = line if self._code and line.startswith(" ") else _expand_indent(line)
            if line.strip(" \t") and _count_indent(line) < container.min_indent:
                return depth, line
            line = _remove_indent(line, container.content_indent)
        return len(self._containers), line

    def _start_block(self, depth: int, text: str, is_partial: bool) -> None:
        self._close_leaf_block()
        sibling = self._containers[depth] if depth < len(self._containers) else None
        self._close_containers(depth)
        is_first_block, self._is_first_block = self._is_first_block, False
        if is_first_block and _JSON_START.match(text):  # as under --schema; it is not Markdown
            self._code = _CodeState("", 0)
            self._events += [events.CodeStart("json"), events.CodeLine(text, is_partial)]
            return
        is_indented = _count_indent(text) >= _CODE_INDENT and not depth
        if is_indented and not (_LIST_ITEM.match(text) or FENCE.match(text)):
            self._code = _CodeState("", _CODE_INDENT)
            self._events += [events.CodeStart(""), events.CodeLine(text[_CODE_INDENT:], is_partial)]
            return
        text = self._open_containers(text, sibling)
        if (opening := FENCE.match(text)) and not is_partial:
            start = events.CodeStart(opening["info"].strip(" \t"))
            is_markdown = start.language in MARKDOWN_LANGUAGES
            self._code = _CodeState(opening["fence"], _count_indent(text), is_markdown)
            self._events.append(start)
        elif _THEMATIC_BREAK.match(text) and not is_partial:
            self._events.append(events.ThematicBreak(text.strip(" ")))
        elif (heading := _HEADING.match(text)) and text[heading.end() :].strip(" \t"):
            self._heading_level = len(heading[1])
            self._buffer_text(re.sub(r" #+ *$", "", text[heading.end() :]), is_partial)
        elif text.strip(" \t") or is_partial:
            self._add_paragraph_line(text.lstrip(" "), is_partial)

    def _open_containers(self, text: str, sibling: Container | None) -> str:
        while len(self._containers) < MAX_NESTING:
            if quote := _QUOTE.match(text):
                container, text = Container(">"), text[quote.end() :]
            elif (item := _LIST_ITEM.match(text)) and not _THEMATIC_BREAK.match(text):
                container, text = _create_list_item(item, sibling), text[item.end() :]
            else:
                break
            self._containers += (container,)
            self._events.append(events.ContainerStart(container))
            sibling = None
        return text

    def _close_containers(self, depth: int) -> None:
        self._events += map(events.ContainerEnd, reversed(self._containers[depth:]))
        self._containers = self._containers[:depth]

    def _add_paragraph_line(self, text: str, is_partial: bool) -> None:
        self._reject_header_candidate()
        self._is_in_paragraph = True
        if "|" in text and not is_partial and not ends_inside_formula(text + "\n"):
            self._flush_buffer()
            self._header_candidate = text
        else:
            self._buffer_text(text, is_partial)

    def _reject_header_candidate(self) -> None:
        if line := self._header_candidate:
            self._header_candidate = ""
            self._buffer_text(line, is_partial=False)

    def _close_leaf_block(self, is_cut_off: bool = False) -> None:
        self._reject_header_candidate()
        self._flush_buffer()
        if self._code:
            self._events.append(events.CodeEnd(not is_cut_off))
            self._events += [events.BlankLine()] * self._code.pending_blank_count
        elif self._column_count:
            self._events.append(events.TableEnd())
        elif self._is_in_paragraph or self._heading_level:
            self._events.append(events.ParagraphEnd())
        self._code, self._heading_level = None, 0
        self._is_in_paragraph, self._column_count = False, 0

    def _continue_code(self, line: str, depth: int, text: str, is_partial: bool) -> bool:
        """Consume a line of the open code block. False if the block ends before the line."""
        code = self._code
        assert code
        # Models often omit a list item's indent inside a fence, so only a quote's marker counts.
        if any(container.is_quote for container in self._containers[depth:]):
            return False
        is_blank = not text.strip(" \t") and not is_partial
        if not code.fence and not code.indent:
            self._events += [] if is_blank else [events.CodeLine(text, is_partial)]
            return not is_blank
        if not code.fence:
            text = text if text.startswith(" " * _CODE_INDENT) else text.replace("\t", "    ", 1)
            if not is_blank and _count_indent(text) < code.indent:
                return False
            if not is_blank:
                self._events += [events.CodeLine("")] * code.pending_blank_count
                self._events.append(events.CodeLine(text[code.indent :], is_partial))
            blank_count = code.pending_blank_count + 1 if is_blank else 0
            self._code = code._replace(pending_blank_count=blank_count)
            return True
        if not code.line_count and not depth and self._containers:
            code = code._replace(is_outdented=True)
        has_own_tab = line.startswith("\t") and not code.is_tab_indented  # as in a Makefile
        content = line if code.is_outdented or has_own_tab else _remove_indent(text, code.indent)
        is_fence = not is_partial and text.lstrip(" ").startswith(code.fence)
        if is_fence and is_closing_fence(text, code.fence):
            if code.nested_fence_count:
                code = code._replace(nested_fence_count=code.nested_fence_count - 1)
            elif _count_indent(text) < code.indent + _CODE_INDENT:
                if code.may_precede_fence:
                    self._ambiguous_fence = content
                else:
                    self._close_leaf_block()
                return True
        elif is_fence and code.is_markdown and not code.nested_fence_count and FENCE.match(text):
            code = code._replace(nested_fence_count=1)
        self._events.append(events.CodeLine(content, is_partial))
        may_precede_fence = code.is_markdown and (
            is_blank
            or text.rstrip(" *").endswith((":", "："))
            or (code.line_count > 0 and bool(_HEADING.match(text)))
        )
        self._code = code._replace(
            line_count=code.line_count + 1, may_precede_fence=may_precede_fence
        )
        return True

    def _look_ahead(self, text: str, is_partial: bool) -> None:
        """The ambiguous fence is nested if code follows it directly, up to another bare fence."""
        self._lookahead += ((text, is_partial),)
        if next_fence := FENCE.match(text.lstrip(" \t>")):
            is_nested = not next_fence["info"] and len(self._lookahead) > 1
            self._resolve_ambiguous_fence(is_nested)
        elif (
            not self._lookahead[0][0].strip(" \t>") or len(self._lookahead) > _MAX_LOOKAHEAD_CHUNKS
        ):
            self._resolve_ambiguous_fence(is_nested=False)

    def _resolve_ambiguous_fence(self, is_nested: bool) -> None:
        fence, chunks = self._ambiguous_fence, self._lookahead
        self._ambiguous_fence, self._lookahead = "", ()
        if is_nested and chunks and self._code:
            self._code = self._code._replace(nested_fence_count=1)
            self._events.append(events.CodeLine(fence))
        else:
            self._close_leaf_block()
        for text, is_partial in chunks:
            self._parse_chunk(text, is_partial)


def _create_list_item(item: re.Match[str], sibling: Container | None) -> Container:
    marker, source_number = item["marker"], int(item["number"]) if item["number"] else None
    # The model's numbers are kept, since it may cite them, unless they are all equal.
    if sibling and sibling.number is not None and sibling.source_number == source_number:
        marker = f"{sibling.number + 1}{marker[-1]}"
    min_indent = len(item["indent"]) + 2
    return Container(marker, min_indent, max(min_indent, item.end()), source_number)


def _count_indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _remove_indent(line: str, max_width: int) -> str:
    return line[min(_count_indent(line), max_width) :]


def _expand_indent(line: str) -> str:
    text = line.lstrip(" \t")
    return line[: len(line) - len(text)].expandtabs(4) + text
