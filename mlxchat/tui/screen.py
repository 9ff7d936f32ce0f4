"""The main screen. It displays the active chat's state, and forwards its widgets' messages.

The transcript view and the commands are imported after the first frame, so that typing can start.
"""

import asyncio
import functools
import importlib
import sys
from typing import TYPE_CHECKING, Any

from textual import events, on
from textual.app import App, ComposeResult
from textual.screen import Screen

from mlxchat.core.events import Event
from mlxchat.session.manager import SessionManager
from mlxchat.session.session import ChatSession
from mlxchat.tui.controllers.editor import EditorController
from mlxchat.tui.controllers.workspace import Workspace
from mlxchat.tui.key_hints import format_key_hints, format_mode_title
from mlxchat.tui.state import Change, ChatState, Notification
from mlxchat.tui.widgets.banner import Banner, Welcome
from mlxchat.tui.widgets.composer import Composer
from mlxchat.tui.widgets.header import Header
from mlxchat.tui.widgets.status_bar import StatusBar
from mlxchat.tui.widgets.text_input import TextInput

if TYPE_CHECKING:
    from mlxchat.tui.dispatcher import InputDispatcher
    from mlxchat.tui.widgets.transcript.view import TranscriptView

PRELOAD_DELAY_SECONDS = 0.2
_DISPATCHER_MODULE = "mlxchat.tui.dispatcher"
_RENDERER_MODULES = "markdown_layout", "plain_layout", "text_layout", "ticker"
_REPETITION_HINT = Notification("The answer seems to be repeating. Esc stops it.")
_ANSWER_REQUESTED_HINT = Notification("The model will answer without further thinking.")


class ChatScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "TextInput"

    def __init__(
        self, app: App[Any], manager: SessionManager, session: ChatSession, editor: EditorController
    ) -> None:
        super().__init__()
        self._header, self._welcome, self._banner = Header(), Welcome(), Banner()
        self._composer, self._status_bar = Composer(), StatusBar()
        self._editor = editor
        self._is_started = False
        self.workspace = Workspace(app, manager, session, self._render_change, self._render_event)

    @functools.cached_property
    def view(self) -> "TranscriptView":
        from mlxchat.tui.widgets.transcript.view import TranscriptView

        view = TranscriptView()
        view.display = False
        self.mount(view, after=self._welcome)
        return view

    @functools.cached_property
    def dispatcher(self) -> "InputDispatcher":
        from mlxchat.tui.dispatcher import InputDispatcher

        text_input = self._composer.text_input
        return InputDispatcher(self.app, self.workspace, self._editor, self.view, text_input)

    def compose(self) -> ComposeResult:
        yield from (self._header, self._welcome, self._banner, self._composer, self._status_bar)

    def on_mount(self) -> None:
        has_messages = bool(self.workspace.active.state.chat.messages)
        self._render_change(Change.CHAT if has_messages else Change.INPUT)
        self.call_after_refresh(self._import_dispatcher)

    def _import_dispatcher(self) -> None:
        """In a thread, so that keys are displayed meanwhile."""

        async def import_and_finish() -> None:
            await asyncio.to_thread(importlib.import_module, _DISPATCHER_MODULE)
            self.call_later(self._finish_startup)

        if _DISPATCHER_MODULE in sys.modules:
            self._finish_startup()
        else:
            self.run_worker(import_and_finish)  # type: ignore[arg-type]

    def _finish_startup(self) -> None:
        self._is_started = True
        self._render_change(Change.CHAT)
        self.workspace.start_active_chat()
        self.dispatcher.handle_edit()
        self.run_worker(_preload_renderers)  # type: ignore[arg-type]

    @on(TextInput.Typed)
    def _insert_text(self, event: TextInput.Typed) -> None:
        self._composer.text_input.insert_at_cursor(event.text)

    @on(TextInput.KeyPressed)
    async def _handle_key(self, event: TextInput.KeyPressed) -> None:
        if not await self.dispatcher.handle_key(event.key):
            await self._composer.text_input.apply_key(event.key)

    @on(TextInput.Pasted)
    async def _handle_paste(self, event: TextInput.Pasted) -> None:
        if not (event.is_bracketed and await self.dispatcher.handle_paste(event.text)):
            self._composer.text_input.paste_at_cursor(event.text)

    @on(TextInput.Changed)
    def _handle_edit(self) -> None:
        if self._is_started:
            self.dispatcher.handle_edit()

    def on_transcript_view_version_clicked(self, event: "TranscriptView.VersionClicked") -> None:
        self.view.select_message(event.message)
        self.dispatcher.run_command("newer" if event.step > 0 else "older")

    @on(events.TextSelected)
    def _copy_selection(self) -> None:
        # Cmd+C never reaches a terminal app, so selecting text copies it.
        if text := self.get_selected_text():
            self.app.copy_to_clipboard(text)
            self.workspace.active.state.set_notification("Copied the selection.")

    def _render_event(self, event: Event) -> None:
        if self.app.is_running:
            self.view.show_event(event)

    def _render_change(self, change: Change) -> None:
        if not self.app.is_running:
            return
        state = self.workspace.active.state
        if Change.MESSAGES in change:
            self.view.display = bool(state.chat.messages)
            self._welcome.display = not state.chat.messages
            self.view.show_chat(state.chat, state.session.active_reply, state.stream)
        if Change.INPUT in change:
            self._composer.show_input(state.input)
        if Change.COMPLETIONS in change:
            self._composer.show_completions()
        if Change.STATUS in change:
            self._render_status(state)

    def _render_status(self, state: ChatState) -> None:
        view = self.view
        activities = [chat.state.activity for chat in self.workspace.background_chats]
        self._header.show_title(state.chat.title, list(filter(None, activities)))
        self._welcome.show_model(state.model_info)
        self._banner.show_notification(_select_notification(state))
        self._composer.show_labels(format_mode_title(state, view), format_key_hints(state, view))
        self._status_bar.show_status(state, view.selected_message)


def _select_notification(state: ChatState) -> Notification:
    if (stream := state.stream) and not state.notification.text:
        if stream.is_repeating:
            return _REPETITION_HINT
        if stream.is_answer_requested:
            return _ANSWER_REQUESTED_HINT
    return state.notification


async def _preload_renderers() -> None:
    """Import them while the user types, so that the first reply does not wait for it."""
    await asyncio.sleep(PRELOAD_DELAY_SECONDS)
    for name in _RENDERER_MODULES:
        await asyncio.to_thread(importlib.import_module, f"mlxchat.tui.widgets.transcript.{name}")
