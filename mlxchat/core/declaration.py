"""What a field of `Settings` states beside its type: its option, and where it applies."""

import dataclasses
import enum
from dataclasses import dataclass
from typing import Any


class Scope(enum.Flag):
    """Where a setting applies, apart from config.toml and its option."""

    NONE = 0
    WINDOW = enum.auto()  # /set shows and changes it
    CHAT = enum.auto()  # it is saved with the chat
    SERVE = enum.auto()  # `mlxchat serve` has the option too
    NO_CHAT_OPTION = enum.auto()  # `mlxchat` and `mlxchat ask` lack the option
    REQUEST = enum.auto()  # a field of SamplingParams, of the HTTP API and of a remote request
    SERVE_ONLY = SERVE | NO_CHAT_OPTION
    SAMPLING = WINDOW | CHAT | REQUEST


@dataclass(frozen=True)
class Declaration:
    metavar: str | None = None  # of the option's value; a boolean has none
    help: str | None = None  # None for a setting that has no option
    scope: Scope = Scope.NONE
    short_flag: str | None = None
    request_field: str | None = None  # the name in a request, if it differs from the key
    neutral_value: float | None = None  # the value that disables a sampling setting
    is_off_when_unset: bool = False  # otherwise the model, the machine or a random draw chooses
    has_off_value: bool = False  # "off" or "none" is a value that differs from unset


def declare(default: Any, *arguments: Any, **keywords: Any) -> Any:
    """A dataclass field. The other arguments are those of `Declaration`."""
    declaration = Declaration(*arguments, **keywords)
    return dataclasses.field(default=default, metadata={Declaration: declaration})


def get_declarations(settings_type: Any) -> dict[str, Declaration]:
    fields = dataclasses.fields(settings_type)
    return {field.name: field.metadata.get(Declaration, Declaration()) for field in fields}
