"""The base of every proposer that runs a model. It samples with the target's own noise."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxchat.engine.cache.disk_cache import compute_fingerprint
from mlxchat.engine.memory import count_bytes
from mlxchat.engine.sampler import Sample
from mlxchat.engine.speculative.proposer import DraftRequest, Proposer, State, TokenProposal

MAX_DRAFT_LENGTH = 15
_BIN_COUNT = 10
_PRIOR_OBSERVATIONS, _MAX_OBSERVATIONS = 8, 100
_PRIOR_MEAN_RATE = 0.8


class AcceptanceTable:
    """How often a draft token is accepted, by the probability that the drafter gave it."""

    def __init__(self) -> None:
        bins = range(1, _BIN_COUNT + 1)
        # The last entry is for all tokens together.
        self._rates = [*(0.38 + 0.58 * (n / _BIN_COUNT) ** 5 for n in bins), _PRIOR_MEAN_RATE]
        self._counts = [_PRIOR_OBSERVATIONS] * len(self._rates)

    @property
    def mean_rate(self) -> float:
        return self._rates[-1]

    def estimate_rate(self, probability: float) -> float:
        return self._rates[_get_bin(probability)]

    def record_outcome(self, probability: float, is_accepted: bool) -> None:
        for index in (_get_bin(probability), -1):
            self._counts[index] = min(self._counts[index] + 1, _MAX_OBSERVATIONS)
            self._rates[index] += (is_accepted - self._rates[index]) / self._counts[index]


def _get_bin(probability: float) -> int:
    return int(probability * _BIN_COUNT * 0.999) if 0 <= probability <= 1 else 0


class Draft:
    """The tokens of one round, as a drafter samples them."""

    def __init__(self, request: DraftRequest, acceptance: AcceptanceTable) -> None:
        self.context, self.cache = request.tokens, request.cache
        self.max_length = min(request.max_length, MAX_DRAFT_LENGTH)
        self.step_count = 0
        self.confidences: list[float] = []  # the drafter's probability of each token
        self._sampler, self._should_extend = request.sampler, request.should_extend
        self._acceptance = acceptance
        self._proposal = TokenProposal([], [])
        self._unread: list[tuple[Sample, mx.array]] = []  # with the confidences of its rows

    @property
    def tokens(self) -> list[int]:
        """Waits for the device."""
        return self.read_proposal().tokens

    @property
    def planned_length(self) -> int:
        """The length that pays at the mean acceptance rate. It needs no wait for the device."""
        probabilities = [self._acceptance.mean_rate]
        while len(probabilities) < self.max_length and self._should_extend(probabilities):
            probabilities.append(probabilities[-1] * self._acceptance.mean_rate)
        return len(probabilities)

    def should_extend(self) -> bool:
        """Whether one more token pays, given the confidences so far. Waits for the device."""
        tokens, probabilities = self.read_proposal()
        return len(tokens) < self.max_length and self._should_extend(probabilities)

    def sample(self, logits: mx.array) -> mx.array:
        """Append a token for each row of `logits`. The returned ids are not evaluated yet."""
        read_tokens = mx.array(self._proposal.tokens, mx.uint32)
        drafted = mx.concatenate([read_tokens, *(sample.tokens for sample, _ in self._unread)])
        logits = self._sampler.adjust_logits(logits, self.context, drafted)
        sample = self._sampler.sample(logits, len(self.context) + len(drafted))
        probabilities = self._sampler.compute_probabilities(sample.logits)
        confidences = mx.take_along_axis(probabilities, sample.tokens[:, None], axis=-1)[:, 0]
        # The device starts on this step while the host builds the next.
        mx.async_eval(sample.tokens, sample.accepted, confidences)
        self._unread.append((sample, confidences))
        self.step_count += 1
        return sample.tokens

    def read_proposal(self) -> TokenProposal:
        tokens, probabilities = self._proposal
        for sample, confidences in self._unread:
            rows = cast(list[float], confidences.tolist())[: self.max_length - len(tokens)]
            for row, confidence in enumerate(rows):
                rate = self._acceptance.estimate_rate(confidence)
                self.confidences.append(confidence)
                tokens.append(self._sampler.resolve_token(sample, row))
                probabilities.append(rate * (probabilities[-1] if probabilities else 1))
        self._unread = []
        return self._proposal


class Drafter(Proposer[State]):
    def __init__(self, directory: Path, module: Module) -> None:
        self.fingerprint = compute_fingerprint(directory)
        self.weights_bytes = count_bytes(module.parameters())
        self.acceptance = AcceptanceTable()
        self.step_count = 0  # each ends with a call of `Draft.sample`
        self.checked_count = self.accepted_count = 0  # tokens up to each round's first error
        self._unverified: list[tuple[int, float]] = []  # the last draft's tokens and confidences

    @abstractmethod
    def extend_draft(self, state: State, draft: Draft) -> None:
        """Call `draft.sample` with the logits of each next position, or not at all."""

    def propose(self, state: State, request: DraftRequest) -> TokenProposal:
        draft = Draft(request, self.acceptance)
        self.extend_draft(state, draft)
        self.step_count += draft.step_count
        self._unverified = list(zip(draft.tokens, draft.confidences, strict=True))
        return draft.read_proposal()

    def record_outcome(self, new_tokens: Sequence[int]) -> None:
        unverified, self._unverified = self._unverified, []
        for (token, confidence), actual_token in zip(unverified, new_tokens, strict=False):
            self.acceptance.record_outcome(confidence, token == actual_token)
            self.checked_count += 1
            if token != actual_token:
                break
            self.accepted_count += 1
