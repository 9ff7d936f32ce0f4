"""Whether time and memory grow linearly with an input, at ten times its usual size.

    python -m benchmarks.growth

Time is CPU time, the minimum of three runs. Memory is the peak of Python's own allocations.
"""

import asyncio
import io
import itertools
import json
import os
import tempfile
import time
import tracemalloc
from contextlib import closing
from functools import partial
from pathlib import Path

from mlxchat.core.chat import Reasoning, ToolCall, ToolResult
from mlxchat.documents.attachments import load_attachments
from mlxchat.interchange.exporter import render_chat
from mlxchat.markup.latex.unicode import render_unicode
from mlxchat.session.manager import SessionManager
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.importer import import_stream
from mlxchat.tui.widgets.transcript.markdown_layout import MarkdownRowBuilder
from mlxchat.tui.widgets.transcript.text_layout import IncrementalLayout
from tests.support.chats import append_message, create_chat
from tests.support.server import MockServer, Reply

COUNTER = itertools.count()  # so that no run finds its input in a cache


def generate_text(size, line="Line {} says that 质数 are **rare**.\n"):
    lines = (line.format(next(COUNTER) % 10**6) for _ in range(size // len(line)))
    return "".join(lines)[:size]


def prepare_turn(prompt, answer):
    async def run_workload():
        with MockServer(Reply(deltas=[{"content": answer}])) as server:
            manager = SessionManager(
                {"server": server.url, "loop_guard": False, "max_tokens": 10**7}
            )
            async for _ in manager.open_initial_session().send_message(prompt, None):
                pass
            await manager.close()

    return lambda: asyncio.run(run_workload())


def prepare_attachment(size):
    path = Path(os.environ["MLXCHAT_HOME"], "notes.txt")
    path.write_text(generate_text(size), encoding="gb18030")
    return partial(load_attachments, [str(path)])


def prepare_import(size):
    roles = itertools.islice(itertools.cycle(["user", "assistant"]), size // 1000)
    document = json.dumps([{"role": role, "content": generate_text(1000)} for role in roles])

    def run_workload():
        with closing(ChatStore()) as store:
            import_stream(store, io.BytesIO(document.encode()), "chat.json")

    return run_workload


def prepare_jsonl_export(size):
    chat = create_chat("Add them.")
    reply = append_message(chat, "assistant")
    for call_id in map(str, range(size // 100)):
        call = ToolCall(call_id, "add", "{}")
        reply.parts += [Reasoning(generate_text(50)), call, ToolResult(call_id, generate_text(50))]
    return partial(render_chat, chat, "jsonl")


def prepare_markdown(line, size, header=""):
    return partial(
        IncrementalLayout(partial(MarkdownRowBuilder, 100)).update_text,
        header + generate_text(size, line),
    )


CASES = {
    "a message, sent and saved": (300_000, lambda size: prepare_turn(generate_text(size), "Yes.")),
    "an attachment in GB18030": (250_000, prepare_attachment),
    "an import": (1_000_000, prepare_import),
    "a JSONL export of tool calls": (30_000, prepare_jsonl_export),
    "one server event": (50_000, lambda size: prepare_turn("Why?", generate_text(size))),
    "Markdown, a list": (20_000, partial(prepare_markdown, "- item {} is *so*\n")),
    "Markdown, a table": (
        2000,
        partial(prepare_markdown, "| {} | b |\n", header="| a | b |\n|-|-|\n"),
    ),
    "Markdown, one paragraph of unclosed marks": (
        20_000,
        partial(prepare_markdown, "*{} [a $b \\(c "),
    ),
    "a formula": (
        900,
        lambda size: partial(render_unicode, generate_text(size, r"\frac{{{}}}{{x^2}}+"), False),
    ),
}


def measure_cost(prepare, size):
    seconds = []
    for _ in range(3):
        workload, start_time = prepare(size), time.process_time()
        workload()
        seconds.append(time.process_time() - start_time)
    workload = prepare(size)
    tracemalloc.start()
    workload()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds) * 1000, peak / 1e6


def main():
    print("| input | characters | ms | ms at 10x | MB | MB at 10x |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        os.environ["MLXCHAT_HOME"] = home
        for name, (size, prepare) in CASES.items():
            (ms, mb), (large_ms, large_mb) = (
                measure_cost(prepare, size),
                measure_cost(prepare, size * 10),
            )
            cells = f"{ms:,.0f} | {large_ms:,.0f} | {mb:.2g} | {large_mb:.3g}"
            print(f"| {name} | {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
