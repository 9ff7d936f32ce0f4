"""The pane of a reply that is still reasoning: the ticker, the viewport and the answer so far."""

import pytest

from mlxchat.core.chat import Chat, Reasoning, Text
from mlxchat.core.events import AnswerPreview
from mlxchat.tui.state import StreamState
from mlxchat.tui.widgets.transcript import ticker
from tests.support.transcript import add_turn, create_numbered_lines, open_view


def render_ticker(text, instance=None, width=60):
    return " ".join(row.text.strip() for row in (instance or ticker.Ticker()).get_rows(text, width))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Let me", "…"),
        ("First. It is 3.", "First."),
        ("First. It is 3.5, e.g. here. And", "It is 3.5, e.g. here."),
        ("So 5! = 120 holds. And", "So 5! = 120 holds."),
        (r"We get \(x^2\). Then \(y = 1. z", "We get x²."),
        ("So:\n\\[\n\\frac{a}{b}\n\\]\nNext", "So: a/b"),
        ("**Check** it. And", "Check it."),
        ("先算一下。再看结果", "先算一下。"),
        ("Old. " * 2000 + "\n\nNew one. And", "New one."),
    ],
    ids=lambda value: value[-16:],
)
def test_ticker_shows_the_latest_whole_sentence(text, expected):
    assert render_ticker(text) == expected


def test_ticker_holds_a_sentence_long_enough_to_read(monkeypatch):
    monkeypatch.setattr(ticker, "monotonic", lambda: now)
    instance, now = ticker.Ticker(), 0.0
    assert render_ticker("One. ", instance) == "One."
    now = ticker.MIN_HOLD_SECONDS / 2
    assert render_ticker("One. Two. Three. F", instance) == "One."
    assert instance.get_update_delay("One. Two. Three. F") == ticker.MIN_HOLD_SECONDS / 2
    now = ticker.MIN_HOLD_SECONDS
    assert render_ticker("One. Two. Three. F", instance) == "Three."
    assert instance.get_update_delay("One. Two. Three. F") is None


def test_ticker_truncates_text_without_sentence_ends():
    rows = ticker.Ticker().get_rows("on and " * 100, 40)
    assert len(rows) == ticker.MAX_ROWS and rows[-1].text.endswith("…")


async def test_ticker_catches_up_when_the_stream_pauses(monkeypatch):
    monkeypatch.setattr(ticker, "MAX_HOLD_SECONDS", 0.2)
    reply = add_turn(chat := Chat(), reasoning := Reasoning("First. "))
    async with open_view(chat, reply) as app:
        await app.stream_text(reasoning, "Second. ")
        await app.wait_for_text("Second.")
        assert "First." not in app.text


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
async def test_expanded_pane_keeps_the_user_message_visible_and_fills_the_view(size):
    chat = Chat()
    add_turn(chat, Text("Earlier."))
    reply = add_turn(chat, reasoning := Reasoning(""), user_text="Is it\nprime?")
    async with open_view(chat, reply, size) as app:
        app.view.toggle_reasoning()
        await app.stream_text(reasoning, "word " * 4000)
        assert app.lines[1:4] == ["  You", "  Is it", "  prime?"]
        assert len(app.lines[-3]) > size[0] - 12


async def test_end_key_makes_a_scrolled_pane_follow_again():
    reply = add_turn(chat := Chat(), reasoning := Reasoning(create_numbered_lines("idea", 200)))
    async with open_view(chat, reply) as app:
        app.view.toggle_reasoning()
        app.view.scroll_page_up()
        assert "idea 199." not in app.text
        app.view.follow_output()
        assert "idea 199." in app.text
        await app.stream_text(reasoning, create_numbered_lines("later", 50))
        assert "later 49." in app.text


async def test_provisional_answer_is_shown_until_withdrawn_or_answered():
    reply = add_turn(chat := Chat(), Reasoning(create_numbered_lines("idea", 99)))
    async with open_view(chat, reply) as app:
        app.view.show_chat(chat, reply, stream := StreamState())

        def show_preview(answer):
            stream.answer_preview = answer
            app.view.show_event(AnswerPreview(answer))

        show_preview(r"\frac{3}{4}")
        assert "Answer so far: 3/4" in app.lines[4]
        assert "It may change. /accept or Tab takes it now." in app.lines[5]
        app.view.show_chat(Chat())
        app.view.show_chat(chat, reply, stream)
        app.view.toggle_reasoning()
        assert "Why?" in app.text and "Answer so far: 3/4" in app.text
        show_preview(None)
        assert "/accept" not in app.text
        show_preview("\\nosuch\x1b")
        assert "Answer so far: \\nosuch␛" in app.text
        reply.parts.append(answer := Text(""))
        await app.stream_text(answer, "Done.")
        assert "/accept" not in app.text


def test_ticker_keeps_a_display_formula_inside_its_sentence():
    text = "First. So the square\n\n\\[\nx^2\n\\]\n\nmust be odd. "
    assert render_ticker(text) == "So the square x² must be odd."
