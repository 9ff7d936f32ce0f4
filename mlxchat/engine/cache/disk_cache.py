"""A cache entry on disk, so that a later process continues its tokens with no prefill.

The file is a line of JSON with its digest, then each array as raw bytes after a checksum.
"""

import contextlib
import hashlib
import json
import math
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx.utils import tree_map

from mlxchat.engine.cache.kv_cache import PromptCache
from mlxchat.engine.cache.proposer_state import ProposerState, restore_states, save_states
from mlxchat.engine.tokens import count_common_prefix

FILENAME = "cache.kv"
MIN_TOKENS = 256  # a shorter cache is computed about as fast as it is loaded
_FORMAT_VERSION = 2
_TEMPORARY_PREFIX = "tmp"


def compute_fingerprint(model_directory: Path) -> str:
    """Changes with the model's files, and with whatever decides their precision."""
    patterns = "*.json", "*.safetensors", "*.jinja"
    files = sorted(file for pattern in patterns for file in model_directory.glob(pattern))
    file_signatures = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
    identity = file_signatures, str(mx.default_device()), mlx_lm.__version__, _FORMAT_VERSION
    return hashlib.sha256(repr(identity).encode()).hexdigest()


@dataclass(frozen=True)
class DiskCache:
    """Each key has a directory, which its owner creates and deletes; this never creates it."""

    root_directory: Path
    max_bytes: int

    def save(
        self,
        cache_key: str,
        cache: PromptCache,
        fingerprint: str,
        should_yield: Callable[[], bool] = lambda: False,
        proposer_states: Mapping[str, ProposerState] = {},
    ) -> bool:
        """False if `should_yield` interrupted it. A full disk only means that there is no cache."""
        length = cache.observed_length
        if cache.needs_checkpoints:
            # The next prompt differs from the last in its final tokens.
            length = cache.checkpoints[-1].length if cache.checkpoints else 0
        path = self.root_directory / cache_key / FILENAME
        if length < MIN_TOKENS or not path.parent.is_dir():
            return True
        arrays: list[mx.array] = []

        def describe_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, mx.array):
                return leaf
            arrays.append(leaf)
            return {"dtype": str(leaf.dtype).rpartition(".")[2], "shape": leaf.shape}

        saved = [cache.get_states(length), save_states(proposer_states, length)]
        states, proposers = tree_map(describe_leaf, saved)
        header = {"fingerprint": fingerprint, "tokens": cache.tokens[:length], "states": states}
        header["proposers"] = proposers
        size = sum(array.nbytes for array in arrays)
        if size > self.max_bytes:
            return True
        with contextlib.suppress(OSError):
            self._evict_files(self.max_bytes - size, keep=path)
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=_TEMPORARY_PREFIX) as file:
                line = json.dumps(header).encode()
                file.write(_compute_digest(line) + line + b"\n")
                while arrays:
                    if should_yield():
                        return False
                    data = np.asarray(mx.contiguous(arrays.pop(0)).reshape(-1).view(mx.uint8))
                    file.write(_compute_checksum(data))
                    file.write(data.data)
                file.flush()
                Path(file.name).replace(path)
        return True

    def restore(
        self,
        cache_key: str,
        cache: PromptCache,
        fingerprint: str,
        prompt: list[int],
        proposer_states: Mapping[str, ProposerState] = {},
    ) -> None:
        """Load the file if it is intact and holds more of `prompt` than `cache` does."""
        path = self.root_directory / cache_key / FILENAME
        with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
            digest, line = file.read(64), file.readline(2**24).rstrip(b"\n")
            if digest != _compute_digest(line):
                return
            header = json.loads(line)
            if header.get("fingerprint") != fingerprint:
                return
            length = count_common_prefix(header["tokens"], prompt[:-1])
            if cache.needs_checkpoints and length < len(header["tokens"]):
                return
            if length - cache.count_reusable(prompt) < MIN_TOKENS // 2:
                return
            cache.clear()  # first, so that both are never in memory together
            states, proposers = tree_map(
                lambda leaf: _read_array(file, **leaf) if isinstance(leaf, dict) else leaf,
                [header["states"], header.get("proposers", [])],
                is_leaf=lambda node: isinstance(node, dict),
            )
            cache.set_states(header["tokens"], states)
            cache.add_checkpoint()
            restore_states(proposer_states, proposers)
            os.utime(path)

    def _evict_files(self, max_bytes: int, keep: Path) -> None:
        """Delete the least recently used files, including any that a killed process left."""
        files = [
            (file.stat(), file)
            for file in self.root_directory.glob("*/*")
            if file != keep
            and (file.suffix == keep.suffix or file.name.startswith(_TEMPORARY_PREFIX))
        ]
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
            max_bytes -= status.st_size
            if max_bytes < 0:
                file.unlink(missing_ok=True)


def _read_array(file: BinaryIO, dtype: str, shape: list[int]) -> mx.array:
    element_type = mx.bool_ if dtype == "bool" else getattr(mx, dtype)
    expected_checksum = file.read(8)
    data = np.frombuffer(file.read(math.prod(shape) * element_type.size), np.uint8)
    if _compute_checksum(data) != expected_checksum:
        raise ValueError("checksum mismatch")
    return mx.array(data).view(element_type).reshape(shape)


def _compute_digest(line: bytes) -> bytes:
    return hashlib.sha256(line).hexdigest().encode()


def _compute_checksum(data: np.ndarray) -> bytes:
    """A sum runs at memory speed. Adding the length makes a block of zeros fail."""
    words, remainder = np.split(data, [len(data) // 8 * 8])
    total = int(words.view(np.uint64).sum()) + int(remainder.sum()) + len(data)
    return (total % 2**64).to_bytes(8)
