"""Imports of the exports of DeepSeek, ChatGPT, Open WebUI and LM Studio."""

import html
import io
import json
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.core.chat import Attachment, Reasoning, Text
from mlxchat.core.errors import UserError
from mlxchat.interchange import sources
from mlxchat.interchange.exporter import render_chat
from mlxchat.interchange.third_party import tree
from mlxchat.storage import importer
from mlxchat.storage.importer import import_file, import_stream
from tests.support.chats import append_message, create_full_chat, dump_chat, save_chat
from tests.support.exports import (
    TIMESTAMP,
    create_chatgpt_chat,
    create_chatgpt_message,
    create_deepseek_chat,
    create_deepseek_message,
    create_lm_studio_chat,
    create_lm_studio_step,
    create_mapping_chat,
    create_open_webui_chat,
    create_zip,
)
from tests.support.mutations import MUTATIONS, apply_mutations

CHAT_FACTORIES = [
    create_chatgpt_chat,
    create_deepseek_chat,
    create_open_webui_chat,
    create_lm_studio_chat,
]


def import_value(store, value):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return import_stream(store, io.BytesIO(data), "export")


def import_active_path(store, value):
    [imported] = import_value(store, value).chats
    return store.load_chat(imported.id).get_active_path()


def get_tool_rounds(reply):
    return [(call.name, call.arguments, result.text) for call, result in reply.tool_calls]


@pytest.mark.parametrize("create_chat", CHAT_FACTORIES)
def test_title_date_branches_and_reasoning_are_imported_once(store, create_chat):
    result = import_value(store, [create_chat()])
    chat = store.load_chat("last")
    user_message, reply = chat.get_active_path()
    assert (chat.title, chat.created, result.warnings) == ("Primes", TIMESTAMP, [])
    assert (user_message.text, reply.reasoning, reply.text) == ("Is 221 prime?", "试除。", "No.")
    assert reply.model in ("o3", "deepseek-reasoner", "qwen3")
    assert {version.text for version in chat.get_siblings(reply)} == {"No.", "Yes."}
    assert TIMESTAMP <= store.get_summary(chat.id).updated <= TIMESTAMP + 2
    assert chat.settings == ({} if "mapping" in create_chat() else {"system": "Be brief."})
    assert import_value(store, create_chat()).chats == [(chat.id, "Primes", False)]


@pytest.mark.parametrize(
    ("role", "content", "has_metadata"),
    [
        ("system", {"content_type": "text", "parts": [""]}, True),
        ("user", {"user_profile": "Profile: ```I teach.```", "user_instructions": None}, True),
        ("user", {"user_profile": "I teach.", "user_instructions": "Be brief."}, False),
    ],
)
def test_chatgpt_custom_instructions_become_the_system_prompt(store, role, content, has_metadata):
    instructions = {"about_user_message": "I teach.\n", "about_model_message": "Be brief."}
    metadata = {
        "is_visually_hidden_from_conversation": True,
        "user_context_message_data": instructions if has_metadata else None,
    }
    content = {"content_type": "user_editable_context"} | content
    export = create_mapping_chat(
        create_chatgpt_message(role, content=content, metadata=metadata),
        create_chatgpt_message("user", "Hello"),
    )
    assert [message.text for message in import_active_path(store, export)] == ["Hello"]
    assert store.load_chat("last").settings == {"system": "I teach.\n\nBe brief."}


def test_newer_export_extends_the_chat_and_keeps_local_messages(store):
    messages = [create_chatgpt_message(role, role) for role in ("user", "assistant") * 2]
    import_value(store, [create_mapping_chat(*messages[:2])])
    chat = store.load_chat("last")
    save_chat(store, chat, append_message(chat, "user", "local"))
    import_value(store, [create_mapping_chat(*messages)])
    assert len(store.search_chats()) == 1
    assert len(store.load_chat(chat.id).messages) == 5


