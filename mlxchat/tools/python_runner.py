"""The `run_python` tool: Monty, an interpreter in its own process that has no I/O but `print`."""

import ast
import asyncio
import importlib
import re
import warnings
from contextlib import suppress

from mlxchat.tools.base import MAX_RESULT_CHARACTERS, Arguments, Authorize, ToolError

TIMEOUT_SECONDS = 10
MAX_MEMORY_BYTES = 256 * 2**20
MAX_OUTPUT_BYTES = 2**20
MODULES = (
    "math decimal statistics random itertools functools collections bisect re json csv datetime "
    "dataclasses hashlib base64"
)
DESCRIPTION = (
    f"Run a Python program and get what it prints. Modules: {MODULES}. No others (no numpy, sympy, "
    "fractions, heapq, string), and no yield, del, method decorators, custom exceptions, input, "
    f"files or network. Each call starts fresh, and has {TIMEOUT_SECONDS} s."
)
_CODE_FENCE = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_MAX_ERROR_CHARACTERS = 1500


async def run_python(arguments: Arguments, authorize: Authorize) -> str:
    await asyncio.to_thread(importlib.import_module, "pydantic_monty")
    from pydantic_monty import (
        AsyncMonty,
        MontyCrashedError,
        MontyRuntimeError,
        MontySyntaxError,
        ResourceLimits,
    )

    limits = ResourceLimits(
        max_feed_duration_secs=TIMEOUT_SECONDS,
        max_total_sleep_secs=TIMEOUT_SECONDS,
        max_memory=MAX_MEMORY_BYTES,
    )
    output, loop = bytearray(), asyncio.get_running_loop()

    async def run_program() -> None:
        async with AsyncMonty(max_processes=1) as pool, pool.checkout(limits=limits) as session:
            for source in _split_program(arguments["code"]):
                await session.feed_run(source, print_callback=collect_output)

    def collect_output(stream: str, text: str) -> None:
        """Monty lets a program run on after its own output limit, so the task is cancelled."""
        if len(output) <= MAX_OUTPUT_BYTES:
            output.extend(text.encode()[: MAX_OUTPUT_BYTES + 1 - len(output)])
            if len(output) > MAX_OUTPUT_BYTES:
                loop.call_soon_threadsafe(task.cancel)

    cause = ""
    try:
        await (task := asyncio.create_task(run_program()))
    except asyncio.CancelledError:
        if (caller := asyncio.current_task()) and caller.cancelling():
            raise
    except (MontyRuntimeError, MontySyntaxError) as error:
        cause = error.display()
    except MontyCrashedError as error:
        cause = f"It ran for over {TIMEOUT_SECONDS} s." if error.timed_out else str(error)
    if len(output) > MAX_OUTPUT_BYTES:
        cause = f"The output is over the limit of {MAX_OUTPUT_BYTES >> 20} MB."
    printed = output.decode(errors="replace")
    if not cause:
        text = _shorten_text(printed, MAX_RESULT_CHARACTERS)
        return text or "The program printed nothing. Use print()."
    printed = _shorten_text(printed, MAX_RESULT_CHARACTERS - 2 * _MAX_ERROR_CHARACTERS)
    cause = _shorten_text(cause, _MAX_ERROR_CHARACTERS)
    raise ToolError(f"{cause}\nOutput before the error:\n{printed}" if printed else cause)


def _split_program(code: str) -> list[str]:
    """The program and, as in a notebook, a statement that prints the value of its last line.

    The sandbox prints the value, so that it counts as output and is never copied to this process.
    """
    if fenced := _CODE_FENCE.fullmatch(code):
        code = fenced[1]
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        match ast.parse(code).body:
            case [*_, ast.Expr(ast.Call(ast.Name("print")))]:
                pass
            case [*_, ast.Expr() as last]:
                lines = code.encode().splitlines(keepends=True)
                offset = sum(map(len, lines[: last.lineno - 1])) + last.col_offset
                assignment = b"%b_ = %b" % (code.encode()[:offset], code.encode()[offset:])
                return [assignment.decode(), "if _ is not None: print(repr(_))"]
    return [code]


def _shorten_text(text: str, max_length: int) -> str:
    """Keeps both ends, since a result is usually printed last."""
    text, half = text.rstrip(), max_length // 2 - 50
    if len(text) <= max_length:
        return text
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out.]\n{text[-half:]}"
