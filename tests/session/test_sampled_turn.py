"""`--samples`. The mock server hands out its replies in the order that the requests arrive."""

import threading

import pytest

from mlxchat.core.errors import UserError
from mlxchat.core.events import Progress, Stage
from tests.support.ask import get_error_line, invoke_ask, invoke_ask_json
from tests.support.chats import consume_events, load_stored_chat
from tests.support.models import create_random_model, create_scripted_model
from tests.support.server import RawResponse, Reply


def create_boxed_reply(answer):
    return Reply(f"It is \\boxed{{{answer}}}.", "Compute it.")


def create_paused_reply():
    return Reply("Never sent.", "Still thinking.", resume=threading.Event(), pause_at=1)


async def run_samples(session, sample_count, **settings):
    """The selected reply and all its versions, as they are stored."""
    await session.update_settings(samples=sample_count, **settings)
    await consume_events(session.send_message("q", None))
    chat = await load_stored_chat(session)
    selected = chat.get_active_path()[-1]
    return selected, chat.get_siblings(selected)


async def test_majority_wins_and_every_sample_is_a_version(session, server):
    server.enqueue(*map(create_boxed_reply, ["3", "0.5", "7", "0.50"]))
    selected, versions = await run_samples(session, 4, seed=7)
    assert "0.5" in selected.text
    assert [notice.text for notice in selected.notices] == ["2 of 4 agree."]
    assert [version.finish_reason for version in versions] == ["stop"] * 4
    assert sorted(request["seed"] for request in server.requests) == [7, 8, 9, 10]


async def test_remaining_samples_stop_once_the_vote_is_decided(session, server):
    server.enqueue(create_paused_reply(), create_boxed_reply(4), create_boxed_reply(4))
    selected, versions = await run_samples(session, 3)
    assert selected.notices[0].text == "2 of 3 agree."
    assert sorted(version.finish_reason for version in versions) == ["stop", "stop", "stopped"]


async def test_no_winner_without_a_short_answer(session, server):
    essay = "The empire declined for many reasons. Historians still argue about them. " * 3
    server.enqueue(Reply("", "Hm.", finish_reason="length"), Reply(essay.strip(), "Hm."))
    selected, _ = await run_samples(session, 2)
    assert selected.text == essay.strip() and selected.notices[0].text.startswith("No winner")


async def test_failed_sample_does_not_fail_the_others(session, server):
    server.enqueue(RawResponse(404), create_boxed_reply(4), create_boxed_reply(5))
    selected, versions = await run_samples(session, 3)
    assert selected.notices[0].text == "No two of the 3 samples agree."
    assert sorted(version.finish_reason for version in versions) == ["error", "stop", "stop"]


@pytest.mark.parametrize(
    ("settings", "expected_cause"),
    [({"temp": 0}, "--temp 0"), ({"tools": True}, "tools"), ({}, "401")],
)
async def test_refused_samples_leave_no_message(manager, session, server, settings, expected_cause):
    server.enqueue(RawResponse(401), RawResponse(401))
    with pytest.raises(UserError, match=expected_cause):
        await run_samples(session, 2, **settings)
    await session.flush()
    assert (session.chat.messages, await manager.store.search_chats()) == ({}, [])


async def test_stopping_keeps_the_finished_samples_finished(session, server):
    server.enqueue(create_boxed_reply(4), create_paused_reply())
    await session.update_settings(samples=2)
    events = session.send_message("q", None)
    async for event in events:
        if isinstance(event, Progress) and event.stage is Stage.SAMPLING:
            break
    await events.aclose()
    _, *replies = (await load_stored_chat(session)).messages.values()
    assert sorted(reply.finish_reason for reply in replies) == ["stop", "stopped"]


async def test_continuing_generates_one_reply(session, server):
    server.enqueue(Reply("It is", "Hm.", finish_reason="length"), Reply(" four."))
    await consume_events(session.send_message("q", None))
    await session.update_settings(samples=3)
    await consume_events(session.continue_reply(session.chat.get_active_path()[-1], None))
    assert (len(session.chat.messages), len(server.requests)) == (2, 2)


def test_ask_prints_only_the_winner(server):
    server.enqueue(*map(create_boxed_reply, [5, 4, 4]))
    process = invoke_ask("--server", server.url, "--samples", 3, "--show-thinking", "q")
    assert (process.returncode, process.stdout) == (0, "It is \\boxed{4}.\n")
    assert process.stderr == "Compute it.\nmlxchat: 2 of 3 agree.\n"


def test_ask_json_lists_the_winner_first(server):
    server.enqueue(*map(create_boxed_reply, [5, 4, 6, 4]))
    choices = invoke_ask_json("--server", server.url, "--samples", 4, "q")["choices"]
    assert [choice["index"] for choice in choices] == [0, 1, 2, 3]
    assert choices[0]["message"]["content"] == "It is \\boxed{4}."
    assert sorted(choice["message"]["content"][-3] for choice in choices) == list("4456")


def test_local_model_votes(tmp_path):
    model = create_scripted_model(tmp_path / "model", "Add them.</think>It is \\boxed{4}.")
    completion = invoke_ask_json("--model", model, "--samples", 3, "q")
    assert len(completion["choices"]) == 3
    assert completion["choices"][0]["message"]["content"] == "It is \\boxed{4}."
    assert completion["notices"] == [{"kind": "vote", "text": "2 of 3 agree."}]


def test_samples_are_refused_if_the_models_own_default_is_greedy(tmp_path):
    model = create_random_model(tmp_path / "model", template="{{ messages[-1].content }}")
    (model / "generation_config.json").write_text('{"temperature": 0}')
    arguments = "--model", model, "--samples", 2, "--max-tokens", 2, "--seed", 0, "q"
    assert "--temp 0, this model's default" in get_error_line(invoke_ask(*arguments))
    assert len(invoke_ask_json("--temp", 1, *arguments)["choices"]) == 2
