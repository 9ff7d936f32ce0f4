"""Which command each key runs in each mode.

The chat screen has no Textual bindings, since a binding overtakes the keys that the text input
has queued: Esc would run before the Enter that it follows.
"""

from mlxchat.tui.commands.registry import COMMANDS
from mlxchat.tui.state import ChatState
from mlxchat.tui.widgets.transcript.view import TranscriptView

_GLOBAL_KEYS = {command.key: command.name for command in COMMANDS.values() if command.key}
# The others apply only while the text input is empty.
_EMPTY_INPUT_KEYS = {
    "left": "older",
    "right": "newer",
    "home": "top",
    "end": "bottom",
    "ctrl+d": "quit",
}
_SELECTION_KEYS = _EMPTY_INPUT_KEYS | {"up": "back", "down": "forward", "enter": "edit"}
_SEARCH_KEYS = _EMPTY_INPUT_KEYS | {
    "up": "find-previous",
    "down": "find-next",
    "enter": "find-next",
}


def find_command_name(key: str, state: ChatState, view: TranscriptView) -> str | None:
    if key in _GLOBAL_KEYS or state.input.text:
        return _GLOBAL_KEYS.get(key)
    if key == "tab" and state.answer_preview:
        return "accept"
    if view.search_status and not (key == "enter" and state.input.attachments):
        return _SEARCH_KEYS.get(key)
    return (_SELECTION_KEYS if view.selected_message else _EMPTY_INPUT_KEYS).get(key)
