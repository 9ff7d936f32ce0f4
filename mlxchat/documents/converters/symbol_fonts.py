"""Unicode for fonts that draw symbols at the codes of letters: "5 mg" in Symbol is "5 μg"."""

import re
from functools import cache

CHECKBOXES = frozenset("☐☑☒□▢❏❑✅")

_PRIVATE_USE_OFFSET = 0xF000  # Word saves such a font's codes there
_SYMBOL_FIELD = re.compile(r"\s*(?i:SYMBOL)\s+(0x[0-9a-fA-F]{2,4}|\d{2,5})")
_SYMBOL_FROM_0X20 = (
    " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"
    "‾αβχδεϕγηιφκλμνοπθρστυϖωξψζ{|}∼"
)
_SYMBOL_FROM_0XA0 = (
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉"
    "∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪\ufffd⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭"
)
# Of the picture fonts, the boxes, ticks, bullets and arrows.
_WINGDINGS = {
    **dict.fromkeys((0x6F, 0x70, 0x71, 0x72, 0xA8), "☐"),
    **dict.fromkeys((0x6C, 0x6E, 0x75, 0x76, 0x9F, 0xA7, 0xD8), "•"),
    **dict(zip(range(0xFB, 0xFF), "✗✓☒☑", strict=True)),
    **dict(zip((*range(0xDF, 0xE3), *range(0xE7, 0xEB)), "←→↑↓" * 2, strict=True)),
    **{0x78: "☒", 0xA1: "○", 0xA4: "◉", 0x4A: "☺", 0x4C: "☹", 0xAB: "★", 0xF0: "⇒", 0xF3: "⇔"},
}
_GLYPHS_BY_FONT = {
    "symbol": dict(enumerate(_SYMBOL_FROM_0X20, 0x20)) | dict(enumerate(_SYMBOL_FROM_0XA0, 0xA0)),
    "wingdings": _WINGDINGS,
    "wingdings2": dict(enumerate("✗✓☒☑☒☒", 0x4F)) | dict.fromkeys((0x2A, 0xA3), "☐"),
    "wingdings3": {},
    "webdings": {0x61: "✓", 0x63: "☐", 0x72: "✗"},
}


def decode_symbols(text: str, font_name: str) -> str:
    """A symbol that no table has becomes U+FFFD, never the letter at its code."""
    table = _get_translation_table(font_name)
    return text.translate(table) if table else text


def decode_symbol_field(instruction: str) -> str:
    r"""The character of a Word field such as `SYMBOL 109 \f "Symbol"`, and "" for other fields."""
    if not (match := _SYMBOL_FIELD.match(instruction)):
        return ""
    font = re.search(r'\\f\s*("[^"]*"|\w+)', instruction)
    code = int(match[1], 16 if "x" in match[1] else 10)
    return decode_symbols(chr(code), font[1]) if font else "\ufffd"


def is_symbol_font(font_name: str) -> bool:
    return bool(_get_translation_table(font_name))


@cache
def _get_translation_table(font_name: str) -> dict[int, str]:
    # A PDF names a font like ABCDEF+SymbolMT or Wingdings-Regular.
    family = re.sub(r"^[a-z]{6}\+|[-,].*|mt$|[ '\"]", "", font_name.lower())
    if family not in _GLYPHS_BY_FONT:
        return {}
    glyphs = dict.fromkeys([*range(0x21, 0x7F), *range(0xA1, 0x100)], "\ufffd") | {0x20: " "}
    glyphs |= _GLYPHS_BY_FONT[family]
    private_glyphs = {code + _PRIVATE_USE_OFFSET: glyph for code, glyph in glyphs.items()}
    return glyphs | private_glyphs | {0xA0: " "}
