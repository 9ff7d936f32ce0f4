"""Whether submitted text is a command or a message."""

import pytest

from tests.support.server import Reply


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/usr/bin is what?", "/usr/bin is what?"),
        ("//new means what?", "/new means what?"),
        ("// a comment", "// a comment"),
        ("/etc\nholds what?", "/etc\nholds what?"),
        ("/search returns 500\nWhy?", "/search returns 500\nWhy?"),
        ("/export returns 500\nWhy?", "/export returns 500\nWhy?"),
        ("/file returns 404\nWhy?", "/file returns 404\nWhy?"),
        ("//system returns 500\nWhy?", "/system returns 500\nWhy?"),
        ("//find the sum\nx = 1;", "//find the sum\nx = 1;"),
    ],
)
async def test_a_message_may_start_with_a_slash(open_remote_window, server, typed, sent):
    server.enqueue(Reply("A."))
    async with open_remote_window() as window:
        await window.send_message(typed)
        assert window.message_texts == [sent, "A."]


async def test_a_system_prompt_may_have_several_lines(open_remote_window):
    async with open_remote_window() as window:
        window.submit_line("/system Be brief.\nUse French.")
        await window.wait_until(lambda: window.session.settings.system == "Be brief.\nUse French.")
