"""Allowing, denying and cancelling tool calls."""

import json

from mlxchat.chat_formats.tool_markers import (
    CALL_BEGIN,
    CALL_END,
    CALLS_BEGIN,
    CALLS_END,
    SEPARATOR,
)
from mlxchat.tui.dialogs.consent import MIN_KEY_INTERVAL_SECONDS
from tests.support.app import open_window
from tests.support.idle import wait_until_idle
from tests.support.mcp_server import STDIO, write_mcp_json
from tests.support.models import create_scripted_model
from tests.support.server import Reply
from tests.support.web import FakeNetwork

APPROVAL_TITLE = "Run this tool?"


def create_read_call(path):
    return Reply(calls=[("read_file", json.dumps({"path": path}))])


async def respond_to_approval(window, key):
    await window.wait_for_dialog(APPROVAL_TITLE)
    window.press_keys(key)


async def test_the_scripted_model_drives_a_real_server(
    home, tmp_path, working_directory, monkeypatch
):
    monkeypatch.setattr("mlxchat.tools.registry.STARTUP_WAIT_SECONDS", 120)
    arguments = json.dumps({"path": "log", "text": "called"})
    call = f"{CALL_BEGIN}function{SEPARATOR}append_line\n```json\n{arguments}\n```{CALL_END}"
    script = f"A note.</think>{CALLS_BEGIN}{call}{CALLS_END}"
    model = create_scripted_model(tmp_path / "model", script, second_answer="All done.")
    write_mcp_json(home, test=STDIO)
    async with open_window(model=str(model)) as window:
        window.submit_line("/tools")
        await window.wait_for_dialog("Tools")
        await window.wait_for_text("test: ready", "[x] append_line")
        window.press_keys("escape")
        await window.wait_for_dialog(None)

        for key, result in [("n", "denied"), ("escape", "cancelled"), ("y", "appended")]:
            assert not (working_directory / "log").exists()
            await window.send_message("/new")
            await window.send_message("/tools on")
            window.submit_line("Note it")
            await window.wait_for_text(APPROVAL_TITLE, "append_line", '"text": "called"')
            await respond_to_approval(window, key)
            reply = await window.wait_for_reply()
            assert result in reply.tool_calls[0][1].text
            assert reply.text == ("" if key == "escape" else "All done.")
        assert (working_directory / "log").read_text() == "called\n"
        window.submit_line("/calls")
        await window.wait_for_text("Result appended")


async def test_typing_cannot_approve_a_call_and_chat_approval_persists(
    open_remote_window, server, working_directory
):
    (working_directory / (name := "[b]a\x1b[2J")).write_text("owl")
    server.enqueue(create_read_call(name), create_read_call(name), Reply("An owl."))
    async with open_remote_window(tools=True) as window:
        window.submit_line("Read it")
        await window.wait_for_dialog(APPROVAL_TITLE)
        await window.wait_for_text("[b]a\\u001b[2J")
        window.press_keys(*"say any day", interval=MIN_KEY_INTERVAL_SECONDS / 4)
        await wait_until_idle(window.pilot)
        assert window.last_message.tool_calls[0][1] is None
        await respond_to_approval(window, "a")
        reply = await window.wait_for_reply()
        assert [part.text for part in reply.parts if hasattr(part, "call_id")] == ["owl", "owl"]


async def test_a_disabled_tool_is_not_offered(open_remote_window, server):
    server.enqueue(Reply("A."))
    async with open_remote_window() as window:
        window.submit_line("/tools")
        await window.wait_for_dialog("Tools")
        window.submit_line("read")
        await window.wait_for_text("[ ] read_file")
        window.press_keys("escape")
        await window.wait_for_dialog(None)
        await window.send_message("Hi")
    tool_names = [tool["function"]["name"] for tool in server.requests[0]["tools"]]
    assert tool_names == ["calculator", "current_time", "run_python"]


async def test_quitting_while_a_call_awaits_approval(open_remote_window, server):
    server.enqueue(create_read_call("a"))
    async with open_remote_window(tools=True) as window:
        window.submit_line("Read it")
        await window.wait_for_dialog(APPROVAL_TITLE)
        window.press_keys("ctrl+q")
        await window.wait_until(lambda: not window.app.is_running)
    assert (window.last_message.finish_reason, window.last_message.tool_calls[0][1].failed) == (
        "stopped",
        True,
    )


async def test_program_and_its_output_are_shown(open_remote_window, server):
    code = json.dumps({"code": "total = 6 * 7\nprint(total)"})
    server.enqueue(Reply(calls=[("run_python", code)]), Reply("Done."))
    async with open_remote_window(tools=True) as window:
        await window.send_message("Compute")
        await window.wait_for_text("run_python ✓", "total = 6 * 7", "print(total)", "» 42")


async def test_attached_url_is_sent_and_pasted_url_stays_text(
    open_remote_window, server, monkeypatch
):
    network = FakeNetwork(monkeypatch)
    server.enqueue(Reply("A."))
    async with open_remote_window() as window:
        window.submit_line("/attach https://a.test/?a=1&b=2")
        await window.wait_for_text("a.test")
        await window.send_message("https://b.test/")
    assert network.requested_hosts == ["a.test"]
    assert "text of a.test" in server.requests[0]["messages"][-1]["content"]


async def test_search_dialog_shows_query_and_offers_no_approval_for_chat(
    open_remote_window, server
):
    server.enqueue(Reply(calls=[("web_search", '{"query": "my diary"}')]), Reply("No."))
    async with open_remote_window(tools=True, enable_tool=("web_search",)) as window:
        window.submit_line("Search")
        await window.wait_for_text("my diary", "DuckDuckGo", "y once · n deny")
        await respond_to_approval(window, "n")
        assert "denied" in (await window.wait_for_reply()).tool_calls[0][1].text
