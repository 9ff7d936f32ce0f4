"""Builders of synthetic exports, in the structure that other applications write."""

import io
import json
import zipfile

TIMESTAMP = 1_750_000_000


def create_chatgpt_message(role, *parts, content=None, author_name=None, **fields):
    content = content or {"content_type": "text", "parts": list(parts)}
    author = {"role": role, "name": author_name}
    return {"author": author, "content": content, "create_time": TIMESTAMP + 1.5} | fields


def create_deepseek_message(files=(), **contents_by_type):
    return {
        "files": list(files),
        "model": "deepseek-reasoner",
        "inserted_at": "2025-06-15T23:06:41.500000+08:00",
        "fragments": [{"type": key, "content": text} for key, text in contents_by_type.items()],
    }


def create_mapping_chat(*messages, parent_ids=None, **fields):
    """The nodes are "1", "2" and so on. Each follows the previous, unless `parent_ids` differs."""
    mapping = {"0": {"id": "0", "parent": None, "children": [], "message": None}}
    for number, message in enumerate(messages, 1):
        node_id = str(number)
        parent_id = (parent_ids or {}).get(node_id, str(number - 1))
        mapping[node_id] = {"id": node_id, "parent": parent_id, "children": [], "message": message}
        mapping[parent_id]["children"].append(node_id)
    return {"id": "chat-1", "title": "Primes", "mapping": mapping} | fields


def create_chatgpt_chat(**fields):
    thoughts = {"content_type": "thoughts", "thoughts": [{"summary": "", "content": "试除。"}]}
    return create_mapping_chat(
        create_chatgpt_message(
            "system", "", metadata={"is_visually_hidden_from_conversation": True}
        ),
        create_chatgpt_message("user", "Is 221 prime?"),
        create_chatgpt_message("assistant", content=thoughts),
        create_chatgpt_message("assistant", content={"content_type": "reasoning_recap"}),
        create_chatgpt_message("assistant", "No.", metadata={"model_slug": "o3"}),
        create_chatgpt_message("assistant", "Yes."),
        parent_ids={"6": "2"},
        **{"current_node": "5", "create_time": TIMESTAMP} | fields,
    )


def create_deepseek_chat():
    return create_mapping_chat(
        create_deepseek_message(REQUEST="Is 221 prime?"),
        create_deepseek_message(RESPONSE="Yes."),
        create_deepseek_message(THINK="试除。", RESPONSE="No."),
        parent_ids={"3": "1"},
        inserted_at="2025-06-15T23:06:40+08:00",
    )


def create_open_webui_chat(**reply_fields):
    content = (
        '<details type="reasoning" done="true" duration="4">\n'
        "<summary>Thought for 4 seconds</summary>\n&gt; 试除。\n</details>\nNo."
    )
    reply = {"parentId": "a", "role": "assistant", "model": "qwen3", "timestamp": TIMESTAMP + 2}
    messages = {
        "a": {"parentId": None, "role": "user", "content": "Is 221 prime?"},
        "b": reply | {"content": content} | reply_fields,
        "c": reply | {"content": "Yes.", "timestamp": TIMESTAMP + 1},
    }
    chat = {"history": {"currentId": "b", "messages": messages}, "params": {"system": "Be brief."}}
    return {"id": "chat-1", "title": "Primes", "created_at": TIMESTAMP, "chat": chat}


def create_lm_studio_step(*items, **fields):
    items = [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]
    return {"type": "contentBlock", "content": items} | fields


def create_lm_studio_chat(*extra_steps):
    reply = {"type": "multiStep", "role": "assistant", "senderInfo": {"senderName": "qwen3"}}
    steps = [
        create_lm_studio_step("试", "除。", style={"type": "thinking"}),
        {"type": "debugInfoBlock", "debugInfo": "Naming the conversation"},
        *extra_steps,
        create_lm_studio_step("\n\nNo."),
    ]
    user = create_lm_studio_step("Is 221 prime?") | {"type": "singleStep", "role": "user"}
    versions = [reply | {"steps": steps}, reply | {"steps": [create_lm_studio_step("Yes.")]}]
    return {
        "name": "Primes",
        "createdAt": TIMESTAMP * 1000,
        "systemPrompt": "Be brief.",
        "messages": [
            {"versions": [user], "currentlySelected": 0},
            {"versions": versions, "currentlySelected": 0},
        ],
    }


def create_zip(values_by_name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in values_by_name.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return buffer.getvalue()
