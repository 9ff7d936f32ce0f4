"""How often the answer reaches the prompt of a long chat or long files, and how soon.

python -m benchmarks.long_context XQUAD_DIRECTORY TOKENIZER_DIRECTORY [--only PART]

Prompts are built by a real session and rendered by the engine, with that tokenizer and a context of
4,096. No reply is generated, so they hold no summary. XQuAD (Artetxe, Ruder and Yogatama, 2019;
CC BY-SA 4.0) is halved by article: the search was developed on the even ones. The chats are
synthetic, with XQuAD's text as their turns.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks import long_context_data as data
from benchmarks.model_files import DEFAULT_MODEL, get_model_directory, write_random_model
from mlxchat.core.chat import Attachment, Chat
from mlxchat.core.events import AnswerDelta, ReasoningDelta
from mlxchat.session.manager import SessionManager
from tests.support.chats import append_message, consume_events
from tests.support.daemon import InProcessDaemon

CONTEXT_LENGTH = 4096
PARTS = "selection", "files", "chats", "latency"
LANGUAGES, SPLITS = ("en", "zh"), ("development", "held out")
TINY_CONFIG = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "layer_types": ["full_attention"],
}


class Question(NamedTuple):
    id: str
    text: str
    paragraph: str
    answer_span: str  # with the text around it, so that a short answer cannot match elsewhere
    split: str


def read_questions(directory, language):
    articles = json.loads((directory / f"xquad.{language}.json").read_text())["data"]
    questions = []
    for index, article in enumerate(articles):
        for paragraph in article["paragraphs"]:
            for record in paragraph["qas"]:
                text, answer = paragraph["context"], record["answers"][0]
                start, end = answer["answer_start"], answer["answer_start"] + len(answer["text"])
                span = text[max(0, start - 12) : end + 12]
                questions.append(
                    Question(record["id"], record["question"], text, span, SPLITS[index % 2])
                )
    return questions


def join_paragraphs(questions):
    return "\n\n".join(dict.fromkeys(question.paragraph for question in questions))


def contains_text(prompt, text):
    """Whitespace, and the location between two consecutive passages, are ignored."""
    lines = (line for line in prompt.splitlines() if not line.startswith(("[xquad", "[turn ")))
    return "".join(text.split()) in "".join("".join(lines).split())


async def render_prompt(session, text, attachments=()):
    message = session.create_user_message(text, attachments, session.chat.head)
    return await session.backend_manager.backend.render_prompt(await session.build_request(message))


def set_turns(session, turns, attachments=()):
    session.chat = Chat()
    for index, (text, reply) in enumerate(turns):
        append_message(session.chat, "user", *(() if index else attachments), text)
        append_message(session.chat, "assistant", reply)


def print_rates(results):
    """`results` holds a list of booleans for each row and split."""
    print(f"| what | {' | '.join(SPLITS)} |\n|---|---|---|")
    for name in dict.fromkeys(name for name, _ in results):
        cells = [results.get((name, split)) for split in SPLITS]
        rates = [f"{statistics.mean(c):.1%} ({sum(c)}/{len(c)})" if c else "" for c in cells]
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


async def measure_files(session, questions_by_language, step):
    results = defaultdict(list)
    for language_index, (language, questions) in enumerate(questions_by_language.items()):
        files = [Attachment("xquad.txt", join_paragraphs(questions))]
        files = await session.fit_attachments("", files, "search")
        rng = random.Random(0)
        for index, question in enumerate(questions):
            set_turns(session, [])
            if paraphrases := data.PARAPHRASES.get(question.id):
                prompt = await render_prompt(session, paraphrases[language_index], files)
                is_found = contains_text(prompt, question.answer_span)
                results[f"{language}, paraphrased", question.split].append(is_found)
            if index % step:
                continue
            prompt = await render_prompt(session, question.text, files)
            for name, text in (("answer", question.answer_span), ("paragraph", question.paragraph)):
                results[f"{language}, {name}", question.split].append(contains_text(prompt, text))
            if index % (4 * step):
                continue
            earlier = rng.sample(questions, 4)
            set_turns(session, [(other.text, other.paragraph[:300]) for other in earlier], files)
            prompt = await render_prompt(session, question.text)
            is_found = contains_text(prompt.rpartition("[excerpts of")[2], question.answer_span)
            results[f"{language}, after 4 other questions", question.split].append(is_found)
    print_rates(results)


def plant_facts(rng, turns, language, split):
    """Insert each fact of `split`, and its corrections. Returns each fact's kind and values."""
    set_index = SPLITS.index(split)
    acknowledgement = {"en": "Got it.", "zh": "好的。"}[language]
    planted, insertions = [], []
    for fact in data.FACTS[set_index][language]:
        values = rng.sample(fact.values.split(), 3)
        kind = rng.choice(
            ["plain", "in a long message", "restated", "by value", "at once", "twice"]
        )
        by_value = rng.choice(data.CORRECTIONS_BY_VALUE[set_index][language])
        corrections = {
            "restated": [fact.restatement],
            "by value": [by_value],
            "at once": [rng.choice(data.IMMEDIATE_CORRECTIONS[set_index][language])],
            "twice": [fact.restatement, by_value],
        }.get(kind, [])
        texts = [fact.statement.format(values[0])]
        texts += [text.format(values[n + 1], values[n]) for n, text in enumerate(corrections)]
        if kind == "in a long message":
            texts = [f"{rng.choice(turns)[1]} {texts[0]} {rng.choice(turns)[0]}"]
        positions = sorted(rng.uniform(0, len(turns)) for _ in texts)
        for index, text in enumerate(texts):
            reply = rng.choice([acknowledgement, f"{acknowledgement} {rng.choice(turns)[1]}"])
            insertions.append((positions[0 if kind == "at once" else index], (text, reply)))
        planted.append((fact, kind, values[: len(texts)]))
    ordered = sorted([*enumerate(turns), *insertions], key=lambda pair: pair[0])
    return [turn for _, turn in ordered], planted


