"""Commands that create, find, rename, delete, export and import chats."""

import asyncio
from pathlib import Path

from mlxchat.core.chat import Chat, Message
from mlxchat.core.errors import UserError
from mlxchat.storage.search import normalize_for_search
from mlxchat.tui.command_line import parse_path
from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.dialogs.base import ConfirmDialog, TextDialog
from mlxchat.tui.state import Change

GROUP = CommandGroup("Chats")

MAX_DISPLAYED_WARNINGS = 3


@GROUP.register(
    "new", "Start a new chat", key="ctrl+n", aliases=("clear", "reset"), blocks_input=True
)
async def create_chat(context: CommandContext, argument: str) -> None:
    await context.workspace.open_chat(None)
    if context.generation.is_running:
        context.show_notification("The reply goes on in the background. Ctrl+O returns to it.")
    elif context.state.chat.messages and context.state.is_saved:
        context.show_notification("This is a new chat (/new). Ctrl+O lists the earlier ones.")


@GROUP.register(
    "chats",
    "Find, open, rename or delete chats",
    key="ctrl+o",
    argument="[QUERY]",
    aliases=("history", "resume"),
)
async def browse_chats(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs.chats import ChatPicker

    picker = ChatPicker(context.workspace, argument)
    if chat_id := await picker.run_modal(context.app):
        await context.workspace.open_chat(chat_id)
        await _reveal_search_match(context, picker.search_text)


@GROUP.register("rename", "Rename this chat", argument="[TITLE]")
async def rename_chat(context: CommandContext, argument: str) -> None:
    chat = _require_messages(context.state.chat)
    if title := argument or await TextDialog("Title", chat.title).run_modal(context.app):
        await context.workspace.rename_chat(chat.id, title)
        context.show_notification(f"Renamed to {chat.title}.")


@GROUP.register("delete", "Delete this chat")
async def delete_chat(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs.chats import create_delete_dialog

    chat = _require_messages(context.state.chat)
    if await create_delete_dialog(chat.title).run_modal(context.app):
        await context.workspace.delete_chat(chat.id)
        context.show_notification("Deleted the chat.")


def _list_export_formats(context: CommandContext) -> list[str]:
    from mlxchat.interchange.exporter import EXPORT_FORMATS

    return list(EXPORT_FORMATS)


@GROUP.register(
    "export",
    "Export this chat as md, html, json, jsonl or r1",
    argument="[FORMAT|FILE]",
    choices=_list_export_formats,
    aliases=("save",),
)
async def export_chat(context: CommandContext, argument: str) -> None:
    from mlxchat.interchange import exporter

    chat, format_name = _require_messages(context.state.chat), argument.lower() or "md"
    if format_name in exporter.EXPORT_FORMATS:
        path = Path(exporter.get_default_filename(chat, format_name))
    elif (path := parse_path(argument)).is_dir():
        format_name, path = "md", path / exporter.get_default_filename(chat, "md")
    elif not (format_name := exporter.get_format_for_path(path) or ""):
        format_names = ", ".join(exporter.EXPORT_FORMATS)
        raise UserError(f"Give a format ({format_names}), or a file name that ends in one.")
    overwrite = path.exists()
    if overwrite and not await ConfirmDialog(f"Replace {path}?").run_modal(context.app):
        return
    await asyncio.to_thread(
        exporter.export_to_file, chat.copy(), path, format_name, overwrite=overwrite
    )
    context.show_notification(f"Exported to {path.absolute()}")


@GROUP.register("import", "Import chats from this app or another", argument="FILE")
async def import_chats(context: CommandContext, argument: str) -> None:
    context.show_notification("Importing…")
    result = await context.workspace.store.import_file(parse_path(argument))
    chat_count, warnings = len(result.chats), result.warnings
    if chat_count == 1:
        await context.workspace.open_chat(result.chats[0].id)
    summary = (
        f"Imported {chat_count:,} chat{'' if chat_count == 1 else 's'}; Ctrl+O lists them all."
    )
    lines = [summary, *warnings[:MAX_DISPLAYED_WARNINGS]]
    if (hidden_count := len(warnings) - MAX_DISPLAYED_WARNINGS) > 0:
        lines.append(f"'mlxchat import' lists the other {hidden_count:,} warnings.")
    context.show_notification("\n".join(lines))


async def _reveal_search_match(context: CommandContext, query: str) -> None:
    """Show the message that contains the most words of `query`, on another branch if necessary."""
    if not (words := query.split()):
        return
    active = context.workspace.active
    path = active.state.chat.get_active_path()
    candidates = (
        path if active.generation.is_running else [*path, *active.state.chat.messages.values()]
    )
    if best_match := await asyncio.to_thread(_find_best_match, candidates, words):
        if best_match not in path:
            active.session.switch_branch(best_match)
            active.state.notify(Change.MESSAGES)
        context.view.reveal_words(best_match, words)


def _find_best_match(messages: list[Message], words: list[str]) -> Message | None:
    normalized_words = [normalize_for_search(word) for word in words]

    def count_matches(message: Message) -> int:
        text = normalize_for_search(message.text)
        return sum(word in text for word in normalized_words)

    best_match = max(messages, key=count_matches, default=None)
    return best_match if best_match and count_matches(best_match) else None


def _require_messages(chat: Chat) -> Chat:
    if not chat.messages:
        raise UserError("This chat has no message yet.")
    return chat
