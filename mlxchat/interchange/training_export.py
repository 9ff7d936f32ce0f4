"""The active branch of a chat as one training example for `mlx_lm.lora`."""

from typing import Any

from mlxchat.core.chat import Chat
from mlxchat.core.errors import UserError
from mlxchat.core.request import ApiMessage
from mlxchat.protocol.openai import (
    NO_ANSWER_PLACEHOLDER,
    convert_reply,
    format_user_message,
    parse_tool_arguments,
)


def build_chat_example(chat: Chat) -> dict[str, Any]:
    """An example for the chat dataset, which applies the trained model's own template."""
    messages = _convert_active_path(chat)
    call_ids: dict[str, str] = {}
    call_count = 0
    for message in messages:
        for call in message.get("tool_calls", ()):
            call_count += 1
            # Mistral's templates require 9 alphanumeric characters.
            call_ids[call["id"]] = call["id"] = f"call{call_count:05d}"
            call["function"]["arguments"] = parse_tool_arguments(call["function"]["arguments"])
        if call_id := message.get("tool_call_id"):
            message["tool_call_id"] = call_ids.get(call_id, call_id)
    return {"messages": messages}


def build_r1_example(chat: Chat) -> dict[str, Any]:
    """An example for the text dataset, which applies no template."""
    from mlxchat.chat_formats.deepseek_r1 import render_training_text

    return {"text": render_training_text(_convert_active_path(chat))}


def _convert_active_path(chat: Chat) -> list[ApiMessage]:
    """The messages up to the last answer. Each earlier reply is a turn, as in a prompt."""
    messages: list[ApiMessage] = []
    end_index = 0
    for message in chat.get_active_path():
        if message.role == "user":
            messages.append({"role": "user", "content": format_user_message(message)})
            continue
        # Without the excerpts that it was based on, an answer would teach the model to invent.
        for notice in message.notices:
            if notice.kind in ("excerpts", "scanned") and notice.detail and messages:
                messages[-1]["content"] = f"{notice.detail}\n\n{messages[-1]['content']}"
        reply = convert_reply(message, include_reasoning=True)
        for converted in reply:
            messages.append(converted)
            if converted["role"] == "assistant":
                end_index = len(messages)
        if not reply or reply[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": NO_ANSWER_PLACEHOLDER})
    if not end_index:
        raise UserError("This chat has no answer to train on yet. Export it in another format.")
    system = chat.settings.get("system")
    return [*([{"role": "system", "content": system}] if system else []), *messages[:end_index]]