def test_mapping_with_only_children_and_plain_content(store):
    mapping = {
        "b": {"message": {"author": {"role": "assistant"}, "content": "答", "model": "m"}},
        "root": {"children": ["a"]},
        "a": {"message": {"author": {"role": "user"}, "content": "问"}, "children": ["b"]},
    }
    path = import_active_path(store, {"create_time": "2025-06-15T15:06:40Z", "mapping": mapping})
    assert [(m.text, m.created) for m in path] == [("问", TIMESTAMP), ("答", TIMESTAMP)]


def test_chatgpt_tool_rounds_and_citations(store):
    marker = "\ue200cite\ue202turn0search1\ue201"
    metadata = {
        "content_references": [{"matched_text": marker, "alt": "([a](https://a.example))"}],
        "citations": [{"start_ix": 3, "metadata": {"url": "https://b.example"}}],
    }
    code = {"content_type": "code", "text": "221 % 13"}
    output = {"content_type": "execution_output", "text": "0"}
    chat = create_mapping_chat(
        create_chatgpt_message("user", "q"),
        create_chatgpt_message("assistant", content=code, recipient="python"),
        create_chatgpt_message("tool", content=output, author_name="python"),
        create_chatgpt_message("tool", "a page", author_name="web"),
        create_chatgpt_message("assistant", '{"q": 1}', recipient="bio"),
        create_chatgpt_message(
            "assistant", f"No.【3†source】 {marker}\ue200x\ue201", metadata=metadata
        ),
    )
    _, reply = import_active_path(store, [chat])
    assert get_tool_rounds(reply) == [
        ("python", '{"input": "221 % 13"}', "0"),
        ("web", "{}", "a page"),
        ("bio", '{"q": 1}', "(The export has no result for this call.)"),
    ]
    assert reply.text == "No. ([source](<https://b.example>)) ([a](https://a.example))"


def test_image_is_reported_and_leaves_a_notice(store):
    parts = [{"content_type": "image_asset_pointer"}, "What is this?"]
    content = {"content_type": "multimodal_text", "parts": parts}
    message = create_chatgpt_message("user", content=content, metadata={"attachments": [{}]})
    [warning] = import_value(store, [create_mapping_chat(message)]).warnings
    [imported] = store.load_chat("last").get_active_path()
    assert "type image" in warning and "1 notice" in warning
    assert (imported.text, len(imported.notices)) == ("What is this?", 1)


def test_deepseek_files_search_and_both_roles_in_one_node(store):
    files = [{"file_name": "a.txt", "content": "13"}]
    message = create_deepseek_message(files, REQUEST="q", RESPONSE="a[citation:1]")
    results = [{"url": "https://a.example", "title": "A", "cite_index": 1}]
    message["fragments"].insert(1, {"type": "SEARCH", "results": results})
    user_message, reply = import_active_path(store, [create_mapping_chat(message)])
    assert user_message.parts == [Attachment("a.txt", "13"), Text("q")]
    assert get_tool_rounds(reply) == [("search", "{}", "[citation:1] A https://a.example")]


def test_open_webui_output_items_take_precedence_over_content(store):
    output = [
        {"type": "reasoning", "content": [{"type": "output_text", "text": "Hm."}], "duration": 2},
        {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "3"},
        {"type": "message", "content": [{"type": "output_text", "text": "Three."}]},
    ]
    _, reply = import_active_path(store, [create_open_webui_chat(output=output)])
    assert (reply.parts[0], reply.text) == (Reasoning("Hm.", seconds=2), "Three.")
    assert get_tool_rounds(reply) == [("add", "{}", "3")]


