"""`mlxchat list`, `rm`, `export` and `import`."""

import shutil
import sys
import time
from contextlib import closing
from pathlib import Path

import click

from mlxchat.core.errors import UserError
from mlxchat.interchange import exporter
from mlxchat.storage.chat_store import ChatStore
from mlxchat.utils.files import AlreadyExistsError
from mlxchat.utils.formatting import truncate_text
from mlxchat.utils.sanitize import encode_json, escape_control_characters, sanitize_line

EXIT_PARTIAL_IMPORT = 3
_STANDARD_STREAM = Path("-")
_ERASE_LINE = "\x1b[K"


@click.command("list")
@click.argument("query", nargs=-1)
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), metavar="N", help="The newest N.")
@click.option("--json", "as_json", is_flag=True, help="Print an array of objects.")
def list_chats(query: tuple[str, ...], limit: int | None, as_json: bool) -> None:
    """List saved chats, or those that hold every word of QUERY."""
    with closing(ChatStore()) as store:
        chats = store.search_chats(" ".join(query), limit)
    if as_json:
        click.echo(encode_json([vars(chat) for chat in chats], indent=2))
        return
    if not chats:
        click.echo("No chat matches." if query else "No chat is saved yet.", err=True)
        return
    lines = []
    for chat in chats:
        updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(chat.updated))
        title = sanitize_line(chat.title) or "(no title)"
        lines.append(f"{click.style(chat.id, 'cyan')}  {click.style(updated, dim=True)}  {title}")
        # A pipe gets exactly one line for each chat.
        if sys.stdout.isatty() and chat.snippet not in ("", chat.title):
            snippet = _truncate_to_terminal_width(f"    {sanitize_line(chat.snippet)}")
            lines.append(click.style(snippet, dim=True))
    click.echo("\n".join(lines))


def _truncate_to_terminal_width(line: str) -> str:
    return truncate_text(line, shutil.get_terminal_size().columns)


@click.command("rm")
@click.argument("chat_references", metavar="ID...", nargs=-1, required=True)
def remove_chats(chat_references: tuple[str, ...]) -> None:
    """Delete chats, without asking. ID is an id, the start of one, or 'last'."""
    with closing(ChatStore()) as store:
        chats = {chat.id: chat for chat in map(store.get_summary, chat_references)}
        store.delete_chats(*chats)
    for chat in chats.values():
        click.echo(f"Deleted {chat.id}  {sanitize_line(chat.title)}")


@click.command("export")
@click.argument("chat_reference", metavar="ID")
@click.option(
    *("--format", "export_format"),
    type=click.Choice(exporter.EXPORT_FORMATS, case_sensitive=False),
    help="jsonl and r1 are for mlx_lm.lora; R1 trains on its reasoning only with r1.  "
    "[default: by the suffix of FILE, or md]",
)
@click.option(
    *("-o", "--output", "output_path"),
    metavar="FILE",
    type=click.Path(readable=False, path_type=Path),
    help="Write here, not to standard output. In a directory, the title names the file.",
)
@click.option(
    *("--thinking/--no-thinking", "include_reasoning"),
    default=True,
    help="Include reasoning.  [default: on]",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def export_chat(
    chat_reference: str,
    export_format: str | None,
    output_path: Path | None,
    include_reasoning: bool,
    force: bool,
) -> None:
    """Export a chat. ID is its id, the start of it, or 'last'."""
    export_format = (
        export_format or (output_path and exporter.get_format_for_path(output_path)) or "md"
    )
    with closing(ChatStore()) as store:
        chat = store.load_chat(chat_reference)
    if output_path is None or output_path == _STANDARD_STREAM:
        text = exporter.render_chat(chat, export_format, include_reasoning)
        if sys.stdout.isatty():
            text = escape_control_characters(text)
        click.echo(text.encode(), nl=False)
        return
    if output_path.is_dir():
        output_path /= exporter.get_default_filename(chat, export_format)
    try:
        exporter.export_to_file(chat, output_path, export_format, include_reasoning, force)
    except AlreadyExistsError as error:
        message = f"{output_path} already exists. Choose another name, or add --force."
        raise UserError(message) from error
    click.echo(f"Wrote {sanitize_line(str(output_path))}", err=True)


@click.command("import")
@click.argument("path", metavar="FILE", type=click.Path(readable=False, path_type=Path))
def import_chats(path: Path) -> int:
    """Import chats from JSON, JSONL, a zip file or a directory.

    FILE is an export of mlxchat, DeepSeek, ChatGPT, Open WebUI or LM Studio, or holds OpenAI-style
    messages. '-' is standard input.

    Exit status: 0 done, 1 failed, 2 wrong usage, 3 imported in part.
    """
    from mlxchat.storage import importer

    def show_progress(chat_count: int) -> bool:
        if sys.stderr.isatty():
            click.echo(f"Importing: {chat_count:,} chats\r", err=True, nl=False)
        return True

    try:
        with closing(ChatStore()) as store:
            if path == _STANDARD_STREAM:
                result = importer.import_stream(store, sys.stdin.buffer, "The input", show_progress)
            else:
                result = importer.import_file(store, path, show_progress)
    finally:
        click.echo(_ERASE_LINE if sys.stderr.isatty() else "", err=True, nl=False)
    click.echo("\n".join(f"{chat.id}  {sanitize_line(chat.title)}" for chat in result.chats))
    for warning in result.warnings:
        click.echo(sanitize_line(warning), err=True)
    new_count = sum(chat.is_changed for chat in result.chats)
    summary = f"Imported {new_count:,} chat{'s' * (new_count != 1)}"
    if existing_count := len(result.chats) - new_count:
        summary += f"; {existing_count:,} already here"
    click.echo(f"{summary}.", err=True)
    return EXIT_PARTIAL_IMPORT if result.warnings else 0
