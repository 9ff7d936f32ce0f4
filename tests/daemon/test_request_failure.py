import contextlib
from unittest.mock import Mock

import pytest

from mlxchat.core.errors import UserError
from mlxchat.core.events import ReasoningDelta
from mlxchat.daemon import model_manager
from mlxchat.engine.engine import Engine
from mlxchat.engine.output_processor import OutputProcessor
from tests.support.local_backend import (
    create_endless_request,
    generate_reply,
    open_backend,
    read_until,
)


async def test_parser_error_ends_only_its_own_request(endless_reply_model, daemon, monkeypatch):
    add_token = OutputProcessor.add_token

    def fail_in_short_reply(processor, token):
        if processor.remaining_tokens <= 32:
            raise IndexError("SECRET")
        return add_token(processor, token)

    monkeypatch.setattr(OutputProcessor, "add_token", fail_in_short_reply)
    async with (
        open_backend(endless_reply_model) as backend,
        contextlib.aclosing(backend.generate(create_endless_request())) as generation,
    ):
        await read_until(generation, ReasoningDelta)
        with pytest.raises(UserError, match="IndexError") as error:
            await generate_reply(backend, "Count")
        assert "SECRET" not in str(error.value)
        assert [model.requests for model in daemon.models] == [1]


async def test_failed_cache_save_is_not_repeated_and_ends_nothing(
    short_reply_model, daemon, monkeypatch
):
    save_caches = Mock(side_effect=RuntimeError("[metal::malloc] Resource limit exceeded"))
    async with open_backend(short_reply_model) as backend:
        monkeypatch.setattr(Engine, "has_unsaved_caches", True)
        monkeypatch.setattr(Engine, "save_caches", save_caches)
        monkeypatch.setattr(model_manager, "SAVE_DELAY_SECONDS", 0)
        for _ in range(2):
            daemon.call(daemon.manager._run_maintenance)
        assert save_caches.call_count == 1
        assert (await generate_reply(backend, "Why?"))[0].endswith("Blue")
        await backend.close(unload=True)
    assert daemon.models == [] and not daemon.manager.stopped.done()
