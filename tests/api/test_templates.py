"""Agents' histories and efforts in each protocol, on the templates that are strict about them."""

import pytest

from tests.support.api import run_api
from tests.support.families import FAMILIES, list_layers
from tests.support.models import create_family_model

CALL = {"id": "call_0123456789", "name": "add"}
TOOL_ROUNDS_BY_PATH = {
    "/chat/completions": [
        {"role": "assistant", "tool_calls": [{"id": CALL["id"], "function": {"name": "add"}}]},
        {"role": "tool", "tool_call_id": CALL["id"], "content": "4"},
    ],
    "/messages": [
        {"role": "assistant", "content": [{"type": "tool_use", **CALL}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": CALL["id"]}]},
    ],
    "/responses": [
        {"type": "function_call", "call_id": CALL["id"], "name": "add"},
        {"type": "function_call_output", "call_id": CALL["id"], "output": "4"},
    ],
}
EFFORTS_BY_PATH = {
    "/chat/completions": {"reasoning_effort": "high"},
    "/messages": {"output_config": {"effort": "max"}},
    "/responses": {"reasoning": {"effort": "minimal"}},
}
USER, SYSTEM = {"role": "user", "content": "Why?"}, {"role": "system", "content": "Be brief."}
GREETING, EMPTY_REPLY = ({"role": "assistant", "content": text} for text in ("Hello.", ""))


@pytest.mark.parametrize("name", [*list_layers("ministral"), *list_layers("qwen3.8")])
async def test_irregular_history_and_unknown_effort_get_an_answer(tmp_path, name):
    model_directory = create_family_model(tmp_path / "model", FAMILIES[name], "Hm.", "Blue")
    async with run_api(model_directory) as api:
        for path, tool_round in TOOL_ROUNDS_BY_PATH.items():
            for history in (
                [USER, *tool_round, USER],
                [USER, *tool_round, SYSTEM],
                [SYSTEM, GREETING, USER],
                [USER, EMPTY_REPLY, USER],
                [SYSTEM],
            ):
                key = "input" if path == "/responses" else "messages"
                body = {key: history, **EFFORTS_BY_PATH[path]}
                assert "'Blue'" in str(await api.post_json(path, **body))
