"""Commands that search the open chat."""

from mlxchat.core.errors import UserError
from mlxchat.tui.commands.base import CommandContext, CommandGroup

GROUP = CommandGroup("Search")


@GROUP.register(
    "find",
    "Find text in this chat, reasoning included",
    key="ctrl+s",
    argument="TEXT",
    aliases=("search",),
    blocks_input=True,
)
async def find_text(context: CommandContext, argument: str) -> None:
    status = await context.view.find_text(argument)
    if not status.match_count:
        context.view.clear_search()
        context.show_notification(f"“{argument}” is not in this chat. Ctrl+O searches all chats.")


@GROUP.register("find-next", "Go to the next match", key="f3")
async def find_next_match(context: CommandContext, argument: str) -> None:
    _move_to_match(context, 1)


@GROUP.register("find-previous", "Go to the previous match", key="f2")
async def find_previous_match(context: CommandContext, argument: str) -> None:
    _move_to_match(context, -1)


def _move_to_match(context: CommandContext, step: int) -> None:
    if context.view.find_next(step) is None:
        raise UserError("No search is open. /find TEXT starts one.")
