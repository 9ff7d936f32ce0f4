"""Parses tool calls out of a streamed answer."""

from collections import deque
from collections.abc import Sequence

from mlxchat.chat_formats.calls.delimited_call import DelimitedCall
from mlxchat.chat_formats.calls.r1_call import R1Call
from mlxchat.chat_formats.calls.syntax import UNREADABLE, ParsedCalls, ToolSyntax
from mlxchat.chat_formats.marker_context import MarkerContext
from mlxchat.chat_formats.tool_markers import MarkerKind, MarkerScanner, get_r1_spellings
from mlxchat.core.chat import Notice, ToolCall, generate_id
from mlxchat.core.request import ToolSpec
from mlxchat.utils.sanitize import replace_surrogates

MAX_CALLS = 16  # per round; a looping model would generate calls indefinitely
MAX_R1_GAP_LENGTH = 200  # characters between two calls in R1's syntax

UNREADABLE_CALL = Notice("tool_call_unreadable", "The model wrote a tool call that is malformed.")
TRUNCATED_CALL = Notice("tool_call_truncated", "The reply was cut off, so no tool was called.")
INVENTED_RESULT = Notice(
    "tool_result_invented",
    "The model went on without the result of its tool call, so that text was left out.",
)
TOO_MANY_CALLS = Notice(
    "tool_call_limit", f"The model was stopped after {MAX_CALLS} tool calls in one round."
)
CALL_IN_REASONING = Notice(
    "tool_call_in_thought",
    "There is no answer: the model wrote a tool call inside its thinking, where calls do not run, "
    "and ended its turn.",
)

_MAX_UNREADABLE_CALLS = 4  # each costs a pass over the rest of the reply
_RESULT_MARKERS = ("<tool_response>", "<|tool_response>", "[TOOL_RESULTS]")


