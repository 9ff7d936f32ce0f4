"""The API key goes only to an origin that the user paired it with."""

import hashlib

import pytest

from mlxchat.core import paths
from mlxchat.core.errors import UserError
from mlxchat.session.manager import SessionManager
from tests.support.chats import consume_events
from tests.support.server import MockServer, RawResponse, Reply

KEY = "sk-0123456789abcdef"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("MLXCHAT_API_KEY", KEY)
    with MockServer(*[Reply("4")] * 4) as mock:
        yield mock


async def send_message(chat_reference=None, confirm_pairing=None, change=None, **options):
    """One launch. `change` holds settings that are changed afterwards, as /server does."""
    manager = SessionManager(options)
    manager.credentials.confirm_pairing = confirm_pairing
    try:
        session = manager.open_initial_session(chat_reference)
        await session.update_settings(**change or {})
        await consume_events(session.send_message("Why?", None))
    finally:
        await manager.close()


async def create_unpaired_chat(server):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLXCHAT_API_KEY")
        await send_message(server=server.url)


def list_authorizations(server):
    return {headers["Authorization"] for _, headers in server.request_log}


async def test_key_for_another_server_is_withheld(server):
    with MockServer(Reply("4"), api_key=KEY) as paired_server:
        await send_message(server=paired_server.url)
        await create_unpaired_chat(server)
        await send_message("last")
        await send_message(server=paired_server.url, change={"server": server.url})
    assert len(server.requests) == 3 and list_authorizations(server) == {None}


async def test_command_line_server_overrides_the_pairing_of_config(server):
    paths.create_private_directory(paths.get_config_directory())
    paths.get_config_path().write_text(f'server = "{server.url}"')
    with MockServer() as other_server:
        await send_message(server=other_server.url, change={"server": server.url})
    assert list_authorizations(server) == {None}
    await send_message()
    assert f"Bearer {KEY}" in list_authorizations(server)


async def test_pairing_is_persisted_for_one_key(server, monkeypatch):
    await send_message(server=server.url)
    await send_message("last")
    assert list_authorizations(server) == {f"Bearer {KEY}"}
    server.request_log.clear()
    monkeypatch.setenv("MLXCHAT_API_KEY", "sk-for-another-server")
    await send_message("last")
    assert list_authorizations(server) == {None}


async def test_unpaired_401_suggests_passing_the_server_once(server):
    await create_unpaired_chat(server)
    server.api_key = KEY
    with pytest.raises(UserError, match=f"401.*pass --server {server.url} once"):
        await send_message("last")
    await send_message("last", server=server.url)
    await send_message("last")
    assert len(server.requests) == 3


@pytest.mark.parametrize("is_listing_public", [False, True])
async def test_user_is_asked_when_the_server_requires_the_key(server, is_listing_public):
    asked_urls = []

    async def confirm_pairing(url):
        asked_urls.append(url)
        return len(asked_urls) == 2

    await create_unpaired_chat(server)
    await send_message("last", confirm_pairing)
    assert not asked_urls
    if is_listing_public:
        server.replies.extendleft([RawResponse(401)] * 2)
    else:
        server.api_key = KEY
    with pytest.raises(UserError, match="401"):
        await send_message("last", confirm_pairing)
    assert list_authorizations(server) == {None}
    for _ in range(2):
        await send_message("last", confirm_pairing)
        assert server.request_log[-1][1]["Authorization"] == f"Bearer {KEY}"
    assert asked_urls == [server.url] * 2


async def test_stored_pairing_is_private_and_salted(server, home, monkeypatch):
    names = []
    for directory in (home, home.with_name("other")):
        monkeypatch.setenv("MLXCHAT_HOME", str(directory))
        await send_message(server=server.url)
        files = [path for path in directory.rglob("*") if path.is_file()]
        stored = b"".join(path.name.encode() + path.read_bytes() for path in files)
        assert KEY.encode() not in stored
        assert hashlib.sha256(KEY.encode()).hexdigest()[:16].encode() not in stored
        assert not [path for path in files if path.stat().st_mode & 0o077]
        names.append({path.name for path in (directory / "key-pairings").iterdir()})
    assert names[0] & names[1] == {"salt"} != names[0]


async def test_no_save_stores_no_pairing(server, home):
    await send_message(server=server.url, save=False)
    assert list_authorizations(server) == {f"Bearer {KEY}"}
    assert not (home / "key-pairings").exists()
