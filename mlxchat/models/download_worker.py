"""The subprocess of a download. It prints JSON lines, and exits when standard input closes."""

import hashlib
import json
import os
import select
import shutil
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import huggingface_hub as hub
import psutil
from huggingface_hub import constants as hub_constants

from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy
from mlxchat.models import hub_cache
from mlxchat.models.download_errors import format_download_error
from mlxchat.models.hardware import Machine
from mlxchat.models.memory_estimate import (
    MIN_USABLE_CONTEXT,
    create_too_large_error,
    derive_footprint,
)
from mlxchat.models.validation import (
    DOWNLOAD_PATTERNS,
    WEIGHTS_PATTERN,
    check_weight_format,
    matches_pattern,
    read_model_config,
)
from mlxchat.utils.formatting import format_bytes
from mlxchat.utils.http import normalize_proxy_environment

_RESERVED_DISK_BYTES = 200_000_000
_REPORT_INTERVAL_SECONDS = 0.2
_SPEED_WINDOW_SECONDS = 5
_STALE_FILE_SECONDS = 600
_METADATA_TIMEOUT_SECONDS = 20
_MAX_TIMEOUT_SECONDS = 600

_output_lock = threading.RLock()


class FileProgress:
    """Counts one file's bytes. It implements the part of tqdm that the Hub client calls."""

    def __init__(self, download: "DownloadProgress", total: int | None = None, **_: Any) -> None:
        self.total = total or 0
        self.written_bytes = self.received_bytes = 0
        download.current_file = self

    def update(self, byte_count: int) -> None:
        self.written_bytes += byte_count

    def update_transfer(self, byte_count: int) -> None:
        self.received_bytes += byte_count

    def __enter__(self) -> "FileProgress":
        return self

    def _ignore_call(self, *_: Any, **__: Any) -> None:
        pass

    __exit__ = close = refresh = set_postfix_str = set_transfer_postfix_str = _ignore_call


class DownloadProgress:
    def __init__(self) -> None:
        self.total_bytes = 0
        self.completed_bytes = 0  # in complete files
        self.current_file: FileProgress | None = None

    def count_downloaded_bytes(self) -> int:
        file = self.current_file
        # Xet writes in large bursts, long after it receives the bytes.
        partial_bytes = min(file.total, max(file.written_bytes, file.received_bytes)) if file else 0
        return min(self.total_bytes, self.completed_bytes + partial_bytes)


def download_repo(repo: str, machine: Machine, progress: DownloadProgress) -> None:
    # Called first because `snapshot_download` hides a failure if any file is cached.
    hub.model_info(repo, timeout=_METADATA_TIMEOUT_SECONDS)
    is_new_repo = not hub_cache.get_repo_directory(repo).exists()
    directory = Path(hub.snapshot_download(repo, allow_patterns="config.json"))
    tree = hub_cache.read_file_tree(directory)
    sizes = {
        name: entry["size"]
        for name, entry in tree.items()
        if matches_pattern(name, *DOWNLOAD_PATTERNS)
    }
    missing_files = [name for name in sizes if not hub_cache.has_file(directory, name, sizes[name])]
    missing_bytes = sum(sizes[name] for name in missing_files)
    _delete_stale_partial_files(repo)
    try:
        check_weight_format(repo, list(tree))
        _check_model(repo, directory, sizes, machine)
        _check_disk_space(repo, missing_bytes)
    except UserError:
        if is_new_repo:
            hub_cache.delete_repo(repo)
        raise
    progress.completed_bytes = sum(sizes.values()) - missing_bytes
    progress.total_bytes = sum(sizes.values())
    # Sequential, so that a cancellation loses part of at most one file.
    for name in sorted(
        missing_files, key=lambda name: (matches_pattern(name, WEIGHTS_PATTERN), name)
    ):
        hub.hf_hub_download(
            repo,
            name,
            revision=directory.name,
            force_download=(directory / name).exists(),
            tqdm_class=partial(FileProgress, progress),  # type: ignore[call-overload]
        )
        _verify_checksum(repo, directory / name, tree[name].get("lfs_sha256"))
        progress.current_file = None
        progress.completed_bytes += sizes[name]


