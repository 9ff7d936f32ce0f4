"""Data of each released format. That release's commands and store wrote the files in format_N/."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from mlxchat.core import paths
from mlxchat.core.chat import Attachment, Draft
from mlxchat.core.errors import UserError
from mlxchat.interchange.exporter import render_chat
from mlxchat.storage import migrations
from mlxchat.storage.importer import import_file
from tests.support.chats import append_message, create_full_chat, dump_chat, execute_sql, save_chat

DATA_DIRECTORY = Path(__file__).parent
EXPORT_PATHS = sorted(DATA_DIRECTORY.glob("format_*/*.json"))
FULL_CHAT_ID = create_full_chat().id
DRAFT_ATTACHMENTS = {1: (), 2: (Attachment("名单.csv", "姓名,城市\n张伟,北京", "GB18030"),)}

for_each_export = pytest.mark.parametrize(
    "export_path", EXPORT_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)
for_each_format = pytest.mark.parametrize("version", [1, 2])


def install_database(directory_name):
    paths.create_private_directory(paths.get_data_directory())
    shutil.copy(DATA_DIRECTORY / directory_name / "chats.db", paths.get_database_path())


@for_each_export
def test_migrated_chat_exports_the_same_bytes(store, export_path):
    install_database(export_path.parent.name)
    expected = export_path.read_text(encoding="utf-8")
    assert render_chat(store.load_chat(json.loads(expected)["id"]), "json") == expected
    assert [chat.is_changed for chat in import_file(store, export_path).chats] == [False]


@pytest.mark.parametrize(("version", "match_count"), [(1, 2), (2, 1)])
def test_migrated_database_keeps_drafts_preferences_and_index(store, version, match_count):
    install_database(f"format_{version}")
    chat = store.load_chat(FULL_CHAT_ID)
    assert dump_chat(chat) == dump_chat(create_full_chat())
    assert store.claim_draft("") == Draft("An unsent draft\n草稿", DRAFT_ATTACHMENTS[version])
    assert store.claim_draft(chat.id) == Draft("And 227?")
    assert store.get_preference("theme") == "light"
    save_chat(store, chat, append_message(chat, "user", "more"))
    assert [len(store.search_chats(query)) for query in ("质数", "质数 more")] == [match_count, 1]
    store.delete_chats(chat.id)
    assert execute_sql("PRAGMA integrity_check") == [("ok",)]
    assert execute_sql("PRAGMA user_version") == [(len(migrations.MIGRATIONS),)]


@for_each_format
def test_chat_opens_if_a_full_disk_prevents_the_migration(store, monkeypatch, version):
    def raise_disk_full(connection):
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        raise error

    install_database(f"format_{version}")
    expected = dump_chat(create_full_chat())
    monkeypatch.setattr(migrations, "apply_migrations", raise_disk_full)
    assert dump_chat(store.load_chat(FULL_CHAT_ID)) == expected


@for_each_export
def test_released_export_is_imported_whole(store, export_path):
    expected = json.loads(export_path.read_bytes())
    for key in ("model", "bits", "server"):  # a file never sets these
        expected["settings"].pop(key, None)
    import_file(store, export_path)
    assert json.loads(render_chat(store.load_chat("last"), "json")) == expected


@for_each_format
def test_migration_is_atomic(store, monkeypatch, version):
    install_database(f"format_{version}")
    released = migrations.MIGRATIONS
    drafts = execute_sql("SELECT * FROM drafts")
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, ("DROP TABLE drafts", "invalid")])
    with pytest.raises(UserError):
        store.load_chat("last")
    assert execute_sql("SELECT * FROM drafts") == drafts
    assert execute_sql("PRAGMA user_version") == [(version,)]
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, ("CREATE TABLE added (x)",)])
    assert dump_chat(store.load_chat(FULL_CHAT_ID)) == dump_chat(create_full_chat())
    assert execute_sql("PRAGMA user_version") == [(len(released) + 1,)]
