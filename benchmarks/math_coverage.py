"""The share of the formulas in recorded replies that render with no LaTeX command left.

    python benchmarks/math_coverage.py TRACES [--misses]

TRACES is a JSONL file with each reply in `output`. As in the app, reasoning is parsed as plain text
and answers as Markdown, and display math has the width of an answer in an 80-column window.
"""

import argparse
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path

from mlxchat.markup.block_events import InlineText, TableRow
from mlxchat.markup.block_parser import parse_blocks
from mlxchat.markup.inline_parser import parse_inline
from mlxchat.markup.latex.unicode import render_unicode
from mlxchat.markup.math_delimiters import find_formulas
from mlxchat.markup.plain_parser import PlainTextParser

DISPLAY_WIDTH = 56
# One-letter commands are excluded: outside formulas they are the \n and \s of programs.
STRAY_COMMAND = re.compile(r"\\(?:[A-Za-z]{2,}|[][()])")


def split_reply(reply: str) -> Iterator[tuple[str, bool | None]]:
    """Each formula with whether it is display math, and each run of other text with None."""
    reasoning, _, answer = reply.partition("</think>")
    for event in PlainTextParser().parse_document(reasoning):
        if isinstance(event, InlineText):
            position = 0
            for formula in find_formulas(event.text):
                yield event.text[position : formula.start], None
                yield formula.latex, formula.is_display
                position = formula.end
            yield event.text[position:], None
    for event in parse_blocks(answer):
        if isinstance(event, InlineText | TableRow):
            for text in event.cells if isinstance(event, TableRow) else [event.text]:
                for token in parse_inline(text):
                    if token.type.startswith("math_"):
                        yield token.content, token.type == "math_display"
                    elif token.type == "text":
                        yield token.content, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=Path)
    parser.add_argument("--misses", action="store_true", help="list what was not rendered")
    arguments = parser.parse_args()
    with arguments.traces.open(encoding="utf-8") as lines:
        replies = [json.loads(line)["output"] for line in lines if line.strip()]

    segments = [segment for reply in replies for segment in split_reply(reply)]
    formulas = [(latex, is_display) for latex, is_display in segments if is_display is not None]
    stray_commands = [
        text[max(0, command.start() - 20) : command.end() + 20]
        for text, is_display in segments
        if is_display is None
        for command in STRAY_COMMAND.finditer(text)
    ]
    distinct_formulas = set(formulas)
    start_time = time.process_time()
    rendered = {formula: render_unicode(*formula, DISPLAY_WIDTH) for formula in distinct_formulas}
    seconds = time.process_time() - start_time
    misses = [
        latex
        for latex, is_display in formulas
        if not (lines := rendered[latex, is_display])
        or any("\\" in run.text for line in lines for run in line)
    ]

    hit_count = len(formulas) - len(misses)
    print(f"{len(replies)} replies, {len(formulas)} formulas ({len(distinct_formulas)} distinct)")
    print(f"rendered with no command left: {hit_count} ({hit_count / len(formulas):.2%})")
    print(f"commands outside any formula: {len(stray_commands)}")
    total_count = len(formulas) + len(stray_commands)
    print(f"counting each of those as a miss: {hit_count / total_count:.2%}")
    print(f"CPU for a formula not yet cached: {seconds / len(distinct_formulas) * 1000:.3f} ms")
    if arguments.misses:
        print(*(f"formula: {latex!r}" for latex in misses), sep="\n")
        print(*(f"outside: {text!r}" for text in stray_commands), sep="\n")


if __name__ == "__main__":
    main()
