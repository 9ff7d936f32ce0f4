"""Who may use the API."""

import pytest

from mlxchat.api.server import ApiServer
from mlxchat.core.config import Settings
from mlxchat.core.errors import UserError
from tests.support.api import run_api

STATUS_BY_HEADERS = [
    ({"Host": "localhost:8000"}, 200),
    ({"Host": "[::1]:8000"}, 200),
    ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
    ({"Host": "site.test"}, 403),
    ({"Host": "localhost.site.test:8000"}, 403),
    ({"Host": "127.0.0.1.site.test"}, 403),
    ({"Host": "site.test:8000", "Origin": "http://site.test:8000"}, 403),
    ({"Origin": "https://site.test"}, 403),
    ({"Origin": "http://localhost:3000"}, 403),
    ({"Origin": "null"}, 403),
]


async def test_foreign_host_and_origin_are_rejected(api):
    for headers, status_code in STATUS_BY_HEADERS:
        response = await api.http.get("/models", headers=headers)
        assert response.status_code == status_code, headers
        assert "access-control-allow-origin" not in response.headers
    response = await api.http.post("/chat/completions", headers={"Origin": "https://site.test"})
    assert response.status_code == 403


async def test_key_is_required_once_it_is_set(short_reply_model, monkeypatch):
    monkeypatch.setenv("MLXCHAT_SERVE_API_KEY", "sesame")
    async with run_api(short_reply_model) as api:
        assert (await api.post_chat()).status_code == 401
        for value, status_code in (("Bearer sesam", 401), ("sesame", 401), ("bearer sesame", 200)):
            response = await api.http.get("/models", headers={"Authorization": value})
            assert response.status_code == status_code
        for value, status_code in (("sesam", 401), ("", 401), ("sesame", 200)):
            response = await api.http.get("/models", headers={"x-api-key": value})
            assert response.status_code == status_code
        response = await api.http.post("/messages")
        assert (response.status_code, response.json()["type"]) == (401, "error")


async def test_rejection_names_the_option_that_allows_an_origin(api):
    response = await api.http.get("/models", headers={"Origin": "app://obsidian.md"})
    assert "--allow-origin app://obsidian.md" in response.json()["error"]["message"]


async def test_allowed_origin_passes_preflight_and_still_needs_the_key(
    short_reply_model, monkeypatch
):
    monkeypatch.setenv("MLXCHAT_SERVE_API_KEY", "sesame")
    preflight = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization, x-stainless-os",
    }
    origins = ("App://Obsidian.md/", "https://site.test:443")
    async with run_api(short_reply_model, allow_origin=origins) as api:
        for origin in ("app://obsidian.md", "https://site.test"):
            headers = {"Origin": origin}
            responses = [
                await api.http.options("/messages", headers=headers | preflight),
                await api.http.get("/models", headers=headers | {"x-api-key": "sesame"}),
                await api.http.get("/models", headers=headers),
            ]
            assert [response.status_code for response in responses] == [200, 200, 401]
            assert {r.headers["access-control-allow-origin"] for r in responses} == {origin}
        headers = {"Origin": "https://site.test.other.test"} | preflight
        assert (await api.http.options("/messages", headers=headers)).status_code == 403


@pytest.mark.parametrize("origin", ["*", "null", "site.test", "https://*.test", "http://a/chat"])
def test_allowed_origin_must_be_one_origin(origin):
    with pytest.raises(UserError, match="is not an origin"):
        ApiServer(Settings(allow_origin=(origin,)), "127.0.0.1", 0)


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_public_address_requires_a_key(host, monkeypatch):
    monkeypatch.setenv("MLXCHAT_SERVE_API_KEY", " ")
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("bound a socket"))
    with pytest.raises(UserError, match="MLXCHAT_SERVE_API_KEY"):
        ApiServer(Settings(), host, 0)


async def test_port_in_use_is_reported(api):
    port = api.http.base_url.port
    with pytest.raises(UserError, match=f"port {port}.*--port"):
        ApiServer(Settings(), "127.0.0.1", port)
