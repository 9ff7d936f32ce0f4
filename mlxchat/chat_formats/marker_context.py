"""Distinguishes a marker from a mention of it in code, quotes or a sentence."""

import enum
import re

MAX_LOOKAHEAD = 2000  # characters after a marker that can affect the decision
_MAX_LINE_LOOKAHEAD = 200
_MAX_LINE_LOOKBEHIND = 500

_CLOSING_QUOTES = {"`": "`", '"': '"', "'": "'", "“": "”", "‘": "’", "「": "」"}
# An apostrophe after a letter opens no quote, except in a string literal such as r'...'.
_QUOTED_SPAN = re.compile(
    r"""(?P<quote>`+|["“‘「]|(?:(?<![\w)\]}])|(?<=\b[rb]))')"""
    r"""(?:.*?(?:(?P=quote)|(?<=[^“‘「])[”’」])|(?P<unclosed>.*))"""
)
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
_FENCE = re.compile(r"(?<![`~])(`{3,}|~{3,})([\w+#.-]*)[ \t\r]*$", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?:^|(?<!\.)\.|[!?。！？])\s*$")
_SENTENCE_CONTINUATION = re.compile(r"[.,;:)，。、]| [a-z]")
# The end of a pattern or an expression, as in `s/</think>//` or `.*?</think>`.
_CODE_PREFIX = re.compile(r"(?:[/\\(\[{=|]|[*+]\?)\Z")
_QUOTED_LINE_START = re.compile(r"\s*>[\s>]*|(?: {4}|\t)\s*")  # a block quote, or indented code
_TAG = re.compile(r"<[^<>]+>")
_HAN = re.compile(r"[\u4e00-\u9fff]{2}")


class Evidence(enum.Enum):
    """What is known about an occurrence of the marker, apart from the text around it."""

    TOKEN = enum.auto()  # the model generated the marker's own token
    SPELLED = enum.auto()  # the model has such a token, but generated ordinary ones
    TEXT = enum.auto()  # no token ids are available; the reasoning is known to be open
    UNOPENED = enum.auto()  # no token ids, and the text so far may be an answer


class MarkerContext:
    """Tracks the text that precedes a marker, in constant memory."""

    def __init__(self, start_marker: str) -> None:
        self._start_marker = start_marker
        self._line = ""
        self._fence = ""  # the delimiter of the open code block
        self._fence_has_start = self._text_has_start = False

    @property
    def is_in_code_block(self) -> bool:
        return bool(self._fence)

    def feed(self, text: str) -> None:
        *lines, last = text.split("\n")
        for line in lines:
            self._end_line((self._line + line)[-_MAX_LINE_LOOKBEHIND:])
            self._line = ""
        self._line = (self._line + last)[-_MAX_LINE_LOOKBEHIND:]

    def is_marker(self, evidence: Evidence, following: str, is_final: bool) -> bool | None:
        """Whether a marker at this position ends the reasoning; None if more text is needed."""
        if self._fence_has_start:
            self._fence_has_start = False  # this occurrence pairs with that one
            return False
        if (is_quoted := self._is_quoted(following, is_final)) is not False:
            return None if is_quoted is None else False
        if evidence is Evidence.TOKEN:
            return True
        if evidence is Evidence.SPELLED:
            if self._line or self._fence:
                return False
            return following.startswith("\n") if following or is_final else None
        if self._fence:
            return self._is_marker_in_fence(evidence, following, is_final)
        return self._is_marker_in_prose(evidence, following, is_final)

    def is_literal(self, following: str, is_final: bool) -> bool | None:
        """Whether this position is in code or quotes; None if more text is needed."""
        if self._fence:  # models sometimes leave a code block open, so check that this one closes
            if (fence := _FENCE.search(self._line)) and self._closes_fence(fence):
                return False
            lines = following if is_final else following[: following.rfind("\n") + 1]
            if any(map(self._closes_fence, _FENCE.finditer(lines))):
                return True
            return False if is_final else None
        quote = self._find_open_quote()
        # What directly follows a quote is quoted even if it spans lines.
        is_after_quote = quote and not _TAG.sub("", quote["unclosed"])
        if is_after_quote or _QUOTED_LINE_START.fullmatch(_TAG.sub("", self._line)):
            return True
        return self._is_quoted(following, is_final, max_length=len(following) + 1)

    def _end_line(self, line: str) -> None:
        if self._start_marker in line:
            self._text_has_start = True
            self._fence_has_start = bool(self._fence)
        if ("```" in line or "~~~" in line) and (fence := _FENCE.search(line)):
            if not self._fence:
                self._fence = fence[1] if line.count(fence[1]) == 1 else ""
            elif self._closes_fence(fence):
                self._fence, self._fence_has_start = "", False

    def _closes_fence(self, fence: re.Match[str]) -> bool:
        return fence[1].startswith(self._fence) and not fence[2]

    def _find_open_quote(self) -> re.Match[str] | None:
        spans = list(_QUOTED_SPAN.finditer(self._line))
        return spans[-1] if spans and spans[-1]["unclosed"] is not None else None

    def _is_quoted(
        self, following: str, is_final: bool, max_length: int = _MAX_LINE_LOOKAHEAD
    ) -> bool | None:
        """A quote that does not close on the same line is a stray one."""
        if not (quote := self._find_open_quote()):
            return False
        rest, newline, _ = following[:max_length].partition("\n")
        if not (newline or is_final or len(rest) == max_length):
            return None
        closing_quote = _CLOSING_QUOTES[quote["quote"][0]]
        inside, is_closed, _ = _APOSTROPHE.sub("", rest).partition(closing_quote)
        return bool(is_closed) and not inside.endswith(" ")

    def _is_marker_in_fence(
        self, evidence: Evidence, following: str, is_final: bool
    ) -> bool | None:
        """Models sometimes leave a code block open, so check that this one closes."""
        is_complete = is_final or len(following) >= MAX_LOOKAHEAD
        complete_lines = following if is_complete else following[: following.rfind("\n") + 1]
        fences = (f for f in _FENCE.finditer(complete_lines) if f[1].startswith(self._fence))
        if fence := next(fences, None):
            if self._closes_fence(fence):
                return False
        elif not is_complete:
            return None
        return evidence is Evidence.TEXT or (not self._line and following.startswith("\n\n"))

    def _is_marker_in_prose(
        self, evidence: Evidence, following: str, is_final: bool
    ) -> bool | None:
        line, is_unopened = self._line, evidence is Evidence.UNOPENED
        if is_unopened and (self._text_has_start or self._start_marker in line or line.isspace()):
            return False
        if _CODE_PREFIX.search(line) or (is_unopened and line.endswith(("*", "_"))):
            return following.startswith("\n") if following or is_final else None
        if _SENTENCE_END.search(line):
            return True
        if self._start_marker in _QUOTED_SPAN.sub("", line):
            return False
        if not is_unopened and not line.endswith(" "):
            return True
        if len(following) < 2 and not is_final:
            return None
        if _SENTENCE_CONTINUATION.match(following):
            return False
        return not (is_unopened and (line.endswith(" ") or _HAN.match(line[-1] + following[:1])))
