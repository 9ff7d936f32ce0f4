"""Connects an engine's proposers to its cache entries, its runner and its draft policy."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from mlxchat.engine.cache.prefix_cache import CacheEntry
from mlxchat.engine.cache.proposer_state import ProposerState
from mlxchat.engine.model_runner import ModelRunner
from mlxchat.engine.sequence import Sequence
from mlxchat.engine.speculative.copy_proposer import CopyProposer
from mlxchat.engine.speculative.drafter import Drafter
from mlxchat.engine.speculative.ngram import NgramProposer
from mlxchat.engine.speculative.policy import DraftPolicy
from mlxchat.engine.speculative.proposer import DraftRequest, Proposer, TokenProposal

# While a drafter is not drafting, it takes the hidden states in chunks, which costs far less.
OBSERVATION_INTERVAL = 64


class Speculator:
    def __init__(
        self, runner: ModelRunner, digit_tokens: Collection[int], drafter: Drafter[Any] | None
    ) -> None:
        self.policy, self.drafter, self._runner = DraftPolicy(), drafter, runner
        self.proposers: list[Proposer[Any]] = [NgramProposer(digit_tokens), CopyProposer()]
        if drafter:
            self.proposers.append(drafter)
            runner.capture_layers = drafter.capture_layers

    @property
    def weights_bytes(self) -> int:
        return sum(proposer.weights_bytes for proposer in self.proposers)

    def create_states(self) -> dict[str, ProposerState]:
        return {proposer.fingerprint: proposer.create_state() for proposer in self.proposers}

    def estimate_bytes(self, length: int) -> int:
        """The size of all proposers' states for `length` tokens."""
        return sum(proposer.estimate_bytes(length) for proposer in self.proposers)

    def select_draft(self, sequence: Sequence, max_length: int) -> list[int] | None:
        """None if no draft pays; empty if one does, but must wait for the pending pass."""
        entry, tokens = sequence.entry, sequence.tokens

        def propose(proposer: Proposer[Any]) -> TokenProposal:
            if proposer.capture_layers:
                self._runner.detach(entry.cache)
                self.observe(entry, tokens)
            should_extend = partial(self.policy.should_extend, proposer)
            request = DraftRequest(
                tokens, max_length, sequence.sampler, entry.cache, sequence.history, should_extend
            )
            return proposer.propose(entry.proposer_states[proposer.fingerprint], request)

        is_pass_pending = sequence.pending_sample is not None
        return self.policy.select_draft(
            self.proposers, propose, is_pass_pending, self._runner.needs_replay
        )

    def observe(self, entry: CacheEntry, tokens: list[int], min_row_count: int = 1) -> None:
        """Give the drafter the queued hidden states of positions whose next token is known."""
        cache, start = entry.cache, entry.cache.observed_length
        row_count = min(len(cache.tokens), len(tokens) - 1) - start
        if self.drafter and row_count >= min_row_count:
            state = entry.proposer_states[self.drafter.fingerprint]
            state.truncate(start)
            self.drafter.observe(state, tokens, start, cache.hidden_states.take_first(row_count))

    def catch_up(self, entry: CacheEntry, tokens: list[int], is_idle: bool = True) -> bool:
        """Let one proposer that is behind process a chunk of `tokens`. False if none is."""
        return any(
            proposer.catch_up(entry.proposer_states[proposer.fingerprint], tokens, is_idle)
            for proposer in self.proposers
            if is_idle or self.policy.should_catch_up(proposer)
        )

    def drop_drafter(self, entries: Iterable[CacheEntry]) -> None:
        assert self.drafter
        for entry in entries:
            del entry.proposer_states[self.drafter.fingerprint]
            entry.cache.hidden_states.drop_last(len(entry.cache.tokens))
        self.proposers.remove(self.drafter)
        self.drafter, self._runner.capture_layers = None, ()