class ToolCallParser:
    """Takes the answer and never the reasoning, so that a call drafted there cannot run.

    `feed` returns the text before the first call, and `finish` all other text. Once `complete`,
    generation should stop: further text is ignored, and `notices` says why.

    None in `syntaxes` stands for R1's. With `requires_offered_tool`, a call to a function that is
    not in `tools` is text.
    """

    def __init__(
        self,
        syntaxes: Sequence[ToolSyntax | None] = (None,),
        tools: Sequence[ToolSpec] = (),
        *,
        requires_offered_tool: bool = False,
    ) -> None:
        self.complete = False
        self.notices: list[Notice] = []
        self._tools, self._requires_offered_tool = tools, requires_offered_tool
        self._syntaxes = {syntax.start: syntax for syntax in reversed(syntaxes) if syntax}
        self._markers = dict(get_r1_spellings()) if None in syntaxes else {}
        self._markers |= dict.fromkeys(_RESULT_MARKERS, "result")
        for syntax in self._syntaxes.values():
            self._markers |= {syntax.end: "end", syntax.start: "begin"}
        self._markers.pop("", None)
        self._scanner = MarkerScanner(self._markers)
        self._queue: deque[tuple[MarkerKind, str]] = deque()
        self._context = MarkerContext("\0")
        self._calls: list[tuple[str, str]] = []
        self._candidate: list[str] = []  # a start marker and what follows, until that is resolved
        self._open_call: R1Call | DelimitedCall | None = None  # None while it may be quoted
        self._last_call: R1Call | DelimitedCall | None = None  # until the next one starts
        self._texts: list[list[str]] = [[]]  # before the first call, and after each
        self._reasoning_parts: list[str] = []
        self._unreadable_count = self._emittable_count = 0
        self._has_text = self._is_forced = self._has_fence_character = False

    @property
    def has_call(self) -> bool:
        """Whether a call has started."""
        return bool(self._open_call or self._calls)

    def force_call(self, prefix: str) -> None:
        """`prefix` ends the prompt, so what the model writes next is a call even if malformed."""
        self._is_forced = True
        self.feed(prefix)

    def observe_reasoning(self, text: str) -> None:
        self._reasoning_parts.append(text)

    def feed(self, text: str) -> str:
        """The text that is now certainly not part of a call."""
        self._queue += self._scanner.feed(text)
        self._consume_queue()
        pieces, count, self._emittable_count = self._texts[0], self._emittable_count, 0
        output, pieces[:count] = "".join(pieces[:count]), []
        self._has_text |= bool(output)
        return output

    def finish(self, is_truncated: bool = False) -> tuple[str, list[ToolCall]]:
        """The buffered text, and the calls. A reply that `is_truncated` makes no call."""
        self._flush_scanner()
        while self._candidate and not self.complete:
            if self._open_call:
                self._close_call(is_truncated)
            else:
                self._resolve_quoting(is_final=True)
            self._flush_scanner()
        if isinstance(self._last_call, R1Call) and "".join(self._texts.pop()).strip():
            self._add_notice(INVENTED_RESULT)
        text, *later_texts = map("".join, self._texts)
        if self._calls or TRUNCATED_CALL in self.notices:
            text = text.rstrip()
            for later_text in filter(None, map(str.strip, later_texts)):
                text += "\n\n" * bool(self._has_text or text) + later_text
            if is_truncated:
                self._add_notice(TRUNCATED_CALL)
        elif not (self._has_text or text.strip() or is_truncated) and self._has_drafted_call():
            self._add_notice(CALL_IN_REASONING)
        calls = [] if is_truncated else self._calls[:MAX_CALLS]
        if len(self._calls) > MAX_CALLS:
            self._add_notice(TOO_MANY_CALLS)
        # An escape sequence may have been decoded to a lone surrogate.
        return text, [ToolCall(generate_id(), *map(replace_surrogates, call)) for call in calls]

    def _has_drafted_call(self) -> bool:
        reasoning = "".join(self._reasoning_parts)
        return any(kind == "begin" and m in reasoning for m, kind in self._markers.items())

    def _flush_scanner(self) -> None:
        self._queue += self._scanner.finish()
        self._consume_queue()

    def _consume_queue(self) -> None:
        while self._queue and not self.complete:
            kind, piece = self._queue.popleft()
            if self._open_call:
                self._consume_call_piece(self._open_call, kind, piece)
            elif self._candidate:
                self._candidate.append(piece)
                # A quote ends with its line, and a code block with a line that has a fence.
                self._has_fence_character |= piece in ("`", "~")
                if piece == "\n":
                    if self._has_fence_character or not self._context.is_in_code_block:
                        self._resolve_quoting(is_final=False)
                    self._has_fence_character = False
            else:
                self._consume_text_piece(kind, piece)
        self._queue.clear()

    def _consume_text_piece(self, kind: MarkerKind, piece: str) -> None:
        last_call, pieces = self._last_call, self._texts[-1]
        if isinstance(last_call, DelimitedCall):
            parsed = last_call.consume_piece(kind, piece)
            if parsed and not parsed.remainder.strip():  # its earlier end was inside an argument
                self._calls[-len(parsed.calls) :] = parsed.calls
                self._context = MarkerContext("\0")
                pieces.clear()
                return
        is_r1_gap = isinstance(last_call, R1Call)
        if kind == "separator" and is_r1_gap:  # the next call lacks its start marker
            pieces[:] = "".join(pieces).rstrip().removesuffix("function")
            kind = "begin"
        if kind == "begin" and self._unreadable_count < _MAX_UNREADABLE_CALLS:
            self._candidate = [piece]
            self._resolve_quoting(is_final=False)
        elif last_call and kind == "result" and not self._context.is_literal("", is_final=True):
            self._stop(INVENTED_RESULT)
        elif last_call and not pieces and (kind == "end" or piece.isspace()):
            return
        elif not (is_r1_gap and not pieces and piece == "`"):  # the rest of the arguments' fence
            self._add_text(piece)
            if is_r1_gap and len(pieces) > MAX_R1_GAP_LENGTH:
                self._stop(INVENTED_RESULT)

    def _resolve_quoting(self, is_final: bool) -> None:
        marker, following = self._candidate[0], "".join(self._candidate[1:])
        is_literal = self._context.is_literal(following, is_final)
        if is_literal and self._context.is_in_code_block:  # the candidate ends with the block
            pieces, self._candidate = self._candidate[1:], []
            self._add_text(marker)
            self._queue.extendleft(("text", piece) for piece in reversed(pieces))
        elif is_literal:
            self._reject_candidate()
        elif is_literal is not None:
            if len(self._calls) >= MAX_CALLS:
                self._stop(TOO_MANY_CALLS)
                return
            if syntax := self._syntaxes.get(marker):
                self._open_call = DelimitedCall(syntax, self._tools)
            else:
                self._open_call = R1Call()
                self._open_call.consume_piece(self._markers[marker], marker)
            self._candidate = [marker]
            self._push_back(following)

    def _consume_call_piece(
        self, call: R1Call | DelimitedCall, kind: MarkerKind, piece: str
    ) -> None:
        self._candidate.append(piece)
        if isinstance(call, R1Call):
            if not call.consume_piece(kind, piece):
                self._accept_calls(ParsedCalls(call.parse_calls(kind == "end"), piece))
        elif parsed := call.consume_piece(kind, piece):
            self._accept_calls(parsed)
        elif call.is_call is False and not self._is_forced:
            self._reject_candidate()

    def _close_call(self, is_truncated: bool) -> None:
        """Resolve a call that is still open at the end of the reply."""
        call = self._open_call
        assert call
        if isinstance(call, R1Call):
            self._accept_calls(ParsedCalls(call.parse_calls(has_end_marker=False)))
        elif parsed := call.finish():
            self._accept_calls(parsed)
        elif is_truncated and call.is_call and not self._requires_offered_tool:
            self._candidate = []
            self._add_notice(TRUNCATED_CALL)
        elif self._is_forced:
            self._accept_calls(ParsedCalls([(UNREADABLE, "".join(self._candidate[1:]).strip())]))
        else:
            if call.is_call:
                self._unreadable_count += 1
                self._add_notice(UNREADABLE_CALL)
            self._reject_candidate()

    def _accept_calls(self, parsed: ParsedCalls) -> None:
        names = {name for name, _ in parsed.calls}
        is_offered = names <= {tool.name for tool in self._tools}
        if not names or (self._requires_offered_tool and not is_offered):
            self._reject_candidate()
            return
        if UNREADABLE in names:
            self._add_notice(UNREADABLE_CALL)
        self._calls += parsed.calls
        self._last_call, self._open_call, self._candidate = self._open_call, None, []
        self._context, self._is_forced = MarkerContext("\0"), False
        self._texts.append([])
        self._push_back(parsed.remainder)

    def _reject_candidate(self) -> None:
        """Its start marker is text. What follows is parsed again, since it may hold a call."""
        marker, *following = self._candidate
        self._open_call, self._candidate = None, []
        self._add_text(marker)
        self._push_back("".join(following))

    def _push_back(self, text: str) -> None:
        scanner = MarkerScanner(self._markers)
        self._queue.extendleft(reversed([*scanner.feed(text), *scanner.finish()]))

    def _add_text(self, piece: str) -> None:
        self._context.feed(piece)
        self._texts[-1].append(piece)
        if not self._calls and not piece.isspace():  # whitespace before a call is dropped
            self._emittable_count = len(self._texts[0])

    def _stop(self, notice: Notice) -> None:
        self.complete = True
        self._add_notice(notice)

    def _add_notice(self, notice: Notice) -> None:
        if notice not in self.notices:
            self.notices.append(notice)
