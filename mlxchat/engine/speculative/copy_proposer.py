"""Drafts the rest of a long copy, and resumes it after replaced tokens, as in an edit of code.

After a replaced token, every n-gram that ends the context is new, so n-grams must start over.
"""

from bisect import bisect
from dataclasses import dataclass
from typing import Any

from mlxchat.engine.speculative.ngram import CalibrationBin
from mlxchat.engine.speculative.proposer import DraftRequest, Proposer, TokenProposal

_SEARCH_LENGTH = 4  # a copy starts when this many tokens occurred before
_SEARCH_WINDOW = 32_768
_MAX_REPLACED_COUNT = 2
_COPIED_COUNT_BOUNDS = (8, 16, 32)
_PRIOR_RATES = (0.5, 0.8, 0.9, 0.92)  # for each range of `copied_count`
_PRIOR_RESUMPTION_SHARE = 0.7
_MIN_PROBABILITY = 0.1


@dataclass(frozen=True)
class Alignment:
    source: int  # the index of the token that the copy continues with
    copied_count: int
    replaced_count: int = 0  # in a row, at the end

    def advance(self, is_copied: bool) -> "Alignment":
        replaced_count = 0 if is_copied else self.replaced_count + 1
        return Alignment(self.source + 1, self.copied_count + is_copied, replaced_count)


class CopyState:
    def __init__(self) -> None:
        self.text = ""  # a character for each token, since `str.rfind` is a fast search
        self.alignment: Alignment | None = None

    @property
    def nbytes(self) -> int:
        return 4 * len(self.text)

    def truncate(self, length: int) -> None:
        if length < len(self.text):
            self.text, self.alignment = self.text[:length], None

    def save(self, length: int) -> None:
        """Nothing: the alignment is found again from the tokens."""

    def restore(self, saved: Any) -> None:
        self.truncate(0)

    def find_alignment(self) -> Alignment | None:
        """Align the last tokens with their latest earlier occurrence."""
        text = self.text
        index = text.rfind(text[-_SEARCH_LENGTH:], -_SEARCH_WINDOW, -1)
        if index < 0:
            return None
        source, count = index + _SEARCH_LENGTH, _SEARCH_LENGTH
        while (
            count < min(source, _COPIED_COUNT_BOUNDS[-1])
            and text[source - count - 1] == text[-count - 1]
        ):
            count += 1
        return Alignment(source, count)


class CopyProposer(Proposer[CopyState]):
    fingerprint = "copy"

    def __init__(self) -> None:
        self._bins: dict[tuple[int, int], CalibrationBin] = {}

    def create_state(self) -> CopyState:
        return CopyState()

    def estimate_bytes(self, length: int) -> int:
        return 4 * length

    def propose(self, state: CopyState, request: DraftRequest) -> TokenProposal:
        return self.propose_tokens(state, request.tokens, request.max_length)

    def propose_tokens(self, state: CopyState, tokens: list[int], max_length: int) -> TokenProposal:
        self._update_alignment(state, tokens)
        draft, probability, alignment = TokenProposal([], []), 1.0, state.alignment
        while alignment and alignment.source < len(tokens) and len(draft.tokens) < max_length:
            probability *= self._get_bin(alignment).acceptance_rate
            if probability < _MIN_PROBABILITY:
                break
            draft.tokens.append(tokens[alignment.source])
            draft.probabilities.append(probability)
            alignment = alignment.advance(is_copied=True)
        return draft

    def _update_alignment(self, state: CopyState, tokens: list[int]) -> None:
        new_tokens, alignment = tokens[len(state.text) :], state.alignment
        state.text += "".join(map(chr, new_tokens))
        for token in new_tokens:
            if not alignment:
                break
            is_copied = token == tokens[alignment.source]
            self._get_bin(alignment).record_outcome(is_copied)
            alignment = alignment.advance(is_copied)
            if alignment.replaced_count > _MAX_REPLACED_COUNT:
                alignment = None
        state.alignment = alignment or state.find_alignment()

    def _get_bin(self, alignment: Alignment) -> CalibrationBin:
        key = bisect(_COPIED_COUNT_BOUNDS, alignment.copied_count), alignment.replaced_count
        if key not in self._bins:
            self._bins[key] = CalibrationBin(
                _PRIOR_RATES[key[0]] * _PRIOR_RESUMPTION_SHARE ** key[1]
            )
        return self._bins[key]
