"""Reads the records of a large JSON document one at a time, in bounded memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

MAX_RECORD_CHARACTERS = 64 * 2**20
# Each parsed value is an object, which can take thirty times the memory of its text.
MAX_VALUE_COUNT = 5_000_000

_SEPARATORS = re.compile(r"[\s\ufeff,]*")
# A syntax error this close to the end of the buffer may be a token that the next chunk completes.
_MAX_TOKEN_LENGTH = 16


def check_value_count(text: str, scope: str) -> None:
    if sum(map(text.count, ",[{")) > MAX_VALUE_COUNT:
        raise ValueError(f"over the limit of {MAX_VALUE_COUNT:,} commas and brackets in {scope}")


def iterate_records(chunks: Iterator[str]) -> Iterator[Any]:
    """The elements of a top-level array, or else the top-level values. Raises ValueError."""
    decoder, buffer, offset = json.JSONDecoder(), "", 0
    is_first, is_in_array, is_exhausted = True, False, False

    def extend_buffer() -> None:
        """At least double the unread text, so that parsing it again stays linear."""
        nonlocal buffer, offset, is_exhausted
        pieces, added_length = [buffer[offset:]], 0
        if len(pieces[0]) > MAX_RECORD_CHARACTERS:
            raise ValueError(f"over the limit of {MAX_RECORD_CHARACTERS:,} characters in a chat")
        while added_length <= len(pieces[0]) and not is_exhausted:
            chunk = next(chunks, None)
            is_exhausted = chunk is None
            pieces.append(chunk or "")
            added_length += len(pieces[-1])
        buffer, offset = "".join(pieces), 0
        check_value_count(buffer, "a chat")

    while True:
        offset = separators.end() if (separators := _SEPARATORS.match(buffer, offset)) else offset
        if offset == len(buffer):
            if not is_exhausted:
                extend_buffer()
                continue
            if is_in_array:
                raise ValueError("the file is truncated")
            return
        if buffer[offset] == ("[" if is_first else "]") and is_first != is_in_array:
            offset, is_first, is_in_array = offset + 1, is_in_array, not is_in_array
            continue
        is_first = False
        try:
            value, end = decoder.raw_decode(buffer, offset)
        except RecursionError as error:
            raise ValueError("nested too deeply") from error
        except json.JSONDecodeError as error:
            is_near_end = error.pos > len(buffer) - _MAX_TOKEN_LENGTH
            if not is_near_end and not error.msg.startswith("Unterminated string"):
                raise ValueError(f"not JSON ({error.msg})") from error
            if is_exhausted:
                raise ValueError("the file is truncated") from error
            extend_buffer()
            continue
        if end > len(buffer) - _MAX_TOKEN_LENGTH and not is_exhausted:
            extend_buffer()  # a number may continue
            continue
        offset = end
        yield value
