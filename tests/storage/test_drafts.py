import os
from contextlib import closing

from mlxchat.core.chat import Attachment, Draft
from mlxchat.storage.chat_store import ChatStore
from tests.support.chats import execute_sql, read_draft_texts, save_new_chat

DRAFT = Draft("/health returns 500\nafter a restart\n为什么", (Attachment("a.log", "错误\0"),))


def test_drafts_and_their_attachments_persist(store, other_store):
    chat = save_new_chat(store, "q")
    store.save_draft("", DRAFT)
    store.save_draft(chat.id, Draft("old"))
    store.close()
    assert (other_store.claim_draft(""), other_store.claim_draft(chat.id)) == (DRAFT, Draft("old"))
    other_store.save_draft("", Draft())
    assert other_store.claim_draft("") == Draft()
    assert execute_sql("SELECT * FROM draft_attachments") == []


def test_second_window_neither_loads_nor_clears_the_draft_of_an_open_window(store, other_store):
    store.save_draft("", DRAFT)
    assert other_store.claim_draft("") == Draft()
    other_store.save_draft("", Draft("sent soon"))
    other_store.save_draft("", Draft())
    assert store.claim_draft("") == DRAFT


def test_each_later_window_claims_one_draft(store, other_store):
    store.save_draft("", Draft("first"))
    other_store.save_draft("", Draft("second"))
    store.close()
    other_store.close()
    assert [client.claim_draft("").text for client in (store, other_store)] == ["second", "first"]
    with closing(ChatStore()) as third_store:
        assert third_store.claim_draft("") == Draft()


def test_draft_of_a_killed_window_can_be_claimed(store, other_store, home):
    store.save_draft("", DRAFT)
    os.close(store._drafts._lock_descriptor)  # as the kernel does; the lock file stays
    store._drafts._lock_descriptor = None
    assert other_store.claim_draft("") == DRAFT
    other_store.close()
    assert list((home / "draft-locks").iterdir()) == []


def test_typing_does_not_rewrite_the_attachments(store):
    store.save_draft("", DRAFT)
    statements = []
    store.database._connection.set_trace_callback(statements.append)
    store.save_draft("", Draft("more", DRAFT.attachments))
    assert not any("draft_attachments" in sql for sql in statements)
    assert store.claim_draft("") == Draft("more", DRAFT.attachments)
    store.save_draft("", Draft("detached"))
    assert (store.claim_draft(""), read_draft_texts()) == (Draft("detached"), ["detached"])
