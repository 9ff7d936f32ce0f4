"""Selects what a question is sent with: passages or notes of long files, and of dropped turns.

Each result is a notice. Its text tells the user, and its `detail` is what the model reads.
"""

import asyncio
import dataclasses
import itertools
from collections.abc import Sequence

from mlxchat.core.chat import Attachment, Notice
from mlxchat.core.remedy import Remedy
from mlxchat.retrieval.chat_search import ChatSearch
from mlxchat.retrieval.file_search import FileSearch
from mlxchat.retrieval.passages import Passage, format_locations
from mlxchat.session.context.budget import ContextBudget, TokenCounter, create_no_room_error
from mlxchat.session.context.history import HistoryLayout
from mlxchat.session.context.note_writer import NoteWriter
from mlxchat.session.context.scanner import NoteCache, scan_attachments

_EXCERPTS_BLOCK = """[excerpts of the attached files; the rest is not shown]
{}
[excerpts end]
Cite the [location] of what you use. If the excerpts lack the answer, say so."""
_NOTES_BLOCK = """[notes taken while reading all of the attached files; the files are not shown]
{}
[notes end]
Cite the [location] of what you use. If the notes lack the answer, say so."""
_NO_NOTES = "No part had anything for this request."
_RECALL_BLOCK = """[excerpts of earlier turns, oldest first]
{}
[excerpts end; where they disagree, the latest turn is right]"""
_MAX_RECALL_PASSAGE_BYTES, _MAX_RECALL_MATCHES, _MAX_RECALLED_PASSAGES = 700, 8, 24
# Estimates are high, since a batch of passages that overflows must be counted again.
_INITIAL_TOKENS_PER_BYTE, _ESTIMATE_MARGIN = 0.3, 1.1


class ExcerptSelector:
    """Holds one chat's indexes and notes, in memory only."""

    def __init__(self) -> None:
        self._file_search: FileSearch | None = None
        self._chat_search: ChatSearch | None = None
        self._note_cache: NoteCache = {}

    async def recall_passages(
        self, counter: TokenCounter, budget: ContextBudget, layout: HistoryLayout, text: str
    ) -> tuple[str, int]:
        """The block of passages from the dropped turns that match `text`, and their number."""
        passage_bytes = min(max(budget.recall_tokens, 160), _MAX_RECALL_PASSAGE_BYTES)
        if not self._chat_search or self._chat_search.max_passage_bytes != passage_bytes:
            self._chat_search = ChatSearch(passage_bytes)
        turns = layout.turns[: layout.dropped_count]
        ranking = await asyncio.to_thread(
            self._chat_search.rank_passages, turns, text, _MAX_RECALL_MATCHES
        )
        del ranking[_MAX_RECALLED_PASSAGES:]
        texts = [_RECALL_BLOCK, *(passage.format() for _, passage in ranking)]
        total_tokens, *counts = await counter.count_with_margin(texts)
        selected: dict[int, Passage] = {}
        for (index, passage), count in zip(ranking, counts, strict=True):
            if (total_tokens := total_tokens + count) > layout.recall_tokens:
                break  # a later entry may be what this one corrects
            selected[index] = passage
        return _format_block(_RECALL_BLOCK, selected), len(selected)

    async def search_files(
        self,
        counter: TokenCounter,
        budget: ContextBudget,
        files: Sequence[Attachment],
        questions: Sequence[str],
        max_tokens: int,
    ) -> Notice:
        """`questions` are the newest and the one before it."""
        search, passage_bytes = self._file_search, budget.max_passage_bytes
        if not search or (search.attachments, search.max_passage_bytes) != (files, passage_bytes):
            search = self._file_search = FileSearch(files, passage_bytes)
        matches = await asyncio.to_thread(search.rank_passages, *questions)
        ranking = matches or search.rank_by_position()
        [frame_tokens] = await counter.count_with_margin([_EXCERPTS_BLOCK])
        candidates = {index: search.passages[index] for index in ranking}
        selected = await _select_passages(counter, candidates, max_tokens - frame_tokens)
        if not selected:
            return Notice("excerpts", "The message left no room for excerpts of the files.")
        amount = f"{len(selected):,} of {len(search.passages):,} passages"
        locations = format_locations(selected[index] for index in sorted(selected))
        notice = Notice("excerpts", f"Sent {amount}, those that match best: {locations}.")
        if not matches:
            cause = f"Nothing in the files matches, so only their start was sent: {locations}."
            notice = Notice.with_remedies("excerpts", cause, Remedy("use", {"long_input": "scan"}))
        return dataclasses.replace(notice, detail=_format_block(_EXCERPTS_BLOCK, selected))

    async def scan_files(
        self,
        writer: NoteWriter,
        budget: ContextBudget,
        files: Sequence[Attachment],
        question: str,
        max_tokens: int,
    ) -> Notice:
        [frame_tokens] = await writer.counter.count_with_margin([_NOTES_BLOCK])
        if max_tokens < 2 * frame_tokens:
            raise create_no_room_error(budget)
        notes, part_count, relevant_count = await scan_attachments(
            writer, files, question, max_tokens - frame_tokens, self._note_cache
        )
        self._note_cache.clear()
        parts = f"{part_count:,} part{'s' * (part_count > 1)}"
        text = f"Read the files in {parts}, and sent notes from {relevant_count or 'none'} of them."
        return Notice("scanned", text, detail=_NOTES_BLOCK.format("\n\n".join(notes) or _NO_NOTES))


async def _select_passages(
    counter: TokenCounter, candidates: dict[int, Passage], max_tokens: int
) -> dict[int, Passage]:
    """The first of `candidates` that fit.

    Counting takes most of a search's time, so all that are estimated to fit are counted at once.
    """
    texts = {index: passage.format() for index, passage in candidates.items()}
    sizes = {index: len(text.encode(errors="replace")) for index, text in texts.items()}
    selected: dict[int, Passage] = {}
    pending, tokens_per_byte = list(candidates), _INITIAL_TOKENS_PER_BYTE
    while pending:
        estimates = itertools.accumulate(sizes[index] * tokens_per_byte for index in pending)
        batch = pending[: max(1, sum(estimate <= max_tokens for estimate in estimates))]
        [count] = await counter.count_with_margin(["\n\n".join(texts[index] for index in batch)])
        tokens_per_byte = _ESTIMATE_MARGIN * count / sum(sizes[index] for index in batch)
        if count <= max_tokens or len(batch) == 1:
            del pending[: len(batch)]
        if count <= max_tokens:
            selected |= {index: candidates[index] for index in batch}
            max_tokens -= count
        if selected:
            pending = [index for index in pending if sizes[index] * tokens_per_byte <= max_tokens]
    return selected


def _format_block(template: str, passages: dict[int, Passage]) -> str:
    """The passages are in their original order."""
    text = "\n\n".join(passages[index].format() for index in sorted(passages))
    return text and template.format(text)
