"""Rejects requests from web pages, and requests without the API key."""

import hmac
import os
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from mlxchat.api.errors import ApiError
from mlxchat.utils.http import is_loopback_host

API_KEY_VARIABLE = "MLXCHAT_SERVE_API_KEY"


class AccessControlMiddleware:
    """With `is_loopback`, the Host header must name loopback, which defeats DNS rebinding.

    A server on any other address has a key, and clients may know it by any name.
    """

    def __init__(self, app: ASGIApp, api_key: str | None, is_loopback: bool) -> None:
        self._app, self._api_key, self._is_loopback = app, api_key, is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._find_violation(Headers(scope=scope))
        await (error.to_response() if error else self._app)(scope, receive, send)

    def _find_violation(self, headers: Headers) -> ApiError | None:
        host = headers.get("host", "")
        if self._is_loopback and not _is_loopback_authority(host):
            message = "The Host header must be localhost or a loopback address."
            return ApiError(403, "forbidden_host", message)
        if any(origin != f"http://{host}" for origin in headers.getlist("origin")):
            message = "The Origin header shows that a web page sent this request."
            return ApiError(403, "forbidden_origin", message)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if self._api_key and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(token.strip().encode("latin-1"), os.fsencode(self._api_key))
        ):
            message = f"Send the key in {API_KEY_VARIABLE} as 'Authorization: Bearer KEY'."
            return ApiError(401, "invalid_api_key", message)
        return None


def _is_loopback_authority(authority: str) -> bool:
    try:
        url = urlsplit(f"//{authority}")
    except ValueError:
        return False
    return url.netloc == authority and "@" not in authority and is_loopback_host(url.hostname or "")
