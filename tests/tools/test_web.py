"""The web tools. Their guards are tested on a fake network, and the rest on loopback."""

import json

import pytest
from ddgs.engines import ENGINES

from mlxchat.documents.download import is_private_address
from mlxchat.tools.registry import ToolRegistry
from tests.support.tools import FakeApprover, call_tool
from tests.support.web import PUBLIC_ADDRESS, FakeNetwork, MockSite

WEB_TOOLS = ["fetch_url", "web_search"]


@pytest.fixture
def registry(tmp_path):
    return ToolRegistry(tmp_path, WEB_TOOLS)


@pytest.fixture
def network(monkeypatch):
    return FakeNetwork(monkeypatch)


@pytest.fixture
def search_site(monkeypatch):
    with MockSite() as site:
        monkeypatch.setattr(ENGINES["text"]["duckduckgo"], "search_url", f"{site.url}/search")
        yield site


def get_shown_urls(approver):
    return [json.loads(request.arguments)["url"] for request in approver.calls]


async def test_web_tools_are_offered_only_by_name(tmp_path, network):
    registry = ToolRegistry(tmp_path, ["web_search"])
    names = [spec.name for spec in await registry.get_specs()]
    assert "web_search" in names and "fetch_url" not in names
    assert "no tool" in (await call_tool(registry, "fetch_url", url="https://a.test/")).text


@pytest.mark.parametrize("approval", ["deny", "unattended"])
async def test_denied_url_is_not_even_resolved(registry, network, approval):
    approver = FakeApprover(approval)
    result = await call_tool(registry, "fetch_url", approver, url="https://a.test/?q=%E5%AF%86#x")
    assert result.failed and get_shown_urls(approver) == ["https://a.test/?q=密"]
    assert network.resolved_hosts == network.requests == []


async def test_approval_for_chat_covers_one_host(registry, network):
    approver = FakeApprover("chat")
    network.redirects["a.test/out"] = "https://b.test/"
    for url in ("https://a.test/1", "https://A.test/2", "https://x.a.test/", "https://a.test/out"):
        assert not (await call_tool(registry, "fetch_url", approver, url=url)).failed
    assert get_shown_urls(approver) == ["https://a.test/1", "https://x.a.test/", "https://b.test/"]
    assert "redirect from a.test" in approver.calls[-1].warning


@pytest.mark.parametrize("url", ["https://inside.test/", "https://a.test/", "http://[::1]:81/"])
async def test_allowed_tool_does_not_cover_private_address(registry, network, url):
    network.addresses = {"inside.test": [PUBLIC_ADDRESS, "10.0.0.1"], "::1": ["::1"]}
    network.redirects["a.test/"] = "https://inside.test/"
    approver = FakeApprover("unattended", ["fetch_url"])
    result = await call_tool(registry, "fetch_url", approver, url=url)
    assert "does not cover a private address" in result.text
    assert set(network.requested_hosts) <= {"a.test"} and len(approver.calls) == 1


async def test_approved_host_that_becomes_private_asks_again(registry, network):
    approver = FakeApprover("chat")
    await call_tool(registry, "fetch_url", approver, url="https://a.test/")
    network.addresses["a.test"], approver.approval = ["127.0.0.1"], "deny"
    assert (await call_tool(registry, "fetch_url", approver, url="https://a.test/")).failed
    assert len(network.requests) == 1 and "127.0.0.1" in approver.calls[-1].warning


async def test_private_approval_covers_one_port(registry, network):
    network.addresses["localhost"], approver = ["127.0.0.1"], FakeApprover("chat")
    for url in ("http://localhost:81/", "http://localhost:81/b", "http://localhost:82/"):
        await call_tool(registry, "fetch_url", approver, url=url)
    assert get_shown_urls(approver) == ["http://localhost:81/", "http://localhost:82/"]


async def test_host_is_resolved_once_and_checked_address_is_used(registry, network):
    network.redirects["a.test/"] = "/next"
    assert (await call_tool(registry, "fetch_url", url="https://a.test/")).text == "text of a.test"
    assert network.resolved_hosts == ["a.test"]
    targets = [(r.url.host, r.extensions["sni_hostname"]) for r in network.requests]
    assert targets == [(PUBLIC_ADDRESS, "a.test")] * 2


@pytest.mark.parametrize(
    "url", ["file:///a.txt", "a.test", "https://a.test@b.test/", "http://a.test:99999/", "http://"]
)
async def test_invalid_url_is_refused_without_asking(registry, network, url):
    approver = FakeApprover("once")
    assert (await call_tool(registry, "fetch_url", approver, url=url)).failed
    assert approver.calls == network.requests == []


def test_only_public_unicast_addresses_are_not_private():
    private = "0.0.0.0 127.9.9.9 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 224.0.0.1 :: fd00::1"
    private += " fe80::1%en0 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1"
    assert [text for text in private.split() if not is_private_address(text)] == []
    assert not any(
        map(is_private_address, [PUBLIC_ADDRESS, "2600::1", f"64:ff9b::{PUBLIC_ADDRESS}"])
    )


async def test_long_page_is_read_in_parts(registry):
    with MockSite() as site:
        url = site.add_page("/a", "".join(f"line {n}\n" for n in range(1, 2001)), {})
        first = await call_tool(registry, "fetch_url", url=url)
        last = await call_tool(registry, "fetch_url", url=url, start_line=2000)
    assert first.text.startswith("line 1\n") and "set start_line" in first.text
    assert last.text == "line 2000"


async def test_each_search_asks_first(registry, search_site):
    result = '<div class="body"><h2>Primes</h2><a href="https://a.test/">Numbers.</a></div>'
    search_site.add_page("/search", result)
    assert (await call_tool(registry, "web_search", FakeApprover("deny"), query="primes")).failed
    assert search_site.requested_paths == []
    approver = FakeApprover("chat")
    for _ in range(2):
        result = await call_tool(registry, "web_search", approver, query="primes")
        assert result.text == "1. Primes\nhttps://a.test/\nNumbers."
    assert [request.chat_choice for request in approver.calls] == [None, None]
    assert ["q=primes" in path for path in search_site.requested_paths] == [True, True]


async def test_refused_search_is_an_error(registry, search_site):
    result = await call_tool(registry, "web_search", query="primes")
    assert result.failed and "DuckDuckGo" in result.text
