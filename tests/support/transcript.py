"""A TranscriptView alone in a running app."""

import asyncio
from contextlib import asynccontextmanager

from rich.cells import cell_len
from textual.app import App

from mlxchat.core.chat import (
    Chat,
    Message,
    Reasoning,
    Text,
)
from mlxchat.core.events import AnswerDelta
from mlxchat.tui.widgets.transcript.view import FRAMES_PER_SECOND, TranscriptView
from tests.support.app import drop_input_during_shutdown
from tests.support.idle import wait_until_idle

TIMEOUT_SECONDS = 60


def create_numbered_lines(word, count, start=0):
    return "".join(f"{word} {number}.\n" for number in range(start, start + count))


def add_turn(chat, *parts, user_text="Why?", **fields):
    chat.add_message(Message("user", chat.head, [Text(user_text)]))
    chat.add_message(reply := Message("assistant", chat.head, list(parts), **fields))
    return reply


def create_long_chat(turns):
    chat = Chat()
    for turn in range(turns):
        add_turn(
            chat,
            Reasoning("Hm."),
            Text(create_numbered_lines(f"answer {turn}", 5)),
            user_text=f"q{turn}?",
        )
    return chat


class ViewApp(App):
    def __init__(self):
        super().__init__()
        self.view, self.version_clicks = TranscriptView(), []
        drop_input_during_shutdown(self)

    def compose(self):
        yield self.view

    def on_transcript_view_version_clicked(self, event):
        self.version_clicks.append((event.message, event.step))

    @property
    def lines(self):
        strips = self.screen._compositor.render_strips()
        return [strip.crop(0, self.size.width - 1).text.rstrip() for strip in strips]

    @property
    def text(self):
        return "\n".join(self.lines)

    def find_offset(self, text):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        return cell_len(line[: line.index(text)]), y

    async def stream_text(self, part, text):
        part.text += text
        self.view.show_event(AnswerDelta(text))
        while self.view._frame_timer.is_pending:
            await self.pilot.pause(1 / FRAMES_PER_SECOND)

    async def wait_for_text(self, text):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while text not in self.text:
                await self.pilot.pause(1 / FRAMES_PER_SECOND)

    async def click(self, text):
        await self.pilot.click(offset=self.find_offset(text))
        await wait_until_idle(self.pilot)

    async def drag_select(self, first, last):
        x, y = self.find_offset(last)
        end = (x + cell_len(last[:-1]), y)
        await self.pilot.mouse_down(offset=self.find_offset(first))
        await self.pilot.hover(offset=end)
        await self.pilot.mouse_up(offset=end)
        await wait_until_idle(self.pilot)
        return self.screen.get_selected_text()


@asynccontextmanager
async def open_view(chat, streaming_message=None, size=(80, 24)):
    app = ViewApp()
    async with app.run_test(size=size) as app.pilot:
        app.view.show_chat(chat, streaming_message)
        await wait_until_idle(app.pilot)
        yield app
