"""Whatever one value of a valid body is replaced with, translation succeeds or names the fault."""

import copy
import json

import pytest

from mlxchat.api.errors import ApiError
from mlxchat.api.protocols.chat_request import parse_chat_request
from mlxchat.api.protocols.completions import parse_completion_request
from mlxchat.api.protocols.messages_request import parse_messages_request
from mlxchat.api.protocols.responses_request import parse_responses_request
from mlxchat.api.request_builder import build_requests
from mlxchat.core.config import Settings
from mlxchat.core.request import GenerationRequest
from mlxchat.protocol import rpc

REPLACEMENTS = [None, True, -1, 10**30, 0.5, "", "x", [], [1], [{}], {}, {"type": []}]
TEXT = [{"type": "text", "text": "a"}]
SCHEMA = {"type": "object"}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True}
CHAT_BODY = {
    "messages": [
        {"role": "user", "content": TEXT},
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]},
        {"role": "tool", "tool_call_id": "a", "content": TEXT},
    ],
    "tools": [
        {"type": "function", "function": FUNCTION},
        {"type": "custom", "custom": {"name": "c", "format": {"grammar": {"definition": "d"}}}},
    ],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    "thinking": {"type": "enabled", "budget_tokens": 1},
    "temperature": 1,
    "top_k": 1,
    "seed": 1,
    "max_tokens": 1,
    "logit_bias": {},
}
MESSAGES_BODY = {
    "system": TEXT,
    "messages": [
        {"role": "user", "content": [{"type": "document", "source": {"type": "text"}}]},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": TEXT}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "t"}, *TEXT]},
    ],
    "tools": [{"type": "custom", "name": "f", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "f"},
    "output_config": {"effort": "low", "format": {"schema": SCHEMA}},
    "stop_sequences": ["a"],
}
RESPONSES_BODY = {
    "instructions": "i",
    "input": [
        {"type": "message", "role": "user", "content": TEXT},
        {"type": "reasoning", "summary": TEXT, "encrypted_content": "e"},
        {"type": "item_reference", "id": "msg_1"},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": TEXT},
    ],
    "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", **FUNCTION}]}],
    "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "f"}]},
    "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
}


def generate_mutations(value):
    yield from REPLACEMENTS
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys if isinstance(value, dict | list) else ():
        for replacement in generate_mutations(value[key]):
            mutation = copy.copy(value)
            mutation[key] = replacement
            yield mutation


@pytest.mark.parametrize(
    ("parse_request", "body"),
    [
        (parse_chat_request, CHAT_BODY),
        (parse_messages_request, MESSAGES_BODY),
        (parse_responses_request, RESPONSES_BODY),
        (parse_completion_request, {"prompt": ["a"], "logprobs": 1, "n": 2, "stop": "a"}),
    ],
)
def test_mutated_body_is_translated_or_rejected(parse_request, body):
    parse_request(json.dumps(body).encode())
    for mutation in generate_mutations(body):
        try:
            api_request = parse_request(json.dumps(mutation).encode())
        except ApiError as error:
            assert error.status_code == 400
            assert error.param or not isinstance(mutation, dict), error
            continue
        for request in build_requests(api_request, Settings()):
            assert all(isinstance(message["content"], str) for message in request.messages)
            rpc.decode_value(rpc.encode_value(request), GenerationRequest)
