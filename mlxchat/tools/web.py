"""The `fetch_url` and `web_search` tools."""

import asyncio
import importlib
import io
from typing import TYPE_CHECKING
from urllib.parse import unquote

from mlxchat.tools.base import Arguments, Authorize, ToolError
from mlxchat.tools.file_reader import format_page
from mlxchat.utils.http import get_proxy

if TYPE_CHECKING:
    import httpx2

_SEARCH_ENGINE = "duckduckgo"
_RESULT_COUNT = 5
_SEARCH_TIMEOUT_SECONDS = 15


async def fetch_url(arguments: Arguments, authorize: Authorize) -> str:
    await asyncio.to_thread(importlib.import_module, "mlxchat.documents.web")
    from mlxchat.documents.download import parse_url
    from mlxchat.documents.web import read_url

    first_url = parse_url(arguments["url"])

    async def authorize_url(url: "httpx2.URL", private_address: str | None) -> None:
        warnings = [f"A redirect from {first_url.host} leads here."] if url != first_url else []
        scope = url.raw_host.decode()
        if private_address:
            warnings.append(f"The address {private_address} is on this machine or its network.")
            scope += f":{url.port or {'http': 80, 'https': 443}[url.scheme]}"
        await authorize(
            {"url": _format_url(url)},
            scope=scope,
            warning=" ".join(warnings),
            exception="a private address" if private_address else None,
        )

    text, note = await read_url(first_url, authorize_url)
    return format_page(io.StringIO(text).readlines(), int(arguments.get("start_line", 1)), note)


def _format_url(url: "httpx2.URL") -> str:
    """Percent-encoding would hide from the user what text the URL carries."""
    return f"{url.scheme}://{url.netloc.decode()}{unquote(url.raw_path.decode())}"


async def search_web(arguments: Arguments, authorize: Authorize) -> str:
    await authorize(arguments, scope=None, warning="The query goes to DuckDuckGo.")
    return await asyncio.to_thread(_run_search, arguments["query"])


def _run_search(query: str) -> str:
    from ddgs import DDGS
    from ddgs.engines import ENGINES
    from ddgs.exceptions import DDGSException

    # Without this engine, ddgs would send the query to all of its others.
    search_url = ENGINES["text"][_SEARCH_ENGINE].search_url
    client = DDGS(get_proxy(search_url), _SEARCH_TIMEOUT_SECONDS)
    try:
        results = client.text(query, backend=_SEARCH_ENGINE, max_results=_RESULT_COUNT)
    except DDGSException as error:
        raise ToolError(f"The search gave nothing, or DuckDuckGo refused it: {error}") from error
    return "\n\n".join(
        f"{number}. {result['title']}\n{result['href']}\n{result['body']}"
        for number, result in enumerate(results, start=1)
    )
