"""Unicode for TeX's math fonts, in which a PDF often gives only a glyph's position in the font.

Without these tables ≠ reads as "6=", ‖x‖ as "kxk" and ∑ as "X".
"""

import re

# The OMS encoding. 0x36 is the slash that negates the next relation; 0x37 is the bar of ↦.
_SYMBOLS = (
    "−·×∗÷⋄±∓⊕⊖⊗⊘⊙◯∘•≍≡⊆⊇≤≥⪯⪰∼≈⊂⊃≪≫≺≻←→↑↓↔↗↘≃⇐⇒⇑⇓⇔↖↙∝′∞∈∋△▽\u0338⇥∀∃¬∅ℜℑ⊤⊥"
    "ℵABCDEFGHIJKLMNOPQRSTUVWXYZ∪∩⊎∧∨⊢⊣⌊⌋⌈⌉{}⟨⟩|‖↕⇕\\≀√⨿∇∫⊔⊓⊑⊒§†‡¶♣♢♡♠"
)
# The OMX encoding. A space stands for an extension piece, or a tip of a horizontal brace.
_EXTENSIONS = (
    "()[]⌊⌋⌈⌉{}⟨⟩|‖/\\"
    "()()[]⌊⌋⌈⌉{}⟨⟩/\\"
    "()[]⌊⌋⌈⌉{}⟨⟩/\\/\\"
    "()[]    {}     |"
    "    ⟨⟩⨆⨆∮∮⨀⨀⨁⨁⨂⨂"
    "∑∏∫⋃⋂⨄⋀⋁∑∏∫⋃⋂⨄⋀⋁"
    "∐∐^^^~~~[]⌊⌋⌈⌉{}"
    "√√√√√  ‖↑↓    ⇑⇓"
)
_ITALICS = {0x25: "ϱ", 0x26: "ς", 0x27: "φ", 0x2C: "⊂", 0x40: "∂", 0x60: "ℓ", 0x7D: "℘"}
_AMS_A = {0x03: "□", 0x04: "■", 0x2C: "≜", 0x2E: "≲", 0x36: "⩽", 0x3E: "⩾", 0x5D: "∡"}
_AMS_B = {0x28: "⊊", 0x29: "⊋", 0x2A: "⊈", 0x2D: "∤", 0x3F: "∅", 0x40: "∄", 0x7E: "ℏ"}

EXTENSION_FONT = re.compile("CMEX|LMMathExtension")
_TABLES_BY_FONT = {
    re.compile("CMB?SY|LMMathSymbols"): dict(enumerate(_SYMBOLS)),
    EXTENSION_FONT: dict(enumerate(_EXTENSIONS)),
    re.compile("CMMI|LMMathItalic"): _ITALICS,
    re.compile("MSAM"): _AMS_A,
    re.compile("MSBM"): _AMS_B,
}


def decode_glyph(font_name: str, code: int) -> str:
    """A math glyph that no table has becomes U+FFFD, never the letter at its position."""
    for pattern, table in _TABLES_BY_FONT.items():
        if pattern.search(font_name):
            return table.get(code, "\ufffd").strip()
    return chr(code)
