"""The main job on a real reasoning model's weights. `make test-model` runs it; CI does not.

A CPU decodes about one token a second, so the scenarios run concurrently, in one batch.
"""

import asyncio
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import mlxchat.engine  # noqa: F401  # loads OpenBLAS, which must precede MLX
from mlxchat.backends.local import LocalBackend
from mlxchat.core.chat import Notice
from mlxchat.core.config import Settings
from mlxchat.core.events import AnswerDelta, ReasoningDelta
from mlxchat.core.request import GenerationRequest
from tests.support.command import MLXCHAT

MODEL = "HuggingFaceTB/SmolLM3-3B"
SYSTEM_PROMPT = "Think first, then answer in one short sentence."
OPTIONS = "--model", MODEL, "--context", 2048, "--seed", 1
SHORT_OPTIONS = *OPTIONS, "--system", SYSTEM_PROMPT  # the template's own has 250 tokens
GREEDY_PROMPT, GREEDY_TOKEN_COUNT = "Why is the sky blue?", 40
PERSON_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}

pytestmark = pytest.mark.timeout(3600)


def run_command(*arguments):
    command = [*MLXCHAT, *map(str, arguments)]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Reply:
    def __init__(self, completion):
        choice = completion["choices"][0]
        self.chat_id, self.usage = completion["id"], completion["usage"]
        self.finish_reason, self.answer = choice["finish_reason"], choice["message"]["content"]
        self.reasoning = choice["message"].get("reasoning_content") or ""
        self.notice_kinds = [notice["kind"] for notice in completion.get("notices", [])]
        self.tool_calls = completion.get("tool_calls", [])
        self.cached_tokens = self.usage["prompt_tokens_details"]["cached_tokens"]


def run_ask(*arguments):
    output = run_command("ask", "--json", *arguments)
    print(output)
    return Reply(json.loads(output))


def run_two_turns():
    first = run_ask(*OPTIONS, "--max-tokens", 1200, "My name is Ada. What is 12 + 7?")
    options = "--resume", first.chat_id, "--think-budget", 16
    question = "Double that result."
    prompt = run_command("ask", *options, "--show-prompt", question)
    return first, prompt, run_ask(*options, question)


def run_continued_reply():
    question = "List the numbers from 1 to 9, separated by commas."
    partial = run_ask(*SHORT_OPTIONS, "--think-budget", 0, "--max-tokens", 12, question)
    return partial, run_ask("--resume", partial.chat_id, "--max-tokens", 100)


async def run_answer_now():
    settings = Settings(model=MODEL, context=2048, seed=1, max_tokens=600)
    messages = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    request = GenerationRequest(messages, settings.sampling, settings.stopping)
    backend, events = LocalBackend(settings), []
    try:
        async for event in (generation := backend.generate(request)):
            events.append(event)
            if sum(isinstance(other, ReasoningDelta) for other in events) == 8:
                generation.end_reasoning()
    finally:
        await backend.close()
    return events


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    """Each scenario's finished future, by name. The engine has then been stopped."""
    home = tmp_path_factory.mktemp("home")
    (schema_path := home / "person.json").write_text(json.dumps(PERSON_SCHEMA))
    arguments_by_name = {
        "budget": ("--think-budget", 16, "What is 9 times 8?"),
        "schema": ("--think-budget", 8, "--schema", schema_path, "Grace is 36 years old."),
        "tool": ("--think-budget", 0, "--tools", "Use the calculator: 48271 * 9377"),
        "greedy": ("--temp", 0, "--max-tokens", 2 * GREEDY_TOKEN_COUNT, GREEDY_PROMPT),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLXCHAT_HOME", str(home))
        run_command("models", "pull", MODEL)
        with ThreadPoolExecutor(8) as executor:
            futures = {
                name: executor.submit(run_ask, *SHORT_OPTIONS, *arguments)
                for name, arguments in arguments_by_name.items()
            }
            futures["turns"] = executor.submit(run_two_turns)
            futures["continued"] = executor.submit(run_continued_reply)
            futures["answer_now"] = executor.submit(asyncio.run, run_answer_now())
            wait(futures.values())
        run_command("stop")
        yield futures
        run_command("stop")


def test_reasoning_ends_by_itself_and_is_split_from_the_answer(scenarios):
    reply, _, _ = scenarios["turns"].result()
    assert (reply.finish_reason, reply.notice_kinds) == ("stop", [])
    assert len(reply.reasoning) > 50 and "19" in reply.answer
    assert "think>" not in reply.reasoning + reply.answer


def test_second_turn_has_the_first_answer_without_its_reasoning(scenarios):
    first, prompt, second = scenarios["turns"].result()
    assert first.answer.strip() in prompt and first.reasoning.strip()[:50] not in prompt
    assert "38" in second.answer
    assert second.cached_tokens >= first.usage["prompt_tokens"] - 1


def test_budget_closes_the_reasoning(scenarios):
    reply = scenarios["budget"].result()
    assert reply.notice_kinds == ["think_budget"] and "72" in reply.answer
    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] == 16


def test_answer_now_closes_the_reasoning(scenarios):
    events = scenarios["answer_now"].result()
    assert [event.kind for event in events if isinstance(event, Notice)] == ["answer_now"]
    assert "Paris" in "".join(event.text for event in events if isinstance(event, AnswerDelta))


def test_reply_that_was_cut_off_is_continued(scenarios):
    partial, continued = scenarios["continued"].result()
    assert (partial.finish_reason, continued.finish_reason) == ("length", "stop")
    assert partial.answer and continued.answer.startswith(partial.answer)
    assert re.search(r",\s*".join("123456789"), continued.answer)


def test_answer_fits_the_schema(scenarios):
    reply = scenarios["schema"].result()
    assert json.loads(reply.answer) == {"name": "Grace", "age": 36}


def test_tool_result_reaches_the_answer(scenarios):
    reply, product = scenarios["tool"].result(), str(48271 * 9377)
    assert product in reply.tool_calls[0]["result"]
    assert product in reply.answer.replace(",", "")


def test_reopened_chat_is_read_from_the_disk_cache(scenarios):
    first, _, _ = scenarios["turns"].result()
    question = "Which sum did I ask about first?"
    reply = run_ask("--resume", first.chat_id, "--think-budget", 16, question)
    assert reply.cached_tokens >= first.usage["prompt_tokens"] - 1
    assert re.search(r"12 ?\+ ?7|19", reply.answer)


def test_greedy_tokens_match_mlx_lm(scenarios):
    import mlx.core as mx
    import mlx_lm

    reasoning = scenarios["greedy"].result().reasoning
    run_command("stop")  # two copies of the model may not fit in memory
    model, tokenizer = mlx_lm.load(MODEL, lazy=True)
    if mx.default_device() == mx.cpu:
        model.set_dtype(mx.float32)
    messages = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": GREEDY_PROMPT},
    ]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    expected = mlx_lm.generate(model, tokenizer, prompt, max_tokens=GREEDY_TOKEN_COUNT)
    print(expected)
    assert expected.startswith("<think>") and len(expected) > 100
    assert reasoning.strip().startswith(expected.removeprefix("<think>").strip())
