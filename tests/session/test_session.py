import threading

import pytest

from mlxchat.core.chat import ToolCall
from mlxchat.core.errors import UserError
from mlxchat.core.events import AnswerDelta, ReasoningDelta
from tests.support.chats import append_message, consume_events, dump_chat, load_stored_chat
from tests.support.models import create_scripted_model
from tests.support.server import RawResponse, Reply


def get_texts(messages):
    return [message.text for message in messages]


async def test_editing_and_regenerating_overwrite_nothing(session, server):
    server.enqueue(Reply("a"), Reply("b"), Reply("c"))
    await consume_events(session.send_message("one", None))
    user_message, reply = session.chat.get_active_path()
    await consume_events(session.regenerate_reply(reply, None))
    await consume_events(session.send_message("two", None, replaces=user_message))
    stored = await load_stored_chat(session)
    assert get_texts(stored.messages.values()) == ["one", "a", "b", "two", "c"]
    assert get_texts(stored.get_active_path()) == ["two", "c"]
    assert server.requests[-1]["messages"] == [{"role": "user", "content": "two"}]


async def test_turn_stopped_during_reasoning_keeps_its_user_message(session, server):
    server.enqueue(Reply("x", "MARKER-OWL", resume=threading.Event(), pause_at=1), Reply("ok"))
    await consume_events(session.send_message("one", None), until=ReasoningDelta)
    reply = (await load_stored_chat(session)).get_active_path()[-1]
    assert (reply.finish_reason, reply.reasoning) == ("stopped", "MARKER-OWL")
    assert reply.usage.reasoning_tokens == 1
    await consume_events(session.send_message("two", None))
    messages = server.requests[-1]["messages"]
    assert [m["content"] for m in messages if m["role"] == "user"] == ["one", "two"]
    assert "MARKER-OWL" not in str(messages)


@pytest.mark.parametrize("method", ["regenerate_reply", "continue_reply", "extend_reasoning"])
async def test_refused_turn_is_rolled_back(session, server, method):
    server.enqueue(Reply("It is", "Hm.", finish_reason="length"), RawResponse(401))
    await consume_events(session.send_message("one", None))
    expected = dump_chat(session.chat)
    with pytest.raises(UserError, match="401"):
        await consume_events(getattr(session, method)(session.chat.get_active_path()[-1], None))
    assert dump_chat(session.chat) == dump_chat(await load_stored_chat(session)) == expected
    assert not session.active_reply


@pytest.mark.parametrize("options", [{"model": "typo"}, {"server": "http://127.0.0.1:9/v1"}])
async def test_refused_options_are_not_stored(session, server, create_manager, options):
    server.enqueue(Reply("a"), RawResponse(404))
    await consume_events(session.send_message("one", None))
    expected = (await load_stored_chat(session)).settings
    resumed = create_manager(**options).open_initial_session("last")
    with pytest.raises(UserError):
        await consume_events(resumed.send_message("two", None))
    assert (await load_stored_chat(resumed)).settings == expected


async def test_earlier_reply_is_continued_as_a_new_version(session, server):
    server.enqueue(Reply("It is", "Hm.", finish_reason="length"), Reply("b"), Reply(" four."))
    await consume_events(session.send_message("one", None))
    await consume_events(session.send_message("two", None))
    truncated_reply = session.chat.get_active_path()[1]
    await consume_events(session.continue_reply(truncated_reply, None))
    assert get_texts((await load_stored_chat(session)).get_active_path()) == ["one", "It is four."]
    session.switch_branch(truncated_reply)
    stored = await load_stored_chat(session)
    assert get_texts(stored.get_active_path()) == ["one", "It is", "two", "b"]


async def test_tool_call_pending_after_a_kill_is_cancelled_on_continuing(session, server):
    append_message(session.chat, "user", "q")
    call = ToolCall("1", "clock", "{}")
    reply = append_message(session.chat, "assistant", call, finish_reason="interrupted")
    server.enqueue(Reply("Never mind."))
    await consume_events(session.continue_reply(reply, None))
    assert "cancelled" in server.requests[-1]["messages"][-1]["content"]
    assert (reply.text, reply.finish_reason, len(reply.tool_calls)) == ("Never mind.", "stop", 1)


async def test_end_reasoning_then_extend_it_despite_a_zero_budget(create_manager, tmp_path):
    model = create_scripted_model(
        tmp_path / "model", "Let me recount. </think>Four.", loop="reasoning"
    )
    session = create_manager(model=str(model), loop_guard=False).open_initial_session()
    async for event in session.send_message("q", None):
        if isinstance(event, ReasoningDelta):
            session.end_reasoning()
    first = (await load_stored_chat(session)).get_active_path()[-1]
    assert (first.text, [notice.kind for notice in first.notices]) == ("Four.", ["answer_now"])
    await session.update_settings(think_budget=0)
    events = session.extend_reasoning(session.chat.get_active_path()[-1], None)
    await consume_events(events, until=AnswerDelta)
    stored = await load_stored_chat(session)
    extended = stored.get_active_path()[-1]
    assert extended.reasoning == first.reasoning + "\n\nWait, and so on."
    assert extended.parent == first.parent and stored.settings["think_budget"] == 0
