"""Reads long files in parts, and takes notes for one question."""

import asyncio
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from mlxchat.core.chat import Attachment
from mlxchat.retrieval.passages import format_locations, split_attachment
from mlxchat.session.context.note_writer import NoteWriter, TextPart, create_short_context_error

_PROMPT = """[part begin]
{text}
[part end]

This is one part of {subject}. Take notes from it for this request: {question}

Write only what this part says that helps with the request, with exact names, numbers and \
[locations], in at most {word_count} words. If nothing in it helps, write NONE."""
_DEFAULT_QUESTION = "Summarize the files."
_NO_NOTE = re.compile(r"\W*none\W*(?:\n|$)", re.IGNORECASE)
_MAX_NOTE_TOKENS = 512
_MAX_LABEL_LENGTH = 100

NoteCache = dict[int, str]  # by the hash of the prompt, so that a stopped scan resumes


class ScanResult(NamedTuple):
    notes: list[str]
    part_count: int
    relevant_part_count: int


async def scan_attachments(
    writer: NoteWriter,
    attachments: Sequence[Attachment],
    question: str,
    max_tokens: int,
    cache: NoteCache,
) -> ScanResult:
    """The notes take at most `max_tokens`. Longer ones are condensed by the same procedure."""
    note_tokens = max(16, min(max_tokens // 3, _MAX_NOTE_TOKENS))

    def build_prompt(subject: str, text: str) -> str:
        return _PROMPT.format(
            text=text,
            subject=subject,
            question=question or _DEFAULT_QUESTION,
            word_count=note_tokens // 2,
        )

    async def take_notes(label: str, subject: str, parts: list[TextPart]) -> list[str]:
        prompts = [build_prompt(subject, part.text) for part in parts]
        pending = {p: part for p, part in zip(prompts, parts, strict=True) if hash(p) not in cache}
        writer.start_progress(label, list(pending.values()))
        for prompt, part in pending.items():
            cache[hash(prompt)] = await writer.write_note(prompt, part, note_tokens)
        return [cache[hash(prompt)] for prompt in prompts]

    part_tokens = await writer.get_part_tokens(build_prompt("the files' notes", ""), note_tokens)
    # Each passage has its own location, and fits a part even at one token a byte.
    size = min(part_tokens * 2 // 3, 4000)
    passages = await asyncio.to_thread(
        lambda: [p for file in attachments for p in split_attachment(file, size // 2, size)]
    )
    parts = await writer.pack_blocks([passage.format() for passage in passages], part_tokens)
    notes = []
    progress_label = f"Scanning {len(parts):,} part{'s' * (len(parts) > 1)}"
    texts = await take_notes(progress_label, "the user's files", parts)
    for part, text in zip(parts, texts, strict=True):
        if not _NO_NOTE.match(text):
            label = format_locations(passages[index] for index in part.block_indices)
            notes.append(f"[{_shorten_label(label)}]\n{text}")
    relevant_part_count = len(notes)
    while notes[1:] and sum(await writer.counter.count_with_margin(notes)) > max_tokens:
        groups = await writer.pack_blocks(notes, part_tokens)
        if len(groups) == len(notes):
            raise create_short_context_error(writer.counter.context_length)
        notes = await take_notes("Condensing the notes", "the files' notes", groups)
    return ScanResult(notes, len(parts), relevant_part_count)


def _shorten_label(label: str) -> str:
    return textwrap.shorten(label, _MAX_LABEL_LENGTH, placeholder=" …") if "; " in label else label
