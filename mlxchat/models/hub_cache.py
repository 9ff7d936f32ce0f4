"""Reads the Hugging Face cache without the Hub client, which is slow to import."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxchat.core.errors import UserError
from mlxchat.models.memory_estimate import MemoryFootprint
from mlxchat.models.validation import (
    REQUIRED_PATTERNS,
    WEIGHTS_PATTERN,
    IncompleteModelError,
    format_missing_files,
    matches_pattern,
    measure_model,
    read_json_object,
)


@dataclass(frozen=True)
class Snapshot:
    directory: Path
    footprint: MemoryFootprint


def get_hub_cache_directory() -> Path:
    """Apply the Hub client's environment variables, with the same precedence."""
    hub_home = os.getenv("HF_HOME", f"{os.getenv('XDG_CACHE_HOME', '~/.cache')}/huggingface")
    directory = os.getenv("HF_HUB_CACHE", os.getenv("HUGGINGFACE_HUB_CACHE", f"{hub_home}/hub"))
    return Path(os.path.expandvars(directory)).expanduser().absolute()


def get_repo_directory(repo: str) -> Path:
    return get_hub_cache_directory() / f"models--{repo.replace('/', '--')}"


def list_cached_repos() -> list[str]:
    """List complete and incomplete repos."""
    directories = get_hub_cache_directory().glob("models--*")
    repos = (path.name.removeprefix("models--").replace("--", "/") for path in directories)
    return sorted(repos, key=str.lower)


def get_complete_snapshot(repo: str) -> Snapshot:
    """Raise IncompleteModelError if a download would fix the repo, and UserError otherwise."""
    repo_directory = get_repo_directory(repo)
    ref_path = repo_directory / "refs" / "main"
    commit = ref_path.read_text(errors="replace").strip() if ref_path.is_file() else None
    # The ref is updated before the files arrive, so only an older snapshot may be complete.
    directories = [path for path in repo_directory.glob("snapshots/*") if path.is_dir()]
    directories.sort(key=lambda path: (path.name != commit, -path.stat().st_mtime))
    errors = []
    for directory in directories:
        try:
            _check_against_tree(directory)
            return Snapshot(directory, measure_model(directory))
        except IncompleteModelError as error:
            errors.append(error)
        except UserError as error:
            raise UserError(f"{error} 'mlxchat models rm {repo}' deletes this copy.") from error
    raise errors[0] if errors else IncompleteModelError(repo_directory, "no file is downloaded")


def find_complete_snapshot(repo: str) -> Snapshot | None:
    try:
        return get_complete_snapshot(repo)
    except IncompleteModelError:
        return None


def has_file(snapshot_directory: Path, file_name: str, expected_size: int | None) -> bool:
    path = snapshot_directory / file_name
    return path.is_file() and path.stat().st_size == expected_size


def read_file_tree(snapshot_directory: Path) -> dict[str, dict[str, Any]]:
    """Read the sizes and checksums by file name that the Hub client saves before downloading."""
    tree_path = snapshot_directory.parent.parent / "trees" / f"{snapshot_directory.name}.json"
    files: dict[str, dict[str, Any]] = read_json_object(tree_path)["files"]
    return files


def _check_against_tree(directory: Path) -> None:
    try:
        files = read_file_tree(directory)
        sizes = {
            name: files[name]["size"] for name in files if matches_pattern(name, *REQUIRED_PATTERNS)
        }
    except (UserError, KeyError, TypeError):
        return  # other tools and older clients save no file list
    if missing_files := [name for name in sizes if not (directory / name).is_file()]:
        raise IncompleteModelError(directory, format_missing_files(missing_files))
    for name, size in sizes.items():
        # Only weights: the user may have edited a config or a template.
        if matches_pattern(name, WEIGHTS_PATTERN) and not has_file(directory, name, size):
            raise IncompleteModelError(directory, f"{name} has the wrong size")


def delete_repo(repo: str) -> int:
    """Delete every revision of `repo`, and return the number of bytes freed."""
    from huggingface_hub import DeleteCacheStrategy

    repo_directory = get_repo_directory(repo)
    if repo_directory.is_symlink():
        raise UserError(f"{repo_directory} is a symbolic link. Delete its target yourself.")
    files = {path.resolve() for path in repo_directory.rglob("*") if path.is_file()}
    freed_bytes = sum(path.stat().st_size for path in files)
    # The Hub client also frees the blobs that it stores outside the repo's directory.
    DeleteCacheStrategy(
        expected_freed_size=freed_bytes,
        blobs=frozenset(),
        refs=frozenset(),
        repos=frozenset([repo_directory]),
        snapshots=frozenset(),
        cache_dir=get_hub_cache_directory(),
    ).execute()
    if repo_directory.exists():
        raise UserError(f"Cannot delete {repo_directory}. Check its permissions.")
    return freed_bytes