def test_open_webui_details_between_paragraphs(store):
    arguments = html.escape(json.dumps('{"a": 1}'))
    content = (
        f'Let me add.\n<details type="tool_calls" name="add" arguments="{arguments}" result="3">\n'
        '<summary>Tool Executed</summary>\n</details>\n<details type="reasoning" done="true">\n'
        "<summary>Thought</summary>\n> So 3 &lt; 4.\n</details>\nThree."
    )
    _, reply = import_active_path(store, [create_open_webui_chat(content=content, done=False)])
    assert (reply.reasoning, reply.text) == ("So 3 < 4.", "Let me add.\n\nThree.")
    assert (get_tool_rounds(reply), reply.finish_reason) == ([("add", '{"a": 1}', "3")], "stopped")


def test_lm_studio_tool_round_and_selected_version(store):
    call = {"type": "toolCallRequest", "callId": 7, "name": "add", "parameters": {"a": 1}}
    result = {"type": "toolCallResult", "callId": 7, "content": "3"}
    chat = create_lm_studio_chat(create_lm_studio_step(call), create_lm_studio_step(result))
    chat["messages"][1]["currentlySelected"] = 1
    chat["messages"].append(chat["messages"][0])
    path = import_active_path(store, chat)
    assert [message.text for message in path] == ["Is 221 prime?", "Yes.", "Is 221 prime?"]
    first_version = store.load_chat("last").get_siblings(path[1])[0]
    assert get_tool_rounds(first_version) == [("add", '{"a": 1}', "3")]


def test_lm_studio_invalid_selection_and_unknown_step_lose_no_text_silently(store):
    chat = create_lm_studio_chat(create_lm_studio_step("text", type="futureBlock"))
    chat["messages"][0]["currentlySelected"] = "n/a"
    [warning] = import_value(store, chat).warnings
    texts = [message.text for message in store.load_chat("last").get_active_path()]
    assert "futureBlock" in warning and texts == ["Is 221 prime?", "No."]


def test_open_webui_versions_are_ordered_by_time(store):
    _, reply = import_active_path(store, [create_open_webui_chat()])
    versions = store.load_chat("last").get_siblings(reply)
    assert [version.text for version in versions] == ["Yes.", "No."]


def test_invalid_message_or_chat_costs_only_itself(store):
    messages = [create_chatgpt_message(role, role) for role in ("user", "assistant") * 2]
    messages[2]["content"] = 7
    cyclic = create_chatgpt_chat(id="cyclic")
    cyclic["mapping"]["6"]["parent"] = "6"
    chats = [{"title": "No mapping"}, create_mapping_chat(*messages), None, cyclic]
    result = import_value(store, chats)
    assert [warning.partition(" of export")[0] for warning in result.warnings] == [
        'Left out chat 1 ("No mapping")',
        'Left out a message in chat 2 ("Primes")',
        "Left out chat 3",
        'Left out a message in chat 4 ("Primes")',
    ]
    path = store.load_chat(result.chats[0].id).get_active_path()
    assert [message.text for message in path] == ["user", "assistant", "", "assistant"]
    assert path[2].role == "user" and path[2].notices and len(result.chats) == 2


def test_truncated_export_keeps_its_complete_chats(store):
    data = json.dumps([create_chatgpt_chat(id=name) for name in "abc"]).encode()
    result = import_value(store, data[:-50])
    assert len(result.chats) == 2
    assert result.warnings == ["Left out export after chat 2: the file is truncated."]


def test_branches_cannot_multiply_a_reply_without_limit(store, monkeypatch):
    monkeypatch.setattr(tree, "MAX_CHAT_CHARACTERS", 50_000)
    messages = [create_chatgpt_message("assistant", text) for text in ["x" * 10_000, *"abcdef"]]
    chat = create_mapping_chat(*messages, parent_ids=dict.fromkeys("34567", "1"))
    with pytest.raises(UserError, match="limit of 50,000 characters"):
        import_value(store, [chat])


