"""Builds generation requests, and collects a backend's events as its callers do."""

import itertools
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mlxchat.backends.remote.backend import RemoteBackend
from mlxchat.backends.remote.credentials import Credentials
from mlxchat.core.chat import Notice
from mlxchat.core.config import Settings
from mlxchat.core.errors import UserError
from mlxchat.core.events import AnswerDelta, ReasoningDelta, ReplyFinished, TextReclassified
from mlxchat.core.request import GenerationRequest


def split_trace(trace):
    """A recorded reply's reasoning and answer, found without the parser under test."""
    reasoning, _, answer = trace["output"].strip().removeprefix("<think>").partition("</think>")
    return reasoning.strip(), answer.strip()


def create_turn(user_text, answer=None):
    reply = [{"role": "assistant", "content": answer}] if answer else []
    return [{"role": "user", "content": user_text}, *reply]


def create_request(
    user_text="Why?", history=(), prefix=None, tools=(), tool_choice="auto", schema=None, **options
):
    """`history` is a list of turns, and `options` are settings."""
    settings = Settings(**options)
    system = [{"role": "system", "content": settings.system}] if settings.system else []
    return GenerationRequest(
        [*system, *itertools.chain(*history), *create_turn(user_text)],
        settings.sampling,
        settings.stopping,
        prefix,
        tools,
        tool_choice,
        settings.context,
        reasoning_effort=settings.reasoning_effort,
        response_schema=schema,
    )


@dataclass
class GenerationResult:
    events: list = field(default_factory=list)
    reasoning: str = ""
    answer: str = ""
    error: str | None = None

    def get_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    @property
    def texts(self):
        return self.reasoning, self.answer

    @property
    def notices(self):
        return {notice.kind: notice.text for notice in self.get_events(Notice)}

    @property
    def final_event(self):
        assert self.get_events(ReplyFinished) == self.events[-1:], self.error
        return self.events[-1]


async def collect_events(generation, on_event=lambda event: None):
    result, provisional_text = GenerationResult(), ""
    try:
        async for event in generation:
            result.events.append(event)
            on_event(event)
            match event:
                case ReasoningDelta(is_provisional=True) | AnswerDelta(is_provisional=True):
                    provisional_text += event.text
                case TextReclassified(as_reasoning=True):
                    result.reasoning, provisional_text = result.reasoning + provisional_text, ""
                case TextReclassified():
                    result.answer, provisional_text = result.answer + provisional_text, ""
                case ReasoningDelta():
                    assert not provisional_text
                    result.reasoning += event.text
                case AnswerDelta():
                    assert not provisional_text
                    result.answer += event.text
    except UserError as error:
        result.error = str(error)
    assert not provisional_text, "provisional text was never classified"
    return result


@asynccontextmanager
async def open_backend(url, model=None, credentials=None):
    backend = RemoteBackend(url, model, credentials or Credentials(url))
    try:
        yield backend
    finally:
        await backend.close()


async def run_request(backend, user_text="Why?", **options):
    return await collect_events(backend.generate(create_request(user_text, **options)))


async def ask_server(server, user_text="Why?", model=None, **options):
    """One reply from a new backend."""
    async with open_backend(server.url, model) as backend:
        return await run_request(backend, user_text, **options)
