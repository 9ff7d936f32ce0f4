"""A finished reply as `ask --json` prints it, in the shape of DeepSeek's API."""

import json
from collections.abc import Sequence
from typing import Any

from mlxchat.core.chat import Message, Notice, Usage
from mlxchat.protocol.openai import convert_usage
from mlxchat.utils.sanitize import encode_json


def is_reply_complete(reply: Message) -> bool:
    return reply.finish_reason == "stop" and reply.has_answer


def encode_completion(chat_id: str, replies: Sequence[Message], load_seconds: float) -> str:
    """`replies` are the samples, the selected one first."""
    reply = replies[0]
    usage = reply.usage or Usage()
    completion = {
        "id": chat_id,
        "object": "chat.completion",
        "created": int(reply.created),
        "model": reply.model,
        "choices": [_convert_choice(index, sample) for index, sample in enumerate(replies)],
        "usage": convert_usage([sample.usage or Usage() for sample in replies]),
        "timings": {
            "load_s": round(load_seconds, 3),
            "first_token_s": round(usage.first_token_s, 4),
            "tokens_per_s": round(usage.tokens_per_s, 2),
        },
    }
    optional_fields = {
        "notices": [_convert_notice(notice) for notice in reply.notices],
        "tool_calls": [
            {
                "name": call.name,
                "arguments": _parse_arguments(call.arguments),
                "result": result.text,
            }
            for call, result in reply.tool_calls
            if result
        ],
    }
    return encode_json(completion | {key: rows for key, rows in optional_fields.items() if rows})


def _convert_notice(notice: Notice) -> dict[str, str]:
    detail = {"detail": notice.detail} if notice.detail else {}
    return {"kind": notice.kind, "text": notice.text, **detail}


def _convert_choice(index: int, reply: Message) -> dict[str, Any]:
    message = {"role": "assistant", "content": reply.text, "reasoning_content": reply.reasoning}
    finish_reason = "stop" if is_reply_complete(reply) else "length"
    return {"index": index, "finish_reason": finish_reason, "message": message}


def _parse_arguments(arguments: str) -> Any:
    try:
        value = json.loads(arguments)
        json.dumps(value, allow_nan=False)  # Python reads NaN and 1e999; other parsers do not
    except (ValueError, RecursionError):
        return arguments
    return value
