"""The interface to a source of replies: the local daemon, or a remote server."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Protocol, Self

from mlxchat.core.events import Event, ModelInfo, Progress
from mlxchat.core.request import GenerationRequest

ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class BackendCapabilities:
    """What a backend supports. A value that has not been probed yet is True."""

    can_continue_answer: bool = True
    can_continue_reasoning: bool = True  # required to resume reasoning, and to end it early
    is_probed: bool = True  # False while the values above are assumptions


class Generation:
    """The events of one request, ending with `ReplyFinished`.

    To stop it, cancel the task that iterates over it, or call `aclose`.
    """

    def __init__(
        self, events: AsyncGenerator[Event, None], end_reasoning: Callable[[bool], None]
    ) -> None:
        self._events, self._end_reasoning = events, end_reasoning

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()

    def end_reasoning(self, accept_preview: bool = False) -> None:
        """Close the reasoning in progress, so that the model starts its answer.

        With `accept_preview`, the reasoning ends by stating the last `AnswerPreview`. If there is
        none, nothing happens.
        """
        self._end_reasoning(accept_preview)


class Backend(Protocol):
    """One model. Any number of generations may run at once. Failures raise UserError."""

    @property
    def capabilities(self) -> BackendCapabilities: ...

    async def probe_capabilities(self) -> None:
        """Make `capabilities` certain. This may send a few one-token requests to a server."""

    async def load(self, on_progress: ProgressCallback) -> ModelInfo:
        """Prepare to generate. Returns immediately if the model is already loaded."""

    def generate(self, request: GenerationRequest) -> Generation:
        """One reply, or one round of tool calls. It starts at the first iteration."""

    def prefetch(self, request: GenerationRequest) -> None:
        """Hint that a request with the same prompt prefix is likely to follow."""

    def release_cache(self, cache_key: str) -> None:
        """Remove one chat's KV cache from memory."""

    async def count_tokens(self, text: str) -> int:
        """The token count of `text`; an estimate if there is no tokenizer."""

    async def count_prompt_tokens(self, request: GenerationRequest) -> int:
        """The same for a whole prompt, with its template and tools, before any truncation."""

    async def close(self, *, unload: bool = False) -> None:
        """Close the connections. `load` may be called again.

        With `unload`, a local model that no other client uses leaves memory immediately.
        """
