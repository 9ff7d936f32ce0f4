"""Lists the files of a directory or a glob, without the excluded ones."""

import fnmatch
import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mlxchat.documents.exclusions import Exclusion, ExclusionRules

MAX_WALK_ENTRIES = 200_000
_RECURSIVE = "**"
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")


class WalkEntry(NamedTuple):
    relative_path: str  # a directory ends in "/"
    skip_reason: str | None = None


def walk_directory(root: Path, glob_components: Sequence[str] = ()) -> Iterator[WalkEntry]:
    """Yield, breadth first, the files under `root` that match the glob's components.

    An excluded directory is yielded once, and not entered. A matching directory matches in full.
    """
    rules = ExclusionRules(root.resolve())
    components = [*glob_components, _RECURSIVE]
    matcher = _GlobMatcher(components)
    queue = deque([(str(rules.root), "", matcher.expand_states({0}))])
    while queue:
        directory, prefix, states = queue.popleft()
        try:
            with os.scandir(directory) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except OSError as error:
            yield WalkEntry(prefix or "./", error.strerror)
            continue
        for entry in entries:
            is_directory = entry.is_dir(follow_symlinks=False)
            next_states = matcher.advance(states, entry.name)
            if not (next_states if is_directory else len(components) in next_states):
                continue
            relative_path = prefix + entry.name + "/" * is_directory
            reason: str | None = rules.check_entry(directory, entry.name, is_directory)
            if not reason and entry.is_symlink():
                reason = rules.check_path(Path(entry.path))
                if not reason and not os.path.isfile(entry.path):  # noqa: PTH113
                    reason = "link to a directory or to nothing"
            elif not reason and not is_directory and not entry.is_file():
                reason = Exclusion.BINARY
            if is_directory and not reason:
                queue.append((entry.path, relative_path, next_states))
            else:
                yield WalkEntry(relative_path, reason)


class _GlobMatcher:
    """Matches a path one component at a time, so that the walk can prune directories.

    A state is the index of the next component to match.
    """

    def __init__(self, components: Sequence[str]) -> None:
        self._regexes = [
            None if component == _RECURSIVE else _compile_component(component)
            for component in components
        ]

    def advance(self, states: set[int], name: str) -> set[int]:
        next_states = set()
        for state in states - {len(self._regexes)}:
            if (regex := self._regexes[state]) is None:
                next_states.add(state)
            elif regex.match(unicodedata.normalize("NFC", name)):
                next_states.add(state + 1)
        return self.expand_states(next_states)

    def expand_states(self, states: set[int]) -> set[int]:
        """`**` also matches no component."""
        for state, regex in enumerate(self._regexes):
            if regex is None and state in states:
                states.add(state + 1)
        return states


def _compile_component(component: str) -> re.Pattern[str]:
    """Supports one set of alternatives, as in `*.{ts,tsx}`, and a literal name such as `[id]`."""
    component = unicodedata.normalize("NFC", component)
    alternatives = [component]
    if braces := _BRACES.search(component):
        before, after = component[: braces.start()], component[braces.end() :]
        alternatives = [before + option + after for option in braces[1].split(",")]
    regexes = [*map(fnmatch.translate, alternatives), re.escape(component) + r"\Z"]
    return re.compile("|".join(regexes), re.IGNORECASE)
