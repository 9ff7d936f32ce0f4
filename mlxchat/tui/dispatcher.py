"""Dispatches each key, paste and submitted line to a command or to the active chat."""

import asyncio
import time
from typing import Any

from textual.app import App

from mlxchat.core.errors import UserError
from mlxchat.tui.command_line import parse_command
from mlxchat.tui.commands import registry
from mlxchat.tui.commands.base import Command, CommandContext
from mlxchat.tui.controllers.completion import CompletionController
from mlxchat.tui.controllers.editor import EditorController
from mlxchat.tui.controllers.open_chat import OpenChat
from mlxchat.tui.controllers.tasks import wait_within_key_timeout
from mlxchat.tui.controllers.workspace import Workspace
from mlxchat.tui.keymap import find_command_name
from mlxchat.tui.state import Change
from mlxchat.tui.widgets.text_input import TextInput
from mlxchat.tui.widgets.transcript.view import TranscriptView

MAX_HISTORY_LENGTH = 200
DOUBLE_INTERRUPT_SECONDS = 2


class InputDispatcher:
    def __init__(
        self,
        app: App[Any],
        workspace: Workspace,
        editor: EditorController,
        view: TranscriptView,
        text_input: TextInput,
    ) -> None:
        self._app, self._workspace, self._editor = app, workspace, editor
        self._view, self._text_input = view, text_input
        self._completion = CompletionController(
            lambda text: registry.complete_command(self._create_context(), text)
        )
        self._running_commands: set[tuple[str, str]] = set()
        self._last_command_line = ""
        self._stored_prompts: list[str] = []
        self._last_interrupt_time = -float("inf")

    def run_command(self, name: str, argument: str = "") -> asyncio.Task[None]:
        coroutine = self._execute_command(registry.COMMANDS[name], argument)
        return self._workspace.active.tasks.start_task(coroutine)

    def handle_edit(self) -> None:
        chat = self._workspace.active
        chat.handle_input_edited()
        self._completion.update_completions(chat)

    async def handle_key(self, key: str) -> bool:
        """Returns whether the key is consumed."""
        chat = self._workspace.active
        input_state = chat.state.input
        if input_state.is_browsing_history and key in ("up", "down"):
            input_state.move_in_history(1 if key == "up" else -1)
            chat.state.notify(Change.INPUT)
        elif await self._completion.handle_key(chat, key):
            pass
        elif name := find_command_name(key, chat.state, self._view):
            await self._run_command_in_order(name)
        elif key == "enter":
            await self._submit_input(chat)
        elif key == "ctrl+c":
            self._handle_interrupt(chat)
        elif key == "pageup":
            self._view.scroll_page_up()
        elif key == "pagedown":
            self._view.scroll_page_down()
        elif key == "up" and self._text_input.is_on_first_row:
            await self._open_history(chat)
        else:
            return False
        return True

    async def handle_paste(self, text: str) -> bool:
        """Files dropped on an empty line are attached. Anywhere else, a path is text."""
        chat = self._workspace.active
        if chat.state.input.is_on_empty_line and (paths := await _find_dropped_files(text)):
            for path in paths:  # one file that cannot be read does not reject the others
                chat.attachments.attach_paths([path])
            return True
        return False

    def _create_context(self) -> CommandContext:
        chat = self._workspace.active
        return CommandContext(
            app=self._app,
            workspace=self._workspace,
            editor=self._editor,
            view=self._view,
            text_input=self._text_input,
            groups=registry.COMMAND_GROUPS,
            run_command=self.run_command,
            session=chat.session,
            state=chat.state,
            generation=chat.generation,
            model=chat.model,
            attachments=chat.attachments,
            compaction=chat.compaction,
        )

    async def _run_command_in_order(self, name: str, argument: str = "") -> None:
        task = self.run_command(name, argument)
        if registry.COMMANDS[name].blocks_input:
            await wait_within_key_timeout(task)
        else:
            await asyncio.sleep(0)  # the task starts, since it may change the next key's binding

    async def _execute_command(self, command: Command, argument: str) -> None:
        context, invocation = self._create_context(), (command.name, argument)
        state = context.state
        if command.requires_idle and context.generation.is_running:
            state.set_notification(f"/{command.name} must wait until the reply ends. Esc stops it.")
        elif command.requires_argument and not argument:
            state.input.stash_text_for_command(f"/{command.name} ")
            state.notify(Change.INPUT)
        elif invocation not in self._running_commands:  # a key pressed twice opens one dialog
            self._running_commands.add(invocation)
            try:
                await command.handler(context, argument)
            except UserError as error:  # the command may have changed the active chat
                self._workspace.active.tasks.show_error(error)
            finally:
                self._running_commands.remove(invocation)
            self._workspace.active.state.notify()

    async def _submit_input(self, chat: OpenChat) -> None:
        state, text = chat.state, chat.state.input.text.strip("\n")
        name, argument = parse_command(text) or ("", "")
        if command := registry.match_command(text):
            self._last_command_line = text
            state.input.clear_text()
            state.clear_notification()
            state.notify(Change.INPUT)
            await self._run_command_in_order(command.name, argument)
        elif paths := await _find_dropped_files(text):  # by a terminal without bracketed paste
            state.input.clear_text()
            chat.attachments.attach_paths(paths)
        elif name and "\n" not in text:
            problem = f"/{name} takes no argument."
            if not registry.find_command(name):
                problem = registry.describe_unknown_command(name)
            state.set_notification(f"{problem} To send this as a message, start with //.", True)
        else:
            self._last_command_line = ""
            # Several lines may be code that starts with a comment.
            parse = registry.match_command if "\n" in text else parse_command
            is_escaped = text.startswith("//") and parse(text[1:])
            task = chat.tasks.start_task(chat.send_input(text[1:] if is_escaped else text))
            await wait_within_key_timeout(task)

    def _handle_interrupt(self, chat: OpenChat) -> None:
        if chat.generation.is_running or chat.state.is_downloading:
            self._view.clear_search()  # /stop would otherwise close the search and nothing else
            self.run_command("stop")
        elif time.monotonic() - self._last_interrupt_time < DOUBLE_INTERRUPT_SECONDS:
            self.run_command("quit")
        else:
            self._last_interrupt_time = time.monotonic()
            chat.state.set_notification("Press Ctrl+C again to quit.")

    async def _open_history(self, chat: OpenChat) -> None:
        await wait_within_key_timeout(chat.tasks.start_task(self._load_stored_prompts()))
        # This chat's prompts are taken from memory, since they may not be saved.
        messages = reversed(chat.state.chat.messages.values())
        chat_prompts = [message.text for message in messages if message.role == "user"]
        prompts = dict.fromkeys([self._last_command_line, *chat_prompts, *self._stored_prompts])
        chat.state.input.open_history([prompt for prompt in prompts if prompt])
        chat.state.notify(Change.INPUT)

    async def _load_stored_prompts(self) -> None:
        self._stored_prompts = []  # a prompt of a deleted chat must not outlive a slow query
        self._stored_prompts = await self._workspace.store.get_recent_prompts(MAX_HISTORY_LENGTH)


async def _find_dropped_files(text: str) -> list[str]:
    if not text.lstrip(" \n'\"").startswith(("/", "file:")):
        return []
    from mlxchat.documents.path_arguments import parse_dropped_paths

    return await asyncio.to_thread(parse_dropped_paths, text)
