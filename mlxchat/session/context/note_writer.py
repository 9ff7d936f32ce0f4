"""Has the model read a long text in parts, and write a note on each. Summaries and scans use it."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence

from mlxchat.backends.base import ProgressCallback
from mlxchat.core.chat import Message
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.events import Progress, ReplyFinished, Stage
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import GenerationRequest, StoppingParams
from mlxchat.generation.truncation import MIN_REPLY_TOKENS
from mlxchat.session.context.budget import MAX_EXCERPT_TOKENS, TokenCounter
from mlxchat.session.message_builder import MessageBuilder

_MIN_PART_TOKENS = 64
_MAX_REASONING_TOKENS = 4096  # where a server cannot turn reasoning off


@dataclasses.dataclass(frozen=True)
class TextPart:
    """Consecutive blocks of a text, which fit one prompt."""

    text: str
    block_indices: range
    token_count: int


def create_short_context_error(context_length: int) -> UserError:
    return UserError(
        f"The context of {context_length:,} tokens is too short to read text in parts.",
        ErrorCode.CONTEXT_LENGTH_EXCEEDED,
        [Remedy("raise", {"context": None})],
    )


class NoteWriter:
    """Call `close` when done."""

    def __init__(
        self, counter: TokenCounter, chat_request: GenerationRequest, on_progress: ProgressCallback
    ) -> None:
        self.counter, self._on_progress = counter, on_progress
        # Its own key leaves the chat's KV cache as it is. That key has no directory, so no file.
        self._request = GenerationRequest(
            [],
            chat_request.sampling,
            context_length=chat_request.context_length,
            cache_key=f"{chat_request.cache_key}-notes",
        )
        self._needs_reasoning = False
        self._progress, self._start_time = Progress(""), 0.0

    async def get_part_tokens(self, empty_prompt: str, reserved_tokens: int) -> int:
        """How much text fits in `empty_prompt`, with `reserved_tokens` left over."""
        request = self._build_request(empty_prompt, 1)
        prompt_tokens = await self.counter.backend.count_prompt_tokens(request)
        context_length = self.counter.context_length
        part_tokens = context_length - prompt_tokens - max(reserved_tokens, MIN_REPLY_TOKENS) - 8
        if part_tokens < _MIN_PART_TOKENS:
            raise create_short_context_error(context_length)
        return min(part_tokens, MAX_EXCERPT_TOKENS)

    async def pack_blocks(self, blocks: Sequence[str], part_tokens: int) -> list[TextPart]:
        counts = await self.counter.count_with_margin(blocks)
        parts, start, total = [], 0, 0
        for end, count in enumerate(counts, 1):
            total += count
            if end == len(counts) or total + counts[end] > part_tokens:
                token_count = sum(await self.counter.count_texts(blocks[start:end]))
                text = "\n\n".join(blocks[start:end])
                parts.append(TextPart(text, range(start, end), token_count))
                start, total = end, 0
        return parts

    def start_progress(self, label: str, parts: Sequence[TextPart]) -> None:
        total = sum(part.token_count for part in parts)
        self._progress = Progress(label, 0, total, Stage.NOTES)
        self._start_time = time.monotonic()
        self._on_progress(self._progress)

    async def write_note(self, prompt: str, part: TextPart, max_tokens: int) -> str:
        """`prompt` contains `part`. Raises UserError if the model gives no answer."""
        reply = await self._generate_reply(prompt, part, max_tokens)
        if not reply.text.strip() and self.counter.is_estimated and not self._needs_reasoning:
            self._needs_reasoning = True
            reply = await self._generate_reply(prompt, part, max_tokens)
        if not (note := reply.text.strip()):
            raise UserError("The model wrote nothing.")
        if reply.finish_reason == "length" and note.rfind("\n") > len(note) // 2:
            note = note.rpartition("\n")[0].rstrip()  # half a line may state a wrong value
        self._progress = self._report_progress(part.token_count)
        return note

    def close(self) -> None:
        self.counter.backend.release_cache(str(self._request.cache_key))

    def _build_request(self, prompt: str, max_tokens: int) -> GenerationRequest:
        stopping = StoppingParams(max_tokens, reasoning_budget=0)
        if self._needs_reasoning:
            stopping = StoppingParams(max_tokens + _MAX_REASONING_TOKENS)
        messages = [{"role": "user", "content": prompt}]
        return dataclasses.replace(self._request, messages=messages, stopping=stopping)

    async def _generate_reply(self, prompt: str, part: TextPart, max_tokens: int) -> Message:
        reply = Message("assistant", None)
        builder = MessageBuilder(reply)
        generation = self.counter.backend.generate(self._build_request(prompt, max_tokens))
        async with contextlib.aclosing(generation) as events:
            async for event in events:
                builder.apply_event(event)
                if isinstance(event, ReplyFinished):
                    reply.finish_reason = event.finish_reason
                elif isinstance(event, Progress) and event.stage is Stage.PREFILL and event.total:
                    # The other half of a part's share is for writing its note.
                    self._report_progress(part.token_count * event.done // event.total // 2)
        return reply

    def _report_progress(self, added_tokens: int) -> Progress:
        done = self._progress.done + added_tokens
        rate = done / max(time.monotonic() - self._start_time, 1e-3)
        progress = Progress(self._progress.label, done, self._progress.total, Stage.NOTES, rate)
        self._on_progress(progress)
        return progress