async def measure_chats(session, questions_by_language, step):
    results = defaultdict(list)
    for language, questions in questions_by_language.items():
        by_paragraph = defaultdict(list)
        for question in questions:
            by_paragraph[question.paragraph].append(question)
        backend = session.backend_manager.backend
        sizes = {text: await backend.count_tokens(text) for text in by_paragraph}
        for seed in range(max(1, 12 // step)):
            rng = random.Random(seed)
            turns, unasked, token_count = [], [], 0
            for text, [first, *others] in rng.sample([*by_paragraph.items()], len(by_paragraph)):
                if token_count < 10 * CONTEXT_LENGTH:
                    turns.append((first.text, text))
                    unasked += others
                    token_count += sizes[text]
            set_turns(session, turns)
            for question in rng.sample(unasked, 20):
                prompt = await render_prompt(session, question.text)
                is_found = contains_text(prompt, question.answer_span)
                results[f"{language}, XQuAD answer in a reply", question.split].append(is_found)
            for split in SPLITS:
                all_turns, planted = plant_facts(rng, turns, language, split)
                set_turns(session, all_turns)
                for fact, kind, values in planted:
                    prompt = await render_prompt(session, fact.question)
                    is_found = values[-1] in prompt
                    is_stale = not is_found and any(value in prompt for value in values)
                    results[f"{language}, planted facts", split].append(is_found)
                    results[f"{language}, only a stale value", split].append(is_stale)
                    results[f"both, {kind}", split].append(is_found)
    print_rates(dict(sorted(results.items())))


async def measure_selection(manager, questions_by_language):
    """CPU time of this process, which holds the engine and its tokenizer too."""
    print("| 4 MB of | first question | later ones, median | 95th percentile |\n|---|---|---|---|")
    texts = {name: join_paragraphs(questions) for name, questions in questions_by_language.items()}
    queries = {name: [q.text for q in qs[::40]] for name, qs in questions_by_language.items()}
    library_paths = sorted(Path(os.__file__).parent.glob("*.py"))
    texts["code"] = "\n".join(path.read_text(errors="replace") for path in library_paths)
    queries["code"] = [f"How does {path.stem} handle a ValueError?" for path in library_paths[:30]]
    for name, text in texts.items():
        text = (text.encode() * (1 + 4_000_000 // len(text)))[:4_000_000].decode(errors="ignore")
        first_seconds, later_seconds = [], []
        for _ in range(3):
            session = await manager.open_session(None)
            await session.backend_manager.load()
            start_time = time.process_time()
            files = await session.fit_attachments("", [Attachment("big.txt", text)], "search")
            await session.build_request(session.create_user_message(queries[name][0], files, None))
            first_seconds.append(time.process_time() - start_time)
        for previous, query in itertools.pairwise(queries[name]):
            set_turns(session, [(previous, "An answer.")], files)
            start_time = time.process_time()
            await session.build_request(session.create_user_message(query, (), session.chat.head))
            later_seconds.append(time.process_time() - start_time)
        later = statistics.median(later_seconds), statistics.quantiles(later_seconds, n=20)[-1]
        cells = " | ".join(
            f"{s * 1000:,.0f} ms" for s in (statistics.median(first_seconds), *later)
        )
        print(f"| {name} | {cells} |", flush=True)


async def measure_first_token(daemon, session, text, is_typed):
    """With `is_typed`, a pause in typing has let the window prefetch the message."""
    head = session.chat.head
    for draft in ("", text)[: 1 + is_typed]:
        await session.prefetch(session.create_user_message(draft, (), head))
        await daemon.wait_until_idle()
    start_time = time.perf_counter()
    await consume_events(session.send_message(text, None), (ReasoningDelta, AnswerDelta))
    session.chat.head = head
    return time.perf_counter() - start_time


async def measure_latency(daemon, model, questions, pair_count):
    """Two chats with prompts of about the same length, one of which has been compacted."""
    manager = SessionManager({"model": model, "context": 1536, "save": False, "seed": 0})
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(manager.close)
        ordinary, compacted = [await manager.open_session(None) for _ in range(2)]
        turns = list({q.paragraph: (q.text, q.paragraph[:500]) for q in questions}.values())
        set_turns(ordinary, turns[6:9])
        set_turns(compacted, turns[:9])
        await ordinary.backend_manager.load()
        assert await compacted.compact(is_requested=False)
        unrelated = "Thanks. Can you say that more briefly, in plain words?"
        print("| message | compacted | ordinary | ratio (range) |\n|---|---|---|---|")
        for name, text in (("unrelated", unrelated), ("recalls passages", questions[1].text)):
            for is_typed in (True, False):
                pairs = [
                    [
                        await measure_first_token(daemon, s, text, is_typed)
                        for s in (compacted, ordinary)
                    ]
                    for _ in range(pair_count)
                ]
                ratios = sorted(a / b for a, b in pairs)
                times = " | ".join(
                    f"{statistics.median(s) * 1000:,.0f} ms" for s in zip(*pairs, strict=True)
                )
                ratio = f"{statistics.median(ratios):.1f} ({ratios[0]:.1f}–{ratios[-1]:.1f})"
                print(
                    f"| {name}, {'after a pause' if is_typed else 'pasted'} | {times} | {ratio} |",
                    flush=True,
                )


async def measure_retrieval(arguments, questions, directory):
    config = json.loads((arguments.tokenizer_directory / "config.json").read_text()) | TINY_CONFIG
    model = write_random_model(directory / "model", config, arguments.tokenizer_directory)
    options = {"save": False, "compact": False, "keep_alive_minutes": 0}
    manager = SessionManager({"model": str(model), "context": CONTEXT_LENGTH, **options})
    try:
        session = await manager.open_session(None)
        await session.backend_manager.load()
        if "selection" in arguments.only:
            await measure_selection(manager, questions)
        if "files" in arguments.only:
            await measure_files(session, questions, arguments.step)
        if "chats" in arguments.only:
            await measure_chats(session, questions, arguments.step)
    finally:
        await manager.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xquad_directory", type=Path)
    parser.add_argument("tokenizer_directory", type=Path, help="with a Qwen2 model's config.json")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--step", type=int, default=1, help="use every Nth question and chat")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="for the latency")
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    questions = {name: read_questions(arguments.xquad_directory, name) for name in LANGUAGES}
    with tempfile.TemporaryDirectory() as directory:
        if arguments.only != ["latency"]:
            os.environ["MLXCHAT_HOME"] = f"{directory}/retrieval"
            daemon = InProcessDaemon()
            try:
                asyncio.run(measure_retrieval(arguments, questions, Path(directory)))
            finally:
                daemon.stop()
        if "latency" in arguments.only:
            os.environ["MLXCHAT_HOME"] = f"{directory}/latency"
            model = str(get_model_directory(arguments.model))
            daemon = InProcessDaemon()  # which tells when a prefetch has finished
            try:
                asyncio.run(measure_latency(daemon, model, questions["en"], arguments.pairs))
            finally:
                daemon.stop()


if __name__ == "__main__":
    main()
