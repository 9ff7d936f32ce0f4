"""The extension point for sources of draft tokens."""

from typing import NamedTuple, Protocol


class TokenProposal(NamedTuple):
    tokens: list[int]
    probabilities: list[float]  # for each token, that it and all before it are accepted


class Proposer(Protocol):
    def propose_tokens(self, tokens: list[int], max_length: int) -> TokenProposal:
        """A continuation of `tokens`. The caller keeps appending to that list."""
