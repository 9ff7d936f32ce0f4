"""Downloads one URL. Each host, a redirect's too, is authorized before anything reaches it."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import httpx2

from mlxchat.core.errors import UserError
from mlxchat.documents.converters import limits
from mlxchat.utils.http import create_http_client, get_proxy

MAX_REDIRECT_COUNT = 10
_CONNECT_TIMEOUT_SECONDS = 10
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; mlxchat)", "Accept-Encoding": "gzip"}
_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")

# Raises to refuse the URL. It is called with None before a name is resolved, since a DNS query
# leaves the machine too, and with the address if that is loopback or private.
Authorizer = Callable[[httpx2.URL, str | None], Awaitable[None]]


class Download(NamedTuple):
    url: httpx2.URL  # after any redirects
    body: bytes
    media_type: str
    charset: str | None


def parse_url(text: str, base: httpx2.URL | None = None) -> httpx2.URL:
    try:
        url = base.join(text) if base else httpx2.URL(text.strip())
        is_valid = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
    except (httpx2.InvalidURL, ValueError):
        is_valid = False
    if not is_valid:
        raise UserError(f"{text} is not an http or https URL.")
    if url.userinfo:  # it would disguise the host, and be saved with the chat
        raise UserError(f"The URL for {url.host} holds a user name or password. Remove that.")
    return url.copy_with(fragment=None)


async def download_url(url: httpx2.URL, authorize: Authorizer, is_trusted: bool) -> Download:
    """`is_trusted` says that the user named `url`, whose host may then have any address."""
    addresses_by_host: dict[str, list[str]] = {}
    if is_trusted and get_proxy(str(url)):  # behind a firewall, only the proxy may know the name
        addresses_by_host[url.raw_host.decode()] = [url.raw_host.decode()]
    private_origins = set()
    for _ in range(MAX_REDIRECT_COUNT + 1):
        if (host := url.raw_host.decode()) not in addresses_by_host:
            if not _is_private_literal(host):
                await authorize(url, None)
            addresses_by_host[host] = await resolve_host(host)
        addresses = addresses_by_host[host]
        private_address = next(filter(_is_private_literal, addresses), None)
        if private_address and (host, url.port) not in private_origins:
            await authorize(url, private_address)
            private_origins.add((host, url.port))
        result = await _request_url(url, addresses)
        if isinstance(result, Download):
            return result
        url = result
    raise UserError(f"{url} redirects more than {MAX_REDIRECT_COUNT} times.")


async def resolve_host(host: str) -> list[str]:
    try:
        entries = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot find the host {host}. Check the URL and the network.") from error
    return list(dict.fromkeys(str(entry[4][0]) for entry in entries))


def is_private_address(text: str) -> bool:
    """Anything but a public unicast address."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped or address in _NAT64_NETWORK:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.sixtofour:
            address = address.sixtofour
        elif address.is_site_local:
            return True
    return not address.is_global or address.is_multicast or address.is_reserved


def _is_private_literal(host: str) -> bool:
    with suppress(ValueError):
        return is_private_address(host)
    return host == "localhost"


async def _request_url(url: httpx2.URL, addresses: list[str]) -> Download | httpx2.URL:
    """The body, or the URL of a redirect."""
    client = await asyncio.to_thread(
        create_http_client,
        str(url),
        verify=url.scheme == "https",  # loading certificates is slow
        headers=_HEADERS,
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
    )
    try:
        async with client, asyncio.timeout(limits.TIMEOUT_SECONDS):
            for address in addresses[:-1]:
                with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                    return await _request_address(client, url, address)
            return await _request_address(client, url, addresses[-1])
    except TimeoutError as error:
        raise UserError(f"{url} did not arrive within {limits.TIMEOUT_SECONDS} s.") from error
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise UserError(f"Cannot fetch {url}: {cause}. Check the URL and any proxy.") from error


async def _request_address(
    client: httpx2.AsyncClient, url: httpx2.URL, address: str
) -> Download | httpx2.URL:
    # The connection goes to the address that was checked; a second lookup might give another.
    async with client.stream(
        "GET",
        url.copy_with(host=address),
        headers={"Host": url.netloc.decode()},
        extensions={"sni_hostname": url.raw_host.decode()},
    ) as response:
        if response.has_redirect_location:
            return parse_url(response.headers["location"], base=url)
        if not response.is_success:
            status = (
                f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}"
            )
            raise UserError(f"{url} answered with HTTP {status.strip()}.")
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type.startswith(("image/", "audio/", "video/")) and "svg" not in media_type:
            raise UserError(f"{url} is {media_type}, and the model reads only text.")
        return Download(url, await _read_body(response, url), media_type, response.charset_encoding)


async def _read_body(response: httpx2.Response, url: httpx2.URL) -> bytes:
    # One read of another encoding, or of stacked ones, could unpack to any size.
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding not in ("", "identity", "gzip"):
        raise UserError(f"{url} is compressed with {encoding}, which was not requested.")
    length = response.headers.get("content-length", "")
    is_too_large = length.isdecimal() and int(length) > limits.MAX_DOCUMENT_BYTES
    body = bytearray()
    if not is_too_large:
        async for chunk in response.aiter_bytes():
            body += chunk
            if is_too_large := len(body) > limits.MAX_DOCUMENT_BYTES:
                break
    if is_too_large:
        raise UserError(f"{url} is over the limit of {limits.MAX_DOCUMENT_BYTES >> 20} MB.")
    return bytes(body)
