"""Keeps the completion menu in step with the input. Files are listed off the event loop."""

import asyncio
import re
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlxchat.tui.completion import complete_file_reference, find_file_reference
from mlxchat.tui.controllers.open_chat import OpenChat
from mlxchat.tui.controllers.tasks import wait_within_key_timeout
from mlxchat.tui.input_state import Completion
from mlxchat.tui.state import Change

if TYPE_CHECKING:
    from mlxchat.documents.file_index import FileIndex

MAX_INDEX_AGE_SECONDS = 5  # an older index is rebuilt when the next @ reference starts

PendingCompletions = Coroutine[Any, Any, list[Completion]]
CommandCompleter = Callable[[str], list[Completion] | PendingCompletions]


class CompletionController:
    def __init__(self, complete_command: CommandCompleter) -> None:
        self._complete_command = complete_command
        self._completed_input: tuple[OpenChat, str] | None = None
        self._search_task: asyncio.Task[None] | None = None
        self._index_task: asyncio.Task[FileIndex] | None = None
        self._index_use_time = 0.0

    def update_completions(self, chat: OpenChat) -> None:
        input_state = chat.state.input
        text = input_state.text_before_cursor
        if (chat, text) == self._completed_input:
            return
        self._completed_input = chat, text
        if self._search_task:
            self._search_task.cancel()
            self._search_task = None
        result = [] if input_state.suffix_length else self._complete_command(text)
        if not result and (reference := find_file_reference(text)):
            result = self._search_files(reference)
        if isinstance(result, list):
            self._set_completions(chat, result)
        else:
            self._search_task = chat.tasks.start_task(self._await_completions(chat, result))
            self._search_task.add_done_callback(lambda _: result.close())  # if it never started

    async def handle_key(self, chat: OpenChat, key: str) -> bool:
        """Returns whether the key is consumed. Enter may complete a command and also run it."""
        if key not in ("up", "down", "tab", "enter", "escape"):
            return False
        self.update_completions(chat)  # the key may have overtaken the text's Changed message
        input_state = chat.state.input
        if key == "tab" and self._search_task:
            await wait_within_key_timeout(self._search_task)
        if self._search_task and not self._search_task.done():
            return key == "tab"  # the menu still lists the completions of older text
        if not (completions := input_state.completions):
            return False
        index = input_state.completion_index
        if key in ("up", "down"):
            input_state.completion_index = (index + (1 if key == "down" else -1)) % len(completions)
            chat.state.notify(Change.COMPLETIONS)
            return True
        completion = completions[index]
        if key == "escape":
            if completion.attachment_path:
                self._set_completions(chat, [])
            return bool(completion.attachment_path)
        is_command_name = not completion.attachment_path and " " not in input_state.text
        if key == "enter" and not (is_command_name or index):
            return False
        input_state.set_text(
            completion.text + input_state.text_after_cursor, input_state.suffix_length
        )
        chat.state.notify(Change.INPUT)
        if completion.attachment_path:
            chat.attachments.attach_paths([completion.attachment_path])
        return key == "tab" or completion.is_partial or bool(completion.attachment_path)

    def _set_completions(self, chat: OpenChat, completions: list[Completion]) -> None:
        input_state = chat.state.input
        if completions != input_state.completions:
            input_state.completions, input_state.completion_index = completions, 0
            chat.state.notify(Change.COMPLETIONS)

    async def _await_completions(self, chat: OpenChat, pending: PendingCompletions) -> None:
        self._set_completions(chat, await pending)

    async def _search_files(self, reference: re.Match[str]) -> list[Completion]:
        is_stale = time.monotonic() - self._index_use_time > MAX_INDEX_AGE_SECONDS
        if not self._index_task or (is_stale and self._index_task.done()):
            self._index_task = asyncio.create_task(asyncio.to_thread(_build_index))
        index = await asyncio.shield(self._index_task)
        self._index_use_time = time.monotonic()
        paths = await asyncio.to_thread(index.search, reference[1])
        return complete_file_reference(reference, paths)


def _build_index() -> "FileIndex":
    from mlxchat.documents.file_index import build_file_index

    return build_file_index(Path())
