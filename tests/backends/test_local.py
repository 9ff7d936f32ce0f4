"""`LocalBackend` against the daemon, with tiny real models."""

import asyncio
import contextlib
import math
import shutil

import pytest

from mlxchat.backends.local import LocalBackend
from mlxchat.core import paths
from mlxchat.core.config import Settings
from mlxchat.core.errors import EngineCrashError, ErrorCode, UserError
from mlxchat.core.events import AnswerDelta, Progress, ReasoningDelta
from tests.support.daemon import InProcessDaemon
from tests.support.fixtures import endless_reply_model, short_reply_model  # noqa: F401
from tests.support.local_backend import (
    collect_reply,
    create_endless_request,
    create_request,
    generate_reply,
    open_backend,
    read_until,
)
from tests.support.models import create_random_model, create_scripted_model
from tests.support.processes import wait_until

# ruff: noqa: F811


async def test_a_prefetch_leaves_no_token_and_changes_no_output(tmp_path, daemon):
    history = "First " * 50, "An answer. " * 30
    model = create_random_model(tmp_path / "model")
    async with open_backend(model) as backend:
        cold_text, _ = await generate_reply(backend, *history, "And then?")
        backend.prefetch(create_request(*history, "And th", cache_key="chat"))
        backend.prefetch(create_request(*history, "And then?", cache_key="chat"))
        await daemon.wait_until_idle()
        warm_text, usage = await generate_reply(backend, *history, "And then?", cache_key="chat")
    assert (warm_text, usage.cached_tokens) == (cold_text, usage.prompt_tokens)


async def test_a_new_daemon_restores_a_chat_from_the_disk_cache(tmp_path, daemon, monkeypatch):
    monkeypatch.setattr("mlxchat.daemon.loaded_model.FINAL_PREFETCH_SECONDS", 60)
    # A cache that is already saved gets no final prefetch.
    monkeypatch.setattr("mlxchat.daemon.model_manager.SAVE_DELAY_SECONDS", math.inf)
    model, history = create_random_model(tmp_path / "model"), ("First " * 100, "An answer. " * 10)
    paths.get_chat_cache_directory("chat").mkdir(parents=True)
    async with open_backend(model, keep_alive_minutes=0) as backend:
        cold_text, _ = await generate_reply(backend, *history, "Next")
        await generate_reply(backend, history[0], cache_key="chat")
        backend.prefetch(create_request(*history, "", cache_key="chat"))
    daemon.stop()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(InProcessDaemon().stop)
        async with open_backend(model) as backend:
            warm_text, usage = await generate_reply(backend, *history, "Next", cache_key="chat")
    assert warm_text == cold_text
    assert usage.prompt_tokens - usage.cached_tokens < 10


async def test_an_abort_ends_the_prefill_of_a_long_prompt(tmp_path):
    async with open_backend(create_random_model(tmp_path / "model")) as backend:
        async with contextlib.aclosing(backend.generate(create_request("x" * 100_000))) as events:
            async for event in events:
                if isinstance(event, Progress) and event.done:
                    break
        _, usage = await generate_reply(backend, "x" * 20)
        assert usage.cached_tokens > 20


async def test_aborting_the_later_request_leaves_the_earlier_running(endless_reply_model, daemon):
    async with open_backend(endless_reply_model) as backend:
        first, second = (backend.generate(create_endless_request()) for _ in range(2))
        await read_until(first, AnswerDelta)
        await read_until(second, AnswerDelta)
        assert daemon.models[0].requests == 2
        await second.aclose()
        await backend.count_tokens("processed after the abort")
        assert daemon.models[0].requests == 1
        for _ in range(200):
            await read_until(first, AnswerDelta)
        await first.aclose()


async def test_end_reasoning_affects_only_its_own_generation(tmp_path):
    model = create_scripted_model(
        tmp_path / "model", "Round and round. </think>Done.", loop="reasoning"
    )
    async with open_backend(model) as backend:
        first, second = (backend.generate(create_endless_request()) for _ in range(2))
        await read_until(first, ReasoningDelta)
        await read_until(second, ReasoningDelta)
        first.end_reasoning()
        text, usage = await collect_reply(first)
        assert text.endswith("Done.")
        for _ in range(usage.completion_tokens + 20):
            await read_until(second, ReasoningDelta)
        await second.aclose()


