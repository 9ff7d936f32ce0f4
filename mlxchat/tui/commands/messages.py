"""Commands that select, edit and copy messages, and switch between their versions."""

import asyncio
import re
from collections import Counter
from typing import TYPE_CHECKING

from mlxchat.core.errors import UserError
from mlxchat.tui.command_line import parse_path
from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.dialogs.base import ConfirmDialog, TextDialog
from mlxchat.tui.state import Change
from mlxchat.utils.files import write_atomically

if TYPE_CHECKING:
    from mlxchat.markup.block_parser import CodeBlock


GROUP = CommandGroup("Messages")


@GROUP.register("back", "Select the message before", key="ctrl+b")
async def select_previous_message(context: CommandContext, argument: str) -> None:
    _move_selection(context, -1)


@GROUP.register("forward", "Select the message after", key="ctrl+f")
async def select_next_message(context: CommandContext, argument: str) -> None:
    _move_selection(context, 1)


@GROUP.register("top", "Go to the start (Home on an empty prompt)")
async def scroll_to_top(context: CommandContext, argument: str) -> None:
    context.view.scroll_to(y=0)


@GROUP.register("bottom", "Go to the end (End on an empty prompt)")
async def scroll_to_bottom(context: CommandContext, argument: str) -> None:
    context.view.select_message(None)
    context.view.follow_output()


@GROUP.register("edit", "Edit the selected or last question", requires_idle=True)
async def edit_user_message(context: CommandContext, argument: str) -> None:
    path = context.state.chat.get_path_to(context.get_target_message().id)
    if user_messages := [message for message in path if message.role == "user"]:
        context.view.select_message(None)
        context.state.input.edit_message(user_messages[-1])
        context.state.notify(Change.INPUT)


@GROUP.register("older", "Previous version (← on an empty prompt)", requires_idle=True)
async def show_previous_version(context: CommandContext, argument: str) -> None:
    _switch_version(context, -1)


@GROUP.register("newer", "Next version (→ on an empty prompt)", requires_idle=True)
async def show_next_version(context: CommandContext, argument: str) -> None:
    _switch_version(context, 1)


@GROUP.register("copy", "Copy the answer", key="ctrl+y")
async def copy_message(context: CommandContext, argument: str) -> None:
    message = context.get_target_message()
    _copy_text(context, message.text, "answer" if message.role == "assistant" else "question")


@GROUP.register("copy-code", "Copy a code block: the last, or the Nth", argument="[N]")
async def copy_code_block(context: CommandContext, argument: str) -> None:
    block, description = await _find_code_block(context, argument)
    _copy_text(context, block.code, description)


@GROUP.register("save-code", "Save a code block: the last, or the Nth", argument="[N] [FILE]")
async def save_code_block(context: CommandContext, argument: str) -> None:
    match = re.fullmatch(r"(?:(\d+)(?:\s+|$))?(.*)", argument, re.DOTALL)
    assert match
    block, description = await _find_code_block(context, match[1] or "")
    default_name = await asyncio.to_thread(_suggest_filename, block.language)
    dialog = TextDialog(f"Save the {description} as", default_name)
    if not (filename := match[2] or await dialog.run_modal(context.app)):
        return
    if (path := parse_path(filename)).is_dir():
        path /= default_name
    overwrite = path.exists()
    if overwrite and not await ConfirmDialog(f"Replace {path}?").run_modal(context.app):
        return
    data = (block.code + "\n").encode()
    await asyncio.to_thread(write_atomically, path, data, overwrite)
    context.show_notification(f"Saved the {description} to {path.absolute()}")


@GROUP.register("copy-thinking", "Copy the reasoning")
async def copy_reasoning(context: CommandContext, argument: str) -> None:
    _copy_text(context, context.get_target_message().reasoning, "reasoning")


def _move_selection(context: CommandContext, step: int) -> None:
    path, selected = context.state.chat.get_active_path(), context.view.selected_message
    index = max(0, (path.index(selected) if selected in path else len(path)) + step)
    context.view.select_message(path[index] if index < len(path) else None)


def _switch_version(context: CommandContext, step: int) -> None:
    chat, selected = context.state.chat, context.view.selected_message
    child_counts = Counter(message.parent for message in chat.messages.values())
    path = chat.get_path_to(selected.id if selected else chat.head)
    if not (forks := [message for message in path if child_counts[message.parent] > 1]):
        return
    fork = forks[-1]
    versions = chat.get_siblings(fork)
    if 0 <= (index := versions.index(fork) + step) < len(versions):
        context.session.switch_branch(versions[index])
        context.state.notify(Change.MESSAGES)
        # Selecting an earlier message scrolls to it, and makes it the target of the next step.
        context.view.select_message(versions[index] if selected or fork is not path[-1] else None)
        context.model.schedule_prefetch()


async def _find_code_block(context: CommandContext, number: str) -> tuple["CodeBlock", str]:
    """The block with that 1-based `number`, or the last if it is empty, and its description."""
    from mlxchat.markup.block_parser import extract_code_blocks

    blocks = await asyncio.to_thread(extract_code_blocks, context.get_target_message().text)
    if not blocks:
        raise UserError("That message has no code block.")
    blocks_by_number = {str(index): block for index, block in enumerate(blocks, 1)}
    if (number := number or str(len(blocks))) not in blocks_by_number:
        raise UserError(f"Give the number of a code block, from 1 to {len(blocks)}.")
    description = f"code block ({number} of {len(blocks)})" if len(blocks) > 1 else "code block"
    return blocks_by_number[number], description


def _suggest_filename(language: str) -> str:
    from pygments.lexers import find_lexer_class_by_name
    from pygments.util import ClassNotFound

    try:
        patterns = find_lexer_class_by_name(language).filenames
    except ClassNotFound:
        patterns = []
    return next((p.replace("*", "code") for p in patterns if "[" not in p), "code.txt")


def _copy_text(context: CommandContext, text: str, description: str) -> None:
    if not text:
        raise UserError(f"That message has no {description} to copy.")
    context.app.copy_to_clipboard(text)
    context.show_notification(f"Copied the {description}.")
