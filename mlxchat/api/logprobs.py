"""Matches sampled tokens' log probabilities with the answer's text."""

from typing import Annotated

from msgspec import Meta

from mlxchat.api.fields import JsonObject
from mlxchat.core.events import TokenLogprob

AlternativeCount = Annotated[int, Meta(ge=0, le=20)]


class LogprobAligner:
    """A token arrives before its text, which may be held back, or be reasoning or a marker."""

    def __init__(self) -> None:
        self._pending: list[TokenLogprob] = []
        self._remainder: bytes | None = None  # of the last token taken; None before the first

    def add_token(self, token: TokenLogprob) -> None:
        self._pending.append(token)

    def take_tokens(self, text: str) -> list[TokenLogprob]:
        """The tokens that start in `text`, the answer's next piece. Earlier ones are dropped."""
        if not self._pending and not self._remainder:
            return []
        data, remainder = text.encode(), self._remainder or b""
        buffer = remainder + b"".join(token.token for token in self._pending)
        start = buffer.rfind(data) if self._remainder is None else buffer.find(data)
        # Text that is not valid UTF-8 differs from its tokens' bytes.
        start, end = (start, start + len(data)) if start >= 0 else (0, len(buffer))
        tokens, offset, count = [], len(remainder), 0
        while offset < end:
            token, count = self._pending[count], count + 1
            offset += len(token.token)
            if offset > start:
                tokens.append(token)
        self._remainder = buffer[end:offset]
        del self._pending[:count]
        return tokens


def describe_logprobs(tokens: list[TokenLogprob]) -> list[JsonObject]:
    """In the shape of Chat Completions and Responses."""
    return [
        _describe_token(token.token, token.logprob)
        | {"top_logprobs": [_describe_token(*pair) for pair in token.alternatives]}
        for token in tokens
    ]


def _describe_token(token: bytes, logprob: float) -> JsonObject:
    return {"token": token.decode(errors="replace"), "bytes": list(token), "logprob": logprob}
