"""Token counts, and each part's share of the context."""

import asyncio
import dataclasses
import re
from collections.abc import Sequence

from mlxchat.backends.base import Backend
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import ApiMessage, GenerationRequest
from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.generation.truncation import get_max_prompt_tokens

# Reading more at once is slow, and small models overlook what is in the middle.
MAX_EXCERPT_TOKENS = 8192
_UNKNOWN_CONTEXT_LENGTH = 10**9  # a server that does not state its own gets the whole chat
_MAX_CACHED_COUNTS = 100_000
_MAX_CONCURRENT_COUNTS = 32
_DENSE_CHARACTER = re.compile(r"[0-9!-/:-@\[-`{-~]")  # often a token each


class TokenCounter:
    """Counts with one backend's tokenizer, each text once."""

    def __init__(self, backend: Backend, context_length: int | None, is_estimated: bool) -> None:
        self.backend, self.is_estimated = backend, is_estimated
        self.context_length = context_length or _UNKNOWN_CONTEXT_LENGTH
        self.is_context_known = context_length is not None
        self._counts: dict[tuple[int, int], int] = {}

    def is_too_long_to_count(self, texts: Sequence[str]) -> bool:
        """Tokenizing takes about a second a megabyte, and an estimate shows that these overflow."""
        return sum(map(estimate_tokens, texts)) > 8 * self.context_length

    def get_upper_bound(self, text: str) -> int:
        """No token is shorter than a byte."""
        return self._counts.get((len(text), hash(text))) or len(text.encode(errors="replace"))

    async def count_texts(self, texts: Sequence[str]) -> list[int]:
        counts: list[int] = []
        for start in range(0, len(texts), _MAX_CONCURRENT_COUNTS):
            batch = texts[start : start + _MAX_CONCURRENT_COUNTS]
            cached = [self._counts.get((len(text), hash(text)), -1) for text in batch]
            counts += (
                await asyncio.gather(*map(self._count_text, batch)) if -1 in cached else cached
            )
        return counts

    async def count_with_margin(self, texts: Sequence[str]) -> list[int]:
        """For text that fills a prompt, where a low estimate would make a server refuse it."""
        counts = await self.count_texts(texts)
        if self.is_estimated:
            return [
                count + _DENSE_CHARACTER.subn("", text)[1] * 2 // 3
                for count, text in zip(counts, texts, strict=True)
            ]
        return [count + 1 for count in counts]  # the separator between two texts

    async def _count_text(self, text: str) -> int:
        key = len(text), hash(text)
        if (count := self._counts.get(key)) is None:
            is_too_long = self.is_too_long_to_count([text])
            count = estimate_tokens(text) if is_too_long else await self.backend.count_tokens(text)
            if len(self._counts) >= _MAX_CACHED_COUNTS:
                self._counts.clear()
            self._counts[key] = count
        return count


@dataclasses.dataclass(frozen=True)
class ContextBudget:
    context_length: int
    fixed_tokens: int  # of the template, the system prompt and the tools
    turn_overhead_tokens: int  # what the template adds to each turn
    max_reply_tokens: int
    has_long_files: bool = False

    @property
    def message_tokens(self) -> int:
        """What is left for messages and excerpts."""
        return get_max_prompt_tokens(self.context_length, self.max_reply_tokens) - self.fixed_tokens

    @property
    def chat_tokens(self) -> int:
        """What the turns, their summary and their recalled passages may take."""
        excerpt_tokens = min(self.message_tokens * 3 // 5, MAX_EXCERPT_TOKENS)
        return max(0, self.message_tokens - excerpt_tokens * self.has_long_files)

    @property
    def summary_tokens(self) -> int:
        return min(max(self.chat_tokens // 6, 32), 1024)

    @property
    def recall_tokens(self) -> int:
        return min(max(self.chat_tokens // 4, 200), self.chat_tokens // 3, 1024)

    @property
    def next_message_tokens(self) -> int:
        """Room for a message that is not written yet."""
        return min(self.chat_tokens // 8, 2048)

    @property
    def max_passage_bytes(self) -> int:
        return min(max(self.context_length // 2, 128), 2000)


def create_no_room_error(budget: ContextBudget) -> UserError:
    return UserError(
        f"The message leaves no room for its files in the context of {budget.context_length:,}.",
        ErrorCode.CONTEXT_LENGTH_EXCEEDED,
        [Remedy("shorten it"), Remedy("raise", {"context": None})],
    )


async def measure_budget(counter: TokenCounter, request: GenerationRequest) -> ContextBudget:
    """`request.messages` holds the system message only."""

    async def count_prompt(*roles: str) -> int:
        messages: list[ApiMessage] = [{"role": role, "content": "."} for role in roles]
        sample = dataclasses.replace(request, messages=request.messages + messages)
        return await counter.backend.count_prompt_tokens(sample)

    one_turn, two_turns = await asyncio.gather(
        count_prompt("user"), count_prompt("user", "assistant", "user")
    )
    return ContextBudget(
        counter.context_length, one_turn, two_turns - one_turn, request.stopping.max_tokens
    )
