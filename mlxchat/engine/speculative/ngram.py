"""Drafts tokens by a weighted vote of the n-grams of several orders that end the context."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from mlxchat.engine.speculative.ngram_index import NgramIndex
from mlxchat.engine.speculative.proposer import TokenProposal
from mlxchat.engine.tokens import count_common_prefix

_EXACT_WEIGHTS_BY_ORDER = {1: 1.0, 2: 2.0, 3: 2.0, 4: 3.0, 6: 5.0, 10: 14.0, 20: 30.0}
# These n-grams treat all digits as equal, to match a step that is repeated with other numbers.
_MASKED_WEIGHTS_BY_ORDER = {3: 1.5, 5: 3.0, 8: 5.0}
_UNSEEN_TOKEN_VOTE = 2.0
_MAX_STALE_TOKENS = 32_768  # indexed tokens that are no longer in the context

# Short drafts are nearly free to verify on some devices, so they continue at a lower probability.
_SHORT_DRAFT_LENGTH = 7
_MIN_SHORT_DRAFT_PROBABILITY, _MIN_LONG_DRAFT_PROBABILITY = 0.02, 0.15

_CALIBRATION_BIN_COUNT = 16
_PRIOR_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 10, 200


class VoteSource(Protocol):
    def add_votes(self, context: int, votes: dict[int, float]) -> None: ...


@dataclass(slots=True)
class _CalibrationBin:
    """The recent acceptance rate of draft tokens that had a similar share of the votes."""

    acceptance_rate: float
    sample_count: int = _PRIOR_SAMPLE_COUNT

    def record_outcome(self, is_accepted: bool) -> None:
        self.sample_count = min(self.sample_count + 1, _MAX_SAMPLE_COUNT)
        self.acceptance_rate += (is_accepted - self.acceptance_rate) / self.sample_count


class NgramProposer:
    """Indexes one chat.

    Text that leaves the context, such as earlier reasoning or a retried reply, stays indexed,
    because the next reply often repeats it.
    """

    def __init__(self, digit_tokens: Collection[int] = ()) -> None:
        self.history: VoteSource | None = None  # the user's earlier replies
        self._tokens: list[int] = []
        self._source: list[int] | None = None  # the caller's list, which only grows
        self._stale_token_count = 0
        self._exact_index = NgramIndex(_EXACT_WEIGHTS_BY_ORDER)
        self._masked_index = NgramIndex(_MASKED_WEIGHTS_BY_ORDER, digit_tokens)
        self._bins: dict[tuple[int, int], _CalibrationBin] = {}
        self._unverified: list[tuple[int, _CalibrationBin]] = []  # the last draft

    def propose_tokens(self, tokens: list[int], max_length: int) -> TokenProposal:
        exact_index, masked_index = self._exact_index, self._masked_index
        if tokens is not self._source:
            self._source = tokens
            self._rewind_to(count_common_prefix(self._tokens, tokens))
        if new_tokens := tokens[len(self._tokens) :]:
            self._calibrate(new_tokens)
            exact_index.add_tokens(new_tokens)
            masked_index.add_tokens(new_tokens)
            self._tokens += new_tokens

        draft, probability, self._unverified = TokenProposal([], []), 1.0, []
        exact_context, masked_context = exact_index.context, masked_index.context
        for length in range(max_length):
            is_short = length < _SHORT_DRAFT_LENGTH
            threshold = _MIN_SHORT_DRAFT_PROBABILITY if is_short else _MIN_LONG_DRAFT_PROBABILITY
            if probability < threshold:
                break
            if not (prediction := self._predict_token(exact_context, masked_context)):
                break
            token, calibration_bin = prediction
            probability *= calibration_bin.acceptance_rate
            draft.tokens.append(token)
            draft.probabilities.append(probability)
            self._unverified.append(prediction)
            exact_context = exact_index.extend_context(exact_context, token)
            masked_context = masked_index.extend_context(masked_context, token)
        return draft

    def _predict_token(
        self, exact_context: int, masked_context: int
    ) -> tuple[int, _CalibrationBin] | None:
        votes: dict[int, float] = {}
        matched_order_count = self._exact_index.add_votes(exact_context, votes)
        self._masked_index.add_votes(masked_context, votes)
        if self.history:
            self.history.add_votes(exact_context, votes)
        if not votes:
            return None
        token = max(votes, key=votes.__getitem__)
        vote_share = votes[token] / (sum(votes.values()) + _UNSEEN_TOKEN_VOTE)
        bin_key = int(vote_share * _CALIBRATION_BIN_COUNT), matched_order_count // 2
        if bin_key not in self._bins:
            self._bins[bin_key] = _CalibrationBin(vote_share)
        return token, self._bins[bin_key]

    def _calibrate(self, new_tokens: Sequence[int]) -> None:
        for (token, calibration_bin), actual_token in zip(
            self._unverified, new_tokens, strict=False
        ):
            calibration_bin.record_outcome(token == actual_token)
            if token != actual_token:
                break

    def _rewind_to(self, length: int) -> None:
        self._stale_token_count += len(self._tokens) - length
        if self._stale_token_count > _MAX_STALE_TOKENS:
            length = self._stale_token_count = 0
            self._exact_index.clear()
            self._masked_index.clear()
        del self._tokens[length:]
        self._unverified = []
        self._exact_index.reset_context(self._tokens)
        self._masked_index.reset_context(self._tokens)
