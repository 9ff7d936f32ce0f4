"""Runs a chat's background work, and reports its errors."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from textual.app import App

from mlxchat.core.errors import UserError
from mlxchat.tui.advice import format_advice
from mlxchat.tui.state import ChatState

# The longest that a key, and the type-ahead behind it, waits for a file system or database read.
KEY_TIMEOUT_SECONDS = 0.5


class TaskRunner:
    def __init__(self, app: App[Any], state: ChatState) -> None:
        self._app, self._state = app, state

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A UserError becomes a notification; any other exception ends the app as a bug."""
        task = asyncio.create_task(coroutine)

        async def report_errors() -> None:
            try:
                await task
            except UserError as error:
                self.show_error(error)

        self._app.run_worker(report_errors)  # type: ignore[arg-type]
        return task

    def show_error(self, error: UserError) -> None:
        self._state.set_notification(format_advice(str(error), error.remedies), is_error=True)


async def wait_within_key_timeout(task: asyncio.Task[Any]) -> None:
    """The task continues if the timeout expires."""
    await asyncio.wait([task], timeout=KEY_TIMEOUT_SECONDS)
