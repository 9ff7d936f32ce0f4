"""Builds the messages of a chat's next prompt, however long its branch and its files are."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from mlxchat.backends.base import Backend, ProgressCallback
from mlxchat.core.chat import Chat, Message, Notice, Summary
from mlxchat.core.config import Settings
from mlxchat.core.errors import EngineCrashError, UserError
from mlxchat.core.request import ApiMessage, GenerationRequest
from mlxchat.generation.truncation import create_gap_notice, get_max_prompt_tokens
from mlxchat.protocol.openai import convert_messages
from mlxchat.session.context.budget import (
    MAX_EXCERPT_TOKENS,
    ContextBudget,
    TokenCounter,
    create_no_room_error,
    measure_budget,
)
from mlxchat.session.context.history import (
    HistoryLayout,
    get_turn_text,
    group_turns,
    lay_out_history,
)
from mlxchat.session.context.long_files import LongFiles, collect_long_files, has_long_files
from mlxchat.session.context.note_writer import NoteWriter

if TYPE_CHECKING:
    from mlxchat.session.context.excerpts import ExcerptSelector

_MAX_TEMPLATE_TOKENS, _MAX_TURN_OVERHEAD_TOKENS = 1024, 64


class ContextCache:
    """What outlives one prompt."""

    def __init__(self) -> None:
        self._counter: TokenCounter | None = None
        self.budget: tuple[GenerationRequest, TokenCounter, ContextBudget] | None = None

    def get_counter(
        self, backend: Backend, context_length: int | None, is_estimated: bool
    ) -> TokenCounter:
        """A change of model or context creates a new backend."""
        if not self._counter or self._counter.backend is not backend:
            self._counter = TokenCounter(backend, context_length, is_estimated)
        return self._counter

    @cached_property
    def excerpt_selector(self) -> "ExcerptSelector":
        from mlxchat.session.context.excerpts import ExcerptSelector

        return ExcerptSelector()


@dataclasses.dataclass(frozen=True)
class PromptBuilder:
    """`request.messages` holds the system message only. Each `path` ends with a user's message."""

    chat: Chat
    settings: Settings
    request: GenerationRequest
    counter: TokenCounter
    cache: ContextCache
    on_progress: ProgressCallback
    on_summary: Callable[[], None]  # after `chat.summaries` has changed

    async def build_request(
        self, path: list[Message], may_summarize: bool
    ) -> tuple[GenerationRequest, list[Notice]]:
        """The request for a reply to `path`, and notices that say what it lacks or was given."""
        if self._is_surely_short(path):
            return self._complete_request(convert_messages(path)), []
        budget, layout = await self._lay_out(path)
        if layout.spare_tokens < 0 and not budget.has_long_files:
            # The backend sends such a long message alone, or refuses it.
            return self._complete_request(convert_messages(path)), []
        notices = []
        if may_summarize and self.settings.compact and self._needs_summary(budget, layout):
            try:
                await self._summarize(budget, layout, is_requested=False)
            except EngineCrashError:
                raise
            except UserError as error:
                notices.append(Notice("compact_failed", f"Summarizing failed. {error}"))
            budget, layout = await self._lay_out(path)
        notices += await self._describe_history(budget, layout, path[-1].text)
        if budget.has_long_files:
            long_files = await asyncio.to_thread(collect_long_files, path)
            if names := long_files.replaced_names:
                subject = names[0] if len(names) == 1 else f"{len(names):,} files"
                notices.append(Notice("excerpts", f"Only the new text of {subject} is used."))
            tool_result_tokens = layout.spare_tokens // 3 if self.request.tools else 0
            max_tokens = min(layout.spare_tokens - tool_result_tokens, MAX_EXCERPT_TOKENS)
            notices += await self._read_long_files(budget, path, long_files, max_tokens)
        return self._assemble_request(path, layout, notices), notices

    async def build_prefetch_request(self, path: list[Message]) -> GenerationRequest:
        """The same as far as that is cheap: nothing is summarized, and no file is searched."""
        if self._is_surely_short(path):
            return self._complete_request(convert_messages(path))
        budget, layout = await self._lay_out(path)
        if budget.has_long_files or layout.spare_tokens < 0:
            path = [*path[:-1], Message("user", path[-1].parent)]
            _, layout = await self._lay_out(path)
        notices = await self._describe_history(budget, layout, path[-1].text)
        return self._assemble_request(path, layout, notices)

    async def compact(self, path: list[Message], is_requested: bool) -> int:
        """Returns how many turns the new summary covers, or 0 if none is needed."""
        if not is_requested and self._is_surely_short(path):
            return 0
        budget, layout = await self._lay_out(path, has_headroom=True)
        if is_requested or self._needs_summary(budget, layout):
            return await self._summarize(budget, layout, is_requested)
        return 0

    async def get_budget(self) -> ContextBudget:
        cached = self.cache.budget
        if not cached or cached[:2] != (self.request, self.counter):
            budget = await measure_budget(self.counter, self.request)
            cached = self.cache.budget = self.request, self.counter, budget
        return cached[2]

    def _is_surely_short(self, path: list[Message]) -> bool:
        """Most chats are far from the limit, and need no token count before their reply."""
        if not path or path[-1].role != "user":  # as an imported chat may have it
            return True
        if has_long_files(path) or self.chat.find_summarized_message(path):
            return False
        request, counter = self.request, self.counter
        fixed_text = json.dumps([request.messages, request.response_schema, str(request.tools)])
        bounds = (counter.get_upper_bound(get_turn_text(turn)) for turn in group_turns(path))
        total = sum(bound + _MAX_TURN_OVERHEAD_TOKENS for bound in bounds)
        max_tokens = get_max_prompt_tokens(counter.context_length, request.stopping.max_tokens)
        return total + len(fixed_text) + _MAX_TEMPLATE_TOKENS < max_tokens * 3 // 4

    async def _lay_out(
        self, path: list[Message], has_headroom: bool = False
    ) -> tuple[ContextBudget, HistoryLayout]:
        budget = dataclasses.replace(await self.get_budget(), has_long_files=has_long_files(path))
        *turns, newest = group_turns(path)
        [newest_tokens] = await self.counter.count_texts([get_turn_text(newest)])
        if has_headroom:
            newest_tokens = max(newest_tokens, budget.next_message_tokens)
        summaries = {
            message_id: summary
            for message_id, summary in self.chat.summaries.items()
            if self.settings.compact or not summary.is_automatic
        }
        return budget, await lay_out_history(self.counter, budget, turns, newest_tokens, summaries)

    def _needs_summary(self, budget: ContextBudget, layout: HistoryLayout) -> bool:
        """Not if the newest message is so long that no summary would fit beside it."""
        has_gap = layout.dropped_count > layout.summarized_count
        return has_gap and 0 < layout.recall_tokens == budget.recall_tokens

    async def _summarize(
        self, budget: ContextBudget, layout: HistoryLayout, is_requested: bool
    ) -> int:
        from mlxchat.session.context.summarizer import summarize_turns

        end = len(layout.turns) if is_requested else layout.count_turns_to_summarize(budget)
        start = layout.summarized_count
        if start == end:
            return 0
        is_automatic = not is_requested
        if start:  # a summary that extends the user's own is theirs too
            is_automatic &= self.chat.summaries[layout.turns[start - 1][-1].id].is_automatic
        turns = layout.turns[start:end]
        with contextlib.closing(self._create_writer()) as writer:
            summaries = summarize_turns(writer, layout.summary, turns, budget.summary_tokens)
            async with contextlib.aclosing(summaries):
                async for message, text in summaries:
                    self.chat.summaries[message.id] = Summary(text, is_automatic)
                    self.on_summary()
        return end

    async def _describe_history(
        self, budget: ContextBudget, layout: HistoryLayout, text: str
    ) -> list[Notice]:
        notices = []
        if count := layout.summarized_count:
            turns = "turn was" if count == 1 else f"{count:,} turns were"
            notices.append(Notice("compacted", f"The first {turns} sent as a summary."))
        if gap_count := layout.dropped_count - layout.summarized_count:
            notices.append(create_gap_notice(gap_count, budget.context_length))
        if notices and text and layout.recall_tokens:
            selector = self.cache.excerpt_selector
            block, count = await selector.recall_passages(self.counter, budget, layout, text)
            if block:
                passages = "passage was" if count == 1 else "passages were"
                text = f"{notices[-1].text} {count} matching {passages} quoted."
                notices[-1] = Notice(notices[-1].kind, text, detail=block)
        return notices

    async def _read_long_files(
        self, budget: ContextBudget, path: list[Message], long_files: LongFiles, max_tokens: int
    ) -> list[Notice]:
        selector, message, files = self.cache.excerpt_selector, path[-1], long_files.files
        has_new_scan = any(file.long_input == "scan" for file in message.attachments)
        if has_new_scan or self.settings.long_input == "scan":
            replies = [other for other in self.chat.messages.values() if other.parent == message.id]
            if notes := await self._find_notes(replies, max_tokens):
                return [notes[0]]
            with contextlib.closing(self._create_writer()) as writer:
                return [await selector.scan_files(writer, budget, files, message.text, max_tokens)]
        # A follow-up to a scan would otherwise take as long as the scan did.
        notices = []
        max_note_tokens = max_tokens - budget.max_passage_bytes // 3
        if notes := await self._find_notes(long_files.unchanged_path, max_note_tokens):
            notices.append(Notice("scanned", "Sent the last scan's notes.", detail=notes[0].detail))
            max_tokens -= notes[1]
        questions = [other.text for other in reversed(path) if other.role == "user"][:2]
        excerpts = await selector.search_files(self.counter, budget, files, questions, max_tokens)
        if not excerpts.detail and has_long_files([message]):
            raise create_no_room_error(budget)
        return [*notices, excerpts]

    async def _find_notes(
        self, messages: Sequence[Message], max_tokens: int
    ) -> tuple[Notice, int] | None:
        """The newest notes among `messages`, with their token count, if they fit."""
        notices = [n for m in messages for n in m.notices if n.kind == "scanned" and n.detail]
        if not notices:
            return None
        [count] = await self.counter.count_with_margin([notices[-1].detail or ""])
        return (notices[-1], count) if count <= max_tokens else None

    def _assemble_request(
        self, path: list[Message], layout: HistoryLayout, notices: list[Notice]
    ) -> GenerationRequest:
        """Excerpts go in the newest message, so the prompt before it stays as it was cached."""
        start = sum(map(len, layout.turns[: layout.dropped_count]))
        messages = convert_messages(path[start:])
        if blocks := [notice.detail for notice in notices if notice.detail]:
            content = "\n\n".join([*blocks, messages[-1]["content"]])
            messages[-1] = {"role": "user", "content": content}
        # A message of its own, which a backend can still drop if its count is higher than ours.
        preamble = [{"role": "user", "content": layout.preamble}] if layout.preamble else []
        return self._complete_request(preamble + messages)

    def _complete_request(self, messages: list[ApiMessage]) -> GenerationRequest:
        return dataclasses.replace(self.request, messages=self.request.messages + messages)

    def _create_writer(self) -> NoteWriter:
        return NoteWriter(self.counter, self.request, self.on_progress)
