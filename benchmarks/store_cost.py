"""The cost of importing, searching, saving and deleting, in a database of recorded replies.

python -m benchmarks.store_cost TRACES.jsonl [--chats 10000]

Each line of TRACES has a `prompt` and an `output`. Each chat is two random turns, and is imported
from a synthetic DeepSeek export.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
import zipfile
from pathlib import Path

from mlxchat.core import paths
from mlxchat.storage.chat_store import ChatStore
from mlxchat.storage.importer import import_file
from tests.support.chats import append_message, create_chat, save_chat
from tests.support.exports import create_deepseek_message, create_mapping_chat

QUERIES = ["", "e", "zq", "the", "prim", "python function", "\\boxed{", "阶乘", "no-such-word"]
REPLY_TOKENS, CHARACTERS_PER_TOKEN, TOKENS_PER_SAVE = 32768, 4, 25


def measure_milliseconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - start) * 1000


def measure_median(function, *arguments):
    return statistics.median(measure_milliseconds(function, *arguments) for _ in range(5))


def write_export(path, traces, chat_count):
    """Returns the size of the JSON, in bytes."""
    rng = random.Random(0)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("conversations.json", "w") as file:
            for index in range(chat_count):
                messages = []
                for trace in rng.sample(traces, 2):
                    reasoning, _, answer = trace["output"].partition("</think>")
                    messages.append(create_deepseek_message(REQUEST=f"{index}. {trace['prompt']}"))
                    messages.append(create_deepseek_message(THINK=reasoning, RESPONSE=answer))
                chat = create_mapping_chat(*messages, id=str(index), title=f"Chat {index}")
                file.write((b"," if index else b"[") + json.dumps(chat).encode())
            file.write(b"]")
        return archive.getinfo("conversations.json").file_size


def measure_streaming_saves(store, turn_count, text):
    """The time of each save while an answer grows, and then that of the final, flushed one."""
    chat = create_chat(*["A question or an answer."] * (turn_count * 2 - 1))
    reply = append_message(chat, "assistant", "", finish_reason="interrupted")
    save_chat(store, chat)
    step, durations = TOKENS_PER_SAVE * CHARACTERS_PER_TOKEN, []
    for start in range(0, REPLY_TOKENS * CHARACTERS_PER_TOKEN, step):
        reply.parts[0].text += text[start : start + step]
        durations.append(
            measure_milliseconds(lambda: store.prepare_save(chat, reply, is_durable=False)())
        )
    return durations, measure_milliseconds(save_chat, store, chat, reply)


def run_benchmark(traces, chat_count):
    store, export_path = ChatStore(), paths.get_data_directory() / "export.zip"
    json_megabytes = write_export(export_path, traces, chat_count) >> 20
    seconds = measure_milliseconds(import_file, store, export_path) / 1000
    database_megabytes = paths.get_database_path().stat().st_size >> 20
    print(
        f"import {chat_count:,} chats, {json_megabytes} MB of JSON: {seconds:.1f} s, "
        f"database {database_megabytes} MB"
    )
    for query in QUERIES:
        first, total = (measure_median(store.search_chats, query, limit) for limit in (100, None))
        count = len(store.search_chats(query))
        print(f"search {query!r}: first 100 in {first:.0f} ms, all {count:,} in {total:.0f} ms")
    print(f"500 recent prompts: {measure_median(store.get_recent_prompts, 500):.0f} ms")
    text = "".join(trace["output"] for trace in traces)
    for turn_count in (1, 2000):
        durations, flushed = measure_streaming_saves(store, turn_count, text)
        early, late = statistics.median(durations[:200]), statistics.median(durations[-200:])
        print(
            f"save in turn {turn_count:,}: {early:.1f} ms early, {late:.1f} late, "
            f"{max(durations):.0f} worst, {flushed:.1f} with a flush"
        )
    print(f"load 2,000 turns: {measure_median(store.load_chat, 'last'):.0f} ms")
    print(f"delete a chat: {measure_milliseconds(store.delete_chats, 'last'):.0f} ms")
    store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--chats", type=int, default=10_000)
    arguments = parser.parse_args()
    with arguments.traces.open(encoding="utf-8") as lines:
        traces = [trace for trace in map(json.loads, lines) if "</think>" in trace["output"]]
    with tempfile.TemporaryDirectory() as home:
        os.environ["MLXCHAT_HOME"] = home
        run_benchmark(traces, arguments.chats)


if __name__ == "__main__":
    main()
