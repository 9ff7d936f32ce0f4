"""The tools that need no server."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from mlxchat.tools import python_runner, web
from mlxchat.tools.base import Arguments, Authorize, Tool, ToolError
from mlxchat.tools.file_reader import FileReader

BUILTIN_SOURCE = "built in"
OPT_IN_NAMES = frozenset(("fetch_url", "web_search"))  # offered only when the user names them


def create_builtin_tools(working_directory: Path) -> list[Tool]:
    file_reader = FileReader(working_directory)
    return [
        _create_tool(
            "calculator",
            "Exact arithmetic with big integers and fractions. Has + - * / % ^, sqrt, factorial, "
            "comb, gcd, round, ln, log10, sin and the like.",
            _run_in_thread(_calculate),
            {"expression": {"type": "string", "description": "such as (2^64 - 1) / 3"}},
            required=["expression"],
            requires_approval=False,
        ),
        _create_tool(
            "current_time",
            "The date and time now.",
            _run_in_thread(_get_current_time),
            {"timezone": {"type": "string", "description": "such as Asia/Shanghai; else local"}},
            required=[],
            requires_approval=False,
        ),
        _create_tool(
            "read_file",
            "Read a text file or document, or list a directory, under the working directory.",
            _run_in_thread(file_reader.read_page),
            {"path": {"type": "string"}, "start_line": {"type": "integer", "minimum": 1}},
            required=["path"],
            check_sensitivity=lambda arguments: file_reader.check_sensitivity(arguments["path"]),
        ),
        _create_tool(
            "run_python",
            python_runner.DESCRIPTION,
            python_runner.run_python,
            {"code": {"type": "string"}},
            required=["code"],
            requires_approval=False,
        ),
        _create_tool(
            "fetch_url",
            "Read a web page or an online document as text.",
            web.fetch_url,
            {"url": {"type": "string"}, "start_line": {"type": "integer", "minimum": 1}},
            required=["url"],
            requires_approval=False,
        ),
        _create_tool(
            "web_search",
            "Search the web. Gives titles, URLs and short extracts.",
            web.search_web,
            {"query": {"type": "string", "minLength": 1, "maxLength": 500}},
            required=["query"],
            requires_approval=False,
        ),
    ]


def _create_tool(
    name: str,
    description: str,
    execute: Callable[[Arguments, Authorize], Awaitable[str]],
    properties: dict[str, Any],
    required: list[str],
    **attributes: Any,
) -> Tool:
    schema = {"properties": properties, "required": required, "additionalProperties": False}
    return Tool(
        name, BUILTIN_SOURCE, description, {"type": "object", **schema}, execute, **attributes
    )


def _run_in_thread(
    function: Callable[..., str],
) -> Callable[[Arguments, Authorize], Awaitable[str]]:
    return lambda arguments, authorize: asyncio.to_thread(function, **arguments)


def _calculate(expression: str) -> str:
    from mlxchat.tools.calculator.evaluator import evaluate_expression  # imports mpmath

    return evaluate_expression(expression)


def _get_current_time(timezone: str = "") -> str:
    try:
        zone = None if timezone.lower() in ("", "local") else ZoneInfo(timezone)
    except (KeyError, ValueError, OSError) as error:
        raise ToolError(f"No time zone is named {timezone}. Use one like Europe/Paris.") from error
    return f"{datetime.now().astimezone(zone):%A %Y-%m-%d %H:%M:%S %Z (UTC%z)}"
