"""Decides which of a message's files are sent whole, and which are searched or scanned."""

import dataclasses
from collections.abc import Sequence

from mlxchat.core.chat import Attachment, LongInputMode, Message
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.remedy import Remedy
from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.generation.truncation import MIN_REPLY_TOKENS
from mlxchat.protocol.openai import format_user_message
from mlxchat.session.context.budget import ContextBudget, TokenCounter

LONG_INPUT_REMEDIES = Remedy("use", {"long_input": "search"}), Remedy("use", {"long_input": "scan"})
_MAX_LISTED_NAMES = 3
_MAX_WHOLE_TOKENS_IN_UNKNOWN_CONTEXT = 32_768  # if the user has chosen a mode


class LongInputError(UserError):
    """The files do not fit the context, and no other way to read them was chosen."""

    code = ErrorCode.CONTEXT_LENGTH_EXCEEDED


async def count_attachments(
    counter: TokenCounter, files: Sequence[Attachment]
) -> tuple[list[int], bool]:
    """The cost of each file if it is sent whole, and whether the counts are estimates."""
    whole_files = (dataclasses.replace(file, long_input=None) for file in files)
    texts = [format_user_message(Message("user", None, [file])) for file in whole_files]
    if counter.is_too_long_to_count(texts):
        return [estimate_tokens(text) for text in texts], True
    return await counter.count_texts(texts), counter.is_estimated


async def fit_attachments(
    counter: TokenCounter,
    budget: ContextBudget,
    text: str,
    files: Sequence[Attachment],
    mode: LongInputMode | None,
) -> list[Attachment]:
    """`files`, with `long_input` set on those that do not fit. With no `mode`, it refuses."""
    whole_files = [file for file in files if not file.long_input]
    counts, is_estimated = await count_attachments(counter, whole_files)
    [text_tokens] = await counter.count_texts([text])
    if not mode:
        # Only a count that is certain refuses files that are shorter than the context.
        reserved_tokens = budget.fixed_tokens + MIN_REPLY_TOKENS + text_tokens
        if is_estimated or reserved_tokens >= budget.context_length:
            reserved_tokens = 1
        if sum(counts) + reserved_tokens > budget.context_length:
            raise _create_refusal(whole_files, counts, is_estimated, budget.context_length)
        return list(files)
    max_tokens = budget.message_tokens - text_tokens
    if not counter.is_context_known:
        max_tokens = _MAX_WHOLE_TOKENS_IN_UNKNOWN_CONTEXT
    if sum(counts) <= max_tokens:
        return list(files)
    # A short file beside a long one is often the question itself, so it stays whole.
    short_files = {f: n for f, n in zip(whole_files, counts, strict=True) if n <= max_tokens}
    if sum(short_files.values()) > max_tokens // 4:
        short_files = {}
    return [
        file if file in short_files else dataclasses.replace(file, long_input=mode)
        for file in files
    ]


def _create_refusal(
    files: Sequence[Attachment], counts: Sequence[int], is_estimated: bool, context_length: int
) -> LongInputError:
    pairs = sorted(zip(files, counts, strict=True), key=lambda pair: -pair[1])
    largest = ", ".join(f"{file.name} ({count:,})" for file, count in pairs[:_MAX_LISTED_NAMES])
    total = f"{'about ' * is_estimated}{sum(counts):,}"
    room = ", the reply included" if sum(counts) < context_length else ""
    return LongInputError(
        f"The files take {total} tokens and the context holds {context_length:,}{room}. "
        f"The largest: {largest}.",
        remedies=[*LONG_INPUT_REMEDIES, Remedy("attach less, such as FILE:1-200")],
    )
