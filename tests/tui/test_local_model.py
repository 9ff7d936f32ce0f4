"""The window on the real engine, with tiny scripted models."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from mlxchat.backends.local import LocalBackend
from mlxchat.core.chat import Attachment, Message, Text
from mlxchat.models.catalog import VARIANTS
from mlxchat.storage.chat_store import ChatStore
from mlxchat.tui.controllers.model import compute_prefetch_interval
from mlxchat.tui.dialogs import models as model_dialogs
from tests.support.app import open_window
from tests.support.daemon import find_daemon_process
from tests.support.hub import MockHub
from tests.support.models import create_scripted_model
from tests.support.server import Reply

WEIGHTS_FILENAME = "model.safetensors"


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    create_scripted_model(root / "brief", "Six twos.</think>Twelve.", bits=4)
    create_scripted_model(
        root / "endless", "Let me recount the legs. </think>Eight.", loop="reasoning"
    )
    create_scripted_model(root / "unclosed", "I wonder")
    return root


@pytest.fixture
def load_gate(monkeypatch):
    """No model loads until this is set."""
    gate, original_load = asyncio.Event(), LocalBackend.load

    async def load_after_gate(backend, on_progress):
        await gate.wait()
        return await original_load(backend, on_progress)

    monkeypatch.setattr(LocalBackend, "load", load_after_gate)
    return gate


def list_models_in_use(daemon):
    return [Path(status.directory).name for status in daemon.models if status.clients]


def get_notice_kinds(reply):
    return [notice.kind for notice in reply.notices]


async def test_messages_sent_while_the_model_loads_are_queued(models_directory, load_gate):
    async with open_window(model=str(models_directory / "brief"), context=512) as window:
        window.submit_line("Six times two?")
        window.press_keys(*"and")
        await window.wait_for_text("You Six times two?", "Starting")
        await window.wait_for_input("and")
        assert str(models_directory) not in window.screen_text
        load_gate.set()
        await window.wait_for_text(
            "Twelve.", "brief · 4-bit, as named. Context: 512 tokens.", "/512 context"
        )

        window.press_keys("ctrl+u")
        await window.wait_for_input("")
        window.paste_text(long_text := "word " * 180)
        await window.send_message("")
        await window.wait_for_text("the context holds 512")
        assert (window.input_text, window.message_texts) == (
            long_text,
            ["Six times two?", "Twelve."],
        )


async def test_each_stopping_criterion_closes_the_reasoning(models_directory):
    async with open_window(
        model=str(models_directory / "endless"), loop_guard=False, max_tokens=10**6
    ) as window:
        window.press_keys(*"Early", "enter", "ctrl+g")  # before the model has loaded
        reply = await window.wait_for_reply()
        assert (get_notice_kinds(reply), reply.text) == (["answer_now"], "Eight.")

        window.submit_line("Legs?")
        await window.wait_for_text("recount", "answer now")
        window.press_keys("ctrl+g")
        reply = await window.wait_for_reply()
        assert (get_notice_kinds(reply), reply.text) == (["answer_now"], "Eight.")
        await window.wait_for_text("cut short at your request")

        for commands, kind, expected_text in [
            (["/budget 20"], "think_budget", "budget of 20 tokens"),
            (["/budget 0"], "think_budget", "Eight."),
            (["/budget off", "/set max_tokens 64"], "near_limit", "limit of 64 tokens"),
            (["/set max_tokens default", "/set loop_guard on"], "loop", "was repeating"),
        ]:
            for command in commands:
                await window.send_message(command)
            reply = await window.send_message("Legs?")
            assert (get_notice_kinds(reply), reply.text) == ([kind], "Eight.")
            await window.wait_for_text(expected_text)
    assert get_notice_kinds(ChatStore().load_chat("last").get_active_path()[-1]) == ["loop"]


@pytest.mark.daemon_process
async def test_stop_continue_think_longer_and_a_killed_engine(models_directory):
    async with open_window(
        model=str(models_directory / "endless"), loop_guard=False, max_tokens=10**6
    ) as window:
        window.submit_line("Legs?")
        await window.wait_for_text("recount")
        window.press_keys("escape")
        stopped = await window.wait_for_reply()
        partial_reasoning = stopped.reasoning
        assert (stopped.finish_reason, stopped.text) == ("stopped", "")

        await window.send_message("/budget 40")
        assert await window.send_message("/continue") is stopped
        assert (stopped.finish_reason, stopped.text) == ("stop", "Eight.")
        assert stopped.reasoning.startswith(partial_reasoning)

        longer = await window.send_message("/think-longer")
        assert longer.reasoning.startswith(stopped.reasoning + "\n\nWait,")
        assert longer.text == "Eight."
        await window.wait_for_text("2/2")

        await window.send_message("/budget off")
        window.submit_line("Again?")
        await window.wait_until(
            lambda: window.session.active_reply and window.session.active_reply.reasoning
        )
        find_daemon_process().kill()
        assert (await window.wait_for_reply()).finish_reason == "error"
        await window.wait_for_text("was killed", "restarts at the next message")
        await window.send_message("/budget 5")
        assert (await window.send_message("Back?")).text == "Eight."


async def test_a_switch_releases_the_old_model_and_takes_the_next_message(models_directory, daemon):
    async with open_window(model=str(models_directory / "brief")) as window:
        await window.send_message("Six times two?")
        window.submit_line("/model nonsense")
        await window.wait_for_text("Unknown model")
        assert list_models_in_use(daemon) == ["brief"]

        window.submit_line(f"/model {models_directory / 'unclosed'}")
        await window.wait_for_keys()
        reply = await window.send_message("And now?")
        await window.wait_until(lambda: list_models_in_use(daemon) == ["unclosed"])
        assert (get_notice_kinds(reply), reply.text) == (["ended_in_thought"], "Made to answer.")
        await window.wait_for_text("unclosed · 16-bit", "ended its turn while thinking")
    await window.wait_until(lambda: not list_models_in_use(daemon))
    assert ChatStore().get_preference("model") == str(models_directory / "unclosed")


async def test_a_switch_during_a_load_suppresses_its_cancellation_error(
    models_directory, load_gate, server
):
    async with open_window(model=str(models_directory / "brief")) as window:
        await window.wait_for_text("Starting")
        window.submit_line(f"/server {server.url}")
        await window.wait_for_model()
        await window.wait_for_text("This chat now goes to", "tutor")
        assert "cancelled" not in window.screen_text


@pytest.mark.parametrize(
    ("parts", "message_count", "expected_seconds"),
    [
        ([Text("x" * 1000)], 40, 0.12),
        ([Attachment("manual", "x" * 4_000_000, long_input="search")], 1, 0.12),
        ([Attachment("manual", "x" * 1_000_000)], 1, 0.4),
        ([Text("x" * 1000)], 5000, 3),
    ],
)
def test_prefetch_interval_grows_with_the_prompt(parts, message_count, expected_seconds):
    messages = [Message("user", None, parts)] * message_count
    assert compute_prefetch_interval(messages) == pytest.approx(expected_seconds, abs=0.01)


async def test_prefetching_then_unloading_when_idle(models_directory, daemon, monkeypatch):
    prefetched_texts, original_prefetch = [], LocalBackend.prefetch

    def record_prefetch(backend, request):
        prefetched_texts.append(request.messages[-1]["content"])
        original_prefetch(backend, request)

    monkeypatch.setattr(LocalBackend, "prefetch", record_prefetch)
    async with open_window(model=str(models_directory / "brief")) as window:
        await window.send_message("Six times two?")
        window.press_keys(*(user_text := "And three fours, or two sixes?"))
        await window.wait_until(lambda: user_text in prefetched_texts)
        await daemon.wait_until_idle()
        usage = (await window.send_message("")).usage
        assert usage.prompt_tokens - usage.cached_tokens <= 2 < len(user_text)

        settings = window.session.settings
        window.session.settings = replace(settings, idle_minutes=1e-4)
        window.press_keys("a")
        await window.wait_for_text("unloaded until you type")
        await window.wait_until(lambda: not daemon.models)
        window.session.settings = settings
        window.press_keys("b")
        await window.wait_for_text(" context")
        assert list_models_in_use(daemon) == ["brief"]


async def test_the_first_launch_asks_then_downloads_and_can_be_cancelled(
    models_directory, monkeypatch
):
    repo = VARIANTS["1.5b", 4].repos[0]
    monkeypatch.setattr(
        "mlxchat.models.hardware.get_memory_usage", lambda: (16 * 2**30, 16 * 2**30)
    )
    is_submitted, create_picker = asyncio.Event(), model_dialogs.create_first_run_picker

    async def create_picker_after_submit(*arguments):  # an open picker would receive the keys
        await is_submitted.wait()
        return await create_picker(*arguments)

    monkeypatch.setattr(model_dialogs, "create_first_run_picker", create_picker_after_submit)
    with MockHub({repo: models_directory / "brief"}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.paused_files.add(WEIGHTS_FILENAME)
        async with open_window(bits=4) as window:
            window.submit_line("Six times two?")
            await window.wait_for_keys()
            is_submitted.set()
            await window.wait_for_dialog("Welcome")
            await window.wait_for_text(
                "reasoning model", "R1 1.5B · 4-bit 1.0 GB download", "GB memory"
            )
            window.press_keys("escape")
            await window.wait_for_text("No model is chosen")
            await window.wait_for_input("Six times two?")
            assert not hub.requests

            window.press_keys("enter")
            await window.wait_for_dialog("Welcome")
            window.press_keys("enter", "enter")
            await window.wait_until(hub.pause_reached.is_set)
            await window.wait_for_text(
                "Downloading R1 1.5B · 4-bit:", "%)", "Esc cancel the download"
            )
            window.press_keys("escape")
            await window.wait_for_text("Download cancelled", "No model is loaded")
            assert ChatStore().get_preference("model") is None

            hub.resume.set()
            assert (await window.send_message("/continue")).text == "Twelve."
            assert hub.fetched_files.count("config.json") == 1
            window.press_keys("ctrl+l", "ctrl+l")
            await window.wait_for_text("R1 1.5B · 4-bit in use", "The best current model")
            window.press_keys("escape")
            await window.wait_for_dialog(None)
    assert ChatStore().get_preference("model") == repo


async def test_the_first_launch_can_use_a_server_instead(server):
    server.enqueue(Reply("Hello."))
    async with open_window() as window:
        await window.wait_for_text("Use a server instead")
        window.submit_line("server")
        await window.wait_for_dialog("Server")
        window.submit_line("nonsense")
        await window.wait_for_text("The address must be a URL")
        window.press_keys("ctrl+u")
        window.submit_line(server.url)
        await window.wait_for_dialog(None)
        assert (await window.send_message("Hi")).text == "Hello."


async def test_two_local_replies_run_at_once(models_directory, daemon):
    options = {"model": str(models_directory / "endless"), "loop_guard": False, "max_tokens": 10**6}
    async with open_window(**options) as window:
        window.submit_line("Legs?")
        await window.wait_for_text("recount")
        background_reply = window.last_message
        window.press_keys("ctrl+n")
        await window.send_message("/budget 5")
        assert (await window.send_message("And now?")).text == "Eight."
        length = len(background_reply.reasoning)
        await window.wait_until(lambda: len(background_reply.reasoning) > length)
        assert len(daemon.models) == 1


async def test_a_model_that_cannot_load_leaves_the_message_in_the_input(tmp_path):
    async with open_window(model=str(tmp_path / "missing")) as window:
        await window.send_message("Hello?")
        await window.wait_for_text("There is no model", "No model is loaded")
        assert (window.input_text, window.message_texts) == ("Hello?", [])
