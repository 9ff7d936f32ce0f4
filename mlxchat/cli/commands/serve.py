"""`mlxchat serve`: OpenAI's and Anthropic's HTTP APIs for the local models."""

import signal
from typing import TYPE_CHECKING, Any

import click

from mlxchat.cli.options import add_options, create_setting_option, get_explicit_options
from mlxchat.core.config import get_keys
from mlxchat.core.declaration import Scope

if TYPE_CHECKING:
    from mlxchat.api.server import ApiServer


@click.command("serve", short_help="Serve local models to agents, editors and other programs.")
@create_setting_option("model", "The default model, which is listed first.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8000,
    show_default=True,
    help="The port; 0 selects a free one.",
)
@add_options([create_setting_option(key) for key in get_keys(Scope.SERVE)])
def command(host: str, port: int, **options: Any) -> int:
    """Serve OpenAI's Chat Completions, Responses and Completions APIs, and Anthropic's Messages.

    If MLXCHAT_SERVE_API_KEY is set, clients must send it. A --host that other machines can reach
    requires it. Nothing of a request is saved or logged.
    """
    import asyncio

    from mlxchat.api.server import ApiServer
    from mlxchat.core.chat import Chat
    from mlxchat.session.settings import SettingsResolver

    resolver = SettingsResolver({"server": None, **get_explicit_options(options)})
    return asyncio.run(_run_server(ApiServer(resolver.resolve_at_launch(Chat()), host, port)))


async def _run_server(server: "ApiServer") -> int:
    """The exit status is that of the signal that ends the server."""
    import asyncio

    from mlxchat.cli.progress import ProgressLine
    from mlxchat.utils.sanitize import sanitize_line

    progress_line, exit_status = ProgressLine(), 0
    load_task = asyncio.create_task(server.models.load_default(progress_line.show))

    def handle_signal(signal_number: int) -> None:
        nonlocal exit_status
        exit_status = 128 + signal_number
        load_task.cancel()
        server.request_shutdown()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, handle_signal, signal_number)
    try:
        await asyncio.wait([load_task])
        progress_line.clear()
        if not load_task.cancelled():
            model_id = sanitize_line(load_task.result())
            click.echo(f"Serving {model_id} at {server.url} (Ctrl+C stops it)", err=True)
            await server.serve()
    finally:
        await server.close()
    return exit_status
