"""The user's earlier replies, as a second source of n-gram drafts.

A chat's replies are a file of token ids in its cache directory, so they are deleted with the chat.
"""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mlxchat.engine.speculative.ngram_table import NgramTable

FILE_SUFFIX = ".replies"
MAX_HISTORY_TOKENS = 1_000_000
MAX_HISTORY_CHATS = 500  # each costs a `stat` call in every update


class ReplyHistory:
    """The table is built on a background thread, and drafts go without it until it is ready."""

    def __init__(self, model_fingerprint: str, vocabulary_size: int) -> None:
        self._vocabulary_size = vocabulary_size
        self._filename = f"{model_fingerprint[:16]}{FILE_SUFFIX}"
        self._root_directory: Path | None = None
        self._is_stale = False
        self._snapshot: tuple[NgramTable, list[Path]] | None = None  # a table and its source files
        self._builder: threading.Thread | None = None

    def attach(self, root_directory: Path) -> None:
        """Use the chats under `root_directory`."""
        if root_directory != self._root_directory:
            self._root_directory, self._snapshot, self._is_stale = root_directory, None, True
        self.refresh_table()

    def add_reply(self, cache_key: str, tokens: Sequence[int]) -> None:
        """Do nothing if the chat has no directory: it is not saved, or was deleted."""
        assert self._root_directory
        path = self._root_directory / cache_key / self._filename
        with contextlib.suppress(OSError):
            path.touch(mode=0o600)
            with path.open("ab") as file:
                file.write(np.array(tokens, np.uint32).tobytes())
            self._is_stale = True

    def add_votes(self, context: int, votes: dict[int, float]) -> None:
        if snapshot := self._snapshot:
            snapshot[0].add_votes(context, votes)

    def refresh_table(self) -> None:
        """Drop a table that includes a deleted chat, and start a rebuild if one is needed."""
        if not self._root_directory or (self._builder and self._builder.is_alive()):
            return
        if self._snapshot and not all(map(os.path.exists, self._snapshot[1])):
            self._snapshot, self._is_stale = None, True
        if self._is_stale:
            self._is_stale = False
            self._builder = threading.Thread(
                target=self._build_table, args=(self._root_directory,), daemon=True
            )
            self._builder.start()

    def _build_table(self, root_directory: Path) -> None:
        files = []
        for path in root_directory.glob(f"*/{self._filename}"):
            with contextlib.suppress(OSError):
                files.append((path.stat().st_mtime_ns, path))
        sequences: dict[Path, NDArray[np.uint32]] = {}
        remaining_tokens = MAX_HISTORY_TOKENS
        for _, path in sorted(files, reverse=True):
            with contextlib.suppress(OSError):
                if remaining_tokens and len(sequences) < MAX_HISTORY_CHATS:
                    tokens = np.fromfile(path, np.uint32)[-remaining_tokens:]
                    sequences[path] = tokens[tokens < self._vocabulary_size]  # it may be corrupt
                    remaining_tokens -= len(sequences[path])
                else:
                    path.unlink()
        self._snapshot = NgramTable(list(sequences.values())), list(sequences)
