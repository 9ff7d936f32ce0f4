"""The view in a running app."""

import subprocess
import sys

import pytest
from textual import events

from mlxchat.core.chat import (
    Attachment,
    Chat,
    Message,
    Notice,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from mlxchat.core.events import AnswerDelta
from mlxchat.tui.widgets.transcript.message_layout import MessageLayout
from mlxchat.tui.widgets.transcript.virtual_list import MAX_CACHED_LAYOUTS
from tests.support.idle import wait_until_idle
from tests.support.transcript import (
    ViewApp,
    add_turn,
    create_long_chat,
    create_numbered_lines,
    open_view,
)


@pytest.fixture
def chat():
    return Chat()


async def test_collapsed_pane_is_beside_the_answer(chat):
    async with open_view(chat) as app:
        assert not app.text.strip()
        add_turn(chat, Reasoning("Try 13.", 412, 8.2), Text("No."), user_text="Is **221** prime?")
        app.view.show_chat(chat)
        assert app.lines[1:7] == [
            "  You",
            "  Is **221** prime?",
            "",
            "  ▸ Thought     │ No.",
            "    8 s         │",
            "    412 tokens  │",
        ]


async def test_streaming_reply_from_reasoning_to_answer(chat):
    reply = add_turn(chat, finish_reason="interrupted")
    async with open_view(chat, reply) as app:
        assert app.lines[4] == "  …"
        reply.parts.append(reasoning := Reasoning("", 7, 2))
        await app.stream_text(reasoning, "First.\n\nSecond.\nThen \\(x^2\\). And")
        assert app.lines[4:6] == ["  ▸ Thinking    │ Then x².", "    2 s         │"]
        reply.parts.append(answer := Text(""))
        await app.stream_text(answer, "Nine.")
        assert app.lines[4] == "  ▸ Thought     │ Nine."
        assert "/continue" not in app.text
        reply.finish_reason = "stopped"
        app.view.show_chat(chat)
        assert "Stopped. /continue" in app.text
        app.view.show_chat(chat, reply)
        await app.stream_text(answer, " Or ten.")
        assert "Nine. Or ten." in app.text
        assert "/continue" not in app.text


async def test_blank_reasoning_has_no_pane(chat):
    add_turn(chat, Reasoning("\n\n"), Text("\n\nSeven."))
    async with open_view(chat) as app:
        app.view.toggle_reasoning()
        assert app.lines[3:6] == ["", "  Seven.", ""]


async def test_reclassified_reasoning_is_shown_as_the_answer(chat):
    reply = add_turn(chat, Reasoning("**Four**"))
    async with open_view(chat, reply) as app:
        reply.parts[0] = Text("**Four**")
        await app.stream_text(reply.parts[0], ".")
        assert app.lines[4:6] == ["  Four.", ""]


@pytest.mark.parametrize(("width", "is_beside"), [(80, False), (120, True)])
async def test_long_expanded_pane_scrolls_and_keeps_the_answer_visible(chat, width, is_beside):
    reply = add_turn(chat, reasoning := Reasoning(create_numbered_lines("idea", 3000)))
    async with open_view(chat, reply, (width, 24)) as app:
        app.view.toggle_reasoning()
        await app.stream_text(reasoning, "newest")
        assert "newest" in app.text
        app.view.scroll_page_up()
        await app.stream_text(reasoning, create_numbered_lines("\nlater", 50))
        assert "idea 2975." in app.text
        assert "later" not in app.text
        for _ in range(15):
            app.view.scroll_page_down()
        reply.parts.append(answer := Text(""))
        await app.stream_text(answer, "Done.")
        (x, y), (_, last) = app.find_offset("Done."), app.find_offset("later 49.")
        assert (x > width // 3 and y == app.find_offset("▾ Thought")[1]) if is_beside else y > last


async def test_mouse_wheel_scrolls_the_pane_under_the_pointer(chat):
    add_turn(chat, Reasoning(create_numbered_lines("idea", 100)), Text("Done."))
    async with open_view(chat, size=(120, 30)) as app:
        await app.click("▸ Thought")
        x, y = app.find_offset("idea 0.")
        await app.pilot._post_mouse_events([events.MouseScrollDown], offset=(x, y))
        await wait_until_idle(app.pilot)
        assert app.find_offset("idea 2.") == (x, y)
        await app.click("▾ Thought")
        assert "idea" not in app.text


@pytest.mark.parametrize("width", [80, 120])
async def test_expanding_the_pane_of_a_long_answer_makes_it_visible(chat, width):
    add_turn(chat, Reasoning("Pondered."), Text(create_numbered_lines("line", 100)))
    async with open_view(chat, size=(width, 24)) as app:
        assert "▸ Thought" in app.lines[0]
        app.view.toggle_reasoning()
        assert "Pondered." in app.text


async def test_expanded_state_applies_only_to_new_replies(chat):
    first = add_turn(chat, Reasoning("Alpha."), Text("a"))
    add_turn(chat, Reasoning("Beta."), Text("b"))
    async with open_view(chat, size=(100, 40)) as app:
        app.view.toggle_reasoning()
        app.view.show_chat(chat, add_turn(chat, Reasoning("Gamma."), Text("c")))
        assert [word in app.text for word in ("Alpha", "Beta", "Gamma")] == [False, True, True]
        app.view.select_message(first)
        app.view.toggle_reasoning()
        assert app.lines[app.find_offset("Alpha")[1]].startswith("▌")


async def test_view_follows_output_unless_scrolled_up(chat):
    reply = add_turn(chat, answer := Text(create_numbered_lines("line", 60)))
    async with open_view(chat, reply) as app:
        await app.stream_text(answer, create_numbered_lines("line", 10, 60))
        assert "line 69." in app.text
        app.view.scroll_page_up()
        before = app.lines
        await app.stream_text(answer, create_numbered_lines("line", 10, 70))
        assert app.lines == before
        app.view.scroll_page_down()
        app.view.scroll_page_down()
        await app.stream_text(answer, create_numbered_lines("line", 30, 80))
        assert "line 109." in app.text
        app.view.scroll_home()
        assert app.lines[1] == "  You"
        app.view.follow_output()
        assert "line 109." in app.text


async def test_tool_rounds_notices_and_files(chat):
    files = [Attachment("a\x1b[b].txt", "x" * 2500), Text("Sum it")]
    chat.add_message(Message("user", None, files))
    parts = [
        *(Notice("context", "[b]Dropped[/b] 2 turns"), Reasoning("One.")),
        *(ToolCall("0", "add", '{"a": 1}'), ToolResult("0", "first\n" + "pad " * 40 + "END")),
        *(Reasoning("Two."), ToolCall("0", "add", "{"), ToolResult("0", "bad", True), Text("3")),
    ]
    chat.add_message(Message("assistant", chat.head, parts))
    async with open_view(chat, size=(80, 30)) as app:
        assert app.lines[2] == "  ▤ a␛[b].txt  2.5 kB"
        assert app.lines[5] == "  ▸ Thought     │ ! [b]Dropped[/b] 2 turns"
        assert '▸ add {"a": 1} ✓ first pad' in app.lines[7]
        assert app.lines[9] == "  ▸ Thought     │ ▸ add { ✗ bad"
        assert "END" not in app.text
        await app.click("▸ add")
        assert "END" in app.text
        app.view.toggle_tool_calls()
        assert app.text.count("▾ add") == 2
        app.view.toggle_tool_calls()
        assert app.text.count("▸ add") == 2


async def test_click_on_an_arrow_posts_version_clicked(chat):
    first = add_turn(chat, Text("one"))
    chat.add_message(second := Message("assistant", first.parent, [Text("two")]))
    async with open_view(chat) as app:
        assert "‹ 2/2 ›" in app.text
        await app.click("›")
        await app.click("‹")
        assert app.version_clicks == [(second, -1)]
        app.view.select_message(second)
        chat.switch_branch(first)
        app.view.show_chat(chat)
        assert app.lines[4:7] == ["  one", "", "  ‹ 1/2 ›"]
        assert app.view.selected_message is None


async def test_selection_in_the_answer_copies_the_source(chat):
    code = "\tif ready:  " + "total = total + 1; " * 8 + "done()"
    matrix = "\\[\n\\begin{pmatrix} 1 \\\\ 2 \\end{pmatrix}\n\\]"
    prose = "Start 中文 \\(x^2\\) " + "and so on " * 9 + "there"
    add_turn(
        chat, Reasoning("Secret.", 9, 1), Text(f"{prose}\n{matrix}\n```py\n{code}\n```\nEnd. No")
    )
    async with open_view(chat, size=(100, 24)) as app:
        app.view.toggle_reasoning()
        assert await app.drag_select("Start", "End.") == f"{prose}\n{matrix}\n{code}\n\nEnd."
        assert await app.drag_select("中", "文") == "中文"
        x, y = app.find_offset("中")
        backgrounds = [
            app.screen.get_style_at(column, y).bgcolor for column in (x - 1, x, x + 3, x + 4)
        ]
        assert backgrounds[0] == backgrounds[3] != backgrounds[1] == backgrounds[2]


async def test_selection_in_the_pane_is_confined_to_it(chat):
    add_turn(chat, Reasoning("Not this. One \\(y_1\\)\n\nTwo. Nor this."), Text("a\nb\nc\nd"))
    async with open_view(chat, size=(100, 24)) as app:
        app.view.toggle_reasoning()
        assert await app.drag_select("One", "Two.") == "One \\(y_1\\)\n\nTwo."
        assert "▾ Thought" in app.text


async def test_selection_across_messages_is_stable_while_streaming(chat):
    reply = add_turn(chat, Reasoning("Hm.", 3, 1), answer := Text("Because."))
    async with open_view(chat, reply) as app:
        assert await app.drag_select("Why", "Because") == "Why?\n\nBecause"
        await app.stream_text(answer, create_numbered_lines("\nline", 50))
        assert app.screen.get_selected_text() == "Why?\n\nBecause"


async def test_streamed_code_renders_in_each_theme_and_size(chat):
    reply = add_turn(chat, Reasoning("想一想"), answer := Text("```python\n"))
    async with open_view(chat, reply) as app:
        await app.stream_text(answer, "total = 3 + 4")
        await app.stream_text(answer, "\n```\n\n> - a|b\n>   -|-\n>   1|2")
        colors = set()
        for theme in ("textual-light", "nord", "ansi-dark"):
            app.theme = theme
            await wait_until_idle(app.pilot)
            colors.add(app.screen.get_style_at(*app.find_offset("total = 3 + 4")).bgcolor)
        assert len(colors) == 3
        for size in [(3, 2), (12, 1), (45, 10), (200, 60)]:
            await app.pilot.resize_terminal(*size)
            app.view.toggle_reasoning()
            await wait_until_idle(app.pilot)
        assert "total = 3 + 4" in app.text


async def test_paging_up_through_estimated_heights_skips_no_line():
    async with open_view(create_long_chat(30)) as app:
        visible_lines = set()
        for _ in range(15):
            visible_lines |= {line.partition("│ ")[2] for line in app.lines}
            app.view.scroll_page_up()
        assert visible_lines >= {
            f"answer {turn} {line}." for turn in range(30) for line in range(5)
        }


async def test_resize_keeps_the_scroll_position():
    chat = create_long_chat(50)
    async with open_view(chat) as app:
        app.view.select_message(chat.get_active_path()[40])
        assert "q20?" in app.lines[2]
        await app.pilot.resize_terminal(40, 30)
        await wait_until_idle(app.pilot)
        assert "q20?" in app.lines[2]


async def test_only_visible_messages_are_laid_out_and_the_cache_is_bounded(monkeypatch):
    updated_layouts = []
    update_layout = MessageLayout.update_layout
    monkeypatch.setattr(
        MessageLayout,
        "update_layout",
        lambda *arguments: updated_layouts.append(arguments[0]) or update_layout(*arguments),
    )
    async with open_view(create_long_chat(2000)) as app:
        assert "answer 1999 4." in app.text
        assert len(updated_layouts) < 10
        for _ in range(100):
            app.view.scroll_page_up()
        assert len(updated_layouts) > 3 * MAX_CACHED_LAYOUTS
        assert sum(bool(layout.sections) for layout in set(updated_layouts)) <= MAX_CACHED_LAYOUTS


async def test_token_burst_repaints_one_row_without_a_screen_layout(chat, monkeypatch):
    reply = add_turn(chat, answer := Text(create_numbered_lines("line", 5) + "so"))
    async with open_view(chat, reply) as app:
        repaints, layouts = [], []
        monkeypatch.setattr(app.view, "refresh", lambda *regions, **_: repaints.extend(regions))
        monkeypatch.setattr(app.screen, "_refresh_layout", lambda *_, **__: layouts.append(1))
        for _ in range(20):
            answer.text += " a"
            app.view.show_event(AnswerDelta(""))
        await app.stream_text(answer, ".")
        assert [(region.y, region.height) for region in repaints] == [
            (app.find_offset("so a")[1], 1)
        ]
        monkeypatch.delattr(app.view, "refresh")
        await app.stream_text(answer, create_numbered_lines("\nline", 50))
        await wait_until_idle(app.pilot)
        assert not layouts


def test_empty_view_imports_no_parser():
    heavy_modules = "markdown_it", "pygments", "pylatexenc", "mlxchat.markup"
    code = "import sys, mlxchat.tui.widgets.transcript.view\n"
    code += f"print(*set({heavy_modules}) & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()


async def test_initially_hidden_view_has_full_width_when_shown(chat):
    app = ViewApp()
    app.view.display = False
    async with app.run_test(size=(80, 24)) as pilot:
        add_turn(chat, Text(create_numbered_lines("line", 50) + "x" * 100))
        app.view.display = True
        app.view.show_chat(chat)
        await wait_until_idle(pilot)
        assert app.text.count("x") == 100


async def test_no_color_applies_to_every_line(chat, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    add_turn(chat, Text("# Title"))
    async with open_view(chat) as app:
        app.theme = "nord"
        await wait_until_idle(app.pilot)
        styles = [app.screen.get_style_at(3, y) for y in range(24)]
        colors = [color for style in styles for color in (style.color, style.bgcolor)]
        assert all(len(set(color.triplet)) == 1 for color in colors)
