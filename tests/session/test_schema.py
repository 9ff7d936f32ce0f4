"""`--schema` with a server, which may ignore or reject the schema."""

import json

import pytest

from mlxchat.core.errors import UserError
from tests.support.ask import invoke_ask
from tests.support.chats import consume_events
from tests.support.server import RawResponse, Reply

SCHEMA = {"type": "object", "properties": {"age": {"type": "number"}}, "required": ["age"]}


@pytest.fixture
def session(create_manager, server, tmp_path):
    (path := tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    return create_manager(server=server.url, schema=str(path)).open_initial_session()


async def generate_reply(session):
    await consume_events(session.send_message("How old?", None))
    return session.chat.get_active_path()[-1]


async def test_schema_is_sent_and_a_valid_answer_is_complete(session, server):
    server.enqueue(Reply('{"age": 4}', "Not JSON."))
    assert (await generate_reply(session)).finish_reason == "stop"
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == SCHEMA


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("Four.", "malformed"),
        ('{"age": "4"}', r"\$\.age"),
        ("{}", "required"),
        ('{"age": NaN}', ""),
    ],
)
async def test_invalid_answer_is_an_error_and_is_kept(session, server, answer, cause):
    server.enqueue(Reply(answer, "Hm."))
    with pytest.raises(UserError, match=f"does not fit --schema.*{cause}"):
        await generate_reply(session)
    reply = session.chat.get_active_path()[-1]
    assert (reply.text, reply.finish_reason) == (answer, "error")


async def test_cut_off_answer_is_validated_whole_once_continued(session, server):
    server.enqueue(Reply('{"age"', "Hm.", finish_reason="length"), Reply(": 4}"))
    reply = await generate_reply(session)
    assert reply.finish_reason == "length"
    await consume_events(session.continue_reply(reply, None))
    assert (reply.text, reply.finish_reason) == ('{"age": 4}', "stop")


async def test_schema_goes_in_the_prompt_if_the_server_rejects_it(session, server):
    server.enqueue(
        RawResponse(400, "This response_format type is unavailable"), Reply('{"age": 4}')
    )
    assert (await generate_reply(session)).finish_reason == "stop"
    assert "response_format" not in server.requests[1]
    assert json.dumps(SCHEMA) in server.requests[1]["messages"][-1]["content"]


async def test_invalid_schema_file_is_reported_before_any_request(
    session, create_manager, tmp_path
):
    (path := tmp_path / "invalid.json").write_text('{"type": "objekt"}')
    with pytest.raises(UserError, match="not a JSON Schema"):
        create_manager(schema=str(path)).open_initial_session()
    with pytest.raises(UserError, match="not a JSON Schema"):
        await session.update_settings(schema=str(path))
    assert session.settings.schema != str(path)


def test_cut_off_answer_is_not_success_even_with_json(server, tmp_path):
    (path := tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    server.enqueue(Reply('{"age"', "Hm.", finish_reason="length"))
    result = invoke_ask("--server", server.url, "--schema", path, "--json", "q")
    [choice] = json.loads(result.stdout)["choices"]
    assert (result.returncode, choice["finish_reason"]) == (3, "length")
