"""The KV caches that no request is using, and the prefixes that prompts share with them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mlxchat.engine.cache.cache_spec import ALLOCATION_STEP, CacheSpec
from mlxchat.engine.cache.disk_cache import DiskCache
from mlxchat.engine.cache.kv_cache import PROMPT_SUFFIX_TOKENS, PromptCache
from mlxchat.engine.cache.proposer_state import ProposerState, restore_states, save_states
from mlxchat.engine.tokens import count_common_prefix
from mlxchat.models.memory_estimate import RESERVED_CHECKPOINTS

MAX_ENTRIES = 16
MIN_SHARED_TOKENS = 8  # copying a shorter prefix from another cache saves nothing
MIN_BRANCH_TOKENS = 256  # a shorter prefix is not worth a checkpoint of its own
# Two prompts may share the first words of their questions by chance, and a third will not.
MAX_BRANCH_MARGIN, MAX_BRANCH_MARGIN_SHARE = 32, 0.008
PREDICTED_BRANCH_MARGIN = 2  # the last token may merge with the text that follows it


@dataclass(eq=False)
class CacheEntry:
    """Everything that the engine keeps for one cache key."""

    key: str | None  # with None, a request finds its entry by a common prefix
    cache: PromptCache
    proposer_states: dict[str, ProposerState]  # by the fingerprints of their proposers
    prompt_length: int = 0  # of its last request; the next one is expected to share that much
    disk_cache: DiskCache | None = None
    is_dirty: bool = False  # newer than its file
    release_index: int = 0  # of its last release, among those of all entries
    released_bytes: int = 0  # `nbytes` while it is idle, which is too slow to sum at each token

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

    def find_source(self, others: Iterable["CacheEntry"], tokens: list[int]) -> "CacheEntry | None":
        """The entry that has the longest prefix of `tokens`, if it is worth copying."""
        lengths = {o: o.cache.count_reusable(tokens) for o in others if self.can_share_with(o)}
        source = max(lengths, key=lengths.__getitem__, default=None)
        min_length = len(self.cache.tokens) + MIN_SHARED_TOKENS
        return source if source and lengths[source] >= min_length else None

    def record_divergence(self, shared_length: int, prompt_length: int) -> None:
        """Another prompt has only the first `shared_length` tokens of this entry's prompt."""
        if MIN_BRANCH_TOKENS <= shared_length < prompt_length - PROMPT_SUFFIX_TOKENS:
            margin = min(MAX_BRANCH_MARGIN, int(shared_length * MAX_BRANCH_MARGIN_SHARE))
            self.cache.add_branch_point(shared_length, margin)

    def can_share_with(self, other: "CacheEntry") -> bool:
        """The number of cached tokens must tell a request with no key nothing about keyed ones."""
        return other is not self and (other.key is None) == (self.key is None)


