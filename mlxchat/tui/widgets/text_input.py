"""The multi-line text input. It tells typed keys from pasted ones, and posts them in order."""

import asyncio
from dataclasses import dataclass, field

from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.strip import Strip

from mlxchat.tui.sanitize import sanitize_strip
from mlxchat.tui.timer import OneShotTimer
from mlxchat.tui.widgets.folding_text_area import FoldingTextArea

# Without bracketed paste, a paste arrives as keys that are too close together to have been typed.
BURST_INTERVAL_SECONDS = 0.015
MAX_PASTE_GAP_SECONDS = 0.3  # between the keys of a long or multi-line paste
MIN_BUFFERED_BURST_LENGTH = 50  # keys; a longer burst is inserted in one edit
RESPONSE_TIMEOUT_SECONDS = 5  # reached only if the screen has crashed

_TEXT_BY_KEY = {"enter": "\n", "ctrl+j": "\n", "shift+enter": "\n", "tab": "\t"}
# A binding runs after the keys that are already queued, so these actions are called directly.
_ACTION_BY_KEY = {
    binding.key: binding.action for binding in Binding.make_bindings(FoldingTextArea.BINDINGS)
}


@dataclass
class InputRequest(Message):
    """Later keys wait for `respond`, so that type-ahead sees the effect of this input."""

    response: asyncio.Future[bool] = field(init=False, default_factory=asyncio.Future)

    def respond(self, is_handled: bool) -> None:
        """If `is_handled` is false, the text input applies its default behaviour."""
        self.response.set_result(is_handled)


class TextInput(FoldingTextArea):
    """The screen that contains it must respond to both of its messages."""

    @dataclass
    class KeyPressed(InputRequest):
        """A key that is not a printable character, Enter included."""

        key: str
        is_on_first_row: bool

    @dataclass
    class Pasted(InputRequest):
        text: str

    def __init__(self) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False  # an idle app uses no CPU
        self._last_key, self._last_key_time = "", 0.0
        self._burst_length = 0
        self._is_multiline_paste = False
        self._buffer: list[str] = []
        self._buffer_length_at_timeout = 0
        self._has_pending_enter = False  # until it is known whether a paste continues
        # The callback goes through the message queue, behind any key that is already in it.
        self._burst_timer = OneShotTimer(lambda: self.call_later(self._end_burst))

    def render_line(self, y: int) -> Strip:
        if not self.content_size.width:  # TextArea cannot wrap its placeholder to width 0
            return Strip.blank(0)
        return sanitize_strip(super().render_line(y))

    async def _on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        key = event.key
        max_gap = MAX_PASTE_GAP_SECONDS if self._is_multiline_paste else BURST_INTERVAL_SECONDS
        is_text = event.is_printable or key in _TEXT_BY_KEY
        gap = event.time - self._last_key_time
        key_count = len(event.character or " ")  # the driver joins the keys of a burst
        is_burst = is_text and (gap < max_gap or key_count > 1)
        is_crlf = is_burst and (self._last_key, key) == ("enter", "ctrl+j")
        self._last_key, self._last_key_time = key, event.time
        # The input thread pauses during a long paste, which must not end its buffering.
        was_long_burst = self._burst_length > MIN_BUFFERED_BURST_LENGTH
        continues_burst = is_burst or (was_long_burst and is_text and gap < MAX_PASTE_GAP_SECONDS)
        is_same_line = continues_burst and key != "enter"
        self._burst_length = self._burst_length + key_count if is_same_line else 0
        self._is_multiline_paste = is_burst and (
            self._is_multiline_paste or self._has_pending_enter
        )
        if self._is_multiline_paste or self._burst_length > MIN_BUFFERED_BURST_LENGTH:
            text = "" if is_crlf else _TEXT_BY_KEY.get(key, event.character or "")
            self._buffer.append("\n" * self._has_pending_enter + text)
            self._has_pending_enter = False
            self._burst_timer.start(BURST_INTERVAL_SECONDS)
        elif key == "enter" and is_burst:
            self._has_pending_enter = True
            self._burst_timer.start(BURST_INTERVAL_SECONDS)
        else:
            await self._flush_burst()
            if event.is_printable:
                self.insert_at_cursor(event.character or "")
            else:
                await self._dispatch_key(key)

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        await self._flush_burst()
        text = event.text.replace("\r\n", "\n").replace("\r", "\n")
        if not await self._post_request(self.Pasted(text)):
            self.paste_at_cursor(text)

    async def _dispatch_key(self, key: str) -> None:
        is_on_first_row = self.navigator.is_first_wrapped_line(self.selection.end)
        if await self._post_request(self.KeyPressed(key, is_on_first_row)):
            return
        if key == "tab" and self.unfold_at_cursor():
            return
        if key in _TEXT_BY_KEY:
            self.insert_at_cursor(_TEXT_BY_KEY[key])
        elif key in _ACTION_BY_KEY:
            await self.run_action(_ACTION_BY_KEY[key])

    async def _post_request(self, request: InputRequest) -> bool:
        if not self.screen.post_message(request):
            return True
        await asyncio.wait([request.response], timeout=RESPONSE_TIMEOUT_SECONDS)
        return not request.response.done() or request.response.result()

    async def _end_burst(self) -> None:
        if len(self._buffer) > self._buffer_length_at_timeout:  # keys are still arriving
            self._buffer_length_at_timeout = len(self._buffer)
            self._burst_timer.start(BURST_INTERVAL_SECONDS)
        else:
            await self._flush_burst()

    async def _flush_burst(self) -> None:
        self._burst_timer.cancel()
        if self._buffer:
            self.paste_at_cursor("".join(self._buffer))
            self._buffer, self._buffer_length_at_timeout = [], 0
        if self._has_pending_enter:
            self._has_pending_enter = False
            await self._dispatch_key("enter")
