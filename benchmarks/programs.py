"""The real programs, timed from outside against mlx-lm's, with the same weights and BLAS.

python -m benchmarks.programs [--model NAME] [--runs N] [ROW ...]
"""

import argparse
import compileall
import contextlib
import ctypes.util
import itertools
import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import mlx.core as mx
import psutil

import mlxchat
from benchmarks.model_files import DEFAULT_MODEL
from mlxchat.benchmark.statistics import TABLE_HEADER, Comparison, compare_runs
from mlxchat.benchmark.workloads import FOLLOW_UP, PASSAGE, PROSE
from mlxchat.models.hardware import detect_machine
from mlxchat.models.selection import select_model
from mlxchat.storage.chat_store import ChatStore
from tests.support.command import MLXCHAT
from tests.support.processes import wait_until
from tests.support.pseudo_terminal import Terminal

KEY_INTERVAL_SECONDS, READING_SECONDS = 0.1, 3  # a fast typist, who first reads the last answer
MEMORY_SAMPLE_SECONDS = 0.05
PROSE_PROMPT = PROSE.messages[0]["content"]
ONE_TOKEN = "--max-tokens", "1"
# Different from the first word on, so that a warm engine has only the template cached.
SHORT_PROMPTS = (
    "Write a long story about a lighthouse keeper.",
    "Explain in detail how most vaccines really work.",
    "Describe the early history of the printing press.",
    "Give detailed advice on a first long hike.",
    "List some good ways to learn a language.",
)


def copy_in_engine_precision(model_directory, output_directory):
    """On the CPU mlxchat computes in float32, so both sides get a float32 copy."""
    if mx.default_device() != mx.cpu:
        return model_directory
    shutil.copytree(model_directory, output_directory)
    for path in model_directory.glob("*.safetensors"):
        weights = mx.load(str(path))
        floats = {k: v.astype(mx.float32) for k, v in weights.items() if v.dtype != mx.uint32}
        mx.save_safetensors(str(output_directory / path.name), weights | floats)
    return output_directory


def repeat_passage(count):
    return " ".join([PASSAGE] * count)  # about 225 tokens each


def stop_daemon():
    subprocess.run([*MLXCHAT, "stop"], check=True)


def wait_for_reply(after_message_count=0):
    """The newest reply, once it is complete and the chat has more than that many messages."""

    def get_finished_reply():
        path = store.load_chat("last").get_active_path() if store.search_chats(limit=1) else []
        is_finished = len(path) > after_message_count and path[-1].finish_reason != "interrupted"
        return is_finished and path[-1]

    with contextlib.closing(ChatStore()) as store:
        return wait_until(get_finished_reply, timeout_seconds=600)


def time_typed_message(window, text):
    """Milliseconds from Enter until the one-token reply is complete and saved."""
    with contextlib.closing(ChatStore()) as store:
        message_count = len(store.load_chat("last").get_active_path())
    time.sleep(READING_SECONDS)
    for key in text:
        window.type(key)
        time.sleep(KEY_INTERVAL_SECONDS)
    time.sleep(KEY_INTERVAL_SECONDS * 2)
    start_time = time.perf_counter()
    window.type("\r")
    wait_for_reply(after_message_count=message_count + 1)
    return (time.perf_counter() - start_time) * 1000


def time_launch(command, environment, peak_megabytes):
    """Seconds to the first word. Appends the process tree's peak memory to `peak_megabytes`."""
    start_time, first_word_seconds, peak_bytes = time.perf_counter(), None, 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
    with subprocess.Popen(command, env=environment | {"PYTHONUNBUFFERED": "1"}, **pipes) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            if select.select([process.stdout], [], [], MEMORY_SAMPLE_SECONDS)[0]:
                has_word = re.search(rb"\w", process.stdout.read(4096))
                if has_word and first_word_seconds is None:
                    first_word_seconds = time.perf_counter() - start_time
            with contextlib.suppress(psutil.Error):
                total_bytes = sum(p.memory_info().rss for p in (root, *root.children()))
                peak_bytes = max(peak_bytes, total_bytes)
    if process.returncode not in (0, 3):  # 3 is a reply that was cut off
        sys.exit(f"Exit status {process.returncode} from {command}")
    peak_megabytes.append(peak_bytes / 1e6)
    return first_word_seconds


