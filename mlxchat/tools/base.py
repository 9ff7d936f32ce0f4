"""The `Tool` type, built in or from a server, and the validation of its arguments."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from mlxchat.core.json_schema import find_violation

MAX_RESULT_CHARACTERS = 8000
MAX_ARGUMENT_CHARACTERS = 200_000

Arguments = dict[str, Any]


class ToolError(Exception):
    """A failed call. The message goes back to the model."""


class Authorize(Protocol):
    """Asks the user about a call, unless it is allowed already. Raises ToolError for a denial."""

    async def __call__(
        self,
        arguments: Arguments,
        scope: str | None = "",  # see ApprovalRequest
        warning: str = "",
        exception: str | None = None,  # why allowing the whole tool does not cover this call
    ) -> None: ...


@dataclass(frozen=True)
class Tool:
    name: str
    source: str  # "built in", or the server's name
    description: str
    parameters: dict[str, Any]  # a JSON schema
    execute: Callable[[Arguments, Authorize], Awaitable[str]] = field(repr=False, compare=False)
    requires_approval: bool = True  # before `execute`; a web tool asks for each destination itself
    # Returns why a call needs its own approval even though the tool is allowed. It may block.
    check_sensitivity: Callable[[Arguments], str | None] = lambda arguments: None


def normalize_arguments(raw_arguments: str, schema: dict[str, Any]) -> str:
    """Validate the arguments, and return strict JSON, so that what is approved is what runs."""
    if len(raw_arguments) > MAX_ARGUMENT_CHARACTERS:
        raise ToolError(
            f"The arguments are over the limit of {MAX_ARGUMENT_CHARACTERS:,} characters."
        )
    try:
        # Models leave line breaks unescaped in strings, which is unambiguous.
        arguments = json.loads(raw_arguments.strip() or "{}", strict=False)
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
        text.encode()  # a lone surrogate cannot be sent
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. Call again.") from error
    if not isinstance(arguments, dict):
        raise ToolError('The arguments must be a JSON object, such as {"name": 1}. Call again.')
    try:
        violation = find_violation(arguments, schema)
    except ValueError as error:
        raise ToolError(f"The tool cannot be used, as its schema is invalid: {error}") from error
    if violation:
        location = ".".join(map(str, violation.absolute_path))
        subject = f"The argument {location} is" if location else "The arguments are"
        raise ToolError(f"{subject} wrong: {violation.message}. Call again.")
    return text
