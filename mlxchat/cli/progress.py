"""Progress on standard error, so that standard output stays clean."""

import os
import sys
import time

from mlxchat.core.events import Progress, Stage
from mlxchat.utils.formatting import format_progress

_ERASE_LINE = "\r\x1b[K"
# A line that wrapped could not be rewritten, and wide characters might make it wrap.
_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"
_LOG_INTERVAL_SECONDS = 10


class ProgressLine:
    """One rewritten line on a terminal. In a log, at most one line for each tenth of the work."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._label: str | None = None
        self._logged_decile: int | None = None
        self._last_log_time = 0.0

    def show(self, progress: Progress) -> None:
        is_new_label = progress.label != self._label
        if is_new_label:
            self._label, self._logged_decile = progress.label, None
            self._last_log_time = time.monotonic()
        if self._is_terminal:
            column_count = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            text = format_progress(progress)[: column_count - len("^C ")]
            _write_stderr(f"{_ERASE_LINE}{_WRAP_OFF}{text}{_WRAP_ON}")
        elif progress.total:
            decile = progress.done * 10 // progress.total
            is_due = time.monotonic() - self._last_log_time >= _LOG_INTERVAL_SECONDS
            if decile != self._logged_decile and (is_due or progress.stage is Stage.DOWNLOAD):
                self._logged_decile, self._last_log_time = decile, time.monotonic()
                _write_stderr(f"{format_progress(progress)}\n")
        elif is_new_label and progress.stage is Stage.QUEUED:
            _write_stderr(f"{format_progress(progress)}\n")

    def clear(self) -> None:
        if self._is_terminal and self._label is not None:
            _write_stderr(_ERASE_LINE)
        self._label = None


def _write_stderr(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
