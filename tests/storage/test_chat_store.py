from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.core import paths
from mlxchat.core.chat import Chat, Draft, Notice, Reasoning, Text, ToolCall, Usage
from mlxchat.core.errors import SaveError, UserError
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.queries import CHUNK_SIZE
from tests.support.chats import (
    append_message,
    create_chat,
    create_full_chat,
    dump_chat,
    read_draft_texts,
    save_chat,
    save_new_chat,
)


def test_chat_round_trips(store, other_store):
    chat = create_full_chat()
    chat.get_active_path()[-1].usage = Usage(is_estimated=True, accepted_prediction_tokens=3)
    save_chat(store, chat)
    assert dump_chat(loaded := other_store.load_chat(chat.id)) == dump_chat(chat)
    assert loaded.get_active_path()[-1].usage == chat.get_active_path()[-1].usage


def test_reading_creates_no_file(store, home):
    assert store.search_chats("x") == store.get_recent_prompts(5) == []
    assert (store.claim_draft(""), store.get_preference("theme")) == (Draft(), None)
    store.save_draft("", Draft())
    save_chat(store, Chat())
    for method in (store.load_chat, store.delete_chats):
        with pytest.raises(UserError, match="No chat"):
            method("last")
    assert not home.exists()


def test_read_only_store_writes_no_chat_or_draft(store):
    expected, read_only_store = save_new_chat(store, "kept"), ChatStore(read_only=True)
    chat = read_only_store.load_chat("last")
    save_chat(read_only_store, chat, append_message(chat, "assistant", "secret"))
    save_chat(read_only_store, create_chat("secret"))
    read_only_store.save_draft("", Draft("secret"))
    assert dump_chat(store.load_chat("last")) == dump_chat(expected)
    assert read_draft_texts() == []


def test_chat_is_resolved_by_prefix_or_last(store):
    for chat_id in ("abc111111111", "abd222222222"):
        chat = create_chat(chat_id)
        chat.id = chat_id
        save_chat(store, chat)
    assert store.load_chat("ABC").id == "abc111111111"
    assert store.load_chat("Last").id == "abd222222222"
    with pytest.raises(UserError, match="Several"):
        store.load_chat("ab")
    for reference in ("", "%", "a_c", "abc1111111111", "\udcff"):
        with pytest.raises(UserError, match="No chat has"):
            store.load_chat(reference)


def test_nul_is_kept_and_a_lone_surrogate_is_replaced(store):
    chat = save_new_chat(store, "a\0b \udcff end")
    assert store.load_chat(chat.id).get_active_path()[0].text == "a\0b \ufffd end"
    assert len(store.search_chats("end")) == 1


EDITS = st.tuples(
    st.sampled_from(["extend", "extend", "append", "replace", "remove"]),
    st.integers(0, 5),
    st.sampled_from([0, 1, 63, 64, 65, CHUNK_SIZE - 64, CHUNK_SIZE - 1, CHUNK_SIZE, 9000]),
)


@settings(max_examples=50)
@given(st.lists(EDITS, max_size=10))
def test_every_edit_of_a_streaming_reply_is_saved(store, edits):
    chat = create_chat("q")
    reply = append_message(chat, "assistant", Reasoning(""))
    for step, (operation, index, length) in enumerate(edits):
        text = (f"{step}字 " * length)[:length]
        parts = [Text(text), Reasoning(text), Notice("n", text), ToolCall("c", f"t{step}", text)]
        if operation == "append" or not reply.parts:
            reply.parts.append(parts[index % 4])
        elif operation == "remove":
            del reply.parts[index % len(reply.parts)]
        elif operation == "extend" and isinstance(reply.parts[-1], Text | Reasoning):
            reply.parts[-1].text += text
        else:
            reply.parts[index % len(reply.parts)] = parts[step % 4]
        store.prepare_save(chat, reply, is_durable=False)()
        assert dump_chat(store.load_chat(chat.id)) == dump_chat(chat)


def test_prepared_save_is_a_snapshot(store):
    chat = create_chat("q", "so far")
    write = store.prepare_save(chat, reply := chat.get_active_path()[-1])
    expected = dump_chat(chat)
    reply.parts[0].text += " and later"
    append_message(chat, "user", "next")
    write()
    assert dump_chat(store.load_chat(chat.id)) == expected


def measure_incremental_save(store, chat, reply):
    """The number of SQL statements in one save, and their total length."""
    save_chat(store, chat, reply)
    reply.parts[-1].text += "more "
    statements = []
    store.database._connection.set_trace_callback(statements.append)
    save_chat(store, chat, reply)
    store.database._connection.set_trace_callback(None)
    statements = [sql for sql in statements if not sql.startswith("--")]  # those of triggers
    return len(statements), sum(map(len, statements))


