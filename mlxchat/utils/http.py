"""Origins, loopback addresses, and HTTP clients that follow the proxy settings."""

import ipaddress
import os
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mlxchat.core.errors import UserError

if TYPE_CHECKING:
    import httpx2

_DEFAULT_PORTS = {"http": 80, "https": 443}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def get_origin(url: str) -> str:
    """The scheme, host and port of `url`, in a form that can be compared."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.hostname}:{parts.port or _DEFAULT_PORTS[parts.scheme]}"


def is_loopback_host(hostname: str) -> bool:
    try:
        address = ipaddress.ip_address(hostname)
    except ValueError:
        return hostname.lower().rstrip(".").rpartition(".")[2] == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def create_http_client(url: str, verify: bool = True, **options: Any) -> "httpx2.AsyncClient":
    """A client for the origin of `url`. It blocks to import and load certificates."""
    import httpx2
    import socksio  # noqa: F401 (imported here, off the event loop)

    normalize_proxy_environment()
    try:
        transport = httpx2.AsyncHTTPTransport(verify=verify) if should_bypass_proxy(url) else None
        return httpx2.AsyncClient(verify=verify, transport=transport, **options)
    except (ValueError, OSError, httpx2.InvalidURL):
        raise UserError(
            "The proxy or certificate settings are invalid. Check ALL_PROXY, HTTP_PROXY, "
            "HTTPS_PROXY and SSL_CERT_FILE. A proxy must be http, https or socks5."
        ) from None


def get_proxy(url: str) -> str | None:
    from urllib.request import getproxies

    normalize_proxy_environment()
    proxies = {} if should_bypass_proxy(url) else getproxies()
    return proxies.get(urlsplit(url).scheme) or proxies.get("all")


def should_bypass_proxy(url: str) -> bool:
    """httpx2 reads the proxy from a Mac's System Settings, but not the exceptions listed there."""
    from urllib.request import proxy_bypass

    hostname = urlsplit(url).hostname or ""
    is_local = is_loopback_host(hostname) or hostname in ("0.0.0.0", "::")
    return is_local or bool(proxy_bypass(hostname))


def normalize_proxy_environment() -> None:
    """Some proxy apps export `socks://`, a scheme for which httpx2 creates no client at all."""
    for name, value in list(os.environ.items()):
        if name.lower() in _PROXY_VARIABLES and value.startswith("socks://"):
            os.environ[name] = value.replace("socks://", "socks5://", 1)
