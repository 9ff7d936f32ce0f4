"""Commands that copy a code block, or put it into a file."""

import asyncio
import re
from typing import TYPE_CHECKING

from mlxchat.core.errors import UserError
from mlxchat.tui.command_line import parse_path
from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.dialogs.base import ConfirmDialog, TextDialog

if TYPE_CHECKING:
    from mlxchat.editing.planner import ChangePlanner, Proposal
    from mlxchat.markup.block_parser import CodeBlock

GROUP = CommandGroup("Code")

_NUMBER_AND_FILE = re.compile(r"(?:(\d+)(?:\s+|$))?(.*)", re.DOTALL)


@GROUP.register("apply", "Put a code block into its file, after a diff", argument="[N] [FILE]")
async def apply_code_block(context: CommandContext, argument: str) -> None:
    number, file_argument = _split_argument(argument)
    blocks, planner = await _extract_blocks(context), await _create_planner(context)
    if number:
        index = _parse_block_index(number, blocks)
        proposal = await asyncio.to_thread(planner.plan_block, blocks[index], file_argument)
    else:
        proposal = await asyncio.to_thread(planner.plan_any_block, blocks, file_argument)
        index = proposal.block_index
    if await _confirm_change(context, f"Apply the {_describe_block(index, blocks)}", proposal):
        await _write_change(context, proposal)
        change = proposal.change
        verb = "Created" if change.old_data is None else "Changed"
        counts = f"+{change.added_count:,} −{change.removed_count:,}"
        context.show_notification(f"{verb} {change.name} ({counts}). {_format_undo_hint(context)}")


@GROUP.register("undo-apply", "Restore the file that was last changed", argument="[FILE]")
async def restore_file(context: CommandContext, argument: str) -> None:
    backups, chat_id = context.workspace.backups, context.state.chat.id
    path = parse_path(argument) if argument else None
    if not (backup := await asyncio.to_thread(backups.find_last_backup, chat_id, path)):
        raise UserError("There is no change to undo.")
    question = f"Another chat changed {backup.path}. Undo that change?"
    if backup.chat_id == chat_id or await ConfirmDialog(question).run_modal(context.app):
        await asyncio.to_thread(backups.restore_backup, backup)
        context.show_notification(
            f"{'Removed' if backup.is_new_file else 'Restored'} {backup.name}."
        )


@GROUP.register("copy-code", "Copy a code block: the last, or the Nth", argument="[N]")
async def copy_code_block(context: CommandContext, argument: str) -> None:
    blocks = await _extract_blocks(context)
    index = _parse_block_index(argument, blocks)
    context.copy_text(blocks[index].code, _describe_block(index, blocks))


@GROUP.register("save-code", "Save a code block: the last, or the Nth", argument="[N] [FILE]")
async def save_code_block(context: CommandContext, argument: str) -> None:
    from mlxchat.markup.lexers import suggest_file_name

    number, file_argument = _split_argument(argument)
    blocks = await _extract_blocks(context)
    index = _parse_block_index(number, blocks)
    description = _describe_block(index, blocks)
    default_name = await asyncio.to_thread(suggest_file_name, blocks[index].language)
    dialog = TextDialog(f"Save the {description} as", default_name)
    if not (file_argument := file_argument or await dialog.run_modal(context.app) or ""):
        return
    if (path := parse_path(file_argument)).is_dir():
        file_argument = str(path / default_name)
    planner = await _create_planner(context)
    proposal = await asyncio.to_thread(planner.plan_saving, blocks[index], file_argument)
    is_new_file = proposal.change.old_data is None
    if is_new_file or await _confirm_change(context, "Are you sure?", proposal):
        await _write_change(context, proposal)
        hint = "" if is_new_file else f"\n{_format_undo_hint(context)}"
        context.show_notification(
            f"Saved the {description} to {proposal.change.path.absolute()}{hint}"
        )


def _split_argument(argument: str) -> tuple[str, str]:
    match = _NUMBER_AND_FILE.fullmatch(argument)
    assert match
    return match[1] or "", str(parse_path(match[2])) if match[2] else ""


async def _extract_blocks(context: CommandContext) -> list["CodeBlock"]:
    from mlxchat.markup.block_parser import extract_code_blocks

    if blocks := await asyncio.to_thread(extract_code_blocks, context.get_target_message().text):
        return blocks
    raise UserError("That message has no code block.")


def _parse_block_index(number: str, blocks: list["CodeBlock"]) -> int:
    """`number` counts from 1, and is empty for the last block."""
    indices_by_number = {str(index + 1): index for index in range(len(blocks))}
    if (index := indices_by_number.get(number or str(len(blocks)))) is None:
        raise UserError(f"Give the number of a code block, from 1 to {len(blocks)}.")
    return index


def _describe_block(index: int, blocks: list["CodeBlock"]) -> str:
    return f"code block ({index + 1} of {len(blocks)})" if len(blocks) > 1 else "code block"


async def _create_planner(context: CommandContext) -> "ChangePlanner":
    messages = context.state.chat.get_path_to(context.get_target_message().id)

    def create_planner() -> "ChangePlanner":
        from mlxchat.editing.planner import ChangePlanner

        return ChangePlanner(
            messages, context.workspace.backups, context.attachments.attached_paths
        )

    return await asyncio.to_thread(create_planner)


async def _confirm_change(context: CommandContext, title: str, proposal: "Proposal") -> bool:
    from mlxchat.tui.dialogs.diff import DiffDialog

    return bool(await DiffDialog(title, proposal).run_modal(context.app))


async def _write_change(context: CommandContext, proposal: "Proposal") -> None:
    backups = context.workspace.backups
    await asyncio.to_thread(backups.write_change, proposal.change, context.state.chat.id)


def _format_undo_hint(context: CommandContext) -> str:
    limit = "" if context.workspace.backups.is_persistent else ", until you quit"
    return f"/undo-apply takes that back{limit}."
