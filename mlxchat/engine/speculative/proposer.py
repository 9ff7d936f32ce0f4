"""The extension point for sources of draft tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import mlx.core as mx

from mlxchat.engine.cache.kv_cache import PromptCache
from mlxchat.engine.cache.proposer_state import ProposerState
from mlxchat.engine.sampler import Sampler

State = TypeVar("State", bound=ProposerState)


class TokenProposal(NamedTuple):
    tokens: list[int]
    probabilities: list[float]  # for each token, that it and all before it are accepted


class VoteSource(Protocol):
    """Text outside the sequence that n-gram drafts may come from."""

    def add_votes(self, context: int, votes: dict[int, float]) -> None: ...


class ReplyCorpus(VoteSource, Protocol):
    """Earlier replies. Its owner decides which requests may read and extend it."""

    def add_reply(self, cache_key: str, tokens: Sequence[int]) -> None: ...


class DraftRequest(NamedTuple):
    tokens: list[int]  # the target has read all but the last
    max_length: int
    sampler: Sampler
    cache: PromptCache  # the target's
    history: VoteSource | None
    should_extend: Callable[[list[float]], bool]  # given a draft's probabilities so far


class Proposer(ABC, Generic[State]):
    """One for each engine. Whatever depends on a sequence is in a state that the cache holds."""

    fingerprint: str  # a saved state is restored only for the same value
    capture_layers: tuple[int, ...] = ()  # the target's layers whose outputs `observe` receives
    weights_bytes = 0  # a proposer with no weights is taken to cost no time

    @abstractmethod
    def create_state(self) -> State: ...

    @abstractmethod
    def propose(self, state: State, request: DraftRequest) -> TokenProposal:
        """A continuation of `request.tokens`, which may be empty."""

    def estimate_bytes(self, length: int) -> int:
        """The size of a state of `length` tokens."""
        return 0

    def observe(self, state: State, tokens: list[int], start: int, hidden_states: mx.array) -> None:
        """Take the target's states of the positions from `start`; `tokens` has each one's next.

        The state was truncated to `start`. If it ends earlier, those positions will never come.
        """

    def catch_up(self, state: State, tokens: list[int], is_idle: bool) -> bool:
        """Process a chunk of `tokens` without the target's states. False if none was due.

        Unless the engine `is_idle`, a pass is in flight, and the work is only queued behind it.
        """
        return False

    def record_outcome(self, new_tokens: Sequence[int]) -> None:
        """Learn from the tokens of the pass that followed the last proposal."""
