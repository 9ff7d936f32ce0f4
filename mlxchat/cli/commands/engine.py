"""`mlxchat ps` and `mlxchat stop`. Neither starts the daemon."""

import json

import click

from mlxchat.utils.formatting import format_bytes
from mlxchat.utils.sanitize import sanitize_line

_COLUMNS = ("MODEL", "MEMORY", "CONTEXT", "CLIENTS", "REPLIES", "PID")


@click.command("ps", short_help="List the models that are in memory.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def ps_command(as_json: bool) -> None:
    """List the models that the resident engine holds in memory."""
    import asyncio

    import msgspec

    from mlxchat.backends.daemon_control import get_model_statuses

    statuses = asyncio.run(get_model_statuses())
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(statuses, enc_hook=str)))
        return
    if not statuses:
        click.echo("No model is loaded.", err=True)
        return
    rows: list[tuple[str, ...]] = [_COLUMNS]
    for status in statuses:
        counts = f"{status.context:,}", status.clients, status.requests, status.pid
        name, memory = sanitize_line(status.model), format_bytes(status.memory_bytes)
        rows.append((name, memory, *map(str, counts)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@click.command("stop", short_help="Unload every model and end the resident engine.")
def stop_command() -> None:
    """Stop running replies, write the KV caches to disk, and end the resident engine.

    It returns when the memory is free. The next message starts the engine again.
    """
    import asyncio

    from mlxchat.backends.daemon_control import stop_daemon

    asyncio.run(stop_daemon())