def _configure_hub_client() -> None:
    normalize_proxy_environment()
    hub_constants.DOWNLOAD_CHUNK_SIZE = 2**18  # at the default 10 MB, progress stalls on slow links
    # The environment sets these, and a socket raises OverflowError for a huge timeout.
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(hub_constants, name, min(getattr(hub_constants, name), _MAX_TIMEOUT_SECONDS))
    # The token that `hf auth login` saved belongs to huggingface.co, not to a mirror.
    if hub_constants.ENDPOINT != "https://huggingface.co" and not os.getenv("HF_TOKEN"):
        hub_constants.HF_HUB_DISABLE_IMPLICIT_TOKEN = True


def _check_model(repo: str, directory: Path, sizes: dict[str, int], machine: Machine) -> None:
    weight_bytes = sum(sizes[name] for name in sizes if matches_pattern(name, WEIGHTS_PATTERN))
    if not weight_bytes or "config.json" not in sizes:
        raise UserError(
            f"{repo} is not a model that mlx-lm loads: it needs config.json and {WEIGHTS_PATTERN}. "
            "Use an MLX version of it."
        )
    config = read_model_config(directory, repo)
    float_bits = 32 if config.get("dtype", config.get("torch_dtype")) == "float32" else 16
    footprint = derive_footprint(config, weight_bytes, float_bits)
    if not footprint.fits_in_memory(MIN_USABLE_CONTEXT, machine):
        raise create_too_large_error(
            repo, footprint, MIN_USABLE_CONTEXT, machine, Remedy("use a smaller model")
        )


def _check_disk_space(repo: str, missing_bytes: int) -> None:
    cache_directory = hub_cache.get_hub_cache_directory()
    free_bytes = shutil.disk_usage(cache_directory).free
    if free_bytes < (required_bytes := missing_bytes + _RESERVED_DISK_BYTES):
        raise UserError(
            f"{repo} needs {format_bytes(required_bytes)} of disk space, and "
            f"{cache_directory} has {format_bytes(free_bytes)} free. "
            "Free some, or set HF_HUB_CACHE to a directory on another disk."
        )


def _verify_checksum(repo: str, path: Path, expected_sha256: str | None) -> None:
    """The Hub client checks only the length, and corrupt weights generate wrong text silently."""
    if expected_sha256 is None:
        return
    with path.open("rb") as file:
        actual_sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if actual_sha256 != expected_sha256:
        path.resolve().unlink()
        path.unlink(missing_ok=True)
        raise UserError(
            f"{path.name} of {repo} arrived corrupted (wrong SHA-256) and was deleted. "
            "Try again; if it recurs, check HF_ENDPOINT and any proxy."
        )


def _delete_stale_partial_files(repo: str) -> None:
    """The Hub client never resumes the partial file of a killed download."""
    for path in hub_cache.get_repo_directory(repo).glob("blobs/*.incomplete"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_FILE_SECONDS:
                path.unlink()


def _send_message(**message: object) -> None:
    with _output_lock, suppress(BrokenPipeError):
        os.write(1, json.dumps(message).encode() + b"\n")


def _exit_with_message(**message: object) -> NoReturn:
    with _output_lock:  # so that no stale progress report follows `message`
        _send_message(**message)
        os._exit(0)  # does not wait for the Hub client's threads


def _report_until_stdin_closes(progress: DownloadProgress) -> None:
    sample_count = round(_SPEED_WINDOW_SECONDS / _REPORT_INTERVAL_SECONDS)
    samples = deque[tuple[float, int]](maxlen=sample_count)
    while not select.select([sys.stdin], [], [], _REPORT_INTERVAL_SECONDS)[0]:
        if progress.total_bytes:
            samples.append((time.monotonic(), progress.count_downloaded_bytes()))
            (start_time, start_bytes), (end_time, end_bytes) = samples[0], samples[-1]
            seconds = max(end_time - start_time, _REPORT_INTERVAL_SECONDS)
            speed = max(0, end_bytes - start_bytes) / seconds
            _send_message(done=end_bytes, total=progress.total_bytes, per_second=speed)
    try:
        # Only this process's files: another process may be downloading the same model.
        for file in psutil.Process().open_files():
            if file.path.endswith(".incomplete"):
                Path(file.path).unlink()
    finally:
        os._exit(1)


def main() -> NoReturn:
    repo, machine = sys.argv[1], Machine(**json.loads(sys.argv[2]))
    progress = DownloadProgress()
    threading.Thread(target=_report_until_stdin_closes, args=(progress,), daemon=True).start()
    try:
        _configure_hub_client()
        download_repo(repo, machine, progress)
    except Exception as error:
        _exit_with_message(error=format_download_error(error, repo))
    _exit_with_message(done=progress.total_bytes, total=progress.total_bytes)


if __name__ == "__main__":
    main()
