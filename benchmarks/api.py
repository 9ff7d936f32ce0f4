"""`mlxchat serve` beside `mlx_lm.server`, through the `openai` package.

python -m benchmarks.api [--model NAME] [--runs N] [ROW...]
"""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx2
from openai import OpenAI

from benchmarks.programs import (
    SHORT_PROMPTS,
    ProgramBenchmark,
    print_rows,
    stop_daemon,
)
from mlxchat.benchmark.statistics import Comparison, compare_runs
from mlxchat.benchmark.workloads import CODE, create_user_message
from mlxchat.chat_formats.reasoning_markers import THINK_MARKERS
from tests.support.command import MLXCHAT
from tests.support.processes import wait_until

PAUSE_SECONDS = 5  # the user reads the answer and types
REASONING_TOKENS, ANSWER_TOKENS = 32, 200
CLIENT_COUNT, BATCH_TOKENS = 8, 64
FOLLOW_UPS = ("Now explain it again at length, for a child.", "What matters most?")
EXAMPLE_CODE = "def area(width, height):\n    return width * height\n"
NEW_FUNCTION_NAMES = ("summarize_sales", "total_orders", "build_report", "format_totals", "report")
MIN_UNCHANGED_LINE_SHARE = 0.5
SCHEMA_PROMPT = "Describe twelve towns as a JSON array. Give each a name and a long description."
TOWN_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "description": {"type": "string"}},
    "required": ["name", "description"],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": TOWN_SCHEMA, "minItems": 12}


@dataclass
class TimedReply:
    answer: str
    token_count: int
    first_token_seconds: float
    decode_seconds: float
    prompt_tokens: int
    cached_tokens: int

    @property
    def tokens_per_second(self):
        return (self.token_count - 1) / self.decode_seconds


@dataclass
class Client:
    api: OpenAI
    model: str

    def time_reply(self, messages, max_tokens, **options):
        start_time, token_times, answer, usage = time.perf_counter(), [], "", None
        for chunk in self.api.chat.completions.create(
            model=self.model,
            messages=messages,
            max_tokens=max_tokens,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
            **options,
        ):
            usage = chunk.usage or usage
            for delta in (choice.delta for choice in chunk.choices):
                answer += delta.content or ""
                if delta.content or getattr(delta, "reasoning", None):
                    token_times.append(time.perf_counter())
        first_time, last_time = token_times[0], token_times[-1]
        return TimedReply(
            answer,
            usage.completion_tokens,
            first_time - start_time,
            last_time - first_time,
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
        )


@contextlib.contextmanager
def start_server(command, model, environment=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening)
            http_client = httpx2.Client(trust_env=False, timeout=600)
            url = f"http://127.0.0.1:{port}/v1"
            with OpenAI(base_url=url, api_key="unused", http_client=http_client) as api:
                client = Client(api, model)
                client.time_reply([create_user_message("Hello.")], 16)  # loads the model
                yield client
        finally:
            process.kill()


@contextlib.contextmanager
def start_servers(model_directory):
    """Clients of `mlxchat serve` and of the peer."""
    programs = ProgramBenchmark(model_directory, run_count=0)
    command = [*MLXCHAT, "serve", "--model", str(model_directory), "--no-loop-guard"]
    peer_command = programs.build_peer_command("server")
    try:
        with (
            start_server(command, model_directory.name) as ours,
            start_server(peer_command, "default_model", programs.peer_environment) as peer,
        ):
            yield ours, peer
    finally:
        stop_daemon()


def create_reasoning_variant(model_directory, output_directory):
    """The same weights, with a template that opens reasoning as R1's does."""
    config = json.loads((model_directory / "tokenizer_config.json").read_text())
    template = config.get("chat_template") or (model_directory / "chat_template.jinja").read_text()
    if THINK_MARKERS.start in template:
        return model_directory
    output_directory.mkdir()
    for path in model_directory.iterdir():
        if path.name not in ("tokenizer_config.json", "chat_template.jinja"):
            (output_directory / path.name).symlink_to(path)
    opening = json.dumps(THINK_MARKERS.opening)
    config["chat_template"] = (
        f"{template}{{% if add_generation_prompt %}}{{{{ {opening} }}}}{{% endif %}}"
    )
    (output_directory / "tokenizer_config.json").write_text(json.dumps(config))
    return output_directory


def measure_third_turn(model_directory, run_count):
    """Both servers get the same history: the answers of `mlxchat serve`, without reasoning.

    The peer has no thinking budget, so it only generates reasoning, which the client drops.
    """
    comparison = Comparison("first token of turn 3, old reasoning dropped", "ms", [], [])
    variant_directory = Path(os.environ["MLXCHAT_HOME"], "reasoning")
    with start_servers(create_reasoning_variant(model_directory, variant_directory)) as clients:
        ours, peer = clients
        for run_index in range(run_count):
            prompt = f"{run_index + 1}. {SHORT_PROMPTS[run_index % len(SHORT_PROMPTS)]}"
            messages = [create_user_message(prompt)]
            for follow_up in FOLLOW_UPS:
                peer.time_reply(messages, REASONING_TOKENS)
                budget = {"thinking_budget": REASONING_TOKENS}
                reply = ours.time_reply(
                    messages, REASONING_TOKENS + ANSWER_TOKENS, extra_body=budget
                )
                messages += [
                    {"role": "assistant", "content": reply.answer},
                    create_user_message(follow_up),
                ]
                time.sleep(PAUSE_SECONDS)
            for results, client in ((comparison.peer, peer), (comparison.ours, ours)):
                results.append(client.time_reply(messages, 8).first_token_seconds * 1000)
            time.sleep(PAUSE_SECONDS)
    return comparison


