"""The files of a project, with fuzzy search for `@` completion."""

import heapq
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from mlxchat.documents.walker import MAX_WALK_ENTRIES, walk_directory
from mlxchat.utils.files import normalize_file_name

_MAX_QUERY_LENGTH = 200
# One regex call holds the interpreter lock, so it searches this many paths at most.
_CHUNK_SIZE = 2000
_CANDIDATES_PER_RESULT = 10


class FileIndex:
    def __init__(self, paths: Iterable[str]) -> None:
        """`paths` are relative, and a directory ends in "/"."""
        self._paths = sorted((path for path in paths if "\n" not in path), key=_get_sort_key)
        self._name_chunks = self._create_chunks(
            path.rstrip("/").rpartition("/")[2] for path in self._paths
        )
        self._path_chunks = self._create_chunks(self._paths)

    def search(self, query: str, limit: int = 20) -> list[str]:
        """The paths that hold the characters of `query` in order, best match first."""
        query = normalize_file_name(query[:_MAX_QUERY_LENGTH]).removeprefix("./")
        if not query or "\n" in query:
            return [] if query else self._paths[:limit]
        literal = re.escape(query)
        # Each gap excludes the character that ends it, so matching never backtracks.
        subsequence = "\n" + "".join(f"[^\n{c}]*+{c}" for c in map(re.escape, query))
        tiers = [
            (f"\n{literal}", self._name_chunks),
            (f"\n{literal}", self._path_chunks),
            (literal, self._name_chunks),
            (literal, self._path_chunks),
            (subsequence, self._name_chunks),
            (subsequence, self._path_chunks),
        ]
        results: dict[str, None] = {}
        for pattern, chunks in tiers:
            if len(results) >= limit:
                break
            matches = self._find_matches(re.compile(pattern), chunks)
            candidates = islice(matches, limit * _CANDIDATES_PER_RESULT)
            top_matches = heapq.nsmallest(2 * limit, candidates, key=lambda match: match[0])
            results |= dict.fromkeys(path for _, path in top_matches)
        return list(results)[:limit]

    def _find_matches(self, regex: re.Pattern[str], chunks: list[str]) -> Iterable[tuple[int, str]]:
        """Yield the length of each matching line, and its path."""
        for chunk_index, chunk in enumerate(chunks):
            index, position = chunk_index * _CHUNK_SIZE - 1, 0
            while match := regex.search(chunk, position):
                index += chunk.count("\n", position, match.end())
                position = chunk.index("\n", match.end())
                yield position - chunk.rindex("\n", 0, match.end()), self._paths[index]

    @staticmethod
    def _create_chunks(lines: Iterable[str]) -> list[str]:
        chunks, iterator = [], iter(lines)
        while batch := list(islice(iterator, _CHUNK_SIZE)):
            chunks.append(normalize_file_name("\n" + "\n".join(batch) + "\n"))
        return chunks


def build_file_index(directory: Path) -> FileIndex:
    """Index the files that attaching `directory` would consider, and their directories."""
    entries = (entry for entry in walk_directory(directory) if not entry.skip_reason)
    paths = {entry.relative_path for entry in islice(entries, MAX_WALK_ENTRIES)}
    for path in list(paths):
        while (path := path.rpartition("/")[0]) and f"{path}/" not in paths:
            paths.add(f"{path}/")
    return FileIndex(paths)


def _get_sort_key(path: str) -> str:
    return chr(path.count("/", 0, -1)) + path  # shallow paths first