class ProgramBenchmark:
    """Each `measure_ROW` method yields the table rows of one `ROW` argument."""

    def __init__(self, model_directory, run_count):
        self.model_directory, self.run_count = str(model_directory), run_count
        blas = ctypes.util.find_library("openblas") if sys.platform == "linux" else None
        self.peer_environment = os.environ | ({"LD_PRELOAD": blas} if blas else {})
        self.follow_ups = (f"Question {number}. {FOLLOW_UP}" for number in itertools.count(1))

    def build_command(self, *arguments):
        return [*MLXCHAT, *arguments, "--model", self.model_directory, "--temp", "0"]

    def build_peer_command(self, program, *arguments):
        return [
            sys.executable,
            "-m",
            "mlx_lm",
            program,
            "--model",
            self.model_directory,
            *arguments,
        ]

    def run_ask(self, *arguments):
        command = self.build_command("ask", "--no-stdin", "--json", *arguments)
        return json.loads(subprocess.run(command, capture_output=True).stdout)

    def time_ask_launch(self, prompt, peak_megabytes):
        command = self.build_command("ask", "--no-stdin", "--show-thinking", "--max-tokens", "32")
        return time_launch([*command, prompt], os.environ, peak_megabytes)

    def time_peer_launch(self, prompt, peak_megabytes):
        command = self.build_peer_command("generate", "-m", "32", "-p", prompt)
        return time_launch(command, self.peer_environment, peak_megabytes)

    @contextlib.contextmanager
    def start_peer_chat(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        command = self.build_peer_command("chat", "-m", "2")
        with subprocess.Popen(command, env=self.peer_environment, **pipes) as process:

            def read_until(pattern, output=b""):
                while not re.search(pattern, output):
                    output += process.stdout.read(4096) or sys.exit("mlx_lm.chat has exited")
                return output

            def time_message(text):
                start_time = time.perf_counter()
                process.stdin.write(text.encode() + b"\n")
                output, end_time = read_until(rb"\w"), time.perf_counter()
                read_until("›".encode(), output)
                return (end_time - start_time) * 1000

            try:
                read_until("›".encode())
                yield time_message
            finally:
                process.kill()

    @contextlib.contextmanager
    def start_peer_server(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        command = self.build_peer_command("server", "--host", "127.0.0.1", "--port", str(port))
        client = httpx2.Client(base_url=f"http://127.0.0.1:{port}/v1", timeout=600, trust_env=False)
        messages = []

        def time_message(text):
            messages.append({"role": "user", "content": text})
            body = {"messages": messages, "max_tokens": 2, "stream": True}
            start_time, chunk_times, answer = time.perf_counter(), [], ""
            with client.stream("POST", "/chat/completions", json=body) as response:
                for line in response.iter_lines():
                    if line.startswith("data: {"):
                        chunk_times.append(time.perf_counter())
                        answer += json.loads(line[6:])["choices"][0]["delta"].get("content") or ""
            messages.append({"role": "assistant", "content": answer})
            return (chunk_times[0] - start_time) * 1000

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen(
            command, env=self.peer_environment, stderr=subprocess.DEVNULL
        ) as peer:
            try:
                wait_until(is_listening)
                yield time_message
            finally:
                peer.kill()

    def measure_follow_up(self):
        """All 1,800 tokens are the first message, so no peer has an answer to prefill again."""
        first_message = repeat_passage(8)
        self.run_ask(*ONE_TOKEN, first_message)
        peers = {"mlx_lm.chat": self.start_peer_chat, "mlx_lm.server": self.start_peer_server}
        with Terminal(self.build_command("-c", *ONE_TOKEN)) as window:
            window.expect("context")
            for peer_name, start_peer in peers.items():
                with start_peer() as time_message:
                    time_message(first_message)
                    yield compare_runs(
                        f"follow-up in the window, Enter to first token; peer {peer_name}",
                        "ms",
                        lambda: time_typed_message(window, next(self.follow_ups)),
                        lambda: time_message(next(self.follow_ups)),
                        self.run_count,
                    )

    def measure_reopened(self):
        """The engine is stopped before each run, so the cache comes from the disk."""
        history = repeat_passage(10)
        token_count = self.run_ask(*ONE_TOKEN, history)["usage"]["prompt_tokens"]

        def time_ask():
            stop_daemon()
            completion = self.run_ask("-c", *ONE_TOKEN, next(self.follow_ups))
            return completion["timings"]["first_token_s"] * 1000

        def time_window():
            stop_daemon()
            with Terminal(self.build_command("-c", *ONE_TOKEN)) as window:
                window.expect("context")
                milliseconds = time_typed_message(window, next(self.follow_ups))
                window.type("\x11")
                window.wait()
                return milliseconds

        def time_peer_prefill():
            prompt = f"{history} {next(self.follow_ups)}"
            command = self.build_peer_command("generate", "-m", "1", "-p", prompt)
            output = subprocess.check_output(command, env=self.peer_environment, text=True)
            tokens, tokens_per_second = re.search(
                r"Prompt: (\d+) tokens, ([\d.]+)", output
            ).groups()
            return int(tokens) / float(tokens_per_second) * 1000

        for front_end, time_ours in (("`ask -c`", time_ask), ("the window", time_window)):
            name = f"first token in a reopened chat of {token_count:,} tokens, in {front_end}"
            yield compare_runs(name, "ms", time_ours, time_peer_prefill, self.run_count)

    def measure_window_decoding(self):
        """The engine is stopped before each run, or it would draft from its previous reply."""
        limit = "--max-tokens", str(PROSE.stopping.max_tokens)

        def measure_ask():
            stop_daemon()
            return self.run_ask(*limit, PROSE_PROMPT)["timings"]["tokens_per_s"]

        def measure_window():
            stop_daemon()
            with Terminal(self.build_command(*limit)) as window:
                window.expect("context")
                window.type(PROSE_PROMPT + "\r")
                # Polled slowly, since this process shares its cores with the model.
                wait_until(lambda: time.sleep(0.5) or b"cut off" in window.received)
                return wait_for_reply().usage.tokens_per_s

        name = "decoding in the window; peer `ask`"
        yield compare_runs(name, "tokens/s", measure_window, measure_ask, self.run_count)

    def measure_first_ask(self):
        yield from self.compare_first_ask("short", PROSE_PROMPT)

    def measure_first_ask_long(self):
        yield from self.compare_first_ask("900-token", repeat_passage(4))

    def compare_first_ask(self, prompt_name, prompt):
        memory = Comparison(f"peak memory of that run, {prompt_name} prompt", "MB", [], [])

        def time_ours():
            seconds = self.time_ask_launch(prompt, memory.ours)
            stop_daemon()
            return seconds

        yield compare_runs(
            f"a first `ask`, launch to first token, {prompt_name} prompt; peer mlx_lm.generate",
            "s",
            time_ours,
            lambda: self.time_peer_launch(prompt, memory.peer),
            self.run_count,
        )
        yield memory

    def measure_second_ask(self):
        """Each run starts an engine with one `ask`, and times another with a different prompt."""
        our_prompts, peer_prompts = itertools.cycle(SHORT_PROMPTS), itertools.cycle(SHORT_PROMPTS)

        def time_ours():
            self.run_ask(*ONE_TOKEN, "Hello")
            time.sleep(1)  # for the engine to finish prefetching that chat
            seconds = self.time_ask_launch(next(our_prompts), [])
            stop_daemon()
            return seconds

        yield compare_runs(
            "a second `ask`, launch to first token, short prompt; peer mlx_lm.generate",
            "s",
            time_ours,
            lambda: self.time_peer_launch(next(peer_prompts), []),
            self.run_count,
        )


def print_rows(description, row_names, measure_row):
    """A command line over `measure_row(name, model_directory, run_count)`, which yields rows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(row_names))
    options = parser.parse_args()
    if unknown_rows := set(options.rows) - set(row_names):
        parser.error(f"unknown row {min(unknown_rows)}; choose from {', '.join(row_names)}")
    compileall.compile_dir(Path(mlxchat.__file__).parent, quiet=1)  # as an installation does
    model_directory = select_model(options.model, None, None, detect_machine()).directory
    if not model_directory:
        sys.exit(f"Run 'mlxchat models pull {options.model}' first.")
    with tempfile.TemporaryDirectory() as home:
        os.environ["MLXCHAT_HOME"] = home
        model_directory = copy_in_engine_precision(model_directory, Path(home, "model"))
        print(TABLE_HEADER)
        for row_name in options.rows or row_names:
            try:
                for row in measure_row(row_name, model_directory, options.runs):
                    print(row, flush=True)
            finally:
                stop_daemon()


def main():
    row_names = [n.removeprefix("measure_") for n in vars(ProgramBenchmark) if "measure_" in n]
    print_rows(
        __doc__,
        row_names,
        lambda name, *arguments: getattr(ProgramBenchmark(*arguments), f"measure_{name}")(),
    )


if __name__ == "__main__":
    main()
