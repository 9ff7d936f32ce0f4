"""The database file: connections, transactions, secure deletion and error messages."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from mlxchat.core import paths
from mlxchat.core.errors import SaveError, UserError
from mlxchat.storage import migrations
from mlxchat.utils.sanitize import replace_surrogates

BUSY_TIMEOUT_SECONDS = 30.0  # the longest wait for another connection's write
_RETRY_INTERVAL_SECONDS = 0.01

_VACUUM_FAILURE = "Deleted, but fragments stay on disk until mlxchat can rewrite the file"
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_ACCESS_CODES = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)
_DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class Connection(sqlite3.Connection):
    def run_sql(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        # SQLite rejects lone surrogates, which Python uses for invalid bytes in an argument.
        return self.execute(
            sql, [replace_surrogates(p) if isinstance(p, str) else p for p in parameters]
        )

    def fetch_value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.run_sql(sql, *parameters).fetchall()
        return rows[0][0] if rows else None


class Database:
    """One connection, opened on first use. Threads may share it; a lock serializes them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self._connection: Connection | None = None
        self._is_corrupt = False

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        """A consistent snapshot. If the file does not exist, that of an empty database."""
        with (
            self.lock,
            self._translate_errors(UserError, "Cannot read the chats"),
            self._open_for_reading() as connection,
        ):
            connection.execute("BEGIN")
            try:
                migrations.check_schema_version(connection)
                yield connection
            finally:
                connection.rollback()

    @contextmanager
    def begin_write(self, failure: str, *, is_durable: bool = True) -> Iterator[Connection]:
        """A transaction. `failure` starts the message of its SaveError.

        Every commit survives the death of the process. A durable one is flushed to the disk, and
        so survives a power loss too.
        """
        with self.lock, self._translate_errors(SaveError, failure):
            if self._is_corrupt:
                raise migrations.CorruptDatabaseError
            connection = self._open()
            connection.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")
            with _begin_immediate(connection):
                yield connection

    @contextmanager
    def begin_secure_delete(self) -> Iterator[Connection]:
        """A transaction whose deleted rows cannot be recovered from the files once it returns."""
        with self.lock:
            with self.begin_write("Not deleted") as connection:
                yield connection
                connection.execute("INSERT INTO pending_vacuums VALUES (NULL)")
            with self._translate_errors(SaveError, _VACUUM_FAILURE):
                self._run_pending_vacuum(connection)

    def close(self) -> None:
        """This also completes a deletion that was interrupted in any process."""
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is None:
                return
            with closing(connection), suppress(SaveError, sqlite3.DatabaseError):
                if not self._is_corrupt:
                    migrations.check_schema_version(connection)
                    self._run_pending_vacuum(connection)

    def _run_pending_vacuum(self, connection: Connection) -> None:
        """`secure_delete` leaves the index's trigrams, and copies of rows that changed page."""
        if number := connection.fetch_value("SELECT max(number) FROM pending_vacuums"):
            connection.execute("INSERT INTO trigrams (trigrams) VALUES ('optimize')")
            connection.execute("VACUUM")
            self._truncate_wal(connection)
            connection.run_sql("DELETE FROM pending_vacuums WHERE number <= ?", number)

    def _truncate_wal(self, connection: Connection) -> None:
        for is_last_attempt in _retry_until_timeout():
            if not connection.fetch_value("PRAGMA wal_checkpoint(TRUNCATE)"):
                return
            if is_last_attempt:
                raise SaveError(f"{_VACUUM_FAILURE}: {self._describe_lock()}")

    @contextmanager
    def _open_for_reading(self) -> Iterator[Connection]:
        if self._connection is None and not _get_file_size(self.path):
            with closing(
                sqlite3.connect(":memory:", isolation_level=None, factory=Connection)
            ) as connection:
                migrations.apply_migrations(connection)
                yield connection
            return
        try:
            connection = self._open()
        except sqlite3.OperationalError as error:
            if _get_error_code(error) not in _ACCESS_CODES + _DISK_FULL_CODES:
                raise
        else:
            yield connection
            return
        # Even a reader needs a new -shm file. If it cannot be created, chats must still open.
        has_wal = _get_file_size(Path(f"{self.path}-wal"))
        with closing(self._connect("mode=rw" if has_wal else "immutable=1")) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            yield connection

    def _connect(self, uri_query: str) -> Connection:
        return sqlite3.connect(
            f"{self.path.as_uri()}?{uri_query}",
            uri=True,
            timeout=BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            factory=Connection,
        )

    def _open(self) -> Connection:
        if self._connection is None:
            if not self.path.exists():
                paths.create_private_directory(self.path.parent)
                # SQLite gives its -wal and -shm files the same mode.
                os.close(os.open(self.path, os.O_CREAT, 0o600))
            connection = self._connect("mode=rw")
            try:
                self._initialize(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _initialize(self, connection: Connection) -> None:
        # This check comes first, so that an unsupported file is never modified.
        version = migrations.check_schema_version(connection)
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):  # a copy restored from a backup may be world-readable
                path = Path(f"{self.path}{suffix}")
                if (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & 0o700)
        for is_last_attempt in _retry_until_timeout():
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if is_last_attempt or _get_error_code(error) != sqlite3.SQLITE_BUSY:
                    raise
        # Builds of SQLite differ in these defaults. On macOS only F_FULLFSYNC reaches the disk.
        connection.executescript(
            """PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA trusted_schema = ON;
            PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;
            PRAGMA journal_size_limit = 8000000;"""
        )
        if version < len(migrations.MIGRATIONS):
            with _begin_immediate(connection):
                migrations.apply_migrations(connection)

    @contextmanager
    def _translate_errors(self, error_type: type[UserError], failure: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = self._describe_access_error(str(error.strerror))
            raise error_type(f"{failure}: {cause}") from error
        except sqlite3.DatabaseError as error:
            self._is_corrupt |= _is_corruption(error)
            raise error_type(f"{failure}: {self._describe_error(error)}") from error

    def _describe_error(self, error: sqlite3.DatabaseError) -> str:
        if isinstance(error, migrations.NewerSchemaError):
            return f"{self.path} was written by a newer mlxchat. Upgrade mlxchat to use it."
        if _is_corruption(error):
            return (
                f"{self.path} is damaged, or is not a database of chats. Restore it from a backup, "
                "or move it away to start a new one."
            )
        if _get_error_code(error) == sqlite3.SQLITE_BUSY:
            return self._describe_lock()
        if _get_error_code(error) in _DISK_FULL_CODES:
            return f"the disk that holds {self.path} is full or failing. Free some space."
        return self._describe_access_error(str(error))

    def _describe_lock(self) -> str:
        return f"another program keeps {self.path} locked. Close it and try again."

    def _describe_access_error(self, reason: str) -> str:
        return (
            f"cannot use {self.path} ({reason}). Check the directory's permissions and free space, "
            "or set MLXCHAT_HOME to another directory."
        )


@contextmanager
def _begin_immediate(connection: Connection) -> Iterator[None]:
    try:
        connection.execute("BEGIN IMMEDIATE")
        migrations.check_schema_version(connection)  # a newer release may have migrated it
        yield
        connection.commit()
    finally:
        connection.rollback()


def _retry_until_timeout() -> Iterator[bool]:
    """For statements that ignore the busy timeout. Yields whether it has expired."""
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        yield time.monotonic() > deadline
        time.sleep(_RETRY_INTERVAL_SECONDS)


def _is_corruption(error: sqlite3.DatabaseError) -> bool:
    is_invalid_content = isinstance(error, migrations.CorruptDatabaseError)
    return is_invalid_content or _get_error_code(error) in _CORRUPTION_CODES


def _get_error_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):  # another process may delete the -wal file
        return 0
