import json

import pytest

from mlxchat.core import paths
from mlxchat.core.chat import Attachment, Notice, Summary
from mlxchat.core.errors import UserError
from mlxchat.interchange.exporter import render_chat
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.importer import import_file
from tests.support.chats import append_message, create_chat, dump_chat, save_chat, save_new_chat

SUMMARY = Summary("The dog is <b>Waffles</b>. 狗叫华夫。")


def create_summarized_chat():
    chat = create_chat("My dog is Waffles.", "Noted.")
    chat.summaries[chat.head] = SUMMARY
    append_message(chat, "user", Attachment("a.md", "UNSENT\nSENT", long_input="search"), "Why?")
    append_message(chat, "assistant", Notice("excerpts", "1 passage", detail="[a.md:2]"), "So.")
    return chat


def test_summary_is_stored_and_deleted_with_its_chat(store, other_store):
    save_chat(store, chat := create_summarized_chat())
    assert dump_chat(other_store.load_chat("last")) == dump_chat(chat)
    store.delete_chats(chat.id)
    files = paths.get_data_directory().glob("chats.db*")
    assert b"Waffles" not in b"".join(file.read_bytes() for file in files)


def test_read_only_store_saves_no_summary(store):
    save_new_chat(store, "One", "Two")
    read_only_store = ChatStore(read_only=True)
    chat = read_only_store.load_chat("last")
    chat.summaries[chat.head] = SUMMARY
    save_chat(read_only_store, chat)
    assert not store.load_chat("last").summaries


def test_automatic_summary_does_not_replace_a_correction(store, other_store):
    ours = save_new_chat(store, "One", "Two")
    theirs = other_store.load_chat("last")
    theirs.summaries[theirs.head] = correction = Summary("Corrected.", is_automatic=False)
    save_chat(other_store, theirs)
    ours.summaries[ours.head] = SUMMARY
    save_chat(store, ours)
    assert store.load_chat("last").summaries == {ours.head: correction}


@pytest.mark.parametrize("is_summary_first", [True, False])
def test_reply_that_another_client_continues_has_no_summary(store, other_store, is_summary_first):
    ours = save_new_chat(store, "One", "Two")
    theirs = other_store.load_chat("last")
    ours.summaries[ours.head] = SUMMARY
    (reply := theirs.messages[theirs.head]).parts[0].text += " and three"
    writes = [store.prepare_save(ours), other_store.prepare_save(theirs, reply)]
    for write in writes if is_summary_first else reversed(writes):
        write()
    assert not store.load_chat("last").summaries


def test_json_export_restores_summaries_and_excerpts(store, tmp_path):
    chat, path = create_summarized_chat(), tmp_path / "chat.json"
    path.write_text(render_chat(chat, "json"))
    summaries, chat.summaries = chat.summaries, {}
    save_chat(store, chat)
    assert [import_file(store, path).chats[0].is_changed for _ in range(2)] == [True, False]
    assert store.load_chat("last").summaries == summaries
    store.delete_chats(chat.id)
    import_file(store, path)
    assert render_chat(store.load_chat("last"), "json") == path.read_text()


@pytest.mark.parametrize("summaries", [{"unknown": {"text": "x"}}, {"x": 1}, []])
def test_invalid_summaries_are_refused(store, tmp_path, summaries):
    record = json.loads(render_chat(create_summarized_chat(), "json")) | {"summaries": summaries}
    (path := tmp_path / "chat.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="summaries"):
        import_file(store, path)


@pytest.mark.parametrize("export_format", ["md", "html"])
def test_document_shows_the_summary_where_it_applies(export_format):
    text = render_chat(create_summarized_chat(), export_format)
    assert text.index("Noted.") < text.index("狗叫华夫") < text.index("Why?") < text.index("a.md:2")
    assert "<b>" not in text


@pytest.mark.parametrize("export_format", ["jsonl", "r1"])
def test_training_export_has_the_excerpts_and_no_summary(export_format):
    text = render_chat(create_summarized_chat(), export_format)
    assert "[a.md:2]" in text and "My dog is Waffles." in text
    assert "The dog is" not in text and "UNSENT" not in text
