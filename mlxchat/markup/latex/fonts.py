"""Shows a formula's fonts with Unicode's styled letters, since plain text has no other means."""

import re

from mlxchat.markup.latex.nodes import Symbol, UnsupportedLatexError
from mlxchat.markup.latex.symbols import UPRIGHT, SymbolKind, apply_font_style

_STYLABLE_CHARACTER = re.compile(r"(?=[\0-\u03ff])[^\W_]")  # Latin, Greek and digits
_WORD = re.compile(r"[^\W\d_]+")
_CONJUNCTIONS = ("if", "or", "and", "for")  # never read as a product of variables


class FontStyler:
    """Styles the symbols and text of one formula.

    Variables and upright letters both show as plain letters, except for `italic_letters`: the
    variables that a first pass found to be ambiguous, as in `m = 5\\,\\mathrm{m}`.
    """

    def __init__(self, italic_letters: frozenset[str] = frozenset()) -> None:
        self._italic_letters = italic_letters
        self._variables: set[str] = set()
        self._upright_words: list[str] = []
        self._upright_end = -1  # the source position after the last upright letter

    def create_symbol(self, text: str, kind: SymbolKind, font_style: str, end: int) -> Symbol:
        """`end` is the position in the source after the symbol."""
        is_letter = kind is SymbolKind.IDENTIFIER and text.isalpha()
        if is_letter and font_style == UPRIGHT:
            prefix = self._upright_words.pop() if end == self._upright_end + 1 else ""
            self._upright_words.append(prefix + text)
            self._upright_end = end
            return Symbol(text, kind, is_upright=True)
        if is_letter and not font_style:
            self._variables.add(text)
            return Symbol(
                _style_text(text, "ITALIC") if text in self._italic_letters else text, kind
            )
        if font_style in ("", UPRIGHT) or kind not in (SymbolKind.IDENTIFIER, SymbolKind.NUMBER):
            return Symbol(text, kind)
        styled_text = _style_text(text, font_style)
        if _STYLABLE_CHARACTER.search(styled_text):  # Unicode lacks the styled form
            raise UnsupportedLatexError
        return Symbol(styled_text, kind)

    def style_literal(self, text: str, font_style: str) -> str:
        """For text mode, where a character without a styled form stays plain."""
        if font_style != UPRIGHT:
            return _style_text(text, font_style)
        self._upright_words += (word for word in _WORD.findall(text) if word not in _CONJUNCTIONS)
        return text

    def find_ambiguous_letters(self) -> frozenset[str]:
        """The letters of each upright word that could also be read as a product of variables."""
        return frozenset("".join(filter(self._variables.issuperset, self._upright_words)))


def _style_text(text: str, font_style: str) -> str:
    return _STYLABLE_CHARACTER.sub(
        lambda match: apply_font_style(match[0], font_style) or match[0], text
    )
