"""Writes a change after saving the file's previous content, and restores that content."""

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from mlxchat.core import paths
from mlxchat.core.errors import UserError
from mlxchat.editing.change import FileChange
from mlxchat.utils.files import read_bytes, write_atomically

MAX_FILE_BYTES = 64 * 2**20
MAX_BACKUPS_PER_CHAT = 100


class Backup(msgspec.Struct, frozen=True):
    chat_id: str
    time_ns: int
    encoded_path: bytes  # with links resolved; a path need not be valid UTF-8
    name: str
    is_new_file: bool
    new_digest: str
    edits: list[tuple[int, int, int]]  # the start, the end and the number of new lines

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.encoded_path))

    @property
    def content_path(self) -> Path:
        return paths.get_chat_backup_directory(self.chat_id) / f"{self.time_ns}.orig"

    def map_lines(self, lines: range) -> range:
        """The indices after the change. Lines that were inserted at either end are included."""
        shifts = [(start, end, count - (end - start)) for start, end, count in self.edits]
        before = [shift for start, end, shift in shifts if start < lines.start >= end]
        inside = [shift for start, end, shift in shifts if start < lines.stop or end == lines.stop]
        return range(lines.start + sum(before), lines.stop + sum(inside))


class BackupStore:
    """Backups are deleted with their chat. Unless `is_persistent`, they stay in memory."""

    def __init__(self, is_persistent: bool) -> None:
        self.is_persistent = is_persistent
        self._memory: dict[int, tuple[Backup, bytes]] = {}  # by `time_ns`

    def write_change(self, change: FileChange, chat_id: str) -> None:
        path = Path(os.path.realpath(change.path))
        if read_if_exists(path) != change.old_data:
            raise UserError(f"{change.name} changed while the diff was shown. Nothing was written.")
        edits = [(start, end, len(lines)) for start, end, lines in change.edits]
        backup = Backup(
            *(chat_id, time.time_ns(), os.fsencode(path), change.name),
            *(change.old_data is None, _compute_digest(change.new_data), edits),
        )
        try:
            self._save_backup(backup, change.old_data or b"")
            _write_file(path, change.new_data)
        except UserError:
            self._delete_backup(backup)
            raise
        backups = [other for other in self._list_backups() if other.chat_id == chat_id]
        for expired in backups[MAX_BACKUPS_PER_CHAT:]:
            self._delete_backup(expired)

    def find_last_backup(self, chat_id: str, path: Path | None = None) -> Backup | None:
        """The newest of that chat or, if it has none, of any chat."""
        backups = self._list_backups(path)
        return min(backups, key=lambda backup: backup.chat_id != chat_id, default=None)

    def restore_backup(self, backup: Backup) -> None:
        data = read_if_exists(backup.path)
        if data is None or _compute_digest(data) != backup.new_digest:
            has_copy = self.is_persistent and not backup.is_new_file
            hint = f" Its earlier text is in {backup.content_path}." if has_copy else ""
            raise UserError(f"{backup.name} has changed since, so it was not restored.{hint}")
        try:
            if backup.is_new_file:
                backup.path.unlink()
            else:
                _write_file(backup.path, self._read_content(backup))
        except OSError as error:
            raise UserError(f"Cannot remove {backup.name}: {error.strerror}.") from error
        self._delete_backup(backup)

    def iterate_history(self, path: Path, data: bytes) -> Iterator[tuple[Backup, bytes]]:
        """The changes that led to `data`, newest first, each with the content before it."""
        for backup in self._list_backups(path):
            if backup.new_digest == _compute_digest(data):
                data = self._read_content(backup)
                yield backup, data

    def _list_backups(self, path: Path | None = None) -> list[Backup]:
        """Newest first."""
        backups = [backup for backup, _ in self._memory.values()]
        records = paths.get_chat_backup_directory("").glob("*/*.json") if self.is_persistent else ()
        for record_path in records:
            with contextlib.suppress(OSError, msgspec.DecodeError):  # deleted meanwhile, or damaged
                backups.append(msgspec.json.decode(record_path.read_bytes(), type=Backup))
        if path:
            encoded_path = os.fsencode(os.path.realpath(path))
            backups = [backup for backup in backups if backup.encoded_path == encoded_path]
        return sorted(backups, key=lambda backup: -backup.time_ns)

    def _read_content(self, backup: Backup) -> bytes:
        if self.is_persistent:
            return read_bytes(backup.content_path, MAX_FILE_BYTES)
        return self._memory[backup.time_ns][1]

    def _save_backup(self, backup: Backup, content: bytes) -> None:
        if not self.is_persistent:
            self._memory[backup.time_ns] = backup, content
            return
        try:
            paths.create_private_directory(backup.content_path.parent)
            write_atomically(backup.content_path, content)
            write_atomically(backup.content_path.with_suffix(".json"), msgspec.json.encode(backup))
        except (OSError, UserError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            raise UserError(
                f"Cannot save a backup in {backup.content_path.parent}: {cause}. "
                f"{backup.name} was not written."
            ) from error

    def _delete_backup(self, backup: Backup) -> None:
        self._memory.pop(backup.time_ns, None)
        for path in backup.content_path.with_suffix(".json"), backup.content_path:
            with contextlib.suppress(OSError):
                path.unlink()


def read_if_exists(path: Path) -> bytes | None:
    return read_bytes(path, MAX_FILE_BYTES) if os.path.exists(path) else None  # noqa: PTH110


def _write_file(path: Path, data: bytes) -> None:
    try:
        exists = path.exists()
        if exists and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise UserError(f"{path} is read-only, so it was not written.")
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(path.stat().st_mode) if exists else None
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    write_atomically(path, data, overwrite=exists, mode=mode)


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
