"""`mlxchat bench`: this machine's speed beside plain mlx-lm, as a table to paste into a report."""

import platform
import subprocess
import sys

import click

from mlxchat.cli.commands.completion import complete_model
from mlxchat.core.errors import UserError


@click.command("bench", short_help="Measure this machine's speed beside plain mlx-lm.")
@click.option("--model", metavar="NAME", shell_complete=complete_model, help="A downloaded model.")
@click.option("--bits", type=click.Choice([4, 8, 16]), help="The tier of a size.")
@click.option(
    "--runs", type=click.IntRange(1, 100), default=3, show_default=True, help="Pairs a row."
)
@click.option(
    "--draft-model",
    metavar="NAME",
    default="auto",
    show_default=True,
    help="A downloaded draft model, auto or off.",
)
def command(model: str | None, bits: int | None, runs: int, draft_model: str) -> int:
    """Time mlxchat and plain mlx-lm in turn, with the same weights. Takes a few minutes."""
    from importlib.metadata import version

    from mlxchat.models.hardware import detect_machine
    from mlxchat.models.selection import select_model
    from mlxchat.utils.power import prevent_sleep
    from mlxchat.utils.sanitize import sanitize_line

    machine = detect_machine()
    selection = select_model(model, bits, None, machine, draft_model=draft_model)
    if selection.has_draft_failure:
        click.echo(sanitize_line(selection.reason), err=True)
    if selection.draft_name and not selection.draft_directory:
        name = selection.draft_name
        raise UserError(f"{name} is not downloaded: 'mlxchat models pull {name}'.")
    if not selection.directory:
        raise UserError(
            f"{selection.label} is not downloaded: 'mlxchat models pull {selection.name}'."
        )
    versions = ", ".join(f"{name} {version(name)}" for name in ("mlxchat", "mlx", "mlx-lm"))
    device = ", ".join(filter(None, [machine.chip, str(machine), machine.backend]))
    click.echo(f"{sanitize_line(selection.label)} on {device}, {platform.platform(terse=True)}")
    click.echo(f"{versions}; medians of alternating runs\n")
    with prevent_sleep():
        arguments = [
            sys.executable,
            "-P",
            "-m",
            "mlxchat.benchmark",
            str(selection.directory),
            str(runs),
        ]
        if selection.draft_directory:
            arguments += ["--draft-directory", str(selection.draft_directory)]
        return int(subprocess.call(arguments) != 0)
