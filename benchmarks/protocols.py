"""Tokens a second through each protocol of `mlxchat serve`, beside its Chat Completions.

python -m benchmarks.protocols [--model NAME] [--runs N] [ROW...]

Every side streams the same greedy reply to the same cached prompt, and is timed as a whole request.
"""

import json
import os
import time

import httpx2
from transformers import AutoTokenizer

from benchmarks.api import start_server
from benchmarks.programs import print_rows
from mlxchat.benchmark.statistics import compare_runs
from tests.support.command import MLXCHAT

TOKEN_COUNT = 48
MESSAGES = [{"role": "user", "content": "Write a long story about a lighthouse keeper."}]


def create_bodies(model_directory):
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False)
    options = {"max_tokens": TOKEN_COUNT, "stream_options": {"include_usage": True}}
    return {
        "chat/completions": {"messages": MESSAGES, **options},
        "completions": {"prompt": prompt, **options},
        "messages": {"messages": MESSAGES, "max_tokens": TOKEN_COUNT},
        "responses": {"input": MESSAGES, "max_output_tokens": TOKEN_COUNT},
    }


def measure_speed(http, path, body):
    start_time, usage = time.perf_counter(), None
    with http.stream("POST", path, json=body | {"stream": True, "temperature": 0}) as response:
        for line in response.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                event = json.loads(line.removeprefix("data: "))
                usage = event.get("response", event).get("usage") or usage
    token_count = usage.get("completion_tokens") or usage["output_tokens"]
    assert token_count == TOKEN_COUNT, f"{path} ended after {token_count} tokens"
    return token_count / (time.perf_counter() - start_time)


def measure_protocol(path, model_directory, run_count):
    bodies = create_bodies(model_directory)
    command = [*MLXCHAT, "serve", "--model", str(model_directory), "--no-loop-guard"]
    with (
        start_server(command, model_directory.name) as client,
        httpx2.Client(base_url=str(client.api.base_url), trust_env=False, timeout=600) as http,
    ):
        sides = [lambda p=p: measure_speed(http, p, bodies[p]) for p in (path, "chat/completions")]
        for measure in sides:
            measure()
        yield compare_runs(f"/v1/{path}; peer: Chat Completions", "tokens/s", *sides, run_count)


def main():
    os.environ.pop("MLXCHAT_SERVE_API_KEY", None)
    print_rows(__doc__, ("messages", "responses", "completions"), measure_protocol)


if __name__ == "__main__":
    main()
