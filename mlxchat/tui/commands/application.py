"""The command palette, the help page, and quitting."""

from textual.content import Content

from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.dialogs.base import ConfirmDialog, PageDialog

GROUP = CommandGroup("Window")

_EDITING_KEYS = [
    ("Enter", "Send"),
    ("Ctrl+J", "New line (Shift+Enter too, where the terminal reports it)"),
    ("↑ ↓", "Earlier prompts"),
    ("Tab", "Complete a /command or a path"),
    ("@", "Find a file by a few letters of its path; Tab attaches it"),
    ("PgUp PgDn", "Scroll, as the mouse wheel does"),
    ("Mouse drag", "Select and copy"),
    ("Ctrl+C", "Stop the reply; twice when idle, quit"),
]
_HEADING_STYLE = "bold $text-primary"


@GROUP.register("palette", "Search every command", key="ctrl+p")
async def open_palette(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs import picker
    from mlxchat.tui.dialogs.picker import MUTED_STYLE, Column, PickerItem

    def find_commands(query: str) -> list[PickerItem]:
        query = query.lower().strip("/")
        matches = [
            command
            for group in context.groups
            for command in group.commands
            if command.is_available(context.state)
            and picker.matches_query(
                " ".join([command.name, command.summary, *command.aliases]), query
            )
        ]
        matches.sort(key=lambda command: not command.name.startswith("-".join(query.split())))
        return [
            PickerItem(
                command.name,
                picker.render_columns(
                    Column(f"/{command.name}", 14, "bold"),
                    Column(command.summary, 49),
                    Column(command.key_label, 6, MUTED_STYLE),
                ),
            )
            for command in matches
        ]

    if name := await picker.Picker("Commands", find_commands).run_modal(context.app):
        context.run_command(name)


@GROUP.register("help", "Show keys and commands", key="f1")
async def show_help(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs.picker import Column, render_columns

    lines = [Content.styled("Keys", _HEADING_STYLE)]
    lines += [render_columns(Column(key, 11, "bold"), Column(text)) for key, text in _EDITING_KEYS]
    for group in context.groups:
        lines.append(Content.styled(f"\n{group.title}", _HEADING_STYLE))
        lines += [
            render_columns(
                Column(command.key_label, 6, "bold"),
                Column(command.usage, 21, "$text-accent"),
                Column(command.summary),
            )
            for command in group.commands
        ]
    await PageDialog("Help", Content("\n").join(lines)).run_modal(context.app)


@GROUP.register(
    "quit", "Quit, and print how to resume this chat", key="ctrl+q", aliases=("exit", "bye")
)
async def quit_app(context: CommandContext, argument: str) -> None:
    if unsaved_chats := await context.workspace.find_unsaved_chats():
        titles = ", ".join(f"“{chat.session.chat.title}”" for chat in unsaved_chats)
        question = (
            f"{titles} could not be saved; /export FILE writes a chat elsewhere. Quit anyway?"
        )
        if not await ConfirmDialog(question).run_modal(context.app):
            return
    context.app.exit()
