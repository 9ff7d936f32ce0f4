"""Which chats' KV caches stay in the daemon's memory."""

import asyncio
import shutil

from mlxchat.core import paths
from tests.support.ask import run_ask
from tests.support.command import run_mlxchat
from tests.support.local_backend import generate_reply, open_backend
from tests.support.processes import wait_until

PROMPT = "SECRET " * 60


def wait_until_released(daemon):
    wait_until(lambda: daemon.models[0].cache_bytes == 0)


def test_a_saved_chat_stays_until_rm_deletes_it(short_reply_model, daemon):
    assert run_ask("--model", short_reply_model, PROMPT).stdout == "Blue\n"
    assert daemon.call(lambda: daemon.engines[0].cache_bytes) > 0
    assert run_mlxchat("rm", "last").returncode == 0
    wait_until_released(daemon)


async def test_a_chat_that_is_deleted_under_an_open_client_is_released(short_reply_model, daemon):
    (cache_directory := paths.get_chat_cache_directory("chat")).mkdir(parents=True)
    async with open_backend(short_reply_model) as backend:
        await generate_reply(backend, PROMPT, cache_key="chat")
        assert daemon.models[0].cache_bytes > 0
        shutil.rmtree(cache_directory)
        await asyncio.to_thread(wait_until_released, daemon)


async def test_an_unsaved_chat_is_released_on_request_and_on_disconnect(short_reply_model, daemon):
    async with open_backend(short_reply_model, save=False) as backend:
        await generate_reply(backend, PROMPT, cache_key="first")
        backend.release_cache("first")
        _, usage = await generate_reply(backend, PROMPT, cache_key="second")
        assert usage.cached_tokens == 0 < daemon.models[0].cache_bytes
    await asyncio.to_thread(wait_until_released, daemon)


async def test_unsaved_turns_of_a_saved_chat_reach_neither_its_cache_nor_the_disk(
    short_reply_model, daemon
):
    (cache_directory := paths.get_chat_cache_directory("chat")).mkdir(parents=True)
    async with open_backend(short_reply_model) as backend:
        await generate_reply(backend, "Saved", cache_key="chat")  # too short for a file
    saved_bytes = daemon.models[0].cache_bytes
    saved_files = {path: path.read_bytes() for path in cache_directory.iterdir()}  # reply history
    async with open_backend(short_reply_model, save=False) as backend:
        await generate_reply(backend, "Saved", "Blue", PROMPT * 3, cache_key="chat")
    await asyncio.to_thread(wait_until, lambda: daemon.models[0].cache_bytes == saved_bytes)
    daemon.stop()
    assert {path: path.read_bytes() for path in cache_directory.iterdir()} == saved_files
