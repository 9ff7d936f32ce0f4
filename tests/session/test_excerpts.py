import asyncio

from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.chat import Attachment
from mlxchat.session.context.budget import ContextBudget, TokenCounter
from mlxchat.session.context.excerpts import ExcerptSelector


class WordCountingBackend:
    async def count_tokens(self, text):
        return len(text.split())


@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 100)), min_size=1, max_size=20),
    st.integers(150, 800),
)
def test_excerpts_fit_whatever_their_tokens_per_byte(word_shapes, max_tokens):
    texts = ["needle " + f"{'x' * length} " * count for length, count in word_shapes]
    files = [Attachment(f"{index}.txt", text) for index, text in enumerate(texts)]
    counter = TokenCounter(WordCountingBackend(), 4096, is_estimated=False)
    budget = ContextBudget(4096, 10, 4, 1024)
    search = ExcerptSelector().search_files(counter, budget, files, ["needle"], max_tokens)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        notice = runner.run(search)
    assert "needle" in notice.detail and len(notice.detail.split()) <= max_tokens
