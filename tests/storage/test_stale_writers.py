"""A stateful property test: clients with stale copies of one chat never undo each other."""

import itertools
import os
import tempfile
from contextlib import ExitStack
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from mlxchat.core.chat import Draft
from mlxchat.storage.chat_store import ChatStore
from tests.support.chats import append_message, create_chat, read_draft_texts, save_chat

CLIENT_INDEXES = st.integers(0, 2)
MESSAGE_INDEXES = st.integers(0, 3)


class WriterState:
    def __init__(self, chat_id):
        self.store = ChatStore()
        self.chat = self.store.load_chat(chat_id)
        self.draft_text = self.store.claim_draft(chat_id).text
        self.pending_messages = []  # of a turn that can still be rolled back

    def save_chat(self, *modified, **options):
        self.store.prepare_save(self.chat, *modified, is_durable=False, **options)()

    def get_recent_message(self, index):
        messages = list(self.chat.messages.values())
        return messages[-1 - index % len(messages)]


class StaleWriters(RuleBasedStateMachine):
    """The model is the set of texts that were saved, and the last explicit write of the rest."""

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        home = self.cleanup.enter_context(tempfile.TemporaryDirectory())
        self.cleanup.enter_context(mock.patch.dict(os.environ, MLXCHAT_HOME=home))
        self.observer = ChatStore()
        chat = create_chat("question;", "fragment;")
        chat.settings = {"temp": 0, "system": 0}
        save_chat(self.observer, chat)
        self.chat_id, self.expected_title, self.expected_settings = (
            chat.id,
            chat.title,
            chat.settings,
        )
        self.expected_texts = {"question;", "fragment;"}
        self.expected_drafts = set()
        self.clients = [WriterState(chat.id) for _ in range(3)]
        self.counter = itertools.count(1)

    def teardown(self):
        for store in (self.observer, *(client.store for client in self.clients)):
            store.close()
        self.cleanup.close()

    def generate_text(self):
        return f"text{next(self.counter)};"

    def get_stored_head_text(self):
        return self.observer.load_chat(self.chat_id).get_active_path()[-1].text

    def commit_pending_messages(self, client):
        self.expected_texts.update(message.text for message in client.pending_messages)
        client.pending_messages = []

    @rule(index=CLIENT_INDEXES, message_index=MESSAGE_INDEXES)
    def start_turn(self, index, message_index):
        self.commit_pending_messages(client := self.clients[index])
        client.chat.head = client.get_recent_message(message_index).id
        client.pending_messages = [
            append_message(client.chat, role, self.generate_text())
            for role in ("user", "assistant")
        ]
        client.save_chat()
        path = self.observer.load_chat(self.chat_id).get_active_path()
        for stored, local in zip(path, client.chat.get_active_path(), strict=True):
            assert stored.text.startswith(local.text)

    @rule(index=CLIENT_INDEXES)
    def roll_back_turn(self, index):
        client, head_text = self.clients[index], self.get_stored_head_text()
        messages, client.pending_messages = client.pending_messages, []
        for message in reversed(messages):
            client.chat.head = client.chat.messages.pop(message.id).parent
        client.save_chat()
        if head_text not in [message.text for message in messages]:
            assert self.get_stored_head_text() == head_text

    @rule(index=CLIENT_INDEXES, message_index=MESSAGE_INDEXES)
    def continue_reply(self, index, message_index):
        self.commit_pending_messages(client := self.clients[index])
        client.chat.switch_branch(client.get_recent_message(message_index))
        message = client.chat.get_active_path()[-1]
        message.parts[0].text += self.generate_text()
        client.save_chat(message)
        self.expected_texts.update(m.text for m in client.chat.get_active_path())

    @rule(index=CLIENT_INDEXES, message_index=MESSAGE_INDEXES)
    def switch_branch(self, index, message_index):
        self.commit_pending_messages(client := self.clients[index])
        client.chat.switch_branch(client.get_recent_message(message_index))
        client.save_chat()

    @rule(index=CLIENT_INDEXES, key=st.sampled_from(["temp", "system"]), value=st.integers(0, 2))
    def change_setting(self, index, key, value):
        client, head_text = self.clients[index], self.get_stored_head_text()
        client.chat.settings = client.chat.settings | {key: value}
        client.save_chat(setting_keys=[key])
        self.expected_settings = self.expected_settings | {key: value}
        assert self.get_stored_head_text() == head_text

    @rule(index=CLIENT_INDEXES)
    def rename_chat(self, index):
        client = self.clients[index]
        self.expected_title = client.chat.title = self.generate_text()
        client.store.rename_chat(self.chat_id, client.chat.title)

    @rule(index=CLIENT_INDEXES, is_cleared=st.booleans())
    def edit_draft(self, index, is_cleared):
        client = self.clients[index]
        self.expected_drafts.discard(client.draft_text)
        client.draft_text = "" if is_cleared else self.generate_text()
        client.store.save_draft(self.chat_id, Draft(client.draft_text))
        self.expected_drafts.update(filter(None, [client.draft_text]))

    @rule(index=CLIENT_INDEXES)
    def restart_client(self, index):
        self.commit_pending_messages(self.clients[index])
        self.clients[index].store.close()
        self.clients[index] = WriterState(self.chat_id)

    @invariant()
    def check_no_write_is_undone(self):
        chat = self.observer.load_chat(self.chat_id)
        stored_texts = [message.text for message in chat.messages.values()]
        pending_texts = [m.text for client in self.clients for m in client.pending_messages]
        for text in [*self.expected_texts, *pending_texts]:
            assert any(stored.startswith(text) for stored in stored_texts)
        assert (chat.title, chat.settings) == (self.expected_title, self.expected_settings)
        assert sorted(read_draft_texts(self.chat_id)) == sorted(self.expected_drafts)


def test_no_write_undoes_another():
    run_state_machine_as_test(
        StaleWriters, settings=settings(max_examples=25, stateful_step_count=30)
    )
