"""Commands for the message being written: the editor, folded pastes and attachments."""

import fnmatch

from mlxchat.core.errors import UserError
from mlxchat.tui.commands.base import CommandContext, CommandGroup

GROUP = CommandGroup("Writing")


@GROUP.register("editor", "Write the prompt in $EDITOR", key="ctrl+x", requires_idle=True)
async def open_editor(context: CommandContext, argument: str) -> None:
    await context.editor.edit_input(context.state)


@GROUP.register("unfold", "Show folded pastes (Tab, beside one)")
async def unfold_pastes(context: CommandContext, argument: str) -> None:
    if not context.text_input.has_folds:
        raise UserError("The prompt holds no folded paste.")
    if not context.text_input.unfold_all():
        raise UserError("That text is too long to edit here. Ctrl+X opens it in your editor.")


@GROUP.register(
    "attach",
    "Attach files, directories, globs or URLs",
    argument="PATH...",
    aliases=("add", "file"),
    accepts_multiline=True,
)
async def attach_files(context: CommandContext, argument: str) -> None:
    from mlxchat.documents.path_arguments import split_path_arguments

    context.attachments.attach_paths(split_path_arguments(argument))


@GROUP.register("files", "List attached files, with their token costs")
async def list_attachments(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs.files import FilePicker

    if not context.state.input.attachments:
        raise UserError("No file is attached. Type @, or /attach PATH.")
    await FilePicker(context.state.input, context.attachments.detach_files).run_modal(context.app)


@GROUP.register(
    "detach",
    "Remove one attached file, or all",
    argument="[NAME]",
    choices=lambda context: [file.name for file in context.state.input.attachments],
)
async def detach_files(context: CommandContext, argument: str) -> None:
    files = context.state.input.attachments
    if argument:
        files = [file for file in files if file.name == argument] or [
            file for file in files if _matches_pattern(file.name, argument)
        ]
        if not files:
            raise UserError(f"No attached file matches '{argument}'. /files lists them.")
    context.attachments.detach_files(files)


def _matches_pattern(name: str, pattern: str) -> bool:
    """`pattern` is a glob for the whole path, for its last components, or for a directory."""
    pattern = pattern.rstrip("/")
    globs = pattern, f"*/{pattern}", f"{pattern}/*", f"{pattern}:*"
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)
