"""Applies the charset that an HTTP header or a web page declares."""

import codecs
from contextlib import suppress

from mlxchat.utils.files import UNICODE_BOMS

# Latin-1 is often a server's default, and a page whose declaration is ASCII cannot be UTF-16.
_IGNORED_CODECS = frozenset(("iso8859-1", "utf-7", "utf-16", "utf-16-le", "utf-16-be", "utf-32"))
_SUPERSETS_BY_CODEC = {"iso2022_jp": "iso2022_jp_ext"}  # with half-width katakana


def transcode_to_utf8(data: bytes, charset: str | None) -> bytes:
    """`data` is returned unchanged if `charset` is missing, unknown or contradicted by it."""
    # ISO-2022 uses only ASCII bytes, so only other bytes can show that a page was saved as UTF-8.
    is_ascii = data.isascii()
    is_utf8 = not is_ascii and data.decode(errors="ignore").encode() == data
    if charset and not (is_utf8 or data.startswith(UNICODE_BOMS)):
        with suppress(LookupError, ValueError):
            if (codec := codecs.lookup(charset).name) not in _IGNORED_CODECS:
                errors = "replace" if is_ascii or codec == "utf-8" else "strict"
                return data.decode(_SUPERSETS_BY_CODEC.get(codec, codec), errors).encode()
    return data
