import os
import subprocess
import sys
import urllib.request
from datetime import UTC, datetime

import pytest

from mlxchat.chat_formats.calls.syntax import UNREADABLE
from mlxchat.core.chat import ToolCall, ToolResult
from mlxchat.tools.approval import ApprovalRequest
from mlxchat.tools.base import ToolError, normalize_arguments
from mlxchat.tools.registry import ToolRegistry
from tests.support.documents import create_docx, write_files
from tests.support.tools import FakeApprover, call_tool


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "work"
    directory.mkdir()
    (directory / "a.txt").write_text("apple")
    return directory


@pytest.fixture
def registry(directory):
    return ToolRegistry(directory)


async def test_calculator_and_clock_need_no_approval(registry):
    approver = FakeApprover("deny")
    assert await call_tool(registry, "calculator", approver, expression="6*7") == ToolResult(
        "1", "42"
    )
    before = datetime.now(UTC).replace(microsecond=0)
    reported_time = (
        await call_tool(registry, "current_time", approver, timezone="Asia/Shanghai")
    ).text
    assert (
        before
        <= datetime.strptime(reported_time, "%A %Y-%m-%d %H:%M:%S CST (UTC%z)")
        <= datetime.now(UTC)
    )
    assert not (await call_tool(registry, "current_time", approver)).failed
    assert (
        "No time zone"
        in (await call_tool(registry, "current_time", approver, timezone="Mars/Base")).text
    )
    assert approver.calls == []


@pytest.mark.parametrize(
    ("approval", "text", "prompt_count"),
    [
        ("once", "apple", 2),
        ("chat", "apple", 1),
        ("deny", "The user denied", 2),
        ("unattended", "--allow-tool read_file", 2),
    ],
)
async def test_other_tools_need_approval_in_each_chat(registry, approval, text, prompt_count):
    approver = FakeApprover(approval)
    for _ in range(2):
        result = await call_tool(registry, "read_file", approver, path="a.txt")
        assert text in result.text and result.failed == (text != "apple")
    assert len(approver.calls) == prompt_count
    assert (await call_tool(registry, "read_file", FakeApprover("deny"), path="a.txt")).failed


async def test_allowed_tool_needs_no_approval_and_disabled_tool_is_unknown(directory):
    registry, approver = ToolRegistry(directory), FakeApprover("deny", ["read_file"])
    assert (await call_tool(registry, "read_file", approver, path="a.txt")).text == "apple"
    registry.disabled_names.add("read_file")
    assert [spec.name for spec in await registry.get_specs()] == [
        "calculator",
        "current_time",
        "run_python",
    ]
    assert len(registry.tools) == 6
    result = await call_tool(registry, "read_file", path="a.txt")
    assert result.text == (
        "Error: There is no tool read_file. There are: calculator, current_time, run_python."
    )


async def test_approved_arguments_equal_executed_arguments(registry):
    approver = FakeApprover("once")
    call = ToolCall("7", "read_file", '{"path": "decoy", "path": "\\u0061.txt"}')
    assert await registry.execute_call(call, approver.permissions) == ToolResult("7", "apple")
    assert approver.calls == [ApprovalRequest("read_file", '{"path": "a.txt"}')]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("write_file", "{}", "no tool write_file"),
        (UNREADABLE, "{}", "could not be read"),
        ("read_file", '{"path": ', "not valid JSON"),
        ("read_file", '{"path": NaN}', "not valid JSON"),
        ("read_file", '{"path": "\\ud800"}', "not valid JSON"),
        ("read_file", "[" * 100_000, "not valid JSON"),
        ("read_file", " " * 200_001, "over the limit"),
        ("read_file", '["a.txt"]', "must be a JSON object"),
        ("read_file", "", "'path' is a required property"),
        ("read_file", '{"path": 3}', "argument path is wrong: 3 is not of type 'string'"),
        ("read_file", '{"path": "a.txt", "root": "/"}', "'root' was unexpected"),
    ],
    ids=lambda text: text[:20],
)
async def test_invalid_call_fails_before_approval(registry, name, arguments, cause):
    approver = FakeApprover("once")
    result = await registry.execute_call(ToolCall("1", name, arguments), approver.permissions)
    assert result.failed and cause in result.text
    assert approver.calls == []


