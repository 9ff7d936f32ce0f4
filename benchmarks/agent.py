"""A coding agent's requests to `mlxchat serve` beside `mlx_lm.server`, through Chat Completions.

python -m benchmarks.agent [--runs N] [--models dense hybrid] [--rows ROW ...]

The models are small and have random weights, so the agent's tool calls and results are scripted.
"""

import argparse
import itertools
import json
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import mlx.core as mx
from tokenizers import Tokenizer

from benchmarks.api import start_servers
from benchmarks.model_files import DEFAULT_MODEL, get_model_directory, write_random_model
from benchmarks.programs import copy_in_engine_precision
from mlxchat.benchmark.statistics import TABLE_HEADER, compare_runs

PREFIX_TOKENS, TOOL_COUNT, TOOL_DESCRIPTION_TOKENS = 4000, 10, 180
QUESTION_TOKENS, RESULT_TOKENS, REPLY_TOKENS, SIDE_TOKENS = 40, 250, 16, 100
ENDING_TOKENS = 20
TOOL_SECONDS = 0.05
SESSIONS = {
    "plain": "the replies are sent back",
    "dropped": "the replies are dropped, as reasoning is",
    "roles": "each subagent adds to the system prompt",
}
SHAPE = {
    "vocab_size": 49152,
    "eos_token_id": 2,
    "max_position_embeddings": 32768,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "tie_word_embeddings": False,
}
CONFIGS = {
    "dense": {"model_type": "qwen3"},
    "hybrid": {
        "model_type": "qwen3_5",
        "full_attention_interval": 2,
        "linear_num_value_heads": 2,
        "linear_num_key_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
}
# Qwen's layout: the tools come before the system prompt, and a result is part of a user's turn.
TEMPLATE = """\
{% if tools %}<|im_start|>system
<tools>{% for tool in tools %}
{{ tool.function.name }}: {{ tool.function.description }}{% endfor %}
</tools> Write each call as JSON in <tool_call></tool_call>.<|im_end|>
{% endif %}{% for message in messages %}{% if message.role == 'tool' %}<|im_start|>user
<tool_response>{{ message.content }}</tool_response>{% else %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for tool_call in message.tool_calls or [] %}\
{% set tool_call = tool_call.function %}
<tool_call>{"name": "{{ tool_call.name }}"}</tool_call>{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def list_words(tokenizer_directory):
    """Words that are one token wherever they stand, with their ids."""
    vocabulary = Tokenizer.from_file(str(tokenizer_directory / "tokenizer.json")).get_vocab()
    return {
        f" {text[1:]}": token
        for text, token in sorted(vocabulary.items())
        if text[0] == "Ġ" and text[1:].isascii() and text[1:].isalpha()
    }


def create_model(directory, name, tokenizer_directory):
    """It writes only whole words, so that a reply that is sent back has the same tokens."""
    write_random_model(directory, SHAPE | CONFIGS[name], tokenizer_directory)
    mask = mx.zeros((SHAPE["vocab_size"], 1), mx.bfloat16)
    mask[mx.array(list(list_words(tokenizer_directory).values()))] = 1
    weights = mx.load(str(path := directory / "model.safetensors"))
    weights = {k: v * mask if k.endswith("lm_head.weight") else v for k, v in weights.items()}
    mx.eval(weights)
    mx.save_safetensors(str(path), weights)
    config = json.loads((path := directory / "tokenizer_config.json").read_text())
    path.write_text(json.dumps(config | {"chat_template": TEMPLATE}))
    return copy_in_engine_precision(directory, directory.with_name(f"{name}-model"))


class Agent:
    """One session. Its text depends only on `seed`, so no two sessions share a prefix."""

    def __init__(self, client, words, seed, session="plain"):
        self.client, self.words, self.seed = client, words, seed
        self.session, self.replies = session, []
        self.tools = [
            {
                "type": "function",
                "function": {
                    "name": f"tool{index}",
                    "description": self.create_text(f"tool {index}", TOOL_DESCRIPTION_TOKENS),
                    "parameters": {"type": "object", "properties": {}},
                },
            }
            for index in range(TOOL_COUNT)
        ]
        system_tokens = PREFIX_TOKENS - TOOL_COUNT * (TOOL_DESCRIPTION_TOKENS + 4) - 40
        self.system_prompt = self.create_text("system", system_tokens)

    def create_text(self, name, token_count):
        return "".join(random.Random(f"{self.seed} {name}").choices(self.words, k=token_count))

    def get_system_prompt(self, name, has_own_ending):
        ending = self.create_text(f"ending {name}", ENDING_TOKENS * has_own_ending)
        return self.system_prompt + ending

    def create_chat(self, name, system_prompt):
        question = self.create_text(name, QUESTION_TOKENS)
        return [{"role": "system", "content": system_prompt}, {"role": "user", "content": question}]

    def send_request(self, messages, **options):
        self.replies.append(reply := self.client.time_reply(messages, REPLY_TOKENS, **options))
        return reply

    def run_steps(self, messages, step_count):
        """Each reply is followed by a scripted call and its result."""
        for _ in range(step_count):
            answer = self.send_request(messages, tools=self.tools).answer
            call_id = f"call{len(messages)}"
            function = {"name": "tool0", "arguments": "{}"}
            result = self.create_text(messages[1]["content"] + call_id, RESULT_TOKENS)
            messages += [
                {
                    "role": "assistant",
                    "content": "" if self.session == "dropped" else answer,
                    "tool_calls": [{"id": call_id, "type": "function", "function": function}],
                },
                {"role": "tool", "tool_call_id": call_id, "content": result},
            ]
            time.sleep(TOOL_SECONDS)

    def send_side_request(self, name):
        self.send_request(self.create_chat(name, self.create_text("side", SIDE_TOKENS)))

    def run_session(self):
        """Nine steps, four more by each of two simultaneous subagents, and three side requests."""
        messages = self.create_chat("task", self.system_prompt)
        self.send_side_request("title")
        self.run_steps(messages, 5)
        self.send_side_request("progress")
        with ThreadPoolExecutor() as executor:
            chats = [
                self.create_chat(name, self.get_system_prompt(name, self.session == "roles"))
                for name in ("first", "second")
            ]
            list(executor.map(partial(self.run_steps, step_count=4), chats))
        self.send_side_request("summary")
        self.run_steps(messages, 4)

    def measure_reuse(self, has_own_ending):
        """The least share of the prefix that is cached, from the third new question on."""
        for index in range(5):
            chat = self.create_chat(index, self.get_system_prompt(index, has_own_ending))
            self.send_request(chat, tools=self.tools)
        prefix_tokens = (
            self.replies[0].prompt_tokens - QUESTION_TOKENS - ENDING_TOKENS * has_own_ending
        )
        return min(reply.cached_tokens for reply in self.replies[2:]) / prefix_tokens


def print_reuse(name, clients, words):
    for has_own_ending, preposition in ((False, "with"), (True, "inside")):
        agents = (Agent(client, words, f"reuse {preposition}") for client in clients)
        ours, peer = (agent.measure_reuse(has_own_ending) for agent in agents)
        label = f"{name}: prefix reused, if it ends {preposition} the system prompt"
        print(f"| {label} | {ours:.1%} | {peer:.1%} | | |", flush=True)


def print_waits(name, clients, words, row, run_count):
    replies = {client.model: [] for client in clients}

    def create_measurement(client):
        seeds = (f"{row} {index}" for index in itertools.count())

        def measure_wait():
            agent = Agent(client, words, next(seeds), row)
            agent.run_session()
            replies[client.model] += agent.replies
            return sum(reply.first_token_seconds for reply in agent.replies)

        return measure_wait

    label = f"{name}: wait for 20 first tokens, if {SESSIONS[row]}"
    comparison = compare_runs(label, "s", *map(create_measurement, clients), run_count)
    our_count, peer_count = (sum(r.prompt_tokens for r in side) for side in replies.values())
    if abs(our_count - peer_count) > 0.005 * peer_count:
        raise SystemExit(f"The prompts differ: {our_count:,} tokens beside {peer_count:,}.")
    print(comparison)
    ours, peer = (
        sum(reply.prompt_tokens - reply.cached_tokens for reply in side) // run_count
        for side in replies.values()
    )
    print(
        f"| {name}: tokens read in one run | {ours:,} | {peer:,} | {peer / ours:.2f} | |",
        flush=True,
    )


def main():
    rows = ["reuse", *SESSIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    options = parser.parse_args()
    os.environ.pop("MLXCHAT_SERVE_API_KEY", None)
    tokenizer_directory = get_model_directory(DEFAULT_MODEL)
    words = list(list_words(tokenizer_directory))
    print(TABLE_HEADER)
    for name in options.models:
        with tempfile.TemporaryDirectory() as home:
            os.environ["MLXCHAT_HOME"] = home
            with start_servers(
                create_model(Path(home, name), name, tokenizer_directory)
            ) as clients:
                for row in options.rows:
                    if row == "reuse":
                        print_reuse(name, clients, words)
                    else:
                        print_waits(name, clients, words, row, options.runs)


if __name__ == "__main__":
    main()
