import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from mlxchat.chat_formats.tool_markers import OUTPUTS_BEGIN, escape_tool_markers
from mlxchat.tools import registry as registry_module
from mlxchat.tools.mcp import lifecycle
from tests.support.mcp_server import STDIO, run_http_server, write_mcp_json
from tests.support.processes import wait_for_exit
from tests.support.proxy import SocksProxy
from tests.support.server import MockServer
from tests.support.tools import FakeApprover, call_tool


def create_script_entry(code, **fields):
    return {"command": sys.executable, "args": ["-c", code], **fields}


async def wait_until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


async def exercise_server(registry, tmp_path, monkeypatch, supports_cancellation=True):
    assert [(s.name, s.state, s.error) for s in registry.servers] == [("test", "ready", "")]
    assert ("add", "test", "Add two whole numbers.") in [
        (tool.name, tool.source, tool.description) for tool in registry.tools
    ]
    result = await call_tool(registry, "add", a=20, b=3)
    assert (result.text, result.failed) == ("23", False)
    result = await call_tool(registry, "fail")
    assert result.failed and "simulated failure" in result.text
    assert (
        await call_tool(registry, "get_image")
    ).text == "a dot\n[image left out: only text can be read]"
    assert (await call_tool(registry, "echo", text="")).text == "(no output)"
    echoed = {
        "role": "tool",
        "content": (await call_tool(registry, "echo", text=OUTPUTS_BEGIN)).text,
    }
    assert OUTPUTS_BEGIN not in escape_tool_markers([echoed])[0]["content"]
    long_result = await call_tool(registry, "echo", text="雨", times=1_000_000)
    assert long_result.text == "雨" * 8000 + "\n[Cut to 8,000 of 1,000,000 characters.]"

    marker_path = tmp_path / "marker_path"
    call = asyncio.create_task(call_tool(registry, "hang", path=str(marker_path)))
    await wait_until(lambda: marker_path.exists() and marker_path.read_text() == "started")
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    if supports_cancellation:
        await wait_until(lambda: marker_path.read_text() == "cancelled")
    with monkeypatch.context() as patch:
        patch.setattr(lifecycle, "CALL_TIMEOUT_SECONDS", 0.1)
        assert (
            "no result within 0.1 s"
            in (await call_tool(registry, "hang", path=str(marker_path))).text
        )

    oversized_result = await call_tool(registry, "echo", text="x", times=17 * 2**20)
    assert oversized_result.failed and len(oversized_result.text) < 400, oversized_result.text
    assert (await call_tool(registry, "add", a=1, b=1)).text == "2"
    assert registry.drain_notices() == []