def create_rename_message(code, old_name, new_name):
    instruction = f"Rename the function `{old_name}` to `{new_name}`. Reply with the whole code."
    return create_user_message(f"```python\n{code}```\n\n{instruction}")


def check_edit(answer, new_name):
    """A mere copy would be drafted faster than an edit, and unrelated text slower."""
    lines = [line for line in answer.splitlines() if line.startswith(" ")]
    unchanged_count = sum(line in CODE.splitlines() for line in lines)
    is_renamed = f"def {new_name}(" in answer and "def summarize(" not in answer
    if not is_renamed or unchanged_count <= MIN_UNCHANGED_LINE_SHARE * len(lines):
        raise SystemExit(f"The reply does not rename the function to {new_name}:\n{answer}")


def measure_edit(model_directory, run_count):
    """A small model needs an example, or it copies the code without renaming anything."""
    example = [
        create_rename_message(EXAMPLE_CODE, "area", "compute_area"),
        {
            "role": "assistant",
            "content": f"```python\n{EXAMPLE_CODE.replace('area', 'compute_area')}```",
        },
    ]

    def create_measurement(client):
        names = itertools.cycle(NEW_FUNCTION_NAMES)

        def measure_speed():
            message = create_rename_message(CODE, "summarize", name := next(names))
            reply = client.time_reply([*example, message], 160)
            check_edit(reply.answer, name)
            return reply.tokens_per_second

        return measure_speed

    with start_servers(model_directory) as clients:
        name = "a reply that edits code in its prompt"
        return compare_runs(name, "tokens/s", *map(create_measurement, clients), run_count)


def measure_new_prompt(model_directory, run_count):
    """Both servers are warm, and have only the template cached."""

    def create_measurement(client):
        def time_first_token():
            time.sleep(1)  # for `serve` to finish prefetching the previous chat
            number = next(numbers)
            prompt = f"{number}. {SHORT_PROMPTS[number % len(SHORT_PROMPTS)]}"
            return client.time_reply([create_user_message(prompt)], 2).first_token_seconds * 1000

        numbers = itertools.count(1)
        return time_first_token

    with start_servers(model_directory) as clients:
        name = "first token of a new short prompt"
        return compare_runs(name, "ms", *map(create_measurement, clients), run_count)


def measure_clients(model_directory, run_count):
    def create_measurement(client):
        numbers = itertools.count(1)

        def count_reply_tokens(number):
            prompt = f"{number}. {SHORT_PROMPTS[number % len(SHORT_PROMPTS)]}"
            return client.time_reply([create_user_message(prompt)], BATCH_TOKENS).token_count

        def measure_throughput():
            start_time = time.perf_counter()
            with ThreadPoolExecutor(CLIENT_COUNT) as executor:
                batch = list(itertools.islice(numbers, CLIENT_COUNT))
                token_count = sum(executor.map(count_reply_tokens, batch))
            return token_count / (time.perf_counter() - start_time)

        return measure_throughput

    with start_servers(model_directory) as clients:
        name = f"{CLIENT_COUNT} clients at once, in total"
        return compare_runs(name, "tokens/s", *map(create_measurement, clients), run_count)


def measure_schema(model_directory, run_count):
    """The engine is restarted for each reply, so that no earlier reply can serve as a draft."""
    command = [*MLXCHAT, "serve", "--model", str(model_directory), "--no-loop-guard"]
    response_format = {"type": "json_schema", "json_schema": {"name": "towns", "schema": SCHEMA}}

    def measure_speed(**options):
        try:
            with start_server(command, model_directory.name) as client:
                messages = [create_user_message(SCHEMA_PROMPT)]
                return client.time_reply(messages, 64, **options).tokens_per_second
        finally:
            stop_daemon()

    return compare_runs(
        "decoding under a schema; peer: the same request without it",
        "tokens/s",
        lambda: measure_speed(response_format=response_format),
        measure_speed,
        run_count,
    )


ROWS = {
    "new_prompt": measure_new_prompt,
    "third_turn": measure_third_turn,
    "edit": measure_edit,
    "clients": measure_clients,
    "schema": measure_schema,
}


def main():
    os.environ.pop("MLXCHAT_SERVE_API_KEY", None)
    print_rows(__doc__, ROWS, lambda name, *arguments: [ROWS[name](*arguments)])


if __name__ == "__main__":
    main()
