"""Decides which turns of a branch are sent whole, as a summary, or not at all."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from mlxchat.core.chat import Message, Summary
from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.generation.truncation import GAP_MESSAGE, count_dropped_turns
from mlxchat.protocol.openai import convert_messages
from mlxchat.session.context.budget import ContextBudget, TokenCounter

TurnMessages = list[Message]  # a user's message and the reply to it

_SUMMARY_BLOCK = "[summary of the earlier conversation]\n{}\n[summary end]"
_GAP_AFTER_SUMMARY = "[Some later turns are missing. They may have changed what the summary says.]"
_SUMMARY_FRAME_TOKENS = 40
_SHORT_MESSAGE_TOKENS = 64


@dataclass(frozen=True)
class HistoryLayout:
    """Of `turns`, the first `dropped_count` leave the prompt. `summary` covers some of those."""

    turns: list[TurnMessages]
    turn_tokens: list[int]
    newest_tokens: int
    summary: str = ""
    summarized_count: int = 0
    dropped_count: int = 0
    preamble: str = ""  # what stands in for the dropped turns
    recall_tokens: int = 0
    spare_tokens: int = 0  # of the prompt, once all of the above and the newest turn are in it

    def count_turns_to_summarize(self, budget: ContextBudget) -> int:
        """Half of the room stays free, so that several turns pass before the next summary.

        The last turn may take all of it, since the next message most likely refers to that one.
        """
        shares = budget.summary_tokens + _SUMMARY_FRAME_TOKENS + budget.recall_tokens
        room = budget.chat_tokens - shares - max(self.newest_tokens, budget.next_message_tokens)
        totals = itertools.accumulate(reversed(self.turn_tokens[self.summarized_count :]))
        limits = itertools.chain([room], itertools.repeat(room // 2))
        return len(self.turns) - sum(map(operator.le, totals, limits))


def group_turns(path: Sequence[Message]) -> list[TurnMessages]:
    """Every turn but the last ends with a reply."""
    turns: list[TurnMessages] = [[]]
    for message in path:
        if message.role == "user" and turns[-1] and turns[-1][-1].role == "assistant":
            turns.append([])
        turns[-1].append(message)
    return turns


def get_turn_text(turn: TurnMessages) -> str:
    """The text to count for a turn, without the template's markup."""
    messages = convert_messages(turn)
    return "\n".join(m["content"] + str(m.get("tool_calls", "")) for m in messages)


async def lay_out_history(
    counter: TokenCounter,
    budget: ContextBudget,
    turns: list[TurnMessages],
    newest_tokens: int,
    summaries: dict[str, Summary],
) -> HistoryLayout:
    """The result changes in large steps as a chat grows, so most turns reuse the KV cache."""
    texts = [get_turn_text(turn) for turn in turns]
    # The size of a long summarized start does not matter, so it is not tokenized.
    start = max((n for n, turn in enumerate(turns, 1) if turn[-1].id in summaries), default=0)
    start = start if counter.is_too_long_to_count(texts[:start]) else 0
    counts = [*map(estimate_tokens, texts[:start]), *await counter.count_texts(texts[start:])]
    turn_tokens = [count + budget.turn_overhead_tokens for count in counts]
    # An automatic summary is written ahead of need, and unused while the whole chat fits.
    # The margin gives an empty prefetch the same layout as the message that follows it.
    headroom = max(newest_tokens, min(_SHORT_MESSAGE_TOKENS, budget.next_message_tokens))
    is_nearly_full = sum(turn_tokens) + headroom > budget.chat_tokens
    text, summarized_count = "", 0
    for turn_count, turn in enumerate(turns, 1):
        if (summary := summaries.get(turn[-1].id)) and (is_nearly_full or not summary.is_automatic):
            text, summarized_count = summary.text, turn_count
    available_tokens = budget.chat_tokens - newest_tokens
    if not turns or (not text and sum(turn_tokens) <= available_tokens):
        spare_tokens = budget.message_tokens - newest_tokens - sum(turn_tokens)
        return HistoryLayout(turns, turn_tokens, newest_tokens, spare_tokens=spare_tokens)

    preamble, gap = (_SUMMARY_BLOCK.format(text), _GAP_AFTER_SUMMARY) if text else ("", "")
    [preamble_tokens] = await counter.count_texts([f"{preamble}\n\n{gap}\n\n"])
    if not text or preamble_tokens > available_tokens:
        text, summarized_count, preamble, gap = "", 0, "", GAP_MESSAGE["content"]
        [preamble_tokens] = await counter.count_texts([f"{gap}\n\n"])
    recall_tokens = max(0, min(budget.recall_tokens, available_tokens - preamble_tokens))
    later_tokens = turn_tokens[summarized_count:]
    total_tokens = preamble_tokens + sum(later_tokens) + recall_tokens + newest_tokens
    gap_count = count_dropped_turns(later_tokens, total_tokens, budget.chat_tokens)
    return HistoryLayout(
        turns,
        turn_tokens,
        newest_tokens,
        text,
        summarized_count,
        summarized_count + gap_count,
        "\n\n".join(filter(None, [preamble, gap if gap_count else ""])),
        recall_tokens,
        budget.message_tokens - total_tokens + sum(later_tokens[:gap_count]),
    )
