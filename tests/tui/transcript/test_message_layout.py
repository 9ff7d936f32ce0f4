"""User messages, model labels and the width of code."""

import pytest

from mlxchat.core.chat import (
    ZERO_BUDGET,
    Attachment,
    Chat,
    Message,
    Notice,
    Reasoning,
    Text,
    ToolCall,
)
from mlxchat.tui.widgets.transcript import wrapping
from mlxchat.tui.widgets.transcript.message_layout import LayoutContext, MessageLayout
from tests.support.idle import wait_until_idle
from tests.support.transcript import add_turn, create_numbered_lines, open_view


async def test_user_message_renders_formulas_and_keeps_all_else():
    add_turn(
        chat := Chat(), Text("Yes."), user_text="Is \\(x^2\\) **odd**?\n\n\n  `\\(y\\)` C:\\a\\.b"
    )
    async with open_view(chat) as app:
        assert app.lines[2:6] == ["  Is x² **odd**?", "", "", "    `\\(y\\)` C:\\a\\.b"]


@pytest.mark.parametrize(
    "text",
    [
        "用 $...$ 写公式",
        "用 $$…$$ 或 $公式$",
        r"Use \(...\) and \[ ... \], not $formula$",
        r"Put it in \boxed{...}, as \boxed{answer} or \boxed{}",
    ],
)
async def test_user_message_about_delimiters_is_shown_as_typed(text):
    add_turn(chat := Chat(), Text("Yes."), user_text=text)
    async with open_view(chat) as app:
        assert app.lines[2] == f"  {text}"


async def test_a_narrow_window_gives_the_answer_its_width():
    add_turn(chat := Chat(), Reasoning("Hm.", 3, 2), Text("word " * 20))
    async with open_view(chat, size=(50, 24)) as app:
        assert app.lines[4:7] == ["  ▸ Thought · 2 s · 3 tokens", "", "  " + "word " * 8 + "word"]


async def test_a_budget_of_zero_is_no_warning():
    add_turn(chat := Chat(), ZERO_BUDGET, Text("Yes."), Notice("length", "Cut off."))
    async with open_view(chat) as app:
        assert "budget" not in app.text and "Cut off." in app.text


async def test_long_paste_is_folded_but_copied_whole():
    paste = "Review this:\n" + create_numbered_lines("log", 300) + "What failed?"
    add_turn(chat := Chat(), Text("Yes."), user_text=paste)
    async with open_view(chat) as app:
        assert app.lines[7:12] == [
            "  log 4.",
            "  ▸ 293 more lines",
            "  log 298.",
            "  log 299.",
            "  What failed?",
        ]
        assert await app.drag_select("Review", "failed?") == paste
        app.screen.clear_selection()
        await app.click("293 more lines")
        assert "log 10." in app.text
        app.view.select_message(chat.get_active_path()[0])
        app.view.toggle_tool_calls()
        assert "293 more lines" in app.text


async def test_many_attachments_are_folded():
    files = [Attachment(f"{index}.py", "x") for index in range(30)]
    (chat := Chat()).add_message(Message("user", None, [*files, Text("Review")]))
    async with open_view(chat, size=(80, 40)) as app:
        assert app.lines[4:7] == ["  ▤ 2.py  1 byte", "  ▸ 27 more files", "  Review"]
        await app.click("27 more files")
        assert "29.py" in app.text and "Fold this message" in app.text


async def test_huge_line_is_folded_without_wrapping_it(monkeypatch):
    wrapped_lengths, wrap_line = [], wrapping._wrap_line

    def count_and_wrap(spans, width):
        wrapped_lengths.append(sum(len(span.text) for span in spans))
        return wrap_line(spans, width)

    monkeypatch.setattr(wrapping, "_wrap_line", count_and_wrap)
    add_turn(chat := Chat(), Text("Yes."), user_text="x" * 300_000)
    async with open_view(chat) as app:
        assert "▸ 299,360 more characters" in app.text
        assert sum(wrapped_lengths) < 2000


async def test_replies_name_their_model_only_if_the_chat_has_several():
    add_turn(chat := Chat(), Text("One."), model="org/small")
    add_turn(chat, Text("Two."), model="org/small")
    async with open_view(chat, size=(80, 40)) as app:
        assert "small" not in app.text
        chat.add_message(
            Message("assistant", chat.messages[chat.head].parent, [Text("3")], model="/m/large")
        )
        app.view.show_chat(chat)
        assert app.lines[4:7] == ["  One.", "", "  small"]
        assert "  ‹ 2/2 ›  large" in app.lines


@pytest.mark.parametrize(
    "template",
    ["Here:\n\n```c\n{}\n```\nDone.", "1. Here:\n   ```c\n   {}\n   ```", "```c\n{}\n```"],
)
async def test_code_has_74_columns_at_a_width_of_80(template):
    code = "x" * 73 + ";"
    add_turn(chat := Chat(), Reasoning("Hm.", 400, 8), Text(template.format(code)))
    async with open_view(chat) as app:
        assert code in app.text and "400 tokens" in app.text
        assert ("Here" in app.lines[4]) == ("Here" in template)
        assert "▸ Thought" in app.lines[4]


@pytest.mark.parametrize("is_expanded", [False, True])
@pytest.mark.parametrize("is_streaming", [False, True])
def test_every_narrow_width_lays_out(is_streaming, is_expanded):
    text = "汉字 \\[\\frac{a}{b}\\]\n\n---\n> 1. - a|b\n>      -|-\n>      汉|2\n\n```c\n汉 x\n```"
    parts = [
        Attachment("a.txt", "x"),
        Notice("n", "汉"),
        Text(text),
        ToolCall("0", "汉", "{}"),
        Reasoning(text),
    ]
    for role in ("user", "assistant"):
        layout = MessageLayout(Message(role, None, parts, "stopped"), is_expanded)
        layout.is_streaming = is_streaming
        for width in range(1, 24):
            layout.update_layout(LayoutContext(width, 1, 1, None))
            cells = [cell for y in range(layout.height) for cell in layout.get_line(y, 0, False)[0]]
            assert all(
                wrapping.measure_spans(list(cell.fit_spans())) == cell.width for cell in cells
            )
            assert any("汉" in cell.row.text for cell in cells)


async def test_view_four_columns_wide_recovers_when_widened():
    add_turn(
        chat := Chat(), Reasoning("想一想", 3, 1), Text("答案 `x`\n\n- a"), user_text="为什么？"
    )
    async with open_view(chat, size=(4, 24)) as app:
        app.view.toggle_reasoning()
        assert len(app.lines) == 24
        await app.pilot.resize_terminal(80, 24)
        await wait_until_idle(app.pilot)
        assert "答案 x" in app.text
