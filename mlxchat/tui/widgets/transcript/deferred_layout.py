"""Moves the layout of a large text to a thread, so that keys are handled meanwhile."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mlxchat.tui.widgets.transcript.wrapping import Row, create_decoration_span

if TYPE_CHECKING:
    from mlxchat.tui.widgets.transcript.text_layout import IncrementalLayout, RowBuilder

MAX_BLOCKING_COST = 250_000  # as `estimate_cost` counts: about 500 lines of code
PENDING_ROW = Row((create_decoration_span("Formatting…", "muted italic"),))


class BuilderSpec(NamedTuple):
    builder_type: Callable[..., "RowBuilder"]
    arguments: tuple[Any, ...]  # the width is among them


class DeferredLayout:
    """The rows of one text at any width. While a thread works, the previous rows remain."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.rows_spec: BuilderSpec | None = None  # that of `rows`
        self.full_width_start: int | None = None
        self._spec: BuilderSpec | None = None
        self._layout: IncrementalLayout | None = None  # the thread's, until `_job` is done
        self._job: Future[list[Row]] | None = None

    @property
    def is_pending(self) -> bool:
        return self._job is not None

    def update_text(
        self, spec: BuilderSpec, text: str, is_streaming: bool, on_ready: Callable[[], None] | None
    ) -> list[Row]:
        """After `on_ready`, call this again for the new rows. Without it, this call blocks."""
        from mlxchat.tui.widgets.transcript.text_layout import IncrementalLayout

        if spec != self._spec or not self._layout:
            self.cancel()
            self._spec = spec
            self._layout = IncrementalLayout(partial(spec.builder_type, *spec.arguments))
        layout = self._layout
        if job := self._job:
            if on_ready and not job.done():
                return self.rows
            self._job = None
            self._publish_rows(layout, job.result())
        if on_ready and layout.estimate_cost(text, is_streaming) > MAX_BLOCKING_COST:
            self.rows = list(self.rows) or [PENDING_ROW]  # the thread modifies the original
            self._job = _start_thread(partial(layout.update_text, text, is_streaming), on_ready)
        else:
            self._publish_rows(layout, layout.update_text(text, is_streaming))
        return self.rows

    def cancel(self) -> None:
        if self._job and self._layout:
            self._layout.is_cancelled = True
            self._job = self._layout = None

    def _publish_rows(self, layout: "IncrementalLayout", rows: list[Row]) -> None:
        self.rows, self.rows_spec, self.full_width_start = rows, self._spec, layout.full_width_start


def _start_thread(
    function: Callable[[], list[Row]], on_ready: Callable[[], None]
) -> Future[list[Row]]:
    """A daemon thread, since the exit of the process would wait for an executor's."""
    job, loop = Future[list[Row]](), asyncio.get_running_loop()

    def run_job() -> None:
        try:
            job.set_result(function())
        except Exception as error:
            job.set_exception(error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(on_ready)

    threading.Thread(target=run_job, daemon=True).start()
    return job
