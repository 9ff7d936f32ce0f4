"""Repairs a client's history so that a chat template accepts it."""

from mlxchat.core.request import ApiMessage
from mlxchat.protocol.openai import NO_ANSWER_PLACEHOLDER

START_PLACEHOLDER = "[start of the conversation]"

_SYSTEM_ROLES = ("system", "developer")


def merge_system_messages(messages: list[ApiMessage]) -> list[ApiMessage]:
    """At most one system message, at the start, which is all that every template allows.

    A later one is appended to the user or tool message before it. It keeps its position that way,
    and the prompt before it keeps its KV cache.
    """
    merged: list[ApiMessage] = []
    for message in messages:
        previous_role = merged[-1]["role"] if merged else None
        if message["role"] not in _SYSTEM_ROLES:
            is_joinable = message["role"] == previous_role == "user"
            merged.append(_join_messages(merged.pop(), message) if is_joinable else message)
        elif previous_role in (None, "assistant"):
            merged.append(message | {"role": "user" if previous_role else "system"})
        else:
            merged.append(_join_messages(merged.pop(), message))
    if [message["role"] for message in merged] == ["system"]:
        return [merged[0] | {"role": "user"}]  # there is nothing else to answer
    return merged


def alternate_roles(messages: list[ApiMessage]) -> list[ApiMessage]:
    """Turns of a user message, tool rounds and an answer, for a template that requires them."""
    repaired: list[ApiMessage] = []
    for message in messages:
        previous = repaired[-1] if repaired else {"role": "system"}
        is_in_tool_round = previous["role"] == "tool" or bool(previous.get("tool_calls"))
        if message["role"] == "tool" and not is_in_tool_round:
            message = {"role": "user", "content": message["content"]}
        if message["role"] == previous["role"] and message["role"] in ("user", "assistant"):
            message = _join_messages(repaired.pop(), message)
        elif message["role"] == "assistant" and previous["role"] == "system":
            repaired.append({"role": "user", "content": START_PLACEHOLDER})
        elif message["role"] == "user" and is_in_tool_round:
            repaired.append({"role": "assistant", "content": ""})
        repaired.append(message)
    return [
        message | {"content": NO_ANSWER_PLACEHOLDER}
        if message["role"] == "assistant" and not (message["content"] or message.get("tool_calls"))
        else message
        for message in repaired
    ]


def _join_messages(first: ApiMessage, second: ApiMessage) -> ApiMessage:
    content = "\n\n".join(filter(None, [first["content"], second["content"]]))
    calls = [*first.get("tool_calls", ()), *second.get("tool_calls", ())]
    return second | first | {"content": content} | ({"tool_calls": calls} if calls else {})
