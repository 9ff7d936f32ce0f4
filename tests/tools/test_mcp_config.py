import json
from pathlib import Path

import pytest

from mlxchat.core.errors import UserError
from mlxchat.tools.mcp.config import ServerConfig, parse_server_config, read_server_entries
from mlxchat.tools.registry import ToolRegistry

SERVERS = {"天气": {"command": "run", "args": ["http://localhost/*a*/", ",]", "明天下雨吗"]}}
CLEAN = json.dumps({"mcpServers": SERVERS}, indent=2, ensure_ascii=False)
URL = "http://localhost:8000/mcp"


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(encoding) for encoding in ["utf-8", "utf-8-sig", "utf-16", "gb18030"]),
        f"\n{CLEAN}\n\n".replace("\n", "\r\n").encode(),
        CLEAN.replace("mcpServers", "servers").encode(),
        CLEAN.replace("mcpServers", "MCP_Servers").encode(),
        ('// "mine\n' + CLEAN.replace("]\n", "], /* more\nlater */\n")).encode(),
        json.dumps({"theme": 1, "mcpServers": {**SERVERS, "off": {"disabled": True}}}).encode(),
    ],
    ids=lambda data: len(data),
)
def test_encoding_comments_and_key_case_do_not_change_entries(tmp_path, data):
    (tmp_path / "mcp.json").write_bytes(data)
    assert read_server_entries(tmp_path / "mcp.json") == SERVERS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, None),
        (" \n", None),
        ("{}", None),
        ('/* a\nb */ {"mcpServers": {"a" 1}}', "line 2 column 26"),
        ('{"mcpServers": {"a": {}, "a": {}}}', '"a" is there twice'),
        ('{"time": {"command": "run"}}', "must have the form"),
        ('{"mcpServers": []}', "must have the form"),
        ("[]", "must have the form"),
        ("[" * 100_000, "not valid JSON"),
        (" " * 2**20 + "{}", "over the limit"),
    ],
    ids=lambda text: str(text)[:20],
)
async def test_bad_file_is_reported_once_and_built_in_tools_remain(home, text, cause):
    if text is not None:
        home.mkdir()
        (home / "mcp.json").write_text(text)
    registry = ToolRegistry(home)
    registry.start()
    registry.start()
    assert len(await registry.get_specs()) == 4
    assert [cause in notice.text for notice in registry.drain_notices()] == (
        [True] if cause else []
    )
    assert registry.drain_notices() == []


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            {"Command": " ~/run", "args": ["-p", 80], "env": {"ON": True}, "autoApprove": ["x"]},
            ServerConfig("stdio", [f"{Path.home()}/run", "-p", "80"], {"ON": "true"}),
        ),
        (
            {"command": "${TOKEN}", "args": ["${env:TOKEN}", "${UNSET:-b}", "$TOKEN"], "env": None},
            ServerConfig("stdio", ["a", "a", "b", "$TOKEN"]),
        ),
        (
            {"type": "streamable-http", "url": URL, "headers": {"Key": "Bearer ${TOKEN}"}},
            ServerConfig("http", url=URL, headers={"Key": "Bearer a"}),
        ),
        (
            {"command": "run", "args": ["${workspaceFolder}${/}a"], "cwd": "${userHome}"},
            ServerConfig("stdio", ["run", f"{Path.cwd()}/a"], cwd=str(Path.home())),
        ),
        ({"url": "http://localhost/sse"}, ServerConfig("sse", url="http://localhost/sse")),
        ({"serverUrl": URL}, ServerConfig("http", url=URL)),
        ({"type": "sse", "url": URL}, ServerConfig("sse", url=URL)),
    ],
)
def test_entries_of_other_clients_are_parsed(entry, expected, monkeypatch):
    monkeypatch.setenv("TOKEN", "a")
    assert parse_server_config(entry) == expected


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("run", "needs a"),
        ({"url": "localhost:8000"}, "starts with http"),
        ({"command": ["run"]}, '"command" takes text'),
        ({"command": "run", "args": "-v"}, "must be a list"),
        ({"command": "run", "env": ["A=1"]}, "must be an object"),
        ({"url": URL, "headers": {"Key": "Bearer\u00a0a"}}, '"Key" holds a character'),
        ({"command": "${UNSET}"}, "UNSET is not set"),
        ({"command": "${input:key}"}, "not supported"),
        ({"url": URL, "headers": {"Key": "${MLXCHAT_API_KEY}"}}, "never given"),
        ({"command": "run", "env": {"KEY": "${MLXCHAT_SERVE_API_KEY}"}}, "never given"),
    ],
)
def test_bad_entry_is_explained(entry, cause):
    with pytest.raises(UserError, match=cause):
        parse_server_config(entry)


def test_secrets_in_arguments_and_urls_are_redacted(monkeypatch):
    monkeypatch.setenv("PASSWORD", "correct-horse")
    arguments = ["--token=sk-1234abcd", "postgres://me:${PASSWORD}@host", "/missing/script.js"]
    config = parse_server_config({"command": "run", "args": arguments})
    error = "sk-1234abcd correct-horse /missing/script.js"
    assert config.redact_secrets(error) == "… … /missing/script.js"
    config = parse_server_config({"url": f"{URL}?key=sk-1234abcd"})
    assert config.redact_secrets("bad key sk-1234abcd") == "bad key …"
