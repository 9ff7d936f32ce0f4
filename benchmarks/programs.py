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
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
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


def time_message_in_window(window, text, is_typed):
    """Milliseconds from Enter until the one-token reply is complete and saved.

    A message that is not typed arrives together with Enter, so none of it is prefetched.
    """
    with contextlib.closing(ChatStore()) as store:
        message_count = len(store.load_chat("last").get_active_path())
    time.sleep(READING_SECONDS)
    if is_typed:
        for key in text:
            window.type(key)
            time.sleep(KEY_INTERVAL_SECONDS)
        time.sleep(KEY_INTERVAL_SECONDS * 2)
    start_time = time.perf_counter()
    window.type("\r" if is_typed else f"{PASTE_START}{text}{PASTE_END}\r")
    wait_for_reply(after_message_count=message_count + 1)
    return (time.perf_counter() - start_time) * 1000


def time_launch(command, environment, peak_megabytes, first_token_pattern=rb"\w"):
    """Seconds to the first word. Appends the process tree's peak memory to `peak_megabytes`."""
    start_time, first_word_seconds, peak_bytes = time.perf_counter(), None, 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
    with subprocess.Popen(command, env=environment | {"PYTHONUNBUFFERED": "1"}, **pipes) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            if select.select([process.stdout], [], [], MEMORY_SAMPLE_SECONDS)[0]:
                has_word = re.search(first_token_pattern, process.stdout.read(4096))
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

    def time_ask_launch(self, prompt, peak_megabytes, *options):
        command = self.build_command("ask", "--no-stdin", "--show-thinking", "--max-tokens", "32")
        return time_launch([*command, *options, prompt], os.environ, peak_megabytes)

    def time_peer_launch(self, prompt, peak_megabytes, *options):
        command = self.build_peer_command("generate", "-m", "32", "-p", prompt, *options)
        return time_launch(command, self.peer_environment, peak_megabytes)

    @contextlib.contextmanager
    def start_peer_server(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        command = self.build_peer_command("server", "--host", "127.0.0.1", "--port", str(port))
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        client = httpx2.Client(timeout=600, trust_env=False)
        messages = []

        def time_message(text):
            messages.append({"role": "user", "content": text})
            body = {"messages": messages, "max_tokens": 2, "stream": True}
            start_time, chunk_times, answer = time.perf_counter(), [], ""
            with client.stream("POST", url, json=body) as response:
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
                yield url, time_message
            finally:
                peer.kill()

    def measure_follow_up(self):
        """All 1,800 tokens are the first message, so no peer has an answer to prefill again."""
        first_message = repeat_passage(8)
        self.run_ask(*ONE_TOKEN, first_message)
        with (
            Terminal(self.build_command("-c", *ONE_TOKEN)) as window,
            self.start_peer_server() as (_, time_peer_message),
        ):
            window.expect("context")
            time_peer_message(first_message)
            for is_typed, manner in ((True, "typed"), (False, "pasted")):
                yield compare_runs(
                    f"a {manner} follow-up in the window, Enter to first token; peer mlx_lm.server",
                    "ms",
                    lambda is_typed=is_typed: time_message_in_window(
                        window, next(self.follow_ups), is_typed
                    ),
                    lambda: time_peer_message(next(self.follow_ups)),
                    self.run_count,
                )

    def measure_reopened(self):
        """Each side starts a process, loads the model and reads its own cache file."""
        history = repeat_passage(10)
        token_count = self.run_ask(*ONE_TOKEN, history)["usage"]["prompt_tokens"]
        peer_option = "--prompt-cache-file", f"{os.environ['MLXCHAT_HOME']}/peer.safetensors"
        command = self.build_peer_command("cache_prompt", "--prompt", history, *peer_option)
        subprocess.run(command, env=self.peer_environment, check=True, capture_output=True)

        def time_ours():
            stop_daemon()
            return self.time_ask_launch(next(self.follow_ups), [], "-c")

        yield compare_runs(
            f"a reopened chat of {token_count:,} tokens, launch of `ask -c` to first token; "
            "peer mlx_lm.generate --prompt-cache-file",
            "s",
            time_ours,
            lambda: self.time_peer_launch(next(self.follow_ups), [], *peer_option),
            self.run_count,
        )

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
        """Both sides have the model loaded, and only the template cached."""
        our_prompts, peer_prompts = (
            (f"{number}. {text}" for number, text in enumerate(itertools.cycle(SHORT_PROMPTS)))
            for _ in range(2)
        )

        def time_ours():
            seconds = self.time_ask_launch(next(our_prompts), [])
            time.sleep(1)  # for the engine to finish prefetching that chat
            return seconds

        def time_curl():
            messages = [{"role": "user", "content": next(peer_prompts)}]
            body = json.dumps({"messages": messages, "max_tokens": 32, "stream": True})
            command = ["curl", "--silent", "--no-buffer", "--noproxy", "*", "--data", body, url]
            return time_launch(command, os.environ, [], first_token_pattern=rb"data: ")

        with self.start_peer_server() as (url, time_peer_message):
            self.run_ask(*ONE_TOKEN, "Hello")
            time_peer_message("Hello")
            name = "a second `ask`, launch to first token; peer curl and a warm mlx_lm.server"
            yield compare_runs(name, "s", time_ours, time_curl, self.run_count)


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
