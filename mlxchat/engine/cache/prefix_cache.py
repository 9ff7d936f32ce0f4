"""The KV caches that no request is using. The least recently used is evicted first."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from mlxchat.engine.cache.cache_spec import CacheSpec
from mlxchat.engine.cache.disk_cache import FILENAME, DiskCache
from mlxchat.engine.cache.kv_cache import PROMPT_SUFFIX_TOKENS, PromptCache
from mlxchat.engine.speculative.draft_model import DraftModel, apply_window
from mlxchat.engine.speculative.ngram import NgramProposer
from mlxchat.engine.tokens import count_common_prefix

MAX_ENTRIES = 16
DRAFT_FILENAME = "draft.kv"


@dataclass(eq=False)
class CacheEntry:
    """Everything that the engine keeps about one chat."""

    key: str | None  # None for an API client, whose chats are recognized by their prefixes
    cache: PromptCache
    ngram_proposer: NgramProposer
    draft_cache: PromptCache | None = None
    prompt_length: int = 0
    disk_cache: DiskCache | None = None
    is_dirty: bool = False  # newer than its file

    @property
    def nbytes(self) -> int:
        return self.cache.nbytes + (self.draft_cache.nbytes if self.draft_cache else 0)

    def can_share_with(self, other: "CacheEntry") -> bool:
        """The number of cached tokens must tell an API client nothing about the user's chats."""
        return other is not self and (other.key is None) == (self.key is None)


class PrefixCache:
    def __init__(self, spec: CacheSpec, fingerprint: str, digit_tokens: Collection[int]) -> None:
        self._digit_tokens = digit_tokens
        self._spec, self._fingerprint = spec, fingerprint
        self.draft_model: DraftModel | None = None
        self.entries: list[CacheEntry] = []  # least recently used first

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries)

    def acquire(
        self, key: str | None, prompt: list[int], disk_cache: DiskCache | None, spare_bytes: float
    ) -> CacheEntry:
        """Take out the entry of the chat that `prompt` continues, truncated to their common prefix.

        The other entries are evicted down to `spare_bytes` before any file is loaded.
        """
        matches = [
            entry
            for entry in self.entries
            if entry.key == key and (key is not None or _is_continued_by(entry, prompt))
        ]
        if matches:
            entry = max(matches, key=lambda entry: entry.cache.count_reusable(prompt))
            self.entries.remove(entry)
        else:
            entry = CacheEntry(key, self._spec.create_cache(), NgramProposer(self._digit_tokens))
        self.evict_to(spare_bytes)
        if disk_cache and key and not matches:
            disk_cache.restore(key, entry.cache, self._fingerprint, prompt)
        if (model := self.draft_model) and not entry.draft_cache:
            entry.draft_cache = model.runner.cache_spec.create_cache()
            if disk_cache and key:
                context = apply_window(prompt)
                disk_cache.restore(
                    key, entry.draft_cache, model.fingerprint, context, DRAFT_FILENAME
                )
        entry.disk_cache, entry.prompt_length = disk_cache if key else None, len(prompt)
        entry.cache.truncate_to_prefix(prompt)
        return entry

    def release(self, entry: CacheEntry) -> None:
        if not entry.cache.tokens:
            return
        if entry.key is not None:
            self.remove(entry.key)
        self.entries.append(entry)
        if len(self.entries) > MAX_ENTRIES:
            self._save(self.entries.pop(0))

    def remove(self, key: str | None) -> None:
        self.entries = [entry for entry in self.entries if entry.key != key]

    def evict_to(self, max_bytes: float) -> None:
        while self.entries and self.nbytes > max_bytes:
            self._save(self.entries.pop(0))

    def save_all(self, should_yield: Callable[[], bool]) -> None:
        for entry in reversed(self.entries):
            self._save(entry, should_yield)

    def _save(self, entry: CacheEntry, should_yield: Callable[[], bool] = lambda: False) -> None:
        if not (entry.is_dirty and entry.disk_cache and entry.key):
            return
        files = [(FILENAME, entry.cache, self._fingerprint)]
        if entry.draft_cache and self.draft_model:
            files.append((DRAFT_FILENAME, entry.draft_cache, self.draft_model.fingerprint))
        entry.is_dirty = not all(
            entry.disk_cache.save(entry.key, cache, fingerprint, should_yield, filename)
            for filename, cache, fingerprint in files
        )


def _is_continued_by(entry: CacheEntry, prompt: list[int]) -> bool:
    # A short prompt is mostly template, which unrelated chats share.
    min_length = max(entry.prompt_length - PROMPT_SUFFIX_TOKENS, entry.prompt_length * 3 // 4)
    return count_common_prefix(entry.cache.tokens, prompt) >= min_length