async def test_clients_of_one_model_keep_their_own_context_lengths(short_reply_model, daemon):
    async with (
        open_backend(short_reply_model, context=512) as short_context,
        open_backend(short_reply_model, context=4096) as long_context,
    ):
        with pytest.raises(UserError, match=r"90\d tokens.*512"):
            await generate_reply(short_context, "x" * 900)
        assert (await generate_reply(long_context, "x" * 900))[0].endswith("Blue")
        assert (await generate_reply(short_context, "Go"))[0].endswith("Blue")
        assert [status.clients for status in daemon.models] == [2]


async def test_replaced_weights_are_loaded_again(tmp_path, daemon):
    model = create_scripted_model(tmp_path / "model", "Hm.</think>Old")
    async with open_backend(model) as backend:
        assert (await generate_reply(backend, "q"))[0].endswith("Old")
        create_scripted_model(model, "Hm.</think>New weights")
        assert (await generate_reply(backend, "q"))[0].endswith("New weights")
        assert len(daemon.models) == 1
        shutil.rmtree(model)
        assert (await generate_reply(backend, "q"))[0].endswith("New weights")


async def test_an_idle_client_releases_the_model_and_reloads_it(short_reply_model, daemon):
    async with open_backend(short_reply_model, idle_minutes=1e-4) as backend:
        await asyncio.to_thread(wait_until, lambda: not daemon.models)
        generation = backend.generate(create_request("q"))
        assert (await read_until(generation, Progress)).label.startswith("Loading")
        assert (await collect_reply(generation))[0].endswith("Blue")


async def test_unload_waits_for_the_last_client_of_the_model(short_reply_model, daemon):
    async with open_backend(short_reply_model) as first, open_backend(short_reply_model) as second:
        await first.close(unload=True)
        assert len(daemon.models) == 1
        await second.close(unload=True)
        assert daemon.models == []


@pytest.mark.parametrize(
    ("method", "error", "expected_text"),
    [
        ("step", MemoryError(), "out of memory"),
        ("step", RuntimeError("[metal::malloc] Resource limit exceeded"), "out of memory"),
        ("step", ValueError("[reshape] Cannot reshape"), r"\[reshape\] Cannot"),
        ("step", KeyError("SECRET"), "KeyError in test_local.py"),
        ("add_request", KeyError("SECRET"), "KeyError in test_local.py"),
        ("add_request", BaseException("SECRET"), "BaseException in test_local.py"),
    ],
)
async def test_an_engine_failure_quotes_no_chat_and_the_next_request_works(
    short_reply_model, monkeypatch, method, error, expected_text
):
    def raise_error(*_):
        raise error

    async with open_backend(short_reply_model) as backend:
        with monkeypatch.context() as patch:
            patch.setattr(f"mlxchat.engine.engine.Engine.{method}", raise_error)
            with pytest.raises(EngineCrashError, match=expected_text) as raised:
                await generate_reply(backend, "SECRET")
        assert "SECRET" not in str(raised.value)
        assert (await generate_reply(backend, "q"))[0].endswith("Blue")


async def test_invalid_unicode_is_refused_and_the_connection_stays_usable(short_reply_model):
    async with open_backend(short_reply_model) as backend:
        with pytest.raises(UserError, match="not valid Unicode"):
            await generate_reply(backend, "\udc80")
        assert await backend.count_tokens("abc") == 3


async def test_a_missing_model_is_refused_when_downloads_are_not_allowed():
    backend = LocalBackend(Settings(model="someone/absent"), allow_download=False)
    with pytest.raises(UserError, match="models pull someone/absent") as raised:
        await backend.load(lambda progress: None)
    assert raised.value.code == ErrorCode.MODEL_NOT_FOUND
