"""The store on a full disk, without permissions, under a lock, corrupted and killed."""

import os
import random
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from mlxchat.core import paths
from mlxchat.core.chat import Attachment, Draft, Reasoning, ToolResult
from mlxchat.core.errors import SaveError, UserError
from mlxchat.interchange.exporter import export_to_file
from mlxchat.storage import connection
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.search import normalize_for_search
from tests.support.chats import (
    append_message,
    create_chat,
    dump_chat,
    execute_sql,
    save_chat,
    save_new_chat,
)

SCRIPT_PRELUDE = """
import os, sys
from tests.support.chats import *
store = ChatStore()
"""


def start_script(code, command_prefix=()):
    command = [*command_prefix, sys.executable, "-c", SCRIPT_PRELUDE + code]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
    )


@contextmanager
def limit_file_size(max_bytes):
    """The kernel then truncates a write, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def limit_wal_growth(max_bytes):
    return limit_file_size(Path(f"{paths.get_database_path()}-wal").stat().st_size + max_bytes)


def test_partial_write_is_reported_and_the_first_turn_still_opens(store, tmp_path):
    chat = save_new_chat(store, "first", "turn")
    expected = dump_chat(chat)
    with limit_wal_growth(10_000), pytest.raises(SaveError, match=r"Not saved: the disk .* full"):
        save_chat(store, chat, append_message(chat, "user", "long " * 20_000))
    export_to_file(chat, tmp_path / "unsaved.md", "md")
    assert "long long" in (tmp_path / "unsaved.md").read_text()
    assert dump_chat(ChatStore().load_chat("last")) == expected
    assert execute_sql("PRAGMA integrity_check") == [("ok",)]


def test_next_save_includes_the_changes_of_failed_saves(store, other_store):
    chat = save_new_chat(store, "first", "half")
    reply = chat.get_active_path()[-1]
    reply.parts[0].text += " and the rest" * 1000
    chat.settings["temp"] = 0.1
    new_messages = append_message(chat, "user", "second"), append_message(chat, "assistant", "a")
    for message in (reply, *new_messages):
        with limit_wal_growth(0), pytest.raises(SaveError):
            save_chat(store, chat, message)
    save_chat(store, chat, append_message(chat, "user", "third"))
    assert dump_chat(other_store.load_chat("last")) == dump_chat(chat)


@pytest.mark.parametrize("exit_statement", ["store.close()", "os._exit(0)"])
def test_chats_open_while_the_disk_is_full(store, exit_statement):
    start_script(f"save_new_chat(store, 'kept'); {exit_statement}").communicate()
    with limit_file_size(0):
        summaries = store.search_chats("kept")
        with pytest.raises(SaveError):
            save_new_chat(store, "more")
    assert len(summaries) == 1


def test_read_only_directory_is_readable_and_refuses_a_save(store, home):
    save_new_chat(store, "kept")
    store.close()
    command_prefix = []
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root ignores permissions, and setpriv is not installed")
        command_prefix = ["setpriv", "--bounding-set=-dac_override"]
    home.chmod(0o500)
    code = """
print(store.load_chat("last").title)
try: save_new_chat(store, "more")
except Exception as error: print(type(error).__name__, error)
"""
    title, error = start_script(code, command_prefix).communicate()[0].splitlines()
    home.chmod(0o700)
    assert title == "kept"
    assert error.startswith("SaveError") and "permissions" in error


def test_file_at_the_path_of_the_data_directory_is_reported(store, home):
    home.write_text("")
    with pytest.raises(SaveError, match="MLXCHAT_HOME"):
        save_new_chat(store, "q")


def test_deletion_removes_a_cache_file_that_is_created_meanwhile(store, monkeypatch):
    chat = save_new_chat(store, "Hi")
    (directory := paths.get_chat_cache_directory(chat.id)).mkdir(parents=True, exist_ok=True)
    remove_directory = os.rmdir

    def create_file_and_remove(*arguments, **options):
        monkeypatch.setattr(os, "rmdir", remove_directory)
        (directory / "cache.tmp").touch()
        remove_directory(*arguments, **options)

    monkeypatch.setattr(os, "rmdir", create_file_and_remove)
    store.delete_chats(chat.id)
    assert not directory.exists()


def test_lock_timeout_is_reported(store, other_store, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_TIMEOUT_SECONDS", 0.05)
    with other_store.database.begin_write(""), pytest.raises(SaveError, match="locked"):
        save_new_chat(store, "q")


def test_twenty_processes_create_the_database_and_write_to_one_chat(store):
    code = """
barrier, release = os.pipe()
for index in range(20):
    if not os.fork():
        os.close(release)
        os.read(barrier, 1)
        chat = Chat(id="abcabcabcabc")
        for turn in range(5):
            save_chat(store, chat, append_message(chat, "user", f"q {index} {turn}"))
            reply = append_message(chat, "assistant", "")
            for word in ("a", index, turn):
                reply.parts[0].text += f"{word} "
                store.prepare_save(chat, reply, is_durable=False)()
        os._exit(0)
os.close(release)
print([os.wait()[1] for _ in range(20)])
"""
    assert start_script(code).communicate()[0] == f"{[0] * 20}\n"
    texts = sorted(message.text.strip() for message in store.load_chat("last").messages.values())
    assert texts == sorted(f"{r} {i} {turn}" for r in "qa" for i in range(20) for turn in range(5))


@pytest.mark.parametrize("save_count", [1, 17, 140])
def test_killed_process_leaves_its_text_consistent_and_searchable(store, save_count):
    code = """
