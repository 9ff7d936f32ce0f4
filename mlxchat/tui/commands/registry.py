"""All commands, with lookup by name and completion of a command line."""

import asyncio

from mlxchat.tui.command_line import parse_command
from mlxchat.tui.commands import (
    application,
    chats,
    code,
    compaction,
    generation,
    input,
    messages,
    search,
    settings,
)
from mlxchat.tui.commands.base import Command, CommandContext
from mlxchat.tui.completion import MAX_COMPLETED_LENGTH, complete_path
from mlxchat.tui.controllers.completion import PendingCompletions
from mlxchat.tui.input_state import Completion

COMMAND_GROUPS = [
    module.GROUP
    for module in (
        generation,
        messages,
        code,
        search,
        input,
        compaction,
        chats,
        settings,
        application,
    )
]
COMMANDS = {command.name: command for group in COMMAND_GROUPS for command in group.commands}
_COMMANDS_BY_ALIAS = {alias: command for command in COMMANDS.values() for alias in command.aliases}


def find_command(name: str) -> Command | None:
    return COMMANDS.get(name) or _COMMANDS_BY_ALIAS.get(name)


def match_command(text: str) -> Command | None:
    """The command that Enter runs on `text`."""
    name, argument = parse_command(text) or ("", "")
    if "\n" in argument:
        command = COMMANDS.get(name)
        return command if command and command.accepts_multiline else None
    command = find_command(name)
    return command if command and (command.argument or not argument) else None


def describe_unknown_command(name: str) -> str:
    import difflib

    matches = difflib.get_close_matches(name, [*COMMANDS, *_COMMANDS_BY_ALIAS], n=1, cutoff=0.7)
    command = find_command(matches[0]) if matches else None
    hint = f"Did you mean /{command.name}?" if command else "F1 lists the commands."
    return f"There is no /{name}. {hint}"


def complete_command(context: CommandContext, text: str) -> list[Completion] | PendingCompletions:
    """A coroutine is returned if a directory must be read."""
    if not text.startswith("/") or len(text) > MAX_COMPLETED_LENGTH or "\n" in text:
        return []
    name, separator, argument = text[1:].partition(" ")
    if not separator:
        return _complete_name(context, name.lower())
    if not (command := find_command(name.lower())):
        return []
    prefix = f"/{name} "
    completions = [
        Completion(choice, prefix + choice)
        for choice in command.choices(context)
        if choice.startswith(argument) and choice != argument
    ]
    takes_path = "FILE" in command.argument or "PATH" in command.argument
    if not takes_path or (completions and not argument):
        return completions

    async def add_paths() -> list[Completion]:
        accepts_several = command.argument.endswith("...")
        return completions + await asyncio.to_thread(
            complete_path, prefix, argument, accepts_several
        )

    return add_paths()


def _complete_name(context: CommandContext, prefix: str) -> list[Completion]:
    exact_match = find_command(prefix)
    matches = [exact_match] if exact_match else []
    matches += [
        command
        for command in COMMANDS.values()
        if command.name.startswith(prefix)
        and command is not exact_match
        and command.is_available(context.state)
    ]
    return [
        Completion(
            command.usage,
            f"/{command.name} " if command.argument else f"/{command.name}",
            command.summary,
            is_partial=command.requires_argument,
        )
        for command in matches
    ]
