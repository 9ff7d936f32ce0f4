"""The labels on the text input's border: the current mode, and the keys that apply in it."""

from typing import TYPE_CHECKING

from mlxchat.tui.state import ChatState

if TYPE_CHECKING:
    from mlxchat.tui.widgets.transcript.view import TranscriptView

MAX_QUERY_WIDTH = 40


def format_key_hints(state: ChatState, view: "TranscriptView") -> str:
    capabilities = state.session.capabilities
    if view.search_status:
        return "↓ or F3 next · ↑ or F2 previous · Esc done"
    if state.is_downloading:
        return "Esc cancel the download"
    if state.answer_preview:
        return "Esc stop · Tab accept · ^G answer now · ^T thinking"
    if state.stream and state.session.active_reply:
        can_end_reasoning = (
            capabilities.is_probed
            and capabilities.can_continue_reasoning
            and not state.stream.is_answering
        )
        return f"Esc stop{' · ^G answer now' if can_end_reasoning else ''} · ^T thinking"
    if state.input.replaces:
        return "Enter send as a new version · Esc cancel"
    if view.selected_message:
        return "↑↓ select · ←→ versions · Enter edit · ^Y copy · ^R retry · Esc done"
    if not (last_message := state.chat.messages.get(state.chat.head or "")):
        return "^P commands · F1 help"
    if last_message.finish_reason in ("length", "error"):
        can_continue = (
            capabilities.can_continue_answer
            if last_message.text
            else capabilities.can_continue_reasoning
        )
        return f"{'/continue · ' if can_continue else ''}^R retry · ^P commands"
    return "^T thinking · ^P commands · F1 help"


def format_mode_title(state: ChatState, view: "TranscriptView") -> str:
    if status := view.search_status:
        return f"Find “{status.query[:MAX_QUERY_WIDTH]}” {status.match_number}/{status.match_count}"
    return "Editing" if state.input.replaces else ""
