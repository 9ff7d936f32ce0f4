"""`mlxchat ask`: one turn, with the answer alone on standard output."""

import gc
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlxchat.cli.options import add_chat_options, create_session, get_explicit_options
from mlxchat.core.errors import UserError

if TYPE_CHECKING:
    from mlxchat.core.chat import Attachment

MAX_STDIN_BYTES = 16 * 2**20
GC_THRESHOLD = 100_000  # at the default, collections take a tenth of the time spent on imports
_GLOB_MATCHES_KEY = "mlxchat.glob_matches"


class _AskCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            args, ctx.meta[_GLOB_MATCHES_KEY] = _expand_file_options(ctx, args)
        return super().parse_args(ctx, args)


def _expand_file_options(context: click.Context, args: list[str]) -> tuple[list[str], set[str]]:
    """The shell turns `-f src/*.py` into `-f A B C`. Give each path its own -f, and return them."""
    expanded: list[str] = []
    glob_matches: set[str] = set()
    for index, word in enumerate(args):
        if word == "--":
            return [*expanded, *args[index:]], glob_matches
        follows_file = len(expanded) > 1 and expanded[-2] in ("-f", "--file")
        if follows_file and not word.startswith("-") and os.path.lexists(word):
            if not _is_glob_sibling(word, expanded[-1]):
                raise click.UsageError(
                    f"'{word}' may be a path or a word of the prompt. Quote a glob, as in "
                    "-f '*', repeat -f, or put -- before the prompt.",
                    context,
                )
            glob_matches |= {expanded[-1], word}
            expanded.append("-f")
        expanded.append(word)
    return expanded, glob_matches


def _is_glob_sibling(word: str, previous_word: str) -> bool:
    """Whether one glob may have matched both. A bare name such as `test` may be plain English."""
    path, previous_path = Path(word), Path(previous_word)
    if path.suffix and path.suffix == previous_path.suffix:
        return True
    return path.parent == previous_path.parent and bool(path.suffix or len(path.parts) > 1)


@click.command("ask", cls=_AskCommand, short_help="Ask one question without opening the window.")
@click.argument("prompt", nargs=-1)
@click.option(
    *("-f", "--file", "files"),
    multiple=True,
    type=click.Path(readable=False),
    help="Attach a file, directory, glob or URL; FILE:10-20 for lines or PDF pages. Repeats.",
)
@click.option("--no-stdin", is_flag=True, help="Leave piped input unread.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, in DeepSeek's shape.")
@click.option("--show-thinking", is_flag=True, help="Stream the reasoning to standard error.")
@click.option("--show-prompt", is_flag=True, help="Print the model's exact prompt, and stop.")
@add_chat_options
@click.pass_context
def command(
    context: click.Context,
    /,
    prompt: tuple[str, ...],
    files: tuple[str, ...],
    no_stdin: bool,
    as_json: bool,
    show_thinking: bool,
    show_prompt: bool,
    **options: Any,
) -> int:
    """Ask one question. Piped input goes before PROMPT, and the chat is saved like any other.

    With -c or --resume and no PROMPT, continues a reply that was stopped or cut off.

    Exit status: 0 done, 1 failed, 2 wrong usage, 3 answer cut off or empty, 130 interrupted.
    """
    gc.set_threshold(GC_THRESHOLD)
    options = get_explicit_options(context.find_root().params) | get_explicit_options(options)
    _preconnect_if_local(options)

    import asyncio

    from mlxchat.cli.turn_runner import TurnRunner

    manager, session = create_session(options)
    attachments = _load_files(files, context.meta[_GLOB_MATCHES_KEY]) if files else []
    piped_text = "" if no_stdin or not sys.stdin or sys.stdin.isatty() else _read_stdin()
    texts = [text if text.strip() else "" for text in (piped_text, " ".join(prompt))]
    runner = TurnRunner(manager, session, as_json, show_thinking)
    last_message = session.chat.messages.get(session.chat.head or "")
    if any(texts) or attachments:
        method = runner.print_prompt if show_prompt else runner.send_message
        run_turn = partial(method, texts[0], texts[1], attachments)
    elif last_message and last_message.finish_reason != "stop" and not show_prompt:
        run_turn = partial(runner.continue_reply, last_message)
    else:
        raise click.UsageError("Give a PROMPT, pipe some input or attach a file.")
    return asyncio.run(runner.run_until_signal(run_turn))


def _preconnect_if_local(options: dict[str, Any]) -> None:
    """Start the daemon before the remaining imports, unless anything may name a server."""
    from mlxchat.backends.daemon_launcher import preconnect
    from mlxchat.core.config import read_config

    defaults = read_config().values
    if options.get("local") or not (
        {"server", "preset", "resume"} & {*options, *defaults} or options.get("last")
    ):
        preconnect()


def _load_files(arguments: tuple[str, ...], glob_matches: set[str]) -> list["Attachment"]:
    from mlxchat.cli.output import format_notice, write_text
    from mlxchat.documents.attachments import load_attachments

    result = load_attachments(arguments, glob_matches=glob_matches)
    if result.skipped:
        write_text(sys.stderr, format_notice(result.skipped_summary))
    return result.attachments


def _read_stdin() -> str:
    from mlxchat.cli.output import format_notice, write_text
    from mlxchat.utils.files import decode_with_encoding

    data = sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        limit = f"{MAX_STDIN_BYTES >> 20} MB"
        raise UserError(f"Piped input is over the limit of {limit}. Send a part.")
    text, encoding = decode_with_encoding(data, "Piped input")
    if encoding:
        write_text(sys.stderr, format_notice(f"Piped input was read as {encoding}."))
    return text.strip("\n")
