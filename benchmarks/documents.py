"""Times each document reader on a small and a large input, and the file index on a large tree.

python -m benchmarks.documents [--scale 1.0]
python -m benchmarks.documents --baseline CHECKOUT [--pdf FILE] [--pairs 5]

The inputs are generated. A reader's time includes its subprocess, and is the median of three runs.
--baseline times one PDF with this checkout and with another, in turn.
"""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.documents.attachments import load_attachments
from mlxchat.documents.file_index import build_file_index
from mlxchat.tools.registry import ToolRegistry
from tests.support.documents import (
    create_docx,
    create_epub,
    create_opendocument,
    create_pdf,
    create_pptx,
    create_xlsx,
    write_files,
)
from tests.support.tools import call_tool
from tests.support.web import MockSite

SENTENCE = "Every continuous function on a compact set attains its maximum value"
LINES_PER_PAGE = 40
WORDS = ["engine", "cache", "model", "view", "parser", "client", "test", "index", "util", "format"]
QUERIES = ["e", "engine", "engcache", "view/parser_49", "mdlidx99", "zzz"]


def create_pdf_pages(page_count):
    return create_pdf(*[") Tj 0 -14 Td (".join([SENTENCE] * LINES_PER_PAGE)] * page_count)


def create_documents(page_count):
    """One file of each type, with about as much text as `page_count` pages hold."""
    line_count = page_count * LINES_PER_PAGE
    paragraph = f"<w:r><w:t>{SENTENCE}</w:t></w:r>"
    row = "<row>" + "<c><v>123456.78</v></c>" * 7 + "</row>"
    cell = {"cell_type": "code", "source": [f"{SENTENCE}\n"] * LINES_PER_PAGE}
    cell["outputs"] = [{"data": {"image/png": "QUJD" * 10_000}}]
    chinese_lines = (f"{index} 紧集上的连续函数必能取到最大值\n" for index in range(line_count))
    return {
        "utf8.txt": f"{SENTENCE}\n" * line_count,
        "gb18030.txt": "".join(chinese_lines).encode("gb18030"),
        "paper.pdf": create_pdf_pages(page_count),
        "report.docx": create_docx("</w:p><w:p>".join([paragraph] * line_count)),
        "report.odt": create_opendocument("text", f"<text:p>{SENTENCE}</text:p>" * line_count),
        "slides.pptx": create_pptx(*[f"<r><t>{SENTENCE}</t></r>" * LINES_PER_PAGE] * page_count),
        "book.epub": create_epub(*[f"<p>{SENTENCE}</p>" * LINES_PER_PAGE] * page_count),
        "table.xlsx": create_xlsx(Sheet=row * line_count),
        "letter.rtf": "{\\rtf1 " + f"{SENTENCE}\\par\n" * line_count + "}",
        "plots.ipynb": json.dumps({"cells": [cell] * page_count}),
        "page.html": "<!-- saved from url=x -->" + f"<div><p>{SENTENCE}</p></div>" * line_count,
    }


def measure_seconds(function, *arguments, run_count=3):
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function(*arguments)
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def report_readers(directory, page_counts):
    rows = {}
    for page_count in page_counts:
        write_files(directory, documents := create_documents(page_count))
        with MockSite() as site:
            arguments = {name: str(directory / name) for name in documents}
            arguments["page.html by URL"] = site.add_page("/", documents["page.html"])
            for name, argument in arguments.items():
                seconds = measure_seconds(load_attachments, [argument])
                rows.setdefault(name, []).append(f"{seconds * 1000:,.0f} ms")
    print("| file |", " | ".join(f"{count} page{'s' * (count > 1)}" for count in page_counts), "|")
    print("|---" * (len(page_counts) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|")


def report_programs(directory):
    registry = ToolRegistry(directory)

    def run_program(code):
        assert not asyncio.run(call_tool(registry, "run_python", code=code)).failed

    print()
    for count in (10, 10**6):
        code = f"total = 0\nfor n in range({count}):\n    total += n * n % 7\nprint(total)"
        print(
            f"run_python, {count:,} iterations: {measure_seconds(run_program, code) * 1000:.0f} ms"
        )


def compare_pdf_readers(data, baseline, pair_count):
    def convert(checkout):
        command = [sys.executable, "-m", "mlxchat.documents.converters", "pdf"]
        subprocess.run(command, input=data, cwd=checkout, capture_output=True, check=True)

    checkouts = [baseline, Path(__file__).parents[1]]
    pairs = [
        [measure_seconds(convert, checkout, run_count=1) for checkout in checkouts]
        for _ in range(pair_count)
    ]
    before, after = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(first / second for first, second in pairs)
    print(f"baseline {before:.2f} s, this checkout {after:.2f} s")
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f} in {pair_count} pairs"
    print(f"{statistics.median(ratios):.2f}x as fast ({spread})")


def report_tree(directory, file_count):
    generator = random.Random(0)
    names = [
        f"{'/'.join(generator.choices(WORDS, k=3))}/{generator.choice(WORDS)}_{index}.py"
        for index in range(file_count)
    ]
    ignore_patterns = "\n".join(f"*.ext{index}\nbuild{index}/" for index in range(50))
    write_files(directory, dict.fromkeys(names, "x = 1") | {".gitignore": ignore_patterns})
    indexes, max_delay = [], 0.0
    thread = threading.Thread(target=lambda: indexes.append(build_file_index(directory)))
    start_time = time.perf_counter()
    thread.start()
    while thread.is_alive():  # stands for the event loop, which shares the interpreter lock
        max_delay = max(max_delay, measure_seconds(time.sleep, 0.001, run_count=1))
    print(f"\n{file_count:,} files, with a .gitignore of 100 patterns:")
    print(f"build the index: {time.perf_counter() - start_time:.2f} s")
    print(f"longest delay of another thread meanwhile: {max_delay * 1000:.0f} ms")
    for query in QUERIES:
        print(f"search {query!r}: {measure_seconds(indexes[0].search, query) * 1000:.1f} ms")
    start_time = time.perf_counter()
    with suppress(UserError):
        load_attachments([str(directory)])
    print(f"attach the tree, or refuse it: {time.perf_counter() - start_time:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the large sizes")
    parser.add_argument("--baseline", type=Path, help="another checkout of this project")
    parser.add_argument("--pdf", type=Path, help="with --baseline; else 500 generated pages")
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    scale = arguments.scale
    if arguments.baseline:
        data = arguments.pdf.read_bytes() if arguments.pdf else create_pdf_pages(round(500 * scale))
        compare_pdf_readers(data, arguments.baseline, arguments.pairs)
        return
    with tempfile.TemporaryDirectory() as directory:
        report_readers(Path(directory, "documents"), [1, round(50 * scale), round(500 * scale)])
        report_programs(Path(directory))
        report_tree(Path(directory, "tree"), round(50_000 * scale))


if __name__ == "__main__":
    main()
