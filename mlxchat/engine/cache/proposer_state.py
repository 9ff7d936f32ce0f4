"""What a source of draft tokens keeps beside a KV cache. The cache does not know its kind."""

from collections.abc import Mapping
from typing import Any, Protocol


class ProposerState(Protocol):
    """Each `length` counts the target model's tokens, and may be past the end of the state."""

    @property
    def nbytes(self) -> int: ...

    def truncate(self, length: int) -> None:
        """Forget the positions from `length` on, and anything that was drafted."""

    def save(self, length: int) -> Any:
        """The first `length` positions as nested lists of arrays and JSON scalars, or None."""

    def restore(self, saved: Any) -> None:
        """Replace the contents with a result of `save`."""


def save_states(states: Mapping[str, ProposerState], length: int) -> list[Any]:
    """Pairs of a proposer's fingerprint and its saved state."""
    return [[fingerprint, state.save(length)] for fingerprint, state in states.items()]


def restore_states(states: Mapping[str, ProposerState], saved_states: list[Any]) -> None:
    for fingerprint, saved in saved_states:
        if saved is not None and fingerprint in states:
            states[fingerprint].restore(saved)