def test_local_references_are_followed_and_remote_ones_never_fetched(monkeypatch):
    fetched = []
    monkeypatch.setattr(urllib.request, "urlopen", fetched.append)
    schema = {
        "$defs": {"count": {"type": "integer"}},
        "properties": {"a": {"$ref": "#/$defs/count"}, "b": {"$ref": "https://example.invalid/b"}},
    }
    with pytest.raises(ToolError, match="not of type 'integer'"):
        normalize_arguments('{"a": "x"}', schema)
    with pytest.raises(ToolError, match="schema is invalid"):
        normalize_arguments('{"b": 1}', schema)
    assert fetched == []


async def test_read_file_refuses_paths_outside_working_directory(registry, directory):
    secret = directory.parent / "work-secret"
    secret.write_text("hidden")
    (directory / "link").symlink_to(secret)
    (directory / "up").symlink_to(directory.parent)
    (directory / "inside").symlink_to("a.txt")
    for path in ["../work-secret", str(secret), "link", "up/work-secret", "up"]:
        assert (
            "outside the working directory"
            in (await call_tool(registry, "read_file", path=path)).text
        )
    for path in ["inside", str(directory / "a.txt")]:
        assert (await call_tool(registry, "read_file", path=path)).text == "apple"


async def test_read_file_handles_each_file_type(registry, directory):
    os.mkfifo(directory / "pipe")
    (directory / "sub").mkdir()
    write_files(directory, {"annual.docx": create_docx("<w:r><w:t>Quarterly report</w:t></w:r>")})
    (directory / "empty").touch()
    (directory / "binary").write_bytes(bytes(range(256)))
    (directory / "雨 天.txt").write_bytes("明天下雨吗\r\n不下".encode("utf-16"))
    with (directory / "huge").open("wb") as oversized_file:
        oversized_file.write(b"text\n" * 2**14)
        oversized_file.truncate(11 * 2**20)
    for path, text in {
        "雨 天.txt": "明天下雨吗\n不下",
        ".": "pipe\nsub/\n",
        "annual.docx": "Quarterly report",
        "empty": "is empty",
        "pipe": "no file",
        "missing": "no file",
        "binary": "not text",
        "huge": "limit of 10 MB",
        "nul\0": "Error",
    }.items():
        result = await call_tool(registry, "read_file", path=path)
        assert text in result.text and str(directory) not in result.text


@pytest.mark.parametrize(
    "path", [".env", "sub/../.ENV", "keys/id_rsa", ".aws/config", "local.json", "deploy.txt"]
)
async def test_sensitive_file_needs_own_approval_though_tool_is_allowed(registry, directory, path):
    names = [".env", ".ENV", "keys/id_rsa", ".aws/config", "local.json", "sub/a.txt"]
    write_files(directory, dict.fromkeys(names, "hunter2") | {".gitignore": "local.*"})
    write_files(directory, {"deploy.txt": "-----BEGIN PRIVATE KEY-----\nhunter2hunter2"})
    approver = FakeApprover("unattended", ["read_file"])
    result = await call_tool(registry, "read_file", approver, path=path)
    assert result.failed and "--allow-tool does not cover" in result.text
    approver.approval = "chat"
    for _ in range(2):
        assert "hunter2" in (await call_tool(registry, "read_file", approver, path=path)).text
    assert len(approver.calls) == 3


async def test_link_to_sensitive_file_is_refused(registry, directory):
    write_files(directory, {".env": "hunter2"})
    (directory / "notes.txt").symlink_to(".env")
    result = await call_tool(registry, "read_file", path="notes.txt")
    assert result.text == "Error: notes.txt is a link to .env (likely secret). Name that path."


async def test_read_file_paginates_long_file(registry, directory):
    full_text = "".join(f"line {n}\n" for n in range(3000))
    (directory / "long").write_text(full_text)
    pages, line = [], "1"
    while line:
        result = await call_tool(registry, "read_file", path="long", start_line=int(line))
        page, _, notice = result.text.partition("[Lines ")
        pages.append(page)
        line = notice.rpartition(" ")[2].strip(".]")
    assert len(pages) == 4 and "".join(pages) == full_text
    assert (
        "only 3,000 lines"
        in (await call_tool(registry, "read_file", path="long", start_line=3001)).text
    )


def test_tool_call_parser_imports_no_tool_libraries():
    code = "import sys, mlxchat.chat_formats.tool_call_parser, mlxchat.chat_formats.deepseek_r1"
    code += "; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mcp", "jsonschema", "asyncio"} & set(imported_modules)
