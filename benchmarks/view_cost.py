"""What the transcript view costs, early and late in a long reply or chat.

    python benchmarks/view_cost.py TRACES.jsonl

The view alone fills a 120x40 Textual app that paints for real, into a terminal that discards the
output. Tokens of four characters arrive at 200 a second. A figure is the CPU time of the whole
process for a token, less that of waking 200 times a second to do nothing, as the median of runs
that alternate between early and late. Opening a chat is timed from the launch of a new process to
its first frame, with the chat built in memory.
"""

import argparse
import asyncio
import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import psutil
from textual.app import App, ComposeResult
from textual.drivers.headless_driver import HeadlessDriver

from mlxchat.core.chat import Chat, Message, Reasoning, Text
from mlxchat.core.events import AnswerDelta
from mlxchat.tui.widgets.transcript.view import TranscriptView

TERMINAL_SIZE = (120, 40)
TOKENS_PER_SECOND = 200
CHARACTERS_PER_TOKEN = 4
TOKEN_COUNT = 300

Turn = tuple[str, str, str]  # question, reasoning, answer


class DiscardingDriver(HeadlessDriver):
    @property
    def is_headless(self) -> bool:
        return False  # or Textual would skip making the escape codes


class BenchmarkApp(App[None]):
    def __init__(self, chat: Chat) -> None:
        super().__init__(driver_class=DiscardingDriver)
        self.chat, self.view = chat, TranscriptView()

    def compose(self) -> ComposeResult:
        yield self.view

    def on_mount(self) -> None:
        self.view.show_chat(self.chat)


def read_turns(path: Path) -> list[Turn]:
    traces = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return [
        (trace["prompt"], *trace["output"].removeprefix("<think>").split("</think>", 1))
        for trace in traces
        if trace["closed"]
    ]


def create_chat(turns: list[Turn], count: int) -> Chat:
    """`count` turns, ending in the same one whatever the count."""
    chat = Chat()
    for question, reasoning, answer in list(islice(cycle(turns), count))[::-1]:
        chat.add_message(Message("user", chat.head, [Text(question)]))
        chat.add_message(
            Message("assistant", chat.head, [Reasoning(reasoning, 900, 20), Text(answer)])
        )
    return chat


async def measure_paced_ms(step: Callable[[int], None]) -> float:
    start_cpu_time, start = time.process_time(), time.monotonic()
    for count in range(TOKEN_COUNT):
        step(count)
        await asyncio.sleep(start + count / TOKENS_PER_SECOND - time.monotonic())
    return (time.process_time() - start_cpu_time) * 1000 / TOKEN_COUNT


async def measure_token_ms(
    chat: Chat, part: Reasoning | Text, appended_text: str, is_expanded: bool = False
) -> float:
    """The cost of a token while `appended_text` is added to `part`."""
    app = BenchmarkApp(chat)
    async with app.run_test(headless=False, size=TERMINAL_SIZE) as pilot:
        chat.add_message(Message("user", chat.head, [Text("Go on.")]))
        chat.add_message(reply := Message("assistant", chat.head, [part]))
        app.view.show_chat(chat, reply)
        if is_expanded:
            app.view.toggle_reasoning()
        await pilot.pause(0.1)
        while app.view.has_pending_rows:  # a thread lays out a long prefix
            await pilot.pause(0.1)
        gc.collect()  # or the apps of earlier runs are charged to this one

        def add_token(count: int) -> None:
            part.text += appended_text[
                count * CHARACTERS_PER_TOKEN : (count + 1) * CHARACTERS_PER_TOKEN
            ]
            if isinstance(part, Reasoning):
                part.tokens, part.seconds = part.tokens + 1, count / TOKENS_PER_SECOND
            app.view.show_event(AnswerDelta(""))

        return await measure_paced_ms(add_token) - await measure_paced_ms(lambda _: None)


