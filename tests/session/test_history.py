import asyncio

from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.chat import Summary
from mlxchat.session.context.budget import ContextBudget, TokenCounter
from mlxchat.session.context.history import group_turns, lay_out_history
from tests.support.chats import create_chat


class WordCountingBackend:
    async def count_tokens(self, text):
        return len(text.split())


def lay_out(turns, context_length, newest_tokens, summaries):
    counter = TokenCounter(WordCountingBackend(), context_length, is_estimated=False)
    budget = ContextBudget(context_length, 10, 4, 32768)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        layout = runner.run(lay_out_history(counter, budget, turns, newest_tokens, summaries))
    return budget, layout


def create_turns(sizes):
    texts = [text for size in sizes for text in ("q " * size, "a " * size)]
    return group_turns(create_chat(*texts, "New").get_active_path())[:-1]


@given(st.lists(st.integers(1, 400), max_size=30), st.integers(1024, 4096), st.integers(1, 300))
def test_prompt_fits_and_one_summary_closes_the_gap(sizes, context_length, newest_tokens):
    turns = create_turns(sizes)
    budget, layout = lay_out(turns, context_length, newest_tokens, {})
    assert bool(layout.dropped_count) == (
        sum(layout.turn_tokens) + newest_tokens > budget.chat_tokens
    )
    assert ("missing" in layout.preamble) == bool(layout.dropped_count)
    layouts = [layout]
    if layout.dropped_count:
        last_message = turns[layout.count_turns_to_summarize(budget) - 1][-1]
        summaries = {last_message.id: Summary("s " * budget.summary_tokens)}
        layouts.append(lay_out(turns, context_length, newest_tokens, summaries)[1])
        assert layouts[1].dropped_count == layouts[1].summarized_count > 0
        assert "missing" not in layouts[1].preamble
    for layout in layouts:
        used_tokens = len(layout.preamble.split()) + layout.recall_tokens + newest_tokens
        used_tokens += sum(layout.turn_tokens[layout.dropped_count :])
        assert used_tokens <= budget.message_tokens - layout.spare_tokens <= budget.message_tokens


def test_only_a_requested_summary_applies_while_the_chat_fits():
    turns = create_turns([20] * 5)
    for is_automatic in (True, False):
        _, layout = lay_out(turns, 4096, 10, {turns[2][-1].id: Summary("Gist", is_automatic)})
        assert layout.dropped_count == (0 if is_automatic else 3)


def test_gap_after_an_outdated_summary_is_marked():
    turns = create_turns([100] * 40)
    _, layout = lay_out(turns, 4096, 10, {turns[2][-1].id: Summary("Gist")})
    assert layout.preamble.index("Gist") < layout.preamble.index("missing")
