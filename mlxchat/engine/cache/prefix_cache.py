"""The KV caches that no request is using. The least recently used is evicted first."""

from collections.abc import Callable
from dataclasses import dataclass

from mlxchat.engine.cache.cache_spec import CacheSpec
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.cache.kv_cache import PROMPT_SUFFIX_TOKENS, PromptCache
from mlxchat.engine.cache.proposer_state import ProposerState, restore_states, save_states
from mlxchat.engine.tokens import count_common_prefix

MAX_ENTRIES = 16


@dataclass(eq=False)
class CacheEntry:
    """Everything that the engine keeps for one cache key."""

    key: str | None  # with None, a request finds its entry by a common prefix
    cache: PromptCache
    proposer_states: dict[str, ProposerState]  # by the fingerprints of their proposers
    prompt_length: int = 0
    disk_cache: DiskCache | None = None
    is_dirty: bool = False  # newer than its file

    @property
    def nbytes(self) -> int:
        return self.cache.nbytes + self.proposer_bytes

    @property
    def proposer_bytes(self) -> int:
        state_bytes = sum(state.nbytes for state in self.proposer_states.values())
        return state_bytes + self.cache.hidden_states.nbytes

    def truncate_to_prefix(self, tokens: list[int]) -> None:
        length = count_common_prefix(self.cache.tokens, tokens)
        for state in self.proposer_states.values():
            state.truncate(length)
        self.cache.truncate_to_prefix(tokens)

    def copy_prefix(self, source: "CacheEntry", tokens: list[int]) -> None:
        self.cache.copy_prefix(source.cache, tokens)
        saved_states = save_states(source.proposer_states, self.cache.observed_length)
        restore_states(self.proposer_states, saved_states)

    def can_share_with(self, other: "CacheEntry") -> bool:
        """The number of cached tokens must tell a request with no key nothing about keyed ones."""
        return other is not self and (other.key is None) == (self.key is None)


class PrefixCache:
    def __init__(
        self,
        spec: CacheSpec,
        fingerprint: str,
        create_proposer_states: Callable[[], dict[str, ProposerState]],
    ) -> None:
        self._spec, self._fingerprint = spec, fingerprint
        self._create_proposer_states = create_proposer_states
        self.entries: list[CacheEntry] = []  # least recently used first

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries)

    def acquire(
        self, key: str | None, prompt: list[int], disk_cache: DiskCache | None, spare_bytes: float
    ) -> CacheEntry:
        """Take out the entry that `prompt` continues, truncated to their common prefix.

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
            entry = CacheEntry(key, self._spec.create_cache(), self._create_proposer_states())
        self.evict_to(spare_bytes)
        if disk_cache and key and not matches:
            disk_cache.restore(key, entry.cache, self._fingerprint, prompt, entry.proposer_states)
        entry.disk_cache, entry.prompt_length = disk_cache if key else None, len(prompt)
        entry.truncate_to_prefix(prompt)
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
        if entry.is_dirty and entry.disk_cache and entry.key:
            entry.is_dirty = not entry.disk_cache.save(
                entry.key, entry.cache, self._fingerprint, should_yield, entry.proposer_states
            )


def _is_continued_by(entry: CacheEntry, prompt: list[int]) -> bool:
    # A short prompt is mostly template, which unrelated requests share.
    min_length = max(entry.prompt_length - PROMPT_SUFFIX_TOKENS, entry.prompt_length * 3 // 4)
    return count_common_prefix(entry.cache.tokens, prompt) >= min_length