def create_cases(turns: list[Turn]) -> Iterator[tuple[str, int, int, Callable[[int], float]]]:
    """Each case streams the same text after a short and after a long prefix."""
    answers = "\n\n".join(answer for _, _, answer in turns)
    all_reasoning = "\n\n".join(
        reasoning for _, reasoning, _ in turns[::-1] if "```" not in reasoning
    )
    words = " ".join(word for word in all_reasoning.split() if word.isalpha())

    def measure_turn(count: int) -> float:
        return asyncio.run(
            measure_token_ms(create_chat(turns, count - 1), Text(answers[:2000]), answers[2000:])
        )

    def create_reasoning_case(is_expanded: bool) -> Callable[[int], float]:
        def measure_cost(count: int) -> float:
            part = Reasoning(all_reasoning[: count * CHARACTERS_PER_TOKEN] + "\n\n", count)
            return asyncio.run(measure_token_ms(Chat(), part, all_reasoning, is_expanded))

        return measure_cost

    def create_repetition_case(
        head: str, create_unit: Callable[[int], str]
    ) -> Callable[[int], float]:
        def measure_cost(count: int) -> float:
            text, appended_text = (
                "".join(map(create_unit, indices))
                for indices in (range(count), range(count, count + 400))
            )
            return asyncio.run(measure_token_ms(Chat(), Text(head + text), appended_text))

        return measure_cost

    yield "turn", 1, 200, measure_turn
    yield "thinking token, pane closed", 100, 30_000, create_reasoning_case(False)
    yield "thinking token, pane open", 100, 30_000, create_reasoning_case(True)
    item = create_repetition_case(
        "", lambda n: f"{n + 1}. **Step {n}**: add `x` to the total so far\n"
    )
    yield "list item", 40, 400, item
    row = create_repetition_case(
        "| n | square | note |\n|--|--|--|\n", lambda n: f"| {n} | {n * n} | *even* |\n"
    )
    yield "table row", 40, 400, row
    line = create_repetition_case(
        "```python\n", lambda n: f"total_{n} = add(total, {n})  # step {n}\n"
    )
    yield "code line", 40, 2000, line
    paragraph = create_repetition_case(
        "", lambda n: words[n % 9000 * CHARACTERS_PER_TOKEN :][:CHARACTERS_PER_TOKEN]
    )
    yield "token of one paragraph", 1200, 30_000, paragraph


def open_chat(turns: list[Turn], count: int) -> None:
    """In a new process: print the time of the first frame, then the memory after paging up."""

    async def run_app() -> None:
        app = BenchmarkApp(create_chat(turns, count))
        async with app.run_test(headless=False, size=TERMINAL_SIZE) as pilot:
            drawn = asyncio.Event()
            app.view.call_after_refresh(drawn.set)
            await drawn.wait()
            print(time.time(), file=sys.__stdout__, flush=True)
            for _ in range(min(count, 300)):
                app.view.scroll_page_up()
            await pilot.pause()

    asyncio.run(run_app())
    print(psutil.Process().memory_info().rss / 1e6)


def measure_launch(traces: Path, count: int) -> tuple[float, float]:
    start = time.time()
    output = subprocess.check_output([sys.executable, __file__, traces, "--open", str(count)])
    drawn, megabytes = map(float, output.split())
    return drawn - start, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="recorded replies, as JSON lines")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--open", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    turns = read_turns(arguments.traces)
    if arguments.open is not None:
        open_chat(turns, arguments.open)
        return
    print("| CPU a token, at | early | ms | late | ms | ratio |\n|---|---|---|---|---|---|")
    for name, early, late, measure_cost in create_cases(turns):
        runs = [(measure_cost(early), measure_cost(late)) for _ in range(arguments.runs)]
        first, last = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {early:,} | {first:.3f} | {late:,} | {last:.3f} | {last / first:.2f} |")
    print("\n| turns | first frame, s | ratio | MB after 300 pages up |\n|---|---|---|---|")
    counts = (0, 200, 2000)
    launches = [
        [measure_launch(arguments.traces, count) for count in counts] for _ in range(arguments.runs)
    ]
    times = [statistics.median(run[index][0] for run in launches) for index in range(len(counts))]
    for count, seconds, (_, megabytes) in zip(counts, times, launches[0], strict=True):
        print(f"| {count:,} | {seconds:.2f} | {seconds / times[0]:.2f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
