"""Generates several versions of a reply concurrently, and selects one by majority vote."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING

from mlxchat.core.chat import FinishReason, Message, Notice
from mlxchat.core.config import Settings, SettingsLayer
from mlxchat.core.errors import UserError
from mlxchat.core.events import Event, Progress, Stage, VoteFinished
from mlxchat.core.request import SamplingParams, derive_sample_seed
from mlxchat.session.turn import Turn

if TYPE_CHECKING:
    from mlxchat.generation.voting import Vote

_GREEDY_VALUES = {
    "temperature": ("--temp", 0),
    "top_k": ("--top-k", 1),
    "top_p": ("--top-p", 0),
    "min_p": ("--min-p", 1),
}


def get_sample_overrides(settings: Settings) -> list[SettingsLayer]:
    """The settings that differ in each sample. The first is the reply of a run without samples."""
    if settings.samples > 1:
        check_samples_differ(settings.sampling)
    if settings.samples > 1 and settings.tools:
        raise UserError(
            "Each sample would run the tools again. Turn tools off, or use --samples 1."
        )
    overrides: list[SettingsLayer] = [{}]
    for index in range(1, settings.samples):
        seed = None if settings.seed is None else derive_sample_seed(settings.seed, index)
        overrides.append({"seed": seed, "answer_preview": False})
    return overrides


def check_samples_differ(sampling: SamplingParams, defaults: SamplingParams | None = None) -> None:
    """Raises UserError if decoding is greedy. `defaults` are the model's own."""
    effective_sampling = sampling.with_defaults(defaults)
    for name, (option, value) in _GREEDY_VALUES.items():
        if getattr(effective_sampling, name) == value:
            origin = ", this model's default," if getattr(sampling, name) is None else ""
            raise UserError(
                f"With {option} {value}{origin} all samples are the same. "
                f"Set another {option}, or use --samples 1."
            )


class SampledTurn:
    """It has the interface of `Turn`. Only the events of the first sample are yielded."""

    def __init__(self, turns: Sequence[Turn], on_output: Callable[[], None]) -> None:
        """`on_output` is called after each event of any sample."""
        self._turns, self._on_output = turns, on_output
        self._replies = [turn.reply for turn in turns]
        self.reply = turns[0].reply  # after the vote, the selected one

    @property
    def has_output(self) -> bool:
        return any(turn.has_output for turn in self._turns)

    async def generate_events(self) -> AsyncGenerator[Event, None]:
        from mlxchat.generation.voting import Vote

        vote = Vote(len(self._turns))
        queue: asyncio.Queue[Event | None] = asyncio.Queue()  # None follows the vote
        tasks = [asyncio.create_task(self._run_sample(turn, queue)) for turn in self._turns]
        # Comparing answers can take seconds, during which the first sample's events must pass.
        vote_task = asyncio.create_task(self._count_votes(vote, tasks, queue))
        vote_task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while (event := await queue.get()) is not None:
                yield event
            vote_task.result()
        finally:
            for task in (vote_task, *tasks):
                task.cancel()
            await asyncio.gather(vote_task, *tasks, return_exceptions=True)
        self.abort_reply("stopped")
        result = vote.get_result()
        if result.winner_index is None:
            self.reply = max(self._replies, key=_rank_without_vote)
        else:
            self.reply = self._replies[result.winner_index]
        self.reply.parts.append(Notice("vote", f"{result.format_summary()}."))
        others = [reply for reply in self._replies if reply is not self.reply]
        yield VoteFinished((self.reply, *others))

    def end_reasoning(self, accept_preview: bool = False) -> None:
        for turn in self._turns:
            turn.end_reasoning(accept_preview and turn is self._turns[0])

    def abort_reply(self, finish_reason: FinishReason, *notices: Notice) -> None:
        for turn in self._turns:
            turn.abort_reply(finish_reason, *notices)

    def finalize_reply(self) -> None:
        for turn in self._turns:
            turn.finalize_reply()

    async def _count_votes(
        self, vote: "Vote", tasks: list[asyncio.Task[None]], queue: asyncio.Queue[Event | None]
    ) -> None:
        finished_tasks: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        for task in tasks:
            task.add_done_callback(finished_tasks.put_nowait)
        errors: list[UserError] = []
        finished_count = 0
        while not vote.is_decided:
            task = await finished_tasks.get()
            turn = self._turns[index := tasks.index(task)]
            try:
                task.result()
            except UserError as error:
                errors.append(error)
                if len(errors) == len(tasks):
                    raise errors[0] from None
                turn.abort_reply("error", Notice.from_error(error))
            answer = turn.reply.text if turn.reply.finish_reason == "stop" else None
            await asyncio.to_thread(vote.add_sample, index, answer)
            finished_count += 1
            label = f"Voting: {finished_count} of {len(tasks)} samples finished"
            queue.put_nowait(Progress(label, stage=Stage.SAMPLING))

    async def _run_sample(self, turn: Turn, queue: asyncio.Queue[Event | None]) -> None:
        async with contextlib.aclosing(turn.generate_events()) as events:
            async for event in events:
                if turn is self._turns[0]:
                    queue.put_nowait(event)
                if turn.has_output:
                    self._on_output()


def _rank_without_vote(reply: Message) -> tuple[bool, bool, bool]:
    return bool(reply.text), reply.finish_reason == "stop", reply.finish_reason != "error"
