"""Merging of mlxchat's JSON and of OpenAI-style messages into the database."""

import io
import json
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.core import paths
from mlxchat.core.errors import SaveError, UserError
from mlxchat.interchange import sources
from mlxchat.interchange.exporter import EXPORT_FORMATS, render_chat
from mlxchat.storage import queries
from mlxchat.storage.importer import import_file, import_stream
from tests.support.chats import (
    append_message,
    create_full_chat,
    dump_chat,
    save_chat,
    save_new_chat,
)
from tests.support.mutations import MUTATIONS, apply_mutations

TURN = [{"role": "user", "content": "问题：明天会下雨吗"}, {"role": "assistant", "content": "Yes"}]
VALID_LINE = json.dumps({"messages": TURN}) + "\n"
NATIVE_JSON = render_chat(create_full_chat(), "json")


def import_text(store, text):
    return import_stream(store, io.BytesIO(text.encode()), "in.json").chats


def test_native_json_round_trips_and_makes_no_copy(store):
    imported = [*import_text(store, NATIVE_JSON), *import_text(store, NATIVE_JSON)]
    assert [chat.is_changed for chat in imported] == [True, False]
    [summary] = store.search_chats()
    assert dump_chat(store.load_chat(summary.id)) == dump_chat(create_full_chat())


def test_older_export_or_one_without_reasoning_changes_nothing(store):
    chat = create_full_chat()
    chat.get_active_path()[-1].parts[0].text += " continued"
    append_message(chat, "user", "later")
    save_chat(store, chat)
    import_text(store, NATIVE_JSON)
    import_text(store, render_chat(chat, "json", include_reasoning=False))
    [summary] = store.search_chats()
    assert dump_chat(store.load_chat(summary.id)) == dump_chat(chat)


def test_newer_export_adds_its_messages_and_keeps_the_local_settings(store):
    save_chat(store, local := create_full_chat())
    local.settings["model"] = "7b"
    save_chat(store, local, append_message(local, "user", "local"))
    append_message(remote := create_full_chat(), "user", "remote")
    import_text(store, render_chat(remote, "json"))
    merged = store.load_chat(local.id)
    assert merged.messages.keys() == local.messages.keys() | remote.messages.keys()
    assert merged.settings["model"] == "7b"


def test_conflicting_copy_is_kept_beside_the_original_once(store):
    save_chat(store, create_full_chat())
    for _ in range(2):
        import_text(store, NATIVE_JSON.replace("223 是质数。", "Edited"))
    chats = [store.load_chat(summary.id) for summary in store.search_chats()]
    assert sorted(chat.get_active_path()[-1].text for chat in chats) == ["223 是质数。", "Edited"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_every_layout_gives_the_same_chat(store, tmp_path, encoding):
    [expected] = import_text(store, json.dumps(TURN))
    chat = {"messages": TURN}
    for values in ([TURN], [chat], [[chat]], [[TURN]], TURN, [chat] * 2):
        text = "".join(f"\r\n{json.dumps(value, ensure_ascii=False)}\r\n" for value in values)
        (path := tmp_path / "in.txt").write_bytes(text.encode(encoding))
        assert set(import_file(store, path).chats) == {expected._replace(is_changed=False)}


def test_one_invalid_line_rejects_the_file(store):
    with pytest.raises(UserError, match=r"line 2.*Nothing was imported"):
        import_text(store, VALID_LINE + '{"text": "x"}')
    assert not paths.get_database_path().exists()


@pytest.mark.parametrize(
    ("create_path", "expected_cause"),
    [
        (lambda path: None, "No such file"),
        (os.mkfifo, "a pipe"),
        (lambda path: path.mkdir(), "holds no chat"),
        (lambda path: path.write_text(VALID_LINE * 20), "over the limit"),
        (lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"), "not text"),
    ],
)
def test_unreadable_path_is_refused(store, tmp_path, monkeypatch, create_path, expected_cause):
    monkeypatch.setattr(sources, "MAX_BUFFERED_BYTES", 1000)
    create_path(tmp_path / "input")
    with pytest.raises(UserError, match=f"input.*{expected_cause}"):
        import_file(store, tmp_path / "input")


def test_failed_write_imports_nothing(store, monkeypatch):
    existing, write_message = save_new_chat(store, "existing"), queries.write_message

    def write_until_disk_is_full(connection, chat_key, message):
        if message.text == "那质数呢？":
            raise OSError(28, "No space left on device")
        return write_message(connection, chat_key, message)

    monkeypatch.setattr(queries, "write_message", write_until_disk_is_full)
    with pytest.raises(SaveError, match="Nothing was imported"):
        import_text(store, VALID_LINE + NATIVE_JSON)
    assert [chat.id for chat in store.search_chats()] == [existing.id]


@settings(max_examples=200)
@given(st.sampled_from(["json", "jsonl"]), MUTATIONS)
def test_mutated_file_is_refused_or_gives_a_usable_chat(store, source_format, mutations):
    value = json.loads(render_chat(create_full_chat(), source_format))
    text = json.dumps(apply_mutations(value, mutations))
    try:
        imported_chats = import_text(store, text)
    except UserError as error:
        assert not isinstance(error, SaveError)
        return
    for imported in imported_chats:
        chat = store.load_chat(imported.id)
        for export_format in EXPORT_FORMATS:
            with suppress(UserError):  # it may have no answer to train on
                assert render_chat(chat, export_format).encode()
    assert not any(chat.is_changed for chat in import_text(store, text))
