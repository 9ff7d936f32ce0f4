"""The multi-line text input. It tells typed keys from pasted ones, and posts them in order."""

from dataclasses import dataclass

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

_TEXT_BY_KEY = {"enter": "\n", "ctrl+j": "\n", "shift+enter": "\n", "tab": "\t"}
# A binding runs after the keys that are already queued, so these actions are called directly.
_ACTION_BY_KEY = {
    binding.key: binding.action for binding in Binding.make_bindings(FoldingTextArea.BINDINGS)
}


class TextInput(FoldingTextArea):
    """It changes only when its screen tells it to, so type-ahead follows the keys before it."""

    @dataclass
    class Typed(Message, bubble=False):
        text: str

    @dataclass
    class KeyPressed(Message, bubble=False):
        """A key that is not a printable character, Enter included. See `apply_key`."""

        key: str

    @dataclass
    class Pasted(Message, bubble=False):
        text: str
        is_bracketed: bool  # otherwise it arrived as a burst of keys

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

    @property
    def is_on_first_row(self) -> bool:
        return self.navigator.is_first_wrapped_line(self.selection.end)

    async def apply_key(self, key: str) -> None:
        """The editing action of a key that no command has consumed."""
        if key == "tab" and self.unfold_at_cursor():
            return
        if key in _TEXT_BY_KEY:
            self.insert_at_cursor(_TEXT_BY_KEY[key])
        elif key in _ACTION_BY_KEY:
            await self.run_action(_ACTION_BY_KEY[key])

    def render_line(self, y: int) -> Strip:
        if not self.content_size.width:  # TextArea cannot wrap its placeholder to width 0
            return Strip.blank(0)
        return sanitize_strip(super().render_line(y))

    async def _on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        key = event.key
        max_gap = MAX_PASTE_GAP_SECONDS if self._is_multiline_paste else BURST_INTERVAL_SECONDS
        gap = event.time - self._last_key_time
        key_count = len(event.character or " ")  # the driver joins the keys of a burst
        has_several_lines = key_count > 1 and "\n" in (event.character or "")
        is_text = event.is_printable or key in _TEXT_BY_KEY or key_count > 1
        is_burst = is_text and (gap < max_gap or key_count > 1)
        is_crlf = is_burst and (self._last_key, key) == ("enter", "ctrl+j")
        self._last_key, self._last_key_time = key, event.time
        # The input thread pauses during a long paste, which must not end its buffering.
        was_long_burst = self._burst_length > MIN_BUFFERED_BURST_LENGTH
        continues_burst = is_burst or (was_long_burst and is_text and gap < MAX_PASTE_GAP_SECONDS)
        is_same_line = continues_burst and key != "enter"
        self._burst_length = self._burst_length + key_count if is_same_line else 0
        self._is_multiline_paste = is_burst and (
            self._is_multiline_paste or self._has_pending_enter or has_several_lines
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
            self._flush_burst()
            self.screen.post_message(
                self.Typed(event.character or "") if event.is_printable else self.KeyPressed(key)
            )

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self._flush_burst()
        text = event.text.replace("\r\n", "\n").replace("\r", "\n")
        self.screen.post_message(self.Pasted(text, is_bracketed=True))

    def _end_burst(self) -> None:
        if len(self._buffer) > self._buffer_length_at_timeout:  # keys are still arriving
            self._buffer_length_at_timeout = len(self._buffer)
            self._burst_timer.start(BURST_INTERVAL_SECONDS)
        else:
            self._flush_burst()

    def _flush_burst(self) -> None:
        self._burst_timer.cancel()
        if self._buffer:
            self.screen.post_message(self.Pasted("".join(self._buffer), is_bracketed=False))
            self._buffer, self._buffer_length_at_timeout = [], 0
        if self._has_pending_enter:
            self._has_pending_enter = False
            self.screen.post_message(self.KeyPressed("enter"))
