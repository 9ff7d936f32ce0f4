"""Syntax highlighting, one line at a time."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

from pygments.token import Token, _TokenType

from mlxchat.markup.lexers import find_lexer
from mlxchat.tui.widgets.transcript.wrapping import Span

_STYLES_BY_TOKEN_TYPE = {
    Token.Comment: "comment",
    Token.Comment.Preproc: "keyword",
    Token.Comment.PreprocFile: "string",
    Token.Keyword: "keyword",
    Token.Keyword.Constant: "number",
    Token.Keyword.Type: "name",
    Token.Operator.Word: "keyword",
    Token.Name.Builtin: "name",
    Token.Name.Class: "name bold",
    Token.Name.Decorator: "number",
    Token.Name.Function: "name bold",
    Token.Name.Tag: "name",
    Token.Name.Attribute: "number",
    Token.String: "string",
    Token.Number: "number",
    Token.Generic.Deleted: "error",
    Token.Generic.Inserted: "string",
    Token.Generic.Heading: "bold",
    Token.Generic.Subheading: "name",
}
# Lexed after each line. The token type of its first character shows whether a string or comment is
# still open. Many lexers recognize a comment only by its terminator, so the usual ones follow.
_PROBE = "x */ -->\n"


class Highlighter(NamedTuple):
    language: str
    opening_line: str = ""  # began a string or comment that is still open

    def highlight_line(self, code: str, is_partial: bool) -> tuple[list[Span], "Highlighter"]:
        """The spans of a line or a chunk of one, and the highlighter for the code after it."""
        lexer = find_lexer(self.language)
        if lexer is None:
            return [Span(code)], self
        line = code if is_partial else code + "\n"
        source = self.opening_line + line
        styles: list[str] = []
        for _, token_type, text in lexer.get_tokens_unprocessed(source + _PROBE):
            styles += [_get_style(token_type)] * len(text)
            if len(styles) > len(source):  # the rest of the probe costs as much as a line of code
                break
        styles = styles[len(self.opening_line) :]
        if len(styles) <= len(line):  # a few lexers omit text
            return [Span(code)], self
        starts = [
            index for index in range(len(code)) if not index or styles[index] != styles[index - 1]
        ]
        spans = [
            Span(code[start:end], styles[start]) for start, end in pairwise([*starts, len(code)])
        ]
        is_open = styles[len(line)] in ("string", "comment")
        return spans, Highlighter(self.language, (self.opening_line or line) if is_open else "")


@cache
def _get_style(token_type: _TokenType) -> str:
    parent = token_type.parent
    return _STYLES_BY_TOKEN_TYPE.get(token_type) or (_get_style(parent) if parent else "")
