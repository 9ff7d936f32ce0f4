"""The database schema. Version N is the result of the first N migrations, which never change."""

import sqlite3

APPLICATION_ID = int.from_bytes(b"mlxc")

_MIGRATION_1 = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    """CREATE TABLE chats (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        updated REAL NOT NULL,
        created REAL NOT NULL,
        head TEXT,
        title TEXT NOT NULL,
        folded_title TEXT NOT NULL,
        settings TEXT NOT NULL
    )""",
    "CREATE INDEX chats_by_time ON chats (updated)",
    # `record` is the message as JSON, without the text of its parts. Each write changes `revision`.
    """CREATE TABLE messages (
        key INTEGER PRIMARY KEY,
        chat INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
        id TEXT NOT NULL,
        parent TEXT,
        role TEXT NOT NULL,
        created REAL NOT NULL,
        revision INTEGER NOT NULL,
        record TEXT NOT NULL,
        UNIQUE (chat, id),
        FOREIGN KEY (chat, parent) REFERENCES messages (chat, id)
    )""",
    "CREATE INDEX messages_by_parent ON messages (chat, parent)",
    "CREATE INDEX questions_by_time ON messages (created) WHERE role = 'user'",
    # A part's text in chunks, so that a streaming reply rewrites only its last chunk.
    # `folded` is the case-folded text that a search reads, or null if the part is not searched.
    """CREATE TABLE pieces (
        key INTEGER PRIMARY KEY,
        chat INTEGER NOT NULL,
        message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
        part INTEGER NOT NULL,
        number INTEGER NOT NULL,
        folded TEXT,
        text TEXT NOT NULL,
        UNIQUE (message, part, number)
    )""",
    "CREATE INDEX searched_pieces ON pieces (chat) WHERE folded IS NOT NULL",
    """CREATE VIRTUAL TABLE trigrams USING fts5 (
        folded, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1'
    )""",
    """CREATE TRIGGER piece_added AFTER INSERT ON pieces WHEN new.folded IS NOT NULL BEGIN
        INSERT INTO trigrams (rowid, folded) VALUES (new.key, new.folded);
    END""",
    """CREATE TRIGGER piece_removed AFTER DELETE ON pieces WHEN old.folded IS NOT NULL BEGIN
        INSERT INTO trigrams (trigrams, rowid, folded) VALUES ('delete', old.key, old.folded);
    END""",
    "CREATE TABLE scrubs_owed (number INTEGER PRIMARY KEY AUTOINCREMENT)",
    "CREATE TABLE drafts (chat_id TEXT PRIMARY KEY, text TEXT NOT NULL)",
    "CREATE TABLE preferences (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
)

# Each window has its own drafts, which include attachments.
_MIGRATION_2 = (
    "ALTER TABLE drafts RENAME TO shared_drafts",
    """CREATE TABLE drafts (
        key INTEGER PRIMARY KEY,
        chat_id TEXT NOT NULL,
        owner TEXT NOT NULL,
        updated REAL NOT NULL,
        text TEXT NOT NULL,
        UNIQUE (chat_id, owner)
    )""",
    """CREATE TABLE draft_attachments (
        key INTEGER PRIMARY KEY,
        draft INTEGER NOT NULL REFERENCES drafts ON DELETE CASCADE,
        record TEXT NOT NULL
    )""",
    "CREATE INDEX attachments_by_draft ON draft_attachments (draft)",
    "INSERT INTO drafts SELECT NULL, chat_id, 'none', 0, text FROM shared_drafts",
    "DROP TABLE shared_drafts",
    "ALTER TABLE scrubs_owed RENAME TO pending_vacuums",
)

# A summary of a branch, up to and including `message`.
_MIGRATION_3 = (
    """CREATE TABLE summaries (
        message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
        is_automatic INTEGER NOT NULL,
        text TEXT NOT NULL
    )""",
)

MIGRATIONS: list[tuple[str, ...]] = [_MIGRATION_1, _MIGRATION_2, _MIGRATION_3]


class NewerSchemaError(sqlite3.DatabaseError):
    """A later release wrote the database."""


class CorruptDatabaseError(sqlite3.DatabaseError):
    """SQLite can read the file, but its contents are not a valid database of chats."""


def check_schema_version(connection: sqlite3.Connection) -> int:
    """Return the schema version, which is 0 for an empty database. Raise if it is unsupported."""
    version, application_id, table_count = connection.execute(
        """SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)
        FROM pragma_user_version, pragma_application_id"""
    ).fetchone()
    if version > len(MIGRATIONS):
        raise NewerSchemaError
    if (version or table_count) and (application_id != APPLICATION_ID or version < 1):
        raise CorruptDatabaseError
    return int(version)


def apply_migrations(connection: sqlite3.Connection) -> None:
    """Upgrade the schema, inside the caller's transaction."""
    current_version = check_schema_version(connection)
    for version, statements in enumerate(MIGRATIONS[current_version:], current_version + 1):
        for statement in statements:
            connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {version}")
