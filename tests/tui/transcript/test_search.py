"""Searching the open chat."""

import pytest

from mlxchat.core.chat import Chat, Reasoning, Text
from mlxchat.tui.widgets.transcript.search import SearchStatus
from tests.support.idle import wait_until_idle
from tests.support.transcript import (
    ViewApp,
    add_turn,
    create_long_chat,
    create_numbered_lines,
    open_view,
)


def get_current_match(app):
    strips = app.screen._compositor.render_strips()
    segments = (segment for strip in strips for segment in strip.crop(0, app.size.width - 1))
    return "".join(segment.text for segment in segments if segment.style and segment.style.reverse)


def get_background(app, text):
    return app.screen.get_style_at(*app.find_offset(text)).bgcolor


@pytest.mark.parametrize("width", [80, 120])
async def test_search_steps_through_user_messages_reasoning_and_answers(width):
    chat = create_long_chat(10)
    reasoning = (
        create_numbered_lines("idea", 400) + "the NEEDLE one\n" + create_numbered_lines("more", 400)
    )
    answer = (
        create_numbered_lines("line", 60) + "a **Needle** two\n" + create_numbered_lines("end", 60)
    )
    add_turn(chat, Reasoning(reasoning), Text(answer), user_text="Which needle?")
    async with open_view(chat, size=(width, 24)) as app:
        assert await app.view.find_text("needle") == SearchStatus("needle", 1, 3)
        assert get_current_match(app) == "needle"
        for step, number, expected in [
            (1, 2, "NEEDLE"),
            (1, 3, "Needle"),
            (1, 1, "needle"),
            (-1, 3, "Needle"),
            (-1, 2, "NEEDLE"),
        ]:
            assert app.view.find_next(step).match_number == number
            assert get_current_match(app) == expected
        app.view.clear_search()
        assert not get_current_match(app)
        assert app.view.search_status is None and app.view.find_next() is None


async def test_other_matches_are_highlighted_and_copy_as_before():
    add_turn(chat := Chat(), Text("first cat, plain, last cats"))
    async with open_view(chat) as app:
        await app.view.find_text("cat")
        assert get_background(app, "cats") != get_background(app, "plain")
        assert await app.drag_select("first", "cats") == "first cat, plain, last cats"


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("word " * 10 + "a split phrase here", "split phrase", "split phrase"),
        (r"So \(x^2=9\) holds", "x²=9", "x² = 9"),
        (r"So \(x^2=9\) holds", "x^2", "x² = 9"),
        (r"\[\frac{a}{b}\]", "a/b", " a─── b"),
        ("先看**质**数的定义", "质数", "质数"),
        ("Code:\n```python\ntotal = add(1, 2)\n```", "add(1", "add(1"),
        ("a|b\n-|-\n1|needle", "needle", "needle"),
        ("a (b", "(", "("),
    ],
)
async def test_search_matches_the_displayed_text(text, query, expected):
    add_turn(chat := Chat(), Reasoning("Hm."), Text(text))
    async with open_view(chat) as app:
        assert (await app.view.find_text(query)).match_count == 1
        assert get_current_match(app) == expected


async def test_search_highlights_a_phrase_that_wraps_in_a_table_cell():
    cell = "one two three four five six seven eight nine ten eleven twelve"
    add_turn(chat := Chat(), Text(f"a|b\n-|-\n{cell}|{cell.upper()}"))
    async with open_view(chat) as app:
        assert (await app.view.find_text(cell)).match_count == 2
        assert get_current_match(app).replace(" ", "") == cell.replace(" ", "")
        app.view.find_next()
        assert get_current_match(app).replace(" ", "") == cell.upper().replace(" ", "")


async def test_search_without_matches_moves_nothing():
    async with open_view(create_long_chat(10)) as app:
        lines = app.lines
        assert await app.view.find_text("absent") == SearchStatus("absent", 0, 0)
        assert app.view.find_next(-1) == SearchStatus("absent", 0, 0)
        assert app.lines == lines


async def test_search_includes_text_that_streams_later_and_ends_with_the_chat():
    reply = add_turn(chat := Chat(), answer := Text("one cat"))
    async with open_view(chat, reply) as app:
        await app.view.find_text("cat")
        await app.stream_text(answer, ", another CAT")
        assert app.view.find_next() == SearchStatus("cat", 2, 2)
        assert get_current_match(app) == "CAT"
        app.view.show_chat(Chat())
        assert app.view.search_status is None


async def test_search_unfolds_a_long_paste():
    add_turn(chat := Chat(), Text("Yes."), user_text=create_numbered_lines("log", 300))
    async with open_view(chat) as app:
        await app.view.find_text("log 150")
        assert get_current_match(app) == "log 150"


async def test_revealed_word_is_highlighted_even_if_the_view_was_hidden():
    chat = Chat()
    reply = add_turn(
        chat, Text(create_numbered_lines("a", 90) + "deep zebra\n" + create_numbered_lines("b", 90))
    )
    app = ViewApp()
    app.view.display = False
    async with app.run_test(size=(80, 24)) as pilot:
        app.view.display = True
        app.view.show_chat(chat)
        app.view.reveal_words(reply, ["zebra", "no"])
        await wait_until_idle(pilot)
        assert get_current_match(app) == "zebra"
        app.view.select_message(None)
        assert not get_current_match(app)