async def test_stdio_transport(open_registry, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MLXCHAT_API_KEY", "own-api-key")
    registry = await open_registry(test={**STDIO, "env": {"GIVEN": "yes"}, "cwd": str(tmp_path)})
    await exercise_server(registry, tmp_path, monkeypatch)
    process_info = (await call_tool(registry, "get_process_info")).text
    assert "own-api-key" not in process_info
    process_info = json.loads(process_info)
    assert (process_info["env"]["GIVEN"], process_info["cwd"]) == ("yes", str(tmp_path.resolve()))
    await registry.close()
    wait_for_exit([process_info["pid"]])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("transport", ["http", "json", "sse"])
async def test_http_transports(open_registry, transport, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")  # not for this machine's own ports
    with run_http_server(transport) as entry:
        registry = await open_registry(test={**entry, "headers": {"X-Token": "theirs"}})
        # Without a stream to drop, a server is not bound to notice a cancelled call.
        await exercise_server(
            registry, tmp_path, monkeypatch, supports_cancellation=transport != "json"
        )
        assert (
            json.loads((await call_tool(registry, "get_process_info")).text)["headers"]["x-token"]
            == "theirs"
        )
    result = await call_tool(registry, "add", a=1, b=1)
    assert result.failed and "The MCP server test failed" in result.text


async def test_remote_server_is_reached_through_a_socks_proxy(open_registry, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with MockServer() as server, SocksProxy(server.port) as proxy:
        monkeypatch.setenv("all_proxy", f"socks://{proxy.address}")
        await open_registry(test={"url": "http://mcp.test/mcp"})
    assert set(proxy.hostnames) == {"mcp.test"}


async def test_crash_fails_call_and_next_call_restarts_server(open_registry, capfd):
    registry = await open_registry(test=STDIO)
    result = await call_tool(registry, "crash")
    assert result.failed and "status 3: Error: simulated crash" in result.text
    assert registry.servers[0].state == "failed"
    assert (await call_tool(registry, "add", a=1, b=2)).text == "3"
    assert registry.servers[0].state == "ready"
    assert capfd.readouterr() == ("", "")


async def test_colliding_names_have_separate_approvals(open_registry, tmp_path):
    registry = await open_registry(**{"a": STDIO, "b c": STDIO})
    names = [tool.name for tool in registry.tools]
    assert {"a_add", "b_c_add", "calculator"} <= set(names) and "add" not in names
    file = tmp_path / "notes"
    approver = FakeApprover("chat", allowed_names=["append_line"])
    await call_tool(registry, "a_append_line", approver, path=str(file), text="first")
    approver.approval = "deny"
    await call_tool(registry, "b_c_append_line", approver, path=str(file), text="second")
    await call_tool(registry, "a_append_line", approver, path=str(file), text="third")
    assert file.read_text() == "first\nthird\n"


async def test_non_protocol_output_is_ignored(open_registry, capfd):
    noisy_code = (
        "import runpy, sys; print('hello\\n' * 100_000 + '{not json', flush=True);"
        "print('log\\n' * 100_000, file=sys.stderr);"
        f"runpy.run_path({STDIO['args'][0]!r}, run_name='__main__')"
    )
    registry = await open_registry(test=create_script_entry(noisy_code))
    assert (await call_tool(registry, "add", a=1, b=2)).text == "3"
    assert capfd.readouterr() == ("", "")


class UnauthorizedHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(401)


async def test_each_failed_server_is_reported_once_with_its_cause(open_registry):
    with (
        HTTPServer(("127.0.0.1", 0), UnauthorizedHandler) as unauthorized,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        closed_port = client.getsockname()[1]  # in use, so no other test can listen on it
        threading.Thread(target=unauthorized.serve_forever, args=[0.01], daemon=True).start()
        leaking_code = "import os; raise ValueError('bad token ' + os.environ['TOKEN'])"
        registry = await open_registry(
            missing={"command": "no-such-program"},
            leaky=create_script_entry(leaking_code, env={"TOKEN": "s3cret-s3cret"}),
            endless=create_script_entry("while True: print('x' * 65536, end='')"),
            nowhere={**STDIO, "cwd": "/no/such/directory"},
            empty={},
            down={"url": f"http://127.0.0.1:{closed_port}/mcp"},
            unauthorized={"url": f"http://127.0.0.1:{unauthorized.server_port}/mcp"},
        )
        unauthorized.shutdown()
    errors = {server.name: server.error for server in registry.servers if server.state == "failed"}
    assert errors["missing"] == "cannot run no-such-program: No such file or directory"
    assert errors["leaky"] == "it exited with status 1: ValueError: bad token …"
    assert errors["endless"] == "it sent a message of over 16 MB"
    assert "/no/such/directory" in errors["nowhere"]
    assert 'needs a "command"' in errors["empty"]
    assert "connect" in errors["down"].lower()
    assert "HTTP 401" in errors["unauthorized"]
    assert len(registry.drain_notices()) == 7
    assert len(await registry.get_specs()) == 4
    assert registry.drain_notices() == []


async def test_unresponsive_server_does_not_block_replies(open_registry, monkeypatch):
    monkeypatch.setattr(registry_module, "STARTUP_WAIT_SECONDS", 0.05)
    registry = await open_registry(silent=create_script_entry("import time; time.sleep(60)"))
    assert len(await registry.get_specs()) == 4
    [slow_notice] = registry.drain_notices()
    assert "silent is still starting" in slow_notice.text


async def test_unresponsive_server_fails_at_the_start_timeout(open_registry, monkeypatch):
    monkeypatch.setattr(lifecycle, "START_TIMEOUT_SECONDS", 0.2)
    registry = await open_registry(silent=create_script_entry("import time; time.sleep(60)"))
    [failed] = registry.drain_notices()
    assert failed.text == "The MCP server silent failed: it did not start within 0.2 s."


async def test_cause_is_reported_for_server_that_exits_long_after_closing_output(open_registry):
    code = "import os, time; os.close(1); time.sleep(1); raise ValueError('late')"
    registry = await open_registry(slow=create_script_entry(code))
    assert registry.servers[0].error == "it exited with status 1: ValueError: late"


async def test_closing_ends_server_that_is_still_starting(open_registry, tmp_path, monkeypatch):
    monkeypatch.setattr(registry_module, "STARTUP_WAIT_SECONDS", 0)
    file = tmp_path / "pid"
    code = f"import os, time; print(os.getpid(), file=open({str(file)!r}, 'w')); time.sleep(60)"
    registry = await open_registry(silent=create_script_entry(code))
    await wait_until(lambda: file.exists() and file.read_text())
    await registry.close()
    wait_for_exit([int(file.read_text())])


APP_SOURCE = """
import asyncio, json, sys, threading
from pathlib import Path
from mlxchat.core.chat import ToolCall
from mlxchat.tools.approval import Permissions
from mlxchat.tools.registry import ToolRegistry

def record_import(event, details):
    if event == "import" and details[0] in ("mcp", "jsonschema", "httpx2"):
        print(details[0], threading.current_thread() is threading.main_thread(), flush=True)

async def main():
    assert "mcp" not in sys.modules
    sys.addaudithook(record_import)
    registry = ToolRegistry(Path())
    registry.start()
    await registry.servers[0].startup_finished.wait()
    call = ToolCall("1", "ignore_termination", json.dumps({"path": sys.argv[1]}))
    await registry.execute_call(call, Permissions(None, [call.name], set()))

asyncio.run(main())
"""


async def test_sdk_loads_off_loop_and_killed_app_leaves_no_process(home, tmp_path):
    write_mcp_json(home, test=STDIO)
    file = tmp_path / "pids"
    with subprocess.Popen([sys.executable, "-c", APP_SOURCE, file], stdout=subprocess.PIPE) as app:
        try:
            await wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
            descendant_pids = [
                child.pid for child in psutil.Process(app.pid).children(recursive=True)
            ]
        finally:
            app.kill()
        is_on_main_thread = dict(line.decode().split() for line in app.stdout)
    assert is_on_main_thread == {"mcp": "False", "jsonschema": "False", "httpx2": "False"}
    assert set(map(int, file.read_text().split())) < set(descendant_pids)
    wait_for_exit(descendant_pids)  # its timeout expires before they would end by themselves
