"""Detects text that cannot fit a context, in time that does not grow with the text."""

from collections.abc import Callable

# A chunk has hundreds of tokens even at the longest token's length, and a cut adds only a few.
# So a whole text has more than half of the tokens that its chunks have.
CHUNK_LENGTH = 32_768
_MAX_OVERCOUNT_FACTOR = 2


def estimate_oversized_tokens(
    text: str, context_length: int, encode: Callable[[str], list[int]]
) -> int | None:
    """An estimate of `text`'s tokens if they surely exceed `context_length`, and otherwise None."""
    limit, token_count = _MAX_OVERCOUNT_FACTOR * context_length, 0
    if len(text) <= _MAX_OVERCOUNT_FACTOR * max(limit, CHUNK_LENGTH):
        return None  # tokenizing all of it costs no more
    for end in range(CHUNK_LENGTH, len(text), CHUNK_LENGTH):
        token_count += len(encode(text[end - CHUNK_LENGTH : end]))
        if token_count > limit:
            return token_count * len(text) // end
    return None
