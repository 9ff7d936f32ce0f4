"""Proxy settings. Each proxy is a loopback mock, and no hostname is resolved."""

import os
from types import SimpleNamespace

import pytest

from mlxchat.models.download import download_model
from mlxchat.models.hub_cache import list_cached_repos
from mlxchat.utils.http import should_bypass_proxy
from tests.support.hub import MockHub
from tests.support.models import create_scripted_model
from tests.support.proxy import SocksProxy
from tests.support.replies import ask_server
from tests.support.server import MockServer, Reply

PROXIED_SERVER = SimpleNamespace(url="http://llm.test/v1")


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
async def test_server_is_reached_through_a_socks_proxy(monkeypatch, scheme):
    with MockServer(Reply("4")) as server, SocksProxy(server.port) as proxy:
        monkeypatch.setenv("all_proxy", f"{scheme}://{proxy.address}")
        assert (await ask_server(PROXIED_SERVER)).answer == "4"
    assert set(proxy.hostnames) == {"llm.test"}


async def test_http_proxy_works_while_a_socks_proxy_is_also_set(monkeypatch):
    with MockServer(Reply("4")) as http_proxy, SocksProxy(http_proxy.port) as socks_proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{http_proxy.port}")
        monkeypatch.setenv("all_proxy", f"socks5://{socks_proxy.address}")
        assert (await ask_server(PROXIED_SERVER)).answer == "4"
    assert http_proxy.request_log[0][0] == "http://llm.test/v1/models"


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
async def test_model_is_downloaded_through_a_socks_proxy(monkeypatch, tmp_path, scheme):
    repos = {"a/model": create_scripted_model(tmp_path / "model", "Halve it.</think>Four.")}
    with MockHub(repos) as hub, SocksProxy(int(hub.url.rpartition(":")[2])) as proxy:
        monkeypatch.setenv("HF_ENDPOINT", "http://hub.test")
        monkeypatch.setenv("all_proxy", f"{scheme}://{proxy.address}")
        await download_model("a/model", lambda progress: None)
    assert set(proxy.hostnames) == {"hub.test"} and list(list_cached_repos()) == ["a/model"]


async def test_loopback_bypasses_the_proxy(monkeypatch):
    with MockServer() as proxy, MockServer(Reply("4")) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        assert (await ask_server(server)).answer == "4"
    assert not proxy.request_log


@pytest.mark.parametrize("host", ["127.0.0.2", "LOCALHOST.", "llm.localhost", "[::ffff:127.0.0.1]"])
def test_every_loopback_spelling_bypasses_the_proxy(host):
    assert should_bypass_proxy(f"http://{host}:8000/v1")


@pytest.mark.parametrize("is_exempt", [False, True])
def test_system_proxy_exceptions_apply(monkeypatch, is_exempt):
    monkeypatch.setattr("urllib.request.proxy_bypass", lambda host: is_exempt and "local" in host)
    assert should_bypass_proxy("http://studio.local:8080/v1") == is_exempt