MEMBERS = {
    "export/conversations-000.json": [create_chatgpt_chat()],
    "export/conversations-001.json": [create_chatgpt_chat(id="chat-2")],
    "export/folder/1750.conversation.JSON": create_lm_studio_chat(),
    "export/user.json": {"email": "user@example.com"},
    "export/shared_conversations.json": [{"conversation_id": "chat-1", "title": "Primes"}],
    "export/chat.html": b"<html>",
    "__MACOSX/export/._conversations-000.json": b"\0\5\26\7",
}


def test_zip_and_its_unpacked_directory_give_the_same_chats(store, tmp_path):
    (archive_path := tmp_path / "download").write_bytes(create_zip(MEMBERS))
    result = import_file(store, archive_path)
    assert (len(result.chats), result.warnings) == (3, [])
    zipfile.ZipFile(archive_path).extractall(tmp_path / "unpacked")
    unpacked = import_file(store, tmp_path / "unpacked")
    assert unpacked.chats == [chat._replace(is_changed=False) for chat in result.chats]


def test_directory_imports_each_of_our_own_exports_whole_or_not_at_all(store, tmp_path):
    (directory := tmp_path / "backup").mkdir()
    chat = create_full_chat()
    (directory / "a.json").write_text(text := render_chat(chat, "json"))
    (directory / "b.json").write_text(text[:-50])
    result = import_file(store, directory)
    assert len(result.chats) == 1
    assert dump_chat(store.load_chat(chat.id))["messages"] == dump_chat(chat)["messages"]
    [warning] = result.warnings
    assert "b.json" in warning and "It was left out" in warning


def test_invalid_member_is_reported(store):
    result = import_value(store, create_zip(MEMBERS | {"conversations-002.json": b'[{"mapp' * 9}))
    assert len(result.chats) == 3 and "conversations-002.json" in result.warnings[0]


@pytest.mark.parametrize(
    ("data", "expected_cause"),
    [
        (create_zip(MEMBERS)[:-200], "zip file is incomplete"),
        (create_zip({"user.json": {}}), "holds no chat.*DeepSeek"),
        (create_zip({"conversations.json": [{"chat_messages": []}]}), "another format"),
    ],
    ids=["truncated", "no chats", "unsupported"],
)
def test_unusable_zip_is_refused(store, data, expected_cause):
    with pytest.raises(UserError, match=expected_cause):
        import_value(store, data)


def test_unpacked_size_is_limited(store, monkeypatch):
    monkeypatch.setattr(sources, "MAX_SOURCE_BYTES", 10_000)
    with pytest.raises(UserError, match="over the limit"):
        import_value(store, create_zip({"conversations.json": b" " * 20_000}))


def test_large_export_is_streamed_in_bounded_memory(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BUFFERED_BYTES", 2**20)
    chats = [create_chatgpt_chat(id=str(index), padding="字" * 30_000) for index in range(200)]
    path = tmp_path / "conversations.json"
    path.write_text(json.dumps(chats, ensure_ascii=False), encoding="utf-8-sig")
    tracemalloc.start()
    result = import_file(store, path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(result.chats), result.warnings) == (200, [])
    assert peak_bytes < path.stat().st_size / 4


def test_stopped_import_keeps_its_batches_and_can_be_repeated(store, tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_CHAT_COUNT", 2)
    path = tmp_path / "conversations.json"
    path.write_text(json.dumps([create_chatgpt_chat(id=name) for name in "abc"]))
    assert len(import_file(store, path, lambda chat_count: False).chats) == 2
    assert [chat.is_changed for chat in import_file(store, path).chats] == [False, False, True]


@settings(max_examples=200)
@given(st.sampled_from(CHAT_FACTORIES), MUTATIONS)
def test_mutated_chat_never_fails_the_import(store, create_chat, mutations):
    value = [apply_mutations(create_chat(), mutations), create_chat()]
    result = import_value(store, value)
    for imported in result.chats:
        assert render_chat(store.load_chat(imported.id), "json").encode()
    assert not any(chat.is_changed for chat in import_value(store, value).chats)