class PrefixCache:
    def __init__(
        self,
        spec: CacheSpec,
        fingerprint: str,
        create_proposer_states: Callable[[], dict[str, ProposerState]],
        estimate_proposer_bytes: Callable[[int], int],
    ) -> None:
        self._spec, self._fingerprint = spec, fingerprint
        self._create_proposer_states = create_proposer_states
        self._estimate_proposer_bytes = estimate_proposer_bytes
        self.entries: list[CacheEntry] = []  # least recently used first
        self._release_count = 0

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries)

    def estimate_bytes(self, length: int, entry: CacheEntry | None = None) -> int:
        """All that an entry in use holds at `length` tokens, apart from spare checkpoints."""
        length += ALLOCATION_STEP
        return (
            self._spec.estimate_bytes(length)
            + RESERVED_CHECKPOINTS * self._spec.estimate_checkpoint_bytes(length)
            + max(self._estimate_proposer_bytes(length), entry.proposer_bytes if entry else 0)
        )

    def acquire(
        self,
        key: str | None,
        prompt: list[int],
        disk_cache: DiskCache | None,
        spare_bytes: float,
        predict_shared_lengths: Callable[[], list[int]],
    ) -> CacheEntry:
        """Take out the entry that `prompt` continues, or a new one, with its longest cached prefix.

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
            # A branch point goes with its checkpoint, unless a prefetch has yet to reach it.
            pending_points = {p for p in entry.cache.branch_points if p > len(entry.cache.tokens)}
            entry.truncate_to_prefix(prompt)
            entry.cache.branch_points &= pending_points | {
                c.length for c in entry.cache.checkpoints
            }
        else:
            entry = CacheEntry(key, self._spec.create_cache(), self._create_proposer_states())
        # The copy is lazy, so a source that must be evicted is freed as its layers are copied.
        if source := entry.find_source(self.entries, prompt):
            entry.copy_prefix(source, prompt)
        others = filter(entry.can_share_with, self.entries)
        shared_length = max(
            (count_common_prefix(o.cache.tokens, prompt) for o in others), default=0
        )
        self.free_memory(spare_bytes)
        if disk_cache and key and not matches:
            disk_cache.restore(key, entry.cache, self._fingerprint, prompt, entry.proposer_states)
            entry.truncate_to_prefix(prompt)
        entry.disk_cache = disk_cache if key else None
        if (cache := entry.cache).needs_checkpoints:
            cache.add_prompt_checkpoint(len(prompt))
            if len(prompt) >= max(2 * len(cache.tokens), MIN_BRANCH_TOKENS):  # mostly unread
                for length in predict_shared_lengths():
                    if length >= MIN_BRANCH_TOKENS:
                        length = min(length, len(prompt) - PROMPT_SUFFIX_TOKENS)
                        cache.add_branch_point(length, PREDICTED_BRANCH_MARGIN)
            entry.record_divergence(shared_length, len(prompt))
        return entry

    def release(self, entry: CacheEntry) -> None:
        if not entry.cache.tokens:
            return
        if entry.key is not None:
            self.remove(entry.key)
        # A prefetch releases its entry after every chunk, which must not age the others.
        self._release_count += not 0 < entry.release_index == self._release_count
        entry.release_index, entry.released_bytes = self._release_count, entry.nbytes
        if len(self.entries) >= MAX_ENTRIES:
            self._evict_entry()
        self.entries.append(entry)

    def remove(self, key: str | None) -> None:
        self.entries = [entry for entry in self.entries if entry.key != key]

    def free_memory(self, max_bytes: float, active_entries: Sequence[CacheEntry] = ()) -> None:
        """Fit the idle entries, and the spare checkpoints of `active_entries`, in `max_bytes`."""

        def drop_checkpoint(at_branch_point: bool) -> bool:
            for entry in (*self.entries, *active_entries):
                if entry.cache.drop_checkpoint(at_branch_point):
                    entry.released_bytes = entry.nbytes
                    return True
            return False

        while max_bytes < sum(entry.released_bytes for entry in self.entries) + sum(
            entry.cache.spare_checkpoint_bytes for entry in active_entries
        ):
            if drop_checkpoint(at_branch_point=False):
                continue
            if len(self.entries) <= 1 and drop_checkpoint(at_branch_point=True):
                continue
            if not self.entries:
                return
            self._evict_entry()

    def save_all(self, should_yield: Callable[[], bool]) -> None:
        for entry in reversed(self.entries):
            self._save(entry, should_yield)

    def _evict_entry(self) -> None:
        """Age is weighed against length, so that small requests do not displace a long prompt."""

        def get_priority(entry: CacheEntry) -> float:
            age = self._release_count + 1 - entry.release_index
            return len(entry.cache.tokens) ** 2 / age

        entry = min(self.entries, key=get_priority)
        self.entries.remove(entry)
        self._save(entry)

    def _save(self, entry: CacheEntry, should_yield: Callable[[], bool] = lambda: False) -> None:
        if entry.is_dirty and entry.disk_cache and entry.key:
            entry.is_dirty = not entry.disk_cache.save(
                entry.key, entry.cache, self._fingerprint, should_yield, entry.proposer_states
            )


def _is_continued_by(entry: CacheEntry, prompt: list[int]) -> bool:
    # A short prompt is mostly template, which unrelated requests share.
    min_length = max(entry.prompt_length - PROMPT_SUFFIX_TOKENS, entry.prompt_length * 3 // 4)
    return count_common_prefix(entry.cache.tokens, prompt) >= min_length
