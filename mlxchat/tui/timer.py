"""A deferred call that is pending at most once. Each of Textual's timers costs a task."""

import asyncio
from collections.abc import Callable


class OneShotTimer:
    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback
        self._handle: asyncio.TimerHandle | None = None

    @property
    def is_pending(self) -> bool:
        return self._handle is not None

    def start(self, delay_seconds: float) -> None:
        """Has no effect while the timer is pending."""
        if not self._handle:
            self._handle = asyncio.get_running_loop().call_later(delay_seconds, self._run_callback)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._handle = None

    def _run_callback(self) -> None:
        self._handle = None
        self._callback()
