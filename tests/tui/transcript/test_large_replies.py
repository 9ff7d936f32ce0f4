"""The event loop does a bounded amount of layout, so keys never wait for a large reply."""

import asyncio
import threading
from functools import partial

import pytest

from mlxchat.core.chat import Chat, Reasoning, Text
from mlxchat.tui.widgets.transcript.markdown_layout import MarkdownRowBuilder
from mlxchat.tui.widgets.transcript.table import TableLayout
from mlxchat.tui.widgets.transcript.text_layout import IncrementalLayout, RowBuilder
from tests.support.idle import wait_until_idle
from tests.support.transcript import add_turn, create_numbered_lines, open_view

NESTED_FRACTION = "$$" + r"\frac{1}{1+" * 30 + "x" + "}" * 30 + "$$\n\n"
TABLE_HEADER = "| a | b |\n|---|---|\n"
LARGE_TEXTS = {
    "code": "```python\n" + "total = compute(total)\n" * 700 + "```\n",
    "table": TABLE_HEADER + "| one | two |\n" * 700,
    "fractions": NESTED_FRACTION * 6,
}


class ChunkMonitor:
    """Counts the chunks that the event loop lays out, and can hold every other thread."""

    def __init__(self, monkeypatch):
        self.blocking_chunk_count, self.is_released = 0, threading.Event()
        self.is_released.set()
        feed_chunk = RowBuilder.feed_chunk

        def record_chunk(builder, chunk):
            if threading.current_thread() is threading.main_thread():
                self.blocking_chunk_count += 1
            else:
                assert self.is_released.wait(60)
            feed_chunk(builder, chunk)

        monkeypatch.setattr(RowBuilder, "feed_chunk", record_chunk)


@pytest.fixture
def monitor(monkeypatch):
    return ChunkMonitor(monkeypatch)


@pytest.mark.parametrize("kind", LARGE_TEXTS)
async def test_opening_and_resizing_lay_out_a_large_reply_in_a_thread(kind, monitor):
    add_turn(chat := Chat(), Text(LARGE_TEXTS[kind] + "\n" + "word " * 13 + "End."))
    monitor.is_released.clear()
    async with open_view(chat) as app:
        assert "word End.\n  Formatting…" in app.text
        monitor.is_released.set()
        while app.view.has_pending_rows:
            await app.pilot.pause(0.01)
        assert "word End." in app.text and "Formatting…" not in app.text
        monitor.is_released.clear()
        await app.pilot.resize_terminal(50, 24)
        await wait_until_idle(app.pilot)
        assert "word word" in app.text and "End." not in app.text  # the old rows, cropped
        monitor.is_released.set()
        await app.wait_for_text("word End.")
    assert monitor.blocking_chunk_count == 0


async def test_text_that_streams_during_a_layout_is_not_lost(monitor):
    reply = add_turn(chat := Chat(), answer := Text("Start.\n\n"))
    async with open_view(chat, reply) as app:
        monitor.is_released.clear()
        await app.stream_text(answer, LARGE_TEXTS["table"])
        await app.stream_text(answer, "| a much wider cell | last |\n")
        monitor.is_released.set()
        await app.wait_for_text("a much wider cell │ last")
        assert "one               │ two" in app.text
    assert monitor.blocking_chunk_count == 2


async def test_search_reveals_its_match_once_long_reasoning_is_laid_out():
    add_turn(chat := Chat(), Reasoning(create_numbered_lines("idea", 5000)), Text("Done."))
    async with open_view(chat) as app:
        await app.view.find_text("idea 1234")
        await app.wait_for_text("idea 1234.")


async def test_copying_waits_for_the_rows_of_a_large_reply(monitor):
    add_turn(chat := Chat(), Text(create_numbered_lines("line", 1000)))
    monitor.is_released.clear()
    async with open_view(chat) as app:
        threading.Timer(0.1, monitor.is_released.set).start()
        app.screen.text_select_all()
        await asyncio.sleep(0)
        assert "line 0.\nline 1." in app.screen.get_selected_text()


def test_a_table_whose_columns_keep_growing_renders_each_row_once(monkeypatch):
    row_indices, render_row = [], TableLayout._render_row
    monkeypatch.setattr(
        TableLayout,
        "_render_row",
        lambda table, cells, index: row_indices.append(index) or render_row(table, cells, index),
    )
    text = TABLE_HEADER + "".join(f"| {'x' * length} | y |\n" for length in range(1, 100))
    IncrementalLayout(partial(MarkdownRowBuilder, 120)).update_text(text)
    assert row_indices == list(range(100))
