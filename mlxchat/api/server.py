"""Runs the API on uvicorn."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from mlxchat.api.access_control import API_KEY_VARIABLE, create_access_control, normalize_origin
from mlxchat.api.app import create_app
from mlxchat.api.model_registry import ModelRegistry
from mlxchat.core.config import Settings
from mlxchat.core.errors import UserError
from mlxchat.utils.http import is_loopback_host

_SHUTDOWN_TIMEOUT_SECONDS = 1
# A request fails if it is sent as its connection closes, so the client's timeout must expire first.
# uvicorn's default equals that of httpx.
_IDLE_CONNECTION_TIMEOUT_SECONDS = 120


class ApiServer:
    """Binds its port at once, so that a port in use is reported before a model is loaded."""

    def __init__(self, settings: Settings, host: str, port: int) -> None:
        api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
        origins = [normalize_origin(origin) for origin in settings.allow_origin]
        self.models = ModelRegistry(settings)
        self._socket = _create_listener(host, port, has_api_key=bool(api_key))
        address, bound_port, *_ = self._socket.getsockname()
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{bound_port}/v1"
        middleware = create_access_control(api_key, is_loopback_host(address), origins)
        config = uvicorn.Config(
            create_app(self.models, settings, middleware),
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_CONNECTION_TIMEOUT_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            # uvicorn's log would quote requests.
            log_config=None,
            log_level="critical",
            access_log=False,
        )
        self._server = _EmbeddedServer(config)

    async def serve(self) -> None:
        """Returns after `request_shutdown`."""
        await self._server.serve([self._socket])

    def request_shutdown(self) -> None:
        self._server.should_exit = True

    async def close(self) -> None:
        self._socket.close()
        await self.models.close()


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The caller handles signals, since uvicorn would end the process before `close`."""
        yield


def _create_listener(host: str, port: int, has_api_key: bool) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, *_, address = min(candidates, key=lambda entry: entry[0] != socket.AF_INET)
        if not has_api_key and not is_loopback_host(str(address[0])):
            raise UserError(
                f"Other machines could reach --host {host}. Set {API_KEY_VARIABLE} to a key that "
                "clients must send."
            )
        listener = socket.create_server(address[:2], family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise UserError(
            f"Cannot listen on {host} port {port}: {cause.partition(' (')[0]}. "
            "Choose another --host or --port."
        ) from error
    # Accepted sockets inherit this; without it, Nagle's algorithm delays tokens by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
