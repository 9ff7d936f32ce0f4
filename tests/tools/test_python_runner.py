import asyncio
from contextlib import suppress

import psutil
import pytest

from mlxchat.tools import python_runner
from mlxchat.tools.base import MAX_RESULT_CHARACTERS
from mlxchat.tools.registry import ToolRegistry
from tests.support.processes import get_descendant_pids, wait_for_exit, wait_until
from tests.support.tools import FakeApprover, call_tool


@pytest.fixture
def run_python(tmp_path):
    registry = ToolRegistry(tmp_path)
    return lambda code: call_tool(registry, "run_python", FakeApprover("deny"), code=code)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print(sum(range(101)))", "5050"),
        ("名 = '质'; (名, 2**70)  # last", "('质', 1180591620717411303424)"),
        ("```python\nprint(1)\nprint(2)\n```", "1\n2"),
        ("x = 1", "The program printed nothing. Use print()."),
        (f"import {', '.join(python_runner.MODULES.split())}\nmath.comb(5, 2)", "10"),
    ],
    ids=["print", "last value", "fence", "no output", "described modules"],
)
async def test_program_runs_without_approval(run_python, code, expected):
    result = await run_python(code)
    assert (result.text, result.failed) == (expected, False)


async def test_error_gives_line_and_earlier_output(run_python):
    result = await run_python("print('start')\nx = 1 / 0")
    assert result.failed
    assert all(text in result.text for text in ("line 2", "ZeroDivisionError", "\nstart"))
    assert "SyntaxError" in (await run_python("def f(:")).text


@pytest.mark.parametrize(
    "code",
    [
        *(f"import {name}" for name in ("numpy", "sympy", "fractions", "heapq", "string")),
        "def f():\n    yield 1",
        "x = [1]\ndel x[0]",
        "class A:\n    @property\n    def x(self): pass",
        "class E(Exception): pass",
        "input()",
    ],
)
async def test_description_is_right_about_what_is_missing(run_python, code):
    assert (await run_python(code)).failed


async def test_program_has_no_files_environment_network_or_earlier_state(
    run_python, tmp_path, monkeypatch
):
    monkeypatch.setenv("NOTE", "private")
    (path := tmp_path / "note.txt").write_text("private")
    await run_python("earlier = 'private'")
    programs = [f"open({str(path)!r}).read()", f"open({str(path)!r}, 'w')", "earlier"]
    for code in [*programs, "import os\nos.getenv('NOTE')", "import socket", "import subprocess"]:
        result = await run_python(code)
        assert result.failed and "private" not in result.text
    assert path.read_text() == "private"


@pytest.mark.parametrize(
    ("code", "timeout", "cause"),
    [
        ("while True: pass", 0.2, "TimeoutError|ran for over"),
        ("import time\ntime.sleep(10)", 9, "TimeoutError"),
        ("x = [0] * 10**9", 60, "MemoryError"),
        ("while True: print('x' * 1000)", 10**6, "limit of 1 MB"),
        ("print('质' * 400_000)", 60, "limit of 1 MB"),
        ("def f(): f()\nf()", 60, "RecursionError"),
    ],
    ids=["time", "sleep", "memory", "endless output", "one long line", "recursion"],
)
async def test_program_over_limit_is_stopped(run_python, monkeypatch, code, timeout, cause):
    monkeypatch.setattr(python_runner, "TIMEOUT_SECONDS", timeout)
    result = await run_python(code)
    assert result.failed and any(text in result.text for text in cause.split("|"))
    assert len(result.text) <= MAX_RESULT_CHARACTERS


async def test_long_output_keeps_both_ends(run_python):
    text = (await run_python("for n in range(10_000): print(n)")).text
    assert text.startswith("0\n1\n") and text.endswith("\n9999") and "left out" in text


def find_busy_worker_pid(excluded_pids):
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            is_new_worker = child.pid not in excluded_pids and child.name() == "monty"
            if is_new_worker and child.cpu_times().user > 0.1:
                return child.pid
    return None


async def test_cancelled_call_ends_its_process(run_python, monkeypatch):
    monkeypatch.setattr(python_runner, "TIMEOUT_SECONDS", 600)
    # An earlier test's worker may still be exiting.
    initial_pids = get_descendant_pids(psutil.Process())
    task = asyncio.create_task(run_python("while True: pass"))
    pid = await asyncio.to_thread(wait_until, lambda: find_busy_worker_pid(initial_pids))
    task.cancel()
    await asyncio.wait([task])
    await asyncio.to_thread(wait_for_exit, [pid])
