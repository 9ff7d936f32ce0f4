"""The time from `/apply` to its diff, for small and large files. Nothing is written.

    python -m benchmarks.apply [--lines N ...]

Each file is mlxchat's own source, repeated under new names. One line changes in each case.
"""

import argparse
import contextlib
import os
import re
import statistics
import tempfile
import time
from itertools import count
from pathlib import Path

import mlxchat
from tests.support.editing import EditingChat, create_fence

FUNCTION = ["def compute_total(items):", "    total = sum(items)", "    return total + 0"]
OLD_LINE, NEW_LINE = FUNCTION[-1], "    return total + 1"
RUN_COUNT = 3


def create_lines(line_count):
    """`FUNCTION` is between two modules near the middle."""
    paths = sorted(Path(mlxchat.__file__).parent.rglob("*.py"))
    texts = [text for path in paths if "```" not in (text := path.read_text())]
    halves = [[], []]
    indices = count()
    for half in halves:
        while len(half) < line_count // 2:
            index = next(indices)
            text = re.sub(r"(def|class) (\w+)", rf"\1 \g<2>_{index}", texts[index % len(texts)])
            half += text.split("\n")
    return [*halves[0], *FUNCTION, "", *halves[1]]


def create_blocks(lines):
    function = "\n".join(FUNCTION).replace(OLD_LINE, NEW_LINE)
    return {
        "function": function,
        "excerpt": function.partition("\n")[2],
        "diff": f"@@ -1,2 +1,2 @@\n {FUNCTION[1]}\n-{OLD_LINE}\n+{NEW_LINE}",
        "whole file": "\n".join(lines).replace(OLD_LINE, NEW_LINE),
    }


def measure_milliseconds(block):
    chat, times = EditingChat("a.py").add_reply(create_fence(block)), []
    for _ in range(RUN_COUNT):
        start_time = time.process_time()
        change = chat.plan_change().change
        times.append(time.process_time() - start_time)
        assert [edit.lines for edit in change.edits] == [[NEW_LINE]]
    return statistics.median(times) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[200, 2000, 20000])
    line_counts = parser.parse_args().lines
    print("| lines | function | excerpt | diff | whole file |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["MLXCHAT_HOME"] = directory
        for line_count in line_counts:
            lines = create_lines(line_count)
            Path("a.py").write_text("\n".join(lines))
            times = map(measure_milliseconds, create_blocks(lines).values())
            print(f"| {len(lines):,} | {' | '.join(f'{ms:,.0f} ms' for ms in times)} |")


if __name__ == "__main__":
    main()
