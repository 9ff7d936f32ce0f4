"""Data that the first release wrote. Its commands and its store created the files in format_1/."""

import json
import shutil
from pathlib import Path

import pytest

from mlxchat.core import paths
from mlxchat.core.chat import Draft
from mlxchat.core.errors import UserError
from mlxchat.interchange.exporter import render_chat
from mlxchat.storage import migrations
from mlxchat.storage.importer import import_file
from tests.support.chats import append_message, create_full_chat, dump_chat, execute_sql

FORMAT_1_DIRECTORY = Path(__file__).parent / "format_1"
EXPORT_PATHS = [FORMAT_1_DIRECTORY / "branches.json", FORMAT_1_DIRECTORY / "server.json"]
FULL_CHAT_ID = create_full_chat().id


@pytest.fixture
def format_1_database():
    paths.create_private_directory(paths.get_data_directory())
    shutil.copy(FORMAT_1_DIRECTORY / "chats.db", paths.get_database_path())


@pytest.mark.parametrize("export_path", EXPORT_PATHS, ids=lambda path: path.stem)
def test_migrated_chat_exports_the_same_bytes(format_1_database, store, export_path):
    expected = export_path.read_text(encoding="utf-8")
    assert render_chat(store.load_chat(json.loads(expected)["id"]), "json") == expected
    assert [chat.is_changed for chat in import_file(store, export_path).chats] == [False]


def test_migrated_database_keeps_drafts_preferences_and_index(format_1_database, store):
    chat = store.load_chat(FULL_CHAT_ID)
    assert dump_chat(chat) == dump_chat(create_full_chat())
    assert store.claim_draft("") == Draft("An unsent draft\n草稿")
    assert store.claim_draft(chat.id) == Draft("And 227?")
    assert store.get_preference("theme") == "light"
    store.save_chat(chat, append_message(chat, "user", "more"))
    assert [len(store.search_chats(query)) for query in ("质数", "质数 more")] == [2, 1]
    store.delete_chats(chat.id)
    assert execute_sql("PRAGMA integrity_check") == [("ok",)]
    assert execute_sql("PRAGMA user_version") == [(len(migrations.MIGRATIONS),)]


@pytest.mark.parametrize("export_path", EXPORT_PATHS, ids=lambda path: path.stem)
def test_format_1_export_is_imported_whole(store, export_path):
    expected = json.loads(export_path.read_bytes())
    for key in ("model", "bits", "server"):  # a file never sets these
        expected["settings"].pop(key, None)
    import_file(store, export_path)
    assert json.loads(render_chat(store.load_chat("last"), "json")) == expected


def test_migration_is_atomic(format_1_database, store, monkeypatch):
    released = migrations.MIGRATIONS
    drafts = execute_sql("SELECT * FROM drafts")
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, ("DROP TABLE drafts", "invalid")])
    with pytest.raises(UserError):
        store.load_chat("last")
    assert execute_sql("SELECT * FROM drafts") == drafts
    assert execute_sql("PRAGMA user_version") == [(1,)]
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, ("CREATE TABLE added (x)",)])
    assert dump_chat(store.load_chat(FULL_CHAT_ID)) == dump_chat(create_full_chat())
    assert execute_sql("PRAGMA user_version") == [(len(released) + 1,)]
