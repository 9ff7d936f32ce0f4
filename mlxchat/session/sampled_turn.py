"""Generates several versions of a reply concurrently, and selects one by majority vote."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, Sequence

from mlxchat.backends.base import Backend
from mlxchat.backends.merge import merge_generations
from mlxchat.core.chat import FinishReason, Message, Notice
from mlxchat.core.config import Settings
from mlxchat.core.errors import UserError
from mlxchat.core.events import Event, Progress, Stage, VoteFinished
from mlxchat.core.remedy import Remedy, format_option
from mlxchat.core.request import GenerationRequest, SamplingParams, derive_sample_seed
from mlxchat.session.turn import Turn

_GREEDY_VALUES = {
    "temperature": ("temp", 0),
    "top_k": ("top_k", 1),
    "top_p": ("top_p", 0),
    "min_p": ("min_p", 1),
}
_USE_ONE_SAMPLE = Remedy("use", {"samples": 1})


def check_sample_settings(settings: Settings, defaults: SamplingParams | None = None) -> None:
    """Raises UserError if several samples would be equal. `defaults` are the model's own."""
    sampling = settings.sampling.with_defaults(defaults)
    for name, (key, value) in _GREEDY_VALUES.items():
        if getattr(sampling, name) == value:
            origin = ", this model's default," if getattr(settings.sampling, name) is None else ""
            raise UserError(
                f"With {format_option(key, value)}{origin} all samples are the same.",
                remedies=[Remedy("set another", {key: None}), _USE_ONE_SAMPLE],
            )
    if settings.tools:
        raise UserError(
            "Each sample would run the tools again.",
            remedies=[Remedy("turn tools off"), _USE_ONE_SAMPLE],
        )


class SampledTurn:
    """It has the interface of `Turn`."""

    def __init__(self, replies: Sequence[Message]) -> None:
        from mlxchat.generation.voting import Vote

        self._replies, self._turns = replies, [Turn(reply) for reply in replies]
        self.reply = replies[0]  # after the vote, the selected one
        self._vote = Vote(len(replies))
        self._counted_sample_count = 0
        self._deciding_event: Progress | None = None
        self._errors: list[UserError] = []

    @property
    def has_output(self) -> bool:
        return any(turn.has_output for turn in self._turns)

    async def generate_events(
        self, backend: Backend, request: GenerationRequest
    ) -> AsyncGenerator[Event | None, None]:
        """Only the first sample is displayed, so None is yielded for an event of another."""
        streams = [
            self._run_sample(index, backend, _derive_request(request, index))
            for index in range(len(self._turns))
        ]
        async with contextlib.aclosing(merge_generations(streams)) as events:
            async for index, event in events:
                is_vote_progress = isinstance(event, Progress) and event.stage is Stage.SAMPLING
                yield event if index == 0 or is_vote_progress else None
                if event is self._deciding_event:
                    break
        self.abort_reply("stopped")
        result = self._vote.get_result()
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

    async def _run_sample(
        self, index: int, backend: Backend, request: GenerationRequest
    ) -> AsyncGenerator[Event, None]:
        """Ends with the sample's vote. Only the failure of every sample is raised."""
        turn, sample_count = self._turns[index], len(self._turns)
        try:
            async with contextlib.aclosing(turn.generate_events(backend, request)) as events:
                async for event in events:
                    yield event
        except UserError as error:
            self._errors.append(error)
            if len(self._errors) == sample_count:
                raise self._errors[0] from None
            turn.abort_reply("error", Notice.from_error(error))
        answer = turn.reply.text if turn.reply.finish_reason == "stop" else None
        if self._deciding_event:
            return
        self._vote.add_sample(index, answer)
        self._counted_sample_count += 1
        label = f"Voting: {self._counted_sample_count} of {sample_count} samples finished"
        progress = Progress(label, stage=Stage.SAMPLING)
        if self._vote.is_decided:
            self._deciding_event = progress
        yield progress


def _derive_request(request: GenerationRequest, index: int) -> GenerationRequest:
    """The first sample is the reply of a run without samples."""
    if index == 0:
        return request
    seed = request.sampling.seed
    sampling = dataclasses.replace(
        request.sampling, seed=None if seed is None else derive_sample_seed(seed, index)
    )
    return dataclasses.replace(request, sampling=sampling, answer_preview=False)


def _rank_without_vote(reply: Message) -> tuple[bool, bool, bool]:
    return bool(reply.text), reply.finish_reason == "stop", reply.finish_reason != "error"
