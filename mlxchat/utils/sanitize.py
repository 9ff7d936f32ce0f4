"""Makes untrusted text safe for a terminal, for UTF-8 and for JSON."""

import json
import re

_C0_ESCAPES = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"}
_C1_ESCAPES = {code: f"\\x{code:02x}" for code in range(0x80, 0xA0)}
# Bidirectional overrides reorder the displayed text.
_BIDI_ESCAPES = {
    code: f"\\u{code:04x}" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
}
_SURROGATE_ESCAPES = dict.fromkeys(range(0xD800, 0xE000), "\ufffd")
_ESCAPES = {**_C0_ESCAPES, 0x7F: "␡", **_C1_ESCAPES, **_BIDI_ESCAPES, **_SURROGATE_ESCAPES}
_SURROGATE = re.compile("[\ud800-\udfff]")
# Legal in a JSON string, but a terminal acts on them or a reader treats them as line breaks.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Replace each control character, except newline and tab, with a visible symbol."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def sanitize_line(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON and argv admit and UTF-8 cannot encode."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def encode_json(value: object, indent: int | None = None) -> str:
    """Encode `value` as JSON that is safe to print and to split into lines."""
    text = replace_surrogates(json.dumps(value, ensure_ascii=False, indent=indent))
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
