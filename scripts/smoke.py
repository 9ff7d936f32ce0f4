"""Check mlxchat on this Mac with a real model: tier, download, chat, preview, stop, benchmark.

Then a second model shows whether a trained drafter's real weights are accepted, and what they gain.

Your chats and settings are not touched. The models stay in the Hugging Face cache.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile

import psutil

from mlxchat.backends.local import LocalBackend
from mlxchat.core.config import Settings
from mlxchat.core.events import AnswerDelta, AnswerPreview
from mlxchat.core.request import GenerationRequest
from mlxchat.models.catalog import DEFAULT_SIZE
from tests.support.processes import is_running

GIB = 2**30
MATH_QUESTION = "How many positive divisors does 2^4 * 3^2 * 35 have?"
MATH_ANSWER = "60"
DRAFTED_MODEL = "mlx-community/Qwen3.5-4B-MLX-4bit"
MIN_ACCEPTANCE_PERCENT = 40  # a wiring mistake gives the same reply, but far fewer accepted tokens


def run_mlxchat(*arguments, capture=False, **environment):
    """Returns the parsed output of a command with --json, or with `capture` its text."""
    is_json = "--json" in arguments
    print(f"\n$ mlxchat {' '.join(arguments)}", flush=True)
    result = subprocess.run(
        [sys.executable, "-m", "mlxchat", *arguments],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if is_json or capture else None,
        text=True,
    )
    if result.returncode:
        sys.exit(f"FAILED with status {result.returncode}. 'mlxchat doctor' may say why.")
    return json.loads(result.stdout) if is_json else result.stdout


def report_check(description, has_passed):
    print(f"{'ok' if has_passed else 'FAILED'}: {description}", flush=True)
    return bool(has_passed)


def check_tier():
    """With an empty model cache, since a downloaded tier would be preferred."""
    memory_gib = psutil.virtual_memory().total / GIB
    expected_bits = 16 if memory_gib >= 64 else 8 if memory_gib >= 16 else 4
    with tempfile.TemporaryDirectory() as empty_cache:
        bits = run_mlxchat("models", "--json", HF_HUB_CACHE=empty_cache)["default"]["bits"]
    description = f"{memory_gib:.0f} GB gets {expected_bits}-bit (it got {bits})"
    return [report_check(description, bits == expected_bits)]


def run_turn(*arguments):
    completion = run_mlxchat("ask", "--json", *arguments)
    message = completion["choices"][0]["message"]
    print(message["content"], completion["timings"], sep="\n")
    return completion, message


def check_chat(model, max_tokens):
    limit = "--max-tokens", str(max_tokens)
    options = "--model", model, "--seed", "1", "--think-budget", "1000"
    first, first_message = run_turn(*options, *limit, "My name is Ada. What is 12 + 7?")
    second, second_message = run_turn("-c", *limit, "What is my name?")
    answers = first_message["content"], second_message["content"]
    cached_tokens = second["usage"]["prompt_tokens_details"]["cached_tokens"]
    results = [
        report_check("the first answer has 19", "19" in answers[0]),
        report_check("the second answer has the name", "Ada" in answers[1]),
        report_check("both are in one chat", first["id"] == second["id"]),
        report_check("no tag is in an answer", "think>" not in "".join(answers)),
        report_check("the second turn used the first one's cache", cached_tokens > 0),
    ]
    if "R1" in first["model"]:
        results.append(report_check("the model reasoned", first_message["reasoning_content"]))
    return results


async def check_preview(model, max_tokens):
    """Accepts the first provisional answer. Whether one appears depends on the model."""
    settings = Settings(model=model, seed=1, max_tokens=max_tokens)
    messages = [{"role": "user", "content": MATH_QUESTION}]
    request = GenerationRequest(messages, settings.sampling, settings.stopping, answer_preview=True)
    print(f"\nAsking, with previews: {MATH_QUESTION}", flush=True)
    backend, preview, answer = LocalBackend(settings), None, ""
    try:
        async for event in (generation := backend.generate(request)):
            if isinstance(event, AnswerPreview) and event.answer and not preview:
                preview = event.answer
                generation.end_reasoning(accept_preview=True)
            elif isinstance(event, AnswerDelta):
                answer += event.text
    finally:
        await backend.close()
    if not preview:
        print("not checked: the model finished without a preview")
        return []
    return [
        report_check(f"the preview is {MATH_ANSWER} (it is {preview})", MATH_ANSWER in preview),
        report_check("the answer states the accepted preview", preview in answer),
    ]


def check_stop():
    loaded_models = run_mlxchat("ps", "--json")
    run_mlxchat("stop")
    pids = [model["pid"] for model in loaded_models]
    return [
        report_check("one model stayed loaded", len(loaded_models) == 1),
        report_check("stop ended the engine", not any(map(is_running, pids))),
    ]


def check_drafter(model, draft_model):
    options = "--draft-model", draft_model
    run_mlxchat("models", "pull", model, *options)
    report = run_mlxchat("bench", "--model", model, *options, capture=True)
    print(report)
    match = re.search(r"Draft model: (\d+)% of", report)
    description = f"at least {MIN_ACCEPTANCE_PERCENT}% of the drafter's tokens were accepted"
    return [report_check(description, match and int(match[1]) >= MIN_ACCEPTANCE_PERCENT)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_SIZE, help="a size or a Hub repo")
    parser.add_argument("--max-tokens", type=int, default=6000, help="the limit on each reply")
    parser.add_argument("--drafted-model", default=DRAFTED_MODEL, help="the second model")
    parser.add_argument("--draft-model", default="auto", help="its drafter; off skips both")
    arguments = parser.parse_args()
    model, max_tokens = arguments.model, arguments.max_tokens
    with tempfile.TemporaryDirectory() as home:  # the engine exits when this is removed
        os.environ["MLXCHAT_HOME"] = home
        results = check_tier()
        run_mlxchat("models", "pull", model)
        results += check_chat(model, max_tokens)
        results += asyncio.run(check_preview(model, max_tokens)) + check_stop()
        run_mlxchat("bench", "--model", model, "--runs", "1")
        if arguments.draft_model != "off":
            results += check_drafter(arguments.drafted_model, arguments.draft_model)
    if not all(results):
        sys.exit("\nA check FAILED: see above.")
    print("\nEvery check passed.")


if __name__ == "__main__":
    main()
