"""The repetition detectors' hits, false alarms, delay and cost.

python -m benchmarks.loop_detection TRACES.jsonl[.xz] TOKENIZER.json

Each line of TRACES has an `output`, and either a `loop` label (false, or the kind of loop) or
`finished`. An alarm in a finished reply is a false alarm; unfinished replies are skipped.
"""

import argparse
import json
import lzma
import time
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from mlxchat.chat_formats.reasoning_parser import ReasoningParser
from mlxchat.core.request import StoppingParams
from mlxchat.generation.stopping import REASONING_LOOP, StoppingCriteria
from tests.support.repetition import (
    DATA_LOOPS,
    INHERENTLY_REPETITIVE,
    OTHER_LOOPS,
    PROSE_LOOPS,
    SHORT_LOOPS,
)

SYNTHETIC_TEXTS = {
    "short exact loops": SHORT_LOOPS,
    "other loops": OTHER_LOOPS,
    "prose loops": PROSE_LOOPS,
    "code and data loops": DATA_LOOPS,
    "inherently repetitive": INHERENTLY_REPETITIVE,
}


def decode_tokens(text, tokenizer):
    stream = DecodeStream(skip_special_tokens=False)
    token_ids = tokenizer.encode(text, add_special_tokens=False).ids
    return [stream.step(tokenizer, token_id) or "" for token_id in token_ids]


def find_alarm_index(token_texts, state="thinking"):
    """The token at which a loop would close the reasoning or stop the answer, or None."""
    criteria, parser = StoppingCriteria(StoppingParams(max_tokens=10**8)), ReasoningParser(state)
    for index, text in enumerate(token_texts, 1):
        parser.feed(text)
        criteria.add_token(text, parser.state == "thinking")
        if criteria.get_close_reason() == REASONING_LOOP or criteria.get_stop_reason():
            return index
    return None


def find_onset(token_texts, window=256):
    """The start of the last span in which each window is 90% previously seen 8-grams."""
    seen_ngrams, is_repeated = set(), []
    for end in range(len(token_texts)):
        ngram = tuple(token_texts[max(0, end - 7) : end + 1])
        is_repeated.append(ngram in seen_ngrams)
        seen_ngrams.add(ngram)
    start = len(is_repeated) - window
    while start > 0 and sum(is_repeated[start - 1 : start - 1 + window]) >= 0.9 * window:
        start -= 1
    return start


def report_recorded(path, tokenizer):
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as lines:
        traces = [trace for trace in map(json.loads, lines) if "loop" in trace or trace["finished"]]
    hit_count = false_alarm_count = token_count = seconds = 0
    print("reply label      tokens   onset   alarm   delay")
    for number, trace in enumerate(traces, 1):
        token_texts, label = decode_tokens(trace["output"], tokenizer), trace.get("loop")
        start_time = time.process_time()
        alarm_index = find_alarm_index(token_texts)
        seconds += time.process_time() - start_time
        token_count += alarm_index or len(token_texts)
        hit_count += bool(alarm_index and label)
        false_alarm_count += bool(alarm_index and not label)
        if alarm_index or label:
            onset = find_onset(token_texts[:alarm_index])
            timing = (
                f"{onset:7} {alarm_index:7} {alarm_index - onset:7}" if alarm_index else " missed"
            )
            print(f"{number:4}  {label or 'no loop':9} {len(token_texts):7} {timing}")
    loop_count = sum(bool(trace.get("loop")) for trace in traces)
    print(f"detected {hit_count} of {loop_count} loops")
    print(f"false alarms in {false_alarm_count} of {len(traces) - loop_count} replies")
    print(f"{seconds / token_count * 1e6:.1f} µs a token over {token_count:,} tokens")


def report_synthetic(title, texts, tokenizer):
    print(f"\n{title:34}  tokens  alarm in reasoning  in an answer")
    for name, text in texts.items():
        token_texts = decode_tokens(text, tokenizer)[:20_000]
        reasoning, answer = (
            find_alarm_index(token_texts, state) or "-" for state in ("thinking", "answering")
        )
        print(f"{name:34} {len(token_texts):7} {reasoning:>19} {answer:>13}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("tokenizer")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(options.tokenizer)
    report_recorded(options.traces, tokenizer)
    for title, texts in SYNTHETIC_TEXTS.items():
        report_synthetic(title, texts, tokenizer)


if __name__ == "__main__":
    main()
