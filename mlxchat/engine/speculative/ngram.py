"""Drafts tokens by a weighted vote of the n-grams of several orders that end the context."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from mlxchat.engine.speculative.ngram_index import NgramIndex
from mlxchat.engine.speculative.proposer import DraftRequest, Proposer, TokenProposal, VoteSource
from mlxchat.models.memory_estimate import NGRAM_INDEX_BYTES_PER_TOKEN

_EXACT_WEIGHTS_BY_ORDER = {1: 1.0, 2: 2.0, 3: 2.0, 4: 3.0, 6: 5.0, 10: 14.0, 20: 30.0}
# These n-grams treat all digits as equal, to match a step that is repeated with other numbers.
_MASKED_WEIGHTS_BY_ORDER = {3: 1.5, 5: 3.0, 8: 5.0}
_UNSEEN_TOKEN_VOTE = 2.0
_MAX_STALE_TOKENS = 32_768  # indexed tokens that are no longer in the context
_LISTED_TOKEN_BYTES = 8  # the integer objects belong to the sequence

# Short drafts are nearly free to verify on some devices, so they continue at a lower probability.
_SHORT_DRAFT_LENGTH = 7
_MIN_SHORT_DRAFT_PROBABILITY, _MIN_LONG_DRAFT_PROBABILITY = 0.02, 0.15

_CALIBRATION_BIN_COUNT = 16
_PRIOR_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 10, 200


@dataclass(slots=True)
class CalibrationBin:
    """The recent acceptance rate of draft tokens that had a similar share of the votes."""

    acceptance_rate: float
    sample_count: int = _PRIOR_SAMPLE_COUNT

    def record_outcome(self, is_accepted: bool) -> None:
        self.sample_count = min(self.sample_count + 1, _MAX_SAMPLE_COUNT)
        self.acceptance_rate += (is_accepted - self.acceptance_rate) / self.sample_count


class NgramState:
    """Indexes the sequences of one cache entry.

    Text that leaves the context, such as earlier reasoning or a retried reply, stays indexed,
    because the next reply often repeats it.
    """

    def __init__(self, digit_tokens: Collection[int] = ()) -> None:
        self._tokens: list[int] = []
        self._stale_token_count = 0
        self._exact_index = NgramIndex(_EXACT_WEIGHTS_BY_ORDER)
        self._masked_index = NgramIndex(_MASKED_WEIGHTS_BY_ORDER, digit_tokens)
        self._bins: dict[tuple[int, int], CalibrationBin] = {}
        self._unverified: list[tuple[int, CalibrationBin]] = []  # the last draft

    @property
    def nbytes(self) -> int:
        index_bytes = self._exact_index.nbytes + self._masked_index.nbytes
        return index_bytes + _LISTED_TOKEN_BYTES * len(self._tokens)

    def truncate(self, length: int) -> None:
        length = min(length, len(self._tokens))
        self._stale_token_count += len(self._tokens) - length
        if self._stale_token_count > _MAX_STALE_TOKENS:
            length = self._stale_token_count = 0
            self._exact_index.clear()
            self._masked_index.clear()
        del self._tokens[length:]
        self._unverified = []
        self._exact_index.reset_context(self._tokens)
        self._masked_index.reset_context(self._tokens)

    def save(self, length: int) -> None:
        """Nothing: the index is rebuilt from the tokens."""

    def restore(self, saved: Any) -> None:
        self.truncate(0)

    def index_tokens(self, tokens: list[int]) -> None:
        """`tokens` must extend those that are indexed."""
        if new_tokens := tokens[len(self._tokens) :]:
            self._calibrate(new_tokens)
            self._exact_index.add_tokens(new_tokens)
            self._masked_index.add_tokens(new_tokens)
            self._tokens += new_tokens

    def propose_tokens(
        self, tokens: list[int], max_length: int, history: VoteSource | None = None
    ) -> TokenProposal:
        self.index_tokens(tokens)
        exact_index, masked_index = self._exact_index, self._masked_index
        draft, probability, self._unverified = TokenProposal([], []), 1.0, []
        exact_context, masked_context = exact_index.context, masked_index.context
        for length in range(max_length):
            is_short = length < _SHORT_DRAFT_LENGTH
            threshold = _MIN_SHORT_DRAFT_PROBABILITY if is_short else _MIN_LONG_DRAFT_PROBABILITY
            if probability < threshold:
                break
            if not (prediction := self._predict_token(exact_context, masked_context, history)):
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
        self, exact_context: int, masked_context: int, history: VoteSource | None
    ) -> tuple[int, CalibrationBin] | None:
        votes: dict[int, float] = {}
        matched_order_count = self._exact_index.add_votes(exact_context, votes)
        self._masked_index.add_votes(masked_context, votes)
        if history:
            history.add_votes(exact_context, votes)
        if not votes:
            return None
        token = max(votes, key=votes.__getitem__)
        vote_share = votes[token] / (sum(votes.values()) + _UNSEEN_TOKEN_VOTE)
        bin_key = int(vote_share * _CALIBRATION_BIN_COUNT), matched_order_count // 2
        if bin_key not in self._bins:
            self._bins[bin_key] = CalibrationBin(vote_share)
        return token, self._bins[bin_key]

    def _calibrate(self, new_tokens: Sequence[int]) -> None:
        for (token, calibration_bin), actual_token in zip(
            self._unverified, new_tokens, strict=False
        ):
            calibration_bin.record_outcome(token == actual_token)
            if token != actual_token:
                break


class NgramProposer(Proposer[NgramState]):
    fingerprint = "ngram"

    def __init__(self, digit_tokens: Collection[int] = ()) -> None:
        self._digit_tokens = digit_tokens

    def create_state(self) -> NgramState:
        return NgramState(self._digit_tokens)

    def estimate_bytes(self, length: int) -> int:
        return NGRAM_INDEX_BYTES_PER_TOKEN * length

    def propose(self, state: NgramState, request: DraftRequest) -> TokenProposal:
        return state.propose_tokens(request.tokens, request.max_length, request.history)

    def catch_up(self, state: NgramState, tokens: list[int], is_idle: bool) -> bool:
        state.index_tokens(tokens)
        return False
