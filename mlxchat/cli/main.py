"""The command line. A command's module is imported only when it runs."""

import contextlib
import importlib
import io
import os
import sys
from typing import Any

import click

from mlxchat.cli.options import add_chat_options, get_explicit_options
from mlxchat.core.errors import UserError, format_bug_report
from mlxchat.utils.sanitize import sanitize_line

# Each value is "module:attribute", relative to mlxchat.cli.commands.
_COMMANDS = {
    "ask": "ask:command",
    "list": "chats:list_chats",
    "export": "chats:export_chat",
    "import": "chats:import_chats",
    "rm": "chats:remove_chats",
    "models": "models:command",
    "ps": "engine:ps_command",
    "stop": "engine:stop_command",
    "serve": "serve:command",
    "doctor": "doctor:command",
    "bench": "bench:command",
    "completion": "completion:command",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module_name, attribute = _COMMANDS[cmd_name].split(":")
        module = importlib.import_module(f"mlxchat.cli.commands.{module_name}")
        command: click.Command = getattr(module, attribute)
        return command


@click.group(
    cls=_LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="mlxchat", prog_name="mlxchat")
@add_chat_options
@click.pass_context
def app(context: click.Context, /, **options: Any) -> None:
    """Talk to a reasoning model. With no command, opens the chat window."""
    if context.invoked_subcommand is None:
        from mlxchat.cli.commands.chat import open_window

        open_window(get_explicit_options(options))
    elif context.invoked_subcommand != "ask" and get_explicit_options(options):
        raise click.UsageError(f"Options go after '{context.invoked_subcommand}'.")


def main() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    sys.excepthook = lambda _type, error, _traceback: click.echo(format_bug_report(error), err=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        status = app.main(prog_name="mlxchat", standalone_mode=False)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "mlxchat"
        status = _report_failure(f"{error.format_message()} See '{command} --help'.", 2)
    except UserError as error:
        status = _report_failure(str(error), 1)
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except OSError as error:
        location = f" ({error.filename})" if error.filename else ""
        status = _report_failure(
            f"{error.strerror or error}{location}. Check free space and permissions.", 1
        )
    _discard_unflushable_output()
    sys.exit(status)


def _report_failure(message: str, status: int) -> int:
    with contextlib.suppress(OSError):  # the terminal may be closed
        click.echo(f"mlxchat: {sanitize_line(message)}", err=True)
    return status


def _discard_unflushable_output() -> None:
    """Python would retry the flush at exit, print an error, and change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
