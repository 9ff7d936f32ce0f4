from tests.support.ask import invoke_ask
from tests.support.server import Reply


def test_text_before_a_tool_call_is_not_an_answer(server):
    call = "calculator", '{"expression": "6*7"}'
    server.enqueue(Reply("Let me compute.", calls=[call]), Reply())
    result = invoke_ask("--server", server.url, "--tools", "q")
    assert result.returncode == 3 and "no answer" in result.stderr
