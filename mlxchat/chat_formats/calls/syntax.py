"""ToolSyntax: the markers around a call, and the parser for the text between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlxchat.core.request import ToolSpec

NAME_PATTERN = r"\w[\w.:/-]*"
UNREADABLE = "(unreadable)"  # the name of a call whose name cannot be parsed


class ParsedCalls(NamedTuple):
    calls: list[tuple[str, str]]  # each has a name, and arguments that should be a JSON object
    remainder: str = ""  # text that follows the calls


# Takes the text after the start marker, the tools, and `is_lenient`. It returns None unless that
# text is a complete call, which tells an end marker from the same text inside an argument.
# With `is_lenient`, no more text will come, so it accepts a call that is malformed but has a name.
BodyParser = Callable[[str, Sequence[ToolSpec], bool], ParsedCalls | None]


@dataclass(frozen=True)
class ToolSyntax:
    """How a model that was trained to call tools writes a call."""

    start: str
    end: str  # empty if a call runs to the next one or to the end of the reply
    parse: BodyParser
    name_prefix: str = ""  # between `start` and the function's name
    name_suffix: str = ""
    inner_markers: tuple[
        str, ...
    ] = ()  # those between `start` and `end` that may be control tokens

    def render_prefix(self, name: str | None) -> str:
        """The start of a call to the tool `name`, or to a tool of the model's choice."""
        return self.start + self.name_prefix + (name + self.name_suffix if name else "")
