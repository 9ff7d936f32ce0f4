"""`mlxchat doctor`: diagnostics. It changes nothing and uses no network."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import click

from mlxchat.core import config, paths
from mlxchat.core.errors import UserError
from mlxchat.utils.sanitize import sanitize_line

Finding = tuple[Literal["ok", "note", "problem"], str]

_COLORS_BY_LEVEL = {"ok": "green", "note": "yellow", "problem": "red"}
_LIBRARIES = ("mlxchat", "mlx", "mlx-lm", "transformers", "huggingface-hub", "textual")
_MIN_FREE_DISK_BYTES = 2 * 10**9


@click.command("doctor")
def command() -> None:
    """Check this machine, and say how to fix what is wrong."""
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "System": _check_system,
        "Memory": _check_memory,
        "MLX": _check_mlx,
        "Libraries": _check_libraries,
        "Settings": _check_settings,
        "MCP": _check_mcp,
        "Chats": _check_chats,
        "Storage": _check_directories,
        "Models": _check_models,
    }
    problem_count = 0
    for topic, check in checks.items():
        for index, (level, text) in enumerate(_run_check(check)):
            problem_count += level == "problem"
            level_label = click.style(f"{level:<7}", fg=_COLORS_BY_LEVEL[level])
            click.echo(f"{'' if index else topic:<10} {level_label}  {sanitize_line(text)}")
    if problem_count:
        raise UserError(f"{problem_count} to fix; each line marked 'problem' says how.")


def _run_check(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except UserError as error:
        yield "problem", str(error)
    except OSError as error:
        yield "problem", f"Cannot read {error.filename}: {error.strerror}. Check its permissions."


def _check_system() -> Iterator[Finding]:
    import platform

    from mlxchat.models.hardware import is_under_rosetta, read_sysctl

    python_description = f"Python {platform.python_version()} for {platform.machine()}"
    if platform.system() == "Darwin":
        yield "ok", f"macOS {platform.mac_ver()[0]}, {read_sysctl('machdep.cpu.brand_string')}"
        python_description += ", under Rosetta" if is_under_rosetta() else ", native"
    else:
        yield "ok", f"{platform.system()} {platform.release()}"
    yield (
        "note" if "Rosetta" in python_description else "ok",
        f"{python_description} ({sys.executable})",
    )


def _check_memory() -> Iterator[Finding]:
    from mlxchat.models.hardware import GIB, get_memory_usage

    total_bytes, available_bytes = get_memory_usage()
    available_share = available_bytes / total_bytes
    yield "ok", f"{total_bytes / GIB:.1f} GB, of which the system could free {available_share:.0%}"


def _check_mlx() -> Iterator[Finding]:
    import ctypes.util

    from mlxchat.models.hardware import detect_machine
    from mlxchat.utils.formatting import format_bytes

    machine = detect_machine()
    yield (
        "ok",
        f"{machine.backend} on {machine.chip}; "
        f"a model may take {format_bytes(machine.memory_limit)}",
    )
    if machine.backend != "CPU":
        return
    if sys.platform == "darwin":
        yield "note", "Metal is unavailable, so replies are slow. Run outside any sandbox or VM."
    elif not ctypes.util.find_library("openblas"):
        yield "note", "OpenBLAS is missing, so replies are slow. Install libopenblas0-pthread."


def _check_libraries() -> Iterator[Finding]:
    import sqlite3
    from importlib import metadata

    from mlxchat.models.hardware import get_platform_error

    versions, missing_names = [], []
    for name in _LIBRARIES:
        try:
            versions.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            missing_names.append(name)
    yield "ok", f"{', '.join(versions)}, SQLite {sqlite3.sqlite_version}"
    if missing_names and not get_platform_error():  # the MLX check explains that case
        yield "problem", f"Not installed: {', '.join(missing_names)}. Install mlxchat again."


def _check_settings() -> Iterator[Finding]:
    config.read_config()
    config_path = paths.get_config_path()
    yield (
        "ok",
        str(config_path) if config_path.exists() else f"the defaults; there is no {config_path}",
    )


def _check_mcp() -> Iterator[Finding]:
    from mlxchat.tools.mcp.config import parse_server_config, read_server_entries

    entries = read_server_entries(paths.get_mcp_config_path())
    for name, entry in entries.items():
        try:
            parse_server_config(entry)
        except UserError as error:
            yield "problem", f"{name}: {error}. Fix it in {paths.get_mcp_config_path()}."
    yield "ok", f"{len(entries)} listed in {paths.get_mcp_config_path()}"


def _check_chats() -> Iterator[Finding]:
    from mlxchat.storage.chat_store import ChatStore

    with closing(ChatStore()) as store:
        yield "ok", f"{len(store.search_chats()):,} in {paths.get_database_path()}"


def _check_directories() -> Iterator[Finding]:
    from mlxchat.models.hub_cache import get_hub_cache_directory

    yield _check_directory("chats", paths.get_data_directory(), "MLXCHAT_HOME")
    yield _check_directory("caches", paths.get_cache_directory(), "MLXCHAT_HOME")
    yield _check_directory("models", get_hub_cache_directory(), "HF_HUB_CACHE")


def _check_directory(purpose: str, directory: Path, variable: str) -> Finding:
    from mlxchat.utils.formatting import format_bytes

    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        return (
            "problem",
            f"{purpose}: cannot write to {existing_path}. Fix that, or set {variable}.",
        )
    free_bytes = shutil.disk_usage(existing_path).free
    description = f"{purpose}: {directory}, {format_bytes(free_bytes)} free"
    if free_bytes < _MIN_FREE_DISK_BYTES:
        return "problem", f"{description}. Free some space, or set {variable} to another disk."
    return "ok", description


def _check_models() -> Iterator[Finding]:
    from mlxchat.cli.commands.models import resolve_default_model
    from mlxchat.models import hub_cache
    from mlxchat.models.catalog import VARIANTS_BY_REPO
    from mlxchat.models.hardware import detect_machine
    from mlxchat.models.listing import list_models
    from mlxchat.models.validation import IncompleteModelError
    from mlxchat.utils.formatting import format_bytes

    with suppress(UserError):  # MLX and the settings report their own errors above
        machine = detect_machine()
        for entry in list_models(machine):
            if entry.downloaded:
                description = f"{entry.name}, {format_bytes(entry.download_bytes)}"
                warning = f"{description}: too large to run here. Delete it to free the disk."
                yield ("ok", description) if entry.fits else ("note", warning)
        default, reason = resolve_default_model(machine)
        yield ("ok", f"default: {reason}") if default else ("problem", f"no default: {reason}")
    for repo in hub_cache.list_cached_repos():
        try:
            if repo in VARIANTS_BY_REPO:  # the cache also holds other programs' models
                hub_cache.get_complete_snapshot(repo)
        except IncompleteModelError as error:
            yield "note", f"{repo}: {error.cause}. 'mlxchat models pull {repo}' finishes it."
        except UserError as error:
            yield "problem", str(error)