chat = create_chat("q")
reply = append_message(chat, "assistant", "", finish_reason="interrupted")
for index in range(10**6):
    reply.parts[0].text += f"word{index}; " * 9
    store.prepare_save(chat, reply, is_durable=False)()
    print(flush=True)
"""
    with start_script(code) as writer:
        for _ in range(save_count):
            writer.stdout.readline()
        writer.kill()
    reply = store.load_chat("last").get_active_path()[-1]
    assert reply.finish_reason == "interrupted"
    assert reply.text == "".join(f"word{i}; " * 9 for i in range(reply.text.count(";") // 9))
    assert len(store.search_chats(f"word{save_count - 1};")) == 1
    assert execute_sql("PRAGMA integrity_check") == [("ok",)]


def overwrite_database(offset, data):
    with paths.get_database_path().open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(
    ("corrupt_database", "expected_cause"),
    [
        (lambda: overwrite_database(0, b"junk" * 30), "damaged"),
        (lambda: overwrite_database(4096, b"junk" * 9000), "damaged"),
        (lambda: os.truncate(paths.get_database_path(), 9000), "damaged"),
        (lambda: execute_sql("PRAGMA application_id = 7"), "not a database of chats"),
        (lambda: execute_sql("PRAGMA user_version = 999"), "newer mlxchat"),
    ],
)
def test_unusable_database_is_not_modified(store, home, corrupt_database, expected_cause):
    save_new_chat(store, "q")
    store.close()
    corrupt_database()
    expected_bytes = paths.get_database_path().read_bytes()
    with pytest.raises(SaveError, match=expected_cause):
        save_new_chat(store, "more")
    with pytest.raises(UserError, match=expected_cause):
        store.load_chat("last")
    store.close()
    assert paths.get_database_path().read_bytes() == expected_bytes
    assert list(home.iterdir()) == [paths.get_database_path()]


def test_migration_by_a_newer_release_stops_an_open_store(store):
    save_new_chat(store, "q")
    execute_sql("PRAGMA user_version = 999")
    with pytest.raises(SaveError, match="newer"):
        save_new_chat(store, "more")


@pytest.mark.parametrize("is_restored_backup", [False, True])
def test_only_the_owner_can_read_the_files(store, home, is_restored_backup):
    if is_restored_backup:
        save_new_chat(store, "q")
        store.close()
        paths.get_database_path().chmod(0o644)
    umask = os.umask(0)
    try:
        save_new_chat(store, "q")
    finally:
        os.umask(umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in [home, *home.iterdir()]}
    assert modes == {"home": 0o700, "chats.db": 0o600, "chats.db-wal": 0o600, "chats.db-shm": 0o600}


def find_secret_fragments(home):
    # Another process reads the files, since closing one would release this process's locks on it.
    data = subprocess.check_output(["cat", *(path for path in home.rglob("*") if path.is_file())])
    fragments = ("Secret", "secret", "鼹", normalize_for_search("鼹"))
    return [fragment for fragment in fragments if fragment.encode() in data]


@pytest.mark.parametrize("scenario", ["small database", "large database", "killed during vacuum"])
def test_deletion_leaves_no_fragment(store, other_store, home, monkeypatch, scenario):
    rng = random.Random(1)
    chat = create_chat("Secret-title 鼹鼠")
    chat.settings["system"] = "Secret-system"
    reply = append_message(chat, "assistant", "", finish_reason="interrupted")
    for _ in range(150):
        reply.parts[0].text += "Secret-answer " * rng.randrange(9)
        store.prepare_save(chat, reply, is_durable=False)()
        other_store.prepare_save(create_chat("kept " * rng.randrange(200)), is_durable=False)()
        parts = Reasoning("Secret-1"), Attachment("Secret-2", "Secret-3"), ToolResult("c", "Secret")
        store.prepare_save(chat, append_message(chat, "user", *parts), is_durable=False)()
    store.save_draft(chat.id, Draft("Secret-draft", (Attachment("Secret-4", "Secret-5"),)))
    cache_directory = paths.create_private_directory(paths.get_chat_cache_directory(chat.id))
    (cache_directory / "tokens").write_text("Secret-cache")
    if scenario == "large database":
        store.set_preference("padding", "x" * 38_000_000)
    if scenario == "killed during vacuum":
        monkeypatch.setattr(store.database, "_run_pending_vacuum", lambda connection: None)
    assert len(find_secret_fragments(home)) == 4

    store.delete_chats(chat.id)  # neither store is closed, as after a kill
    if scenario == "killed during vacuum":
        assert not other_store.search_chats("Secret")
        assert execute_sql("SELECT count(*) FROM pending_vacuums") == [(1,)]
        other_store.close()

    assert find_secret_fragments(home) == []
    assert execute_sql("PRAGMA freelist_count") == [(0,)]
    assert not cache_directory.exists()
    execute_sql("CREATE VIRTUAL TABLE terms USING fts5vocab (trigrams, row)")
    terms = {term for (term,) in execute_sql("SELECT term FROM terms")}
    assert terms <= {" ke", "kep", "ept", "pt ", "t k"}
    assert len(other_store.search_chats()) == 150
    assert all("kept" in prompt for prompt in other_store.get_recent_prompts(500))
