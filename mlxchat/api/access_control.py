"""Rejects requests from web pages, and requests without the API key."""

import hmac
import os
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from mlxchat.api.errors import ApiError
from mlxchat.core.errors import UserError
from mlxchat.utils.http import is_loopback_host

API_KEY_VARIABLE = "MLXCHAT_SERVE_API_KEY"

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/?#@*]+")
_DEFAULT_PORT = re.compile(r"(http://.+):80|(https://.+):443")


def create_access_control(
    api_key: str | None, is_loopback: bool, origins: list[str]
) -> list[Middleware]:
    """With `is_loopback`, the Host header must name loopback, which defeats DNS rebinding.

    A server on any other address has a key, and clients may know it by any name.
    """
    middleware = [Middleware(_HeaderCheck, partial(_find_foreign_source, is_loopback, origins))]
    if origins:  # it answers a browser's preflight request, which carries no key
        middleware.append(
            Middleware(
                CORSMiddleware,
                allow_origins=origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                allow_private_network=True,
            )
        )
    if api_key:
        middleware.append(Middleware(_HeaderCheck, partial(_find_key_error, api_key)))
    return middleware


class _HeaderCheck:
    def __init__(self, app: ASGIApp, find_error: Callable[[Headers], ApiError | None]) -> None:
        self._app, self._find_error = app, find_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._find_error(Headers(scope=scope))
        await (error.to_response(scope) if error else self._app)(scope, receive, send)


def normalize_origin(text: str) -> str:
    """The form in which a browser sends it. Any page can present the origin `null`."""
    origin = text.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise UserError(
            f"'{text}' is not an origin. Give --allow-origin a scheme and a host, with no path or "
            "wildcard, such as http://localhost:3000 or app://obsidian.md."
        )
    match = _DEFAULT_PORT.fullmatch(origin)
    return match[1] or match[2] if match else origin


def _find_foreign_source(
    is_loopback: bool, allowed_origins: list[str], headers: Headers
) -> ApiError | None:
    host = headers.get("host", "")
    if is_loopback and not _is_loopback_authority(host):
        message = "The Host header must be localhost or a loopback address."
        return ApiError(403, "forbidden_host", message)
    for origin in headers.getlist("origin"):
        if origin != f"http://{host}" and origin not in allowed_origins:
            message = "The Origin header shows that a web page sent this request."
            if _ORIGIN.fullmatch(origin):
                message += f" If you trust it, start the server with --allow-origin {origin[:200]}"
            return ApiError(403, "forbidden_origin", message)
    return None


def _find_key_error(api_key: str, headers: Headers) -> ApiError | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    for key in (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")):
        if hmac.compare_digest(key.strip().encode("latin-1"), os.fsencode(api_key)):
            return None
    message = (
        f"Send the key in {API_KEY_VARIABLE} as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
    )
    return ApiError(401, "invalid_api_key", message)


def _is_loopback_authority(authority: str) -> bool:
    try:
        url = urlsplit(f"//{authority}")
    except ValueError:
        return False
    return url.netloc == authority and "@" not in authority and is_loopback_host(url.hostname or "")
