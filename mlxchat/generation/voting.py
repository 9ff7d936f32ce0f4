"""Majority voting over the final answers of several samples."""

from dataclasses import dataclass

from mlxchat.generation.final_answer import extract_final_answer
from mlxchat.generation.math_equivalence import are_answers_equivalent


@dataclass(frozen=True)
class VoteResult:
    winner_index: int | None  # None if no sample has a short answer
    answer: str | None
    vote_count: int
    sample_count: int
    is_tie: bool = False  # the winner is then the first of the tied samples to finish

    def format_summary(self) -> str:
        if self.winner_index is None:
            return f"No winner: none of the {self.sample_count} samples has a short final answer"
        if self.vote_count == 1:
            return f"No two of the {self.sample_count} samples agree"
        summary = f"{self.vote_count} of {self.sample_count} agree"
        return f"{summary}, tied with another answer" if self.is_tie else summary


class Vote:
    """Counts samples in the order that they finish. Not thread-safe."""

    def __init__(self, sample_count: int) -> None:
        self._sample_count = self._pending_count = sample_count
        self._indices_by_answer: dict[str, list[int]] = {}

    def add_sample(self, index: int, reply: str | None) -> None:
        """Count a reply without its reasoning; None is a sample that failed or was cut off."""
        if answer := reply and extract_final_answer(reply):
            matches = (
                key for key in self._indices_by_answer if are_answers_equivalent(key, answer)
            )
            self._indices_by_answer.setdefault(next(matches, answer), []).append(index)
        self._pending_count -= 1

    @property
    def is_decided(self) -> bool:
        """Whether the pending samples can no longer reach the leading answer."""
        leader_count, runner_up_count = self._count_top_votes()
        return not self._pending_count or leader_count > runner_up_count + self._pending_count

    def get_result(self) -> VoteResult:
        if not self._indices_by_answer:
            return VoteResult(None, None, 0, self._sample_count)
        answer, indices = max(self._indices_by_answer.items(), key=lambda item: len(item[1]))
        leader_count, runner_up_count = self._count_top_votes()
        is_tie = leader_count == runner_up_count
        return VoteResult(indices[0], answer, leader_count, self._sample_count, is_tie)

    def _count_top_votes(self) -> tuple[int, int]:
        counts = sorted([0, 0, *map(len, self._indices_by_answer.values())])
        return counts[-1], counts[-2]
