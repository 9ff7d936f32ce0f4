"""Reads the files for a chat's next message, and counts their tokens."""

import asyncio
import time
from collections.abc import Sequence

from mlxchat.core.chat import Attachment
from mlxchat.session.session import ChatSession
from mlxchat.tui.controllers.tasks import TaskRunner
from mlxchat.tui.state import Change, ChatState

PROGRESS_INTERVAL_SECONDS = 0.2
_TOO_LONG_HINT = "The files do not fit the context. When you send, you can search or scan them."


class AttachmentController:
    def __init__(self, session: ChatSession, state: ChatState, tasks: TaskRunner) -> None:
        self._session, self._state, self._tasks = session, state, tasks
        self.attached_paths: list[str] = []  # as typed; an attachment has only a short name
        self._read_lock = asyncio.Lock()
        self._read_tasks: set[asyncio.Task[None]] = set()
        self._count_task: asyncio.Task[None] | None = None

    def attach_paths(self, paths: Sequence[str]) -> None:
        """Each path is a file, a directory, a glob or FILE:FIRST-LAST."""
        self.attached_paths += paths
        task = self._tasks.start_task(self._read_attachments(paths))
        self._read_tasks.add(task)
        task.add_done_callback(self._finish_reading)
        self._state.input.is_reading_files = True
        self._state.notify(Change.INPUT)

    def detach_files(self, files: Sequence[Attachment]) -> None:
        input_state, detached = self._state.input, set(files)
        input_state.attachments = [f for f in input_state.attachments if f not in detached]
        input_state.token_counts = {
            file: count for file, count in input_state.token_counts.items() if file not in detached
        }
        self._state.clear_notification()
        self._state.notify(Change.INPUT)

    def cancel_reading(self) -> None:
        for task in self._read_tasks:
            task.cancel()

    async def wait_until_read(self) -> bool:
        """Returns whether every read that was in progress succeeded."""
        if not (tasks := set(self._read_tasks)):
            return True
        await asyncio.wait(tasks)
        return not any(task.cancelled() or task.exception() for task in tasks)

    def update_token_counts(self) -> None:
        is_counting = self._count_task and not self._count_task.done()
        if not self._state.input.attachments:
            self._state.input.token_counts.clear()
        elif self._state.model_info and not is_counting and self._find_uncounted_files():
            self._count_task = self._tasks.start_task(self._count_tokens())

    def _warn_if_too_long(self) -> None:
        input_state, info = self._state.input, self._state.model_info
        files = [file for file in input_state.attachments if not file.long_input]
        total = sum(input_state.token_counts.get(file, 0) for file in files)
        is_asked = self._session.settings.long_input == "refuse"
        if is_asked and info and info.context and total >= info.context:
            # Appended, since a notification may name the files that were left out.
            earlier_text = self._state.notification.text.removesuffix(_TOO_LONG_HINT)
            self._state.set_notification(f"{earlier_text} {_TOO_LONG_HINT}".strip())

    def _find_uncounted_files(self) -> list[Attachment]:
        input_state = self._state.input
        return [file for file in input_state.attachments if file not in input_state.token_counts]

    async def _read_attachments(self, paths: Sequence[str]) -> None:
        from mlxchat.documents.attachments import load_attachments

        input_state = self._state.input
        async with self._read_lock:
            result = await asyncio.to_thread(load_attachments, paths, [*input_state.attachments])
        files_by_name = {
            file.name: file for file in (*input_state.attachments, *result.attachments)
        }
        input_state.attachments = list(files_by_name.values())
        if result.skipped_summary:
            self._state.set_notification(result.skipped_summary)

    def _finish_reading(self, task: asyncio.Task[None]) -> None:
        self._read_tasks.remove(task)
        self._state.input.is_reading_files = bool(self._read_tasks)
        self._state.notify(Change.INPUT)

    async def _count_tokens(self) -> None:
        notify_time = time.monotonic()
        while self._state.model_info and (files := self._find_uncounted_files()):
            for file in files:
                [self._state.input.token_counts[file]], _ = await self._session.count_tokens([file])
                if time.monotonic() - notify_time > PROGRESS_INTERVAL_SECONDS:
                    notify_time = time.monotonic()
                    self._state.notify(Change.INPUT)
        self._state.notify(Change.INPUT)
        self._warn_if_too_long()
