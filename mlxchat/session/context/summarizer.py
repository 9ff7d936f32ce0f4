"""Folds turns into a running summary."""

from collections.abc import AsyncGenerator, Sequence

from mlxchat.core.chat import Message
from mlxchat.protocol.openai import convert_messages
from mlxchat.retrieval.passages import split_text
from mlxchat.session.context.note_writer import NoteWriter

# What is new comes first, so a summary that reaches its token limit loses only its oldest facts.
_PROMPT = """{previous}[conversation begin]
{text}
[conversation end]

Summarize the {subject} for someone who will continue it. Do not answer it. List what the user \
wants, and the names, numbers, decisions and results, the newest first. Where something was \
corrected, give only the corrected version. Use the conversation's language, and at most \
{word_count} words."""
_PREVIOUS_SUMMARY = "[summary of its start]\n{}\n\n"


async def summarize_turns(
    writer: NoteWriter, summary: str, turns: Sequence[Sequence[Message]], max_tokens: int
) -> AsyncGenerator[tuple[Message, str], None]:
    """Extend `summary` over `turns`. Yields each new summary, with the last message it covers."""

    def build_prompt(previous: str, text: str) -> str:
        return _PROMPT.format(
            previous=previous and _PREVIOUS_SUMMARY.format(previous),
            text=text,
            subject="whole conversation, including its start," if previous else "conversation",
            word_count=max_tokens // 2,
        )

    [summary_tokens] = await writer.counter.count_with_margin([summary])
    reserved_tokens = max(summary_tokens, max_tokens) + max_tokens
    part_tokens = await writer.get_part_tokens(build_prompt(" ", ""), reserved_tokens)
    blocks: list[str] = []
    last_messages: dict[int, Message] = {}  # by the index of the turn's last block
    for turn in turns:
        blocks += [piece for _, piece in split_text(_format_turn(turn), part_tokens, part_tokens)]
        last_messages[len(blocks) - 1] = turn[-1]
    parts = await writer.pack_blocks(blocks, part_tokens)
    writer.start_progress(f"Summarizing {len(turns):,} turn{'s' * (len(turns) > 1)}", parts)
    for part in parts:
        summary = await writer.write_note(build_prompt(summary, part.text), part, max_tokens)
        if message := last_messages.get(part.block_indices[-1]):
            yield message, summary


def _format_turn(turn: Sequence[Message]) -> str:
    """Reasoning and notices are left out."""
    lines = []
    for message in convert_messages(turn):
        functions = [call["function"] for call in message.get("tool_calls", ())]
        calls = [f"[calls {function['name']} {function['arguments']}]" for function in functions]
        lines.append(" ".join([f"{message['role'].title()}:", message["content"], *calls]))
    return "\n".join(lines) or "Assistant:"
