"""Drops the oldest turns of a chat so that its prompt fits the context."""

import bisect
import itertools
from collections.abc import Callable, Sequence

from mlxchat.core.chat import Notice
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import ApiMessage, GenerationRequest
from mlxchat.protocol.openai import merge_user_messages

MIN_REPLY_TOKENS = 128
GAP_MESSAGE = {"role": "user", "content": "[Earlier turns of this conversation are missing.]"}

Turn = list[ApiMessage]  # a user message and the messages that follow it


def split_turns(messages: Sequence[ApiMessage]) -> tuple[list[ApiMessage], list[Turn]]:
    """The messages before the first user message, and the turns."""
    groups: list[list[ApiMessage]] = [[]]
    for message in messages:
        if message["role"] == "user":
            groups.append([])
        groups[-1].append(message)
    return groups[0], groups[1:]


def join_turns(*groups: Sequence[ApiMessage]) -> list[ApiMessage]:
    return merge_user_messages(list(itertools.chain(*groups)))


def get_max_prompt_tokens(context_length: int, max_reply_tokens: int) -> int:
    """A quarter of the context is reserved for the reply."""
    return context_length - max(MIN_REPLY_TOKENS, min(max_reply_tokens, context_length // 4))


def truncate_history(
    request: GenerationRequest, context_length: int, count_tokens: Callable[[list[ApiMessage]], int]
) -> tuple[list[ApiMessage], Notice | None]:
    """The messages to send. `count_tokens` measures a whole prompt.

    No turn is kept before a dropped one, which may have corrected it.
    The result depends only on the chat and changes in large steps, so most turns start with the
    same tokens as the previous turn and reuse its KV cache.
    """
    system, turns = split_turns(request.messages)
    *earlier, newest = turns or [[]]
    max_prompt_tokens = get_max_prompt_tokens(context_length, request.stopping.max_tokens)
    messages = join_turns(request.messages)
    if (total_tokens := count_tokens(messages)) <= max_prompt_tokens:
        return messages, None
    if not request.truncate_history:
        if total_tokens + min(MIN_REPLY_TOKENS, request.stopping.max_tokens) <= context_length:
            return messages, None
        raise UserError(
            f"The messages take {total_tokens:,} tokens and the context holds {context_length:,}, "
            "which leaves too few for the reply. Shorten them.",
            ErrorCode.CONTEXT_LENGTH_EXCEEDED,
        )

    def count_with(*retained_turns: Turn) -> int:
        return count_tokens(join_turns(system, *retained_turns, newest))

    newest_tokens = count_with()
    if newest_tokens > context_length - MIN_REPLY_TOKENS:
        raise UserError(
            f"The message takes {newest_tokens:,} tokens and the context holds {context_length:,}, "
            f"which leaves under {MIN_REPLY_TOKENS} for the reply.",
            ErrorCode.CONTEXT_LENGTH_EXCEEDED,
            [Remedy("shorten it"), Remedy("raise", {"context": None})],
        )
    if not earlier:
        return messages, None

    turn_tokens = [count_with(turn) - newest_tokens for turn in earlier]
    dropped_count = count_dropped_turns(turn_tokens, total_tokens, max_prompt_tokens)
    while dropped_count < len(earlier) and (
        count_with([GAP_MESSAGE], *earlier[dropped_count:]) > max_prompt_tokens
    ):
        dropped_count += 1
    messages = join_turns(system, [GAP_MESSAGE], *earlier[dropped_count:], newest)
    return messages, create_gap_notice(dropped_count, context_length)


def count_dropped_turns(turn_tokens: Sequence[int], total_tokens: int, max_tokens: int) -> int:
    """How many of the oldest turns must go. The count changes in steps of a third of the prompt."""
    step = max(1, max_tokens // 3)
    excess = -(-(total_tokens - max_tokens) // step) * step
    dropped_tokens = list(itertools.accumulate(turn_tokens, initial=0))
    return min(bisect.bisect_left(dropped_tokens, excess), len(turn_tokens))


def create_gap_notice(dropped_count: int, context_length: int) -> Notice:
    turns = "1 earlier turn was" if dropped_count == 1 else f"{dropped_count} earlier turns were"
    return Notice(
        "turns_dropped",
        f"{turns} left out of the prompt to fit the context of {context_length:,} tokens.",
    )