def test_save_cost_is_independent_of_chat_and_reply_length(store):
    short_chat, long_chat = create_chat("q"), create_chat(*["turn"] * 1001)
    tail = "word " * 200
    reply = append_message(short_chat, "assistant", Reasoning("t"), tail)
    short_count, short_length = measure_incremental_save(store, short_chat, reply)
    parts = Reasoning("t" * 100_000), "w" * CHUNK_SIZE * 30 + tail
    reply = append_message(long_chat, "assistant", *parts)
    long_count, long_length = measure_incremental_save(store, long_chat, reply)
    assert long_count == short_count
    assert long_length < short_length * 1.1


def test_two_clients_append_to_one_chat(store, other_store):
    ours = save_new_chat(store, "q", "a")
    theirs = other_store.load_chat(ours.id)
    other_store.rename_chat(ours.id, " New \n title ")
    save_chat(other_store, theirs, append_message(theirs, "user", "theirs"))
    save_chat(store, ours, append_message(ours, "user", "ours"))
    chat = other_store.load_chat(ours.id)
    assert [message.text for message in chat.messages.values()] == ["q", "a", "theirs", "ours"]
    assert (chat.title, chat.head) == ("New title", ours.head)


def test_two_clients_continuing_one_reply_get_a_version_each(store, other_store):
    ours = save_new_chat(store, "q", "start ")
    theirs = other_store.load_chat(ours.id)
    for client, chat, text in [(store, ours, "a"), (other_store, theirs, "b")] * 2:
        reply = chat.get_active_path()[-1]
        reply.parts[0].text += text * 9000
        save_chat(client, chat, reply)
    texts = [message.text for message in other_store.load_chat(ours.id).messages.values()]
    assert texts == ["q", "start " + "a" * 18000, "start " + "b" * 18000]


def test_model_and_server_are_merged_together(store, other_store):
    ours = create_chat("q")
    ours.settings = {"server": None, "model": "7b", "bits": None}
    save_chat(store, ours)
    theirs = other_store.load_chat(ours.id)
    theirs.settings |= {"server": "http://localhost/v1", "model": None}
    save_chat(other_store, theirs, setting_keys=["server"])
    ours.settings["model"] = "14b"
    save_chat(store, ours, setting_keys=["model"])
    assert store.load_chat(ours.id).settings == {"server": None, "model": "14b", "bits": None}


def test_threads_share_a_store(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: save_new_chat(store, f"q{index}"), range(20)))
    assert len(store.search_chats()) == 20


def test_deleted_chat_is_restored_only_by_a_new_user_message(store, other_store):
    chat = save_new_chat(store, "q", "streaming")
    other_store.delete_chats(chat.id)
    with pytest.raises(SaveError, match="was deleted"):
        save_chat(store, chat, chat.get_active_path()[-1])
    store.save_draft(chat.id, Draft("unsent"))
    assert (other_store.search_chats(), read_draft_texts(chat.id)) == ([], [])
    save_chat(store, chat, append_message(chat, "user", "again"))
    assert dump_chat(other_store.load_chat(chat.id)) == dump_chat(chat)


def roll_back_messages(store, chat, *messages):
    for message in messages:
        del chat.messages[message.id]
    chat.head = messages[0].parent
    save_chat(store, chat)


def test_rollback_removes_the_turn_and_then_the_empty_chat(store):
    chat = save_new_chat(store, "q", "a")
    append_message(chat, "user", "refused")
    save_chat(store, chat, append_message(chat, "assistant"))
    roll_back_messages(store, chat, *chat.get_active_path()[2:])
    assert dump_chat(store.load_chat(chat.id)) == dump_chat(chat)
    assert store.search_chats("refused") == []
    roll_back_messages(store, chat, *chat.get_active_path())
    assert store.search_chats() == []
    save_chat(store, chat, append_message(chat, "user", "again"))
    assert len(store.search_chats("again")) == 1


def test_rollback_keeps_a_message_that_another_client_replied_to(store, other_store):
    chat = save_new_chat(store, "q", "a", "refused")
    theirs = other_store.load_chat(chat.id)
    save_chat(other_store, theirs, append_message(theirs, "assistant", "theirs"))
    roll_back_messages(store, chat, chat.get_active_path()[-1])
    assert dump_chat(other_store.load_chat(chat.id)) == dump_chat(theirs)


def test_prompt_history_and_preferences_persist(store, other_store):
    save_new_chat(store, "one", "a", "two", "b", "one", "c", "three")
    store.set_preference("theme", "light")
    store.set_preference("theme", "dark")
    store.close()
    assert other_store.get_preference("theme") == "dark"
    assert other_store.get_recent_prompts(9) == ["three", "one", "two"]
    assert other_store.get_recent_prompts(1) == ["three"]


def test_data_directory_may_have_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("MLXCHAT_HOME", str(tmp_path / "Cafe\u0301 #1?mode=ro%20" / "中"))
    save_new_chat(ChatStore(), "hello")
    assert paths.get_database_path().exists()
    assert len(ChatStore().search_chats("hello")) == 1
