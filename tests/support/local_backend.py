"""Requests to a `LocalBackend`, through the daemon's socket."""

import contextlib

from mlxchat.backends.local import LocalBackend
from mlxchat.core.config import Settings
from mlxchat.core.events import AnswerDelta, ReasoningDelta
from mlxchat.core.request import GenerationRequest


def create_request(*texts, cache_key=None, **settings):
    """`texts` alternate between the user and the assistant."""
    roles = "user", "assistant"
    messages = [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]
    values = Settings(**{"temp": 0, "max_tokens": 32} | settings)
    return GenerationRequest(messages, values.sampling, values.stopping, cache_key=cache_key)


def create_endless_request(**options):
    return create_request("Count", **{"max_tokens": 10**6, "loop_guard": False} | options)


@contextlib.asynccontextmanager
async def open_backend(model_directory, **settings):
    backend = LocalBackend(Settings(model=str(model_directory), **settings))
    await backend.load(lambda progress: None)
    try:
        yield backend
    finally:
        await backend.close()


async def collect_reply(generation):
    """The reply's text and usage."""
    events = [event async for event in generation]
    deltas = [event for event in events if isinstance(event, ReasoningDelta | AnswerDelta)]
    return "".join(delta.text for delta in deltas), events[-1].usage


async def generate_reply(backend, *texts, **options):
    return await collect_reply(backend.generate(create_request(*texts, **options)))


async def read_until(generation, event_type):
    async for event in generation:
        if isinstance(event, event_type):
            return event
    raise AssertionError(f"The reply ended without a {event_type}.")
