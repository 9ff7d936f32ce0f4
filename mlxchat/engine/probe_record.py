"""Whether one model's provisional answers have agreed with its final answers."""

import contextlib
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.utils.files import write_atomically

MIN_AGREEMENTS = 5
MAX_MISSES, WINDOW_SIZE = 1, 20
_AGREEMENT, _MISS = b"+", b"-"


class ProbeRecord:
    """Its file has one character for each recent reply, and nothing of any chat."""

    def __init__(self, fingerprint: str) -> None:
        self._file_name = f"{fingerprint[:32]}.probes"
        self._path: Path | None = None
        self._outcomes = b""

    @property
    def has_failed(self) -> bool:
        return self._outcomes.count(_MISS) > MAX_MISSES

    @property
    def has_passed(self) -> bool:
        return self._outcomes.count(_AGREEMENT) >= MIN_AGREEMENTS and not self.has_failed

    def attach_directory(self, directory: Path) -> None:
        if self._path is None:
            self._path = directory / self._file_name
            with contextlib.suppress(OSError):
                self._outcomes = (self._path.read_bytes() + self._outcomes)[-WINDOW_SIZE:]

    def add_outcome(self, is_agreement: bool, should_save: bool) -> None:
        self._outcomes = (self._outcomes + (_AGREEMENT if is_agreement else _MISS))[-WINDOW_SIZE:]
        if self._path and should_save:
            with contextlib.suppress(UserError):  # the check then starts again at the next launch
                write_atomically(self._path, self._outcomes, overwrite=True)
