"""Decides when a chat's KV cache must leave the daemon's memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlxchat.daemon.client_state import ClientState

MAX_TRACKED_KEYS = 128  # well above the number of caches that the engines retain


@dataclass
class _TrackedCache:
    client: ClientState
    directory: Path | None  # None for a chat that is not saved
    has_seen_directory: bool = False


class CacheTracker:
    """A saved chat's cache is released when its directory is deleted; any other, with its client.

    Watching the directory covers every way of deleting a chat, with no message to the daemon.
    """

    def __init__(self, release_cache: Callable[[str | None], None]) -> None:
        self._release_cache = release_cache
        self._caches: dict[str | None, _TrackedCache] = {}  # least recently used first

    def track_cache(self, client: ClientState, key: str | None, root: Path | None) -> str | None:
        """Record a use of `key`, and return the key under which the engine holds that cache."""
        directory = root / key if root and key else None
        if key and not directory:
            key = _get_private_key(client, key)
        previous = self._caches.pop(key, None)
        has_seen_directory = bool(previous and previous.has_seen_directory)
        has_seen_directory |= bool(directory and os.path.isdir(directory))  # noqa: PTH112
        self._caches[key] = _TrackedCache(client, directory, has_seen_directory)
        if len(self._caches) > MAX_TRACKED_KEYS:
            self._release(next(iter(self._caches)))
        return key

    def release_key(self, client: ClientState, key: str) -> None:
        self._release(key)
        self._release(_get_private_key(client, key))

    def release_client(self, client: ClientState) -> None:
        self.release_deleted()
        for key, cache in list(self._caches.items()):
            if cache.client is client and not cache.has_seen_directory:
                self._release(key)

    def release_deleted(self) -> None:
        for key, cache in list(self._caches.items()):
            if cache.directory and os.path.isdir(cache.directory):  # noqa: PTH112
                cache.has_seen_directory = True
            elif cache.has_seen_directory:
                self._release(key)

    def _release(self, key: str | None) -> None:
        if self._caches.pop(key, None):
            self._release_cache(key)


def _get_private_key(client: ClientState, key: str) -> str:
    """`--no-save` can continue a saved chat, whose cache must not receive the new turns."""
    return f"{key}:{client.id}"
