"""Several models under one memory limit, on a simulated 16 GB Mac."""

import asyncio
import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.backends.local import LocalBackend
from mlxchat.core.config import Settings
from mlxchat.core.events import AnswerDelta, Progress, Stage
from mlxchat.daemon.memory_budget import MemoryUsage, compute_cache_budgets, select_evictions
from mlxchat.models import hardware, memory_estimate
from mlxchat.models.cache_layout import CacheLayout
from mlxchat.models.memory_estimate import MemoryFootprint
from tests.support.architectures import create_hybrid_model
from tests.support.local_backend import (
    collect_reply,
    create_endless_request,
    create_request,
    generate_reply,
    open_backend,
    read_until,
)

usages = st.builds(
    MemoryUsage, st.integers(1, 50), st.integers(0, 20), st.lists(st.integers(0, 20), max_size=3)
)


@pytest.fixture
def large_models(monkeypatch):
    """Every model counts as 8.3 GB, the size of a 4-bit 14B."""
    machine = dataclasses.replace(hardware.simulate_idle_mac(16), is_simulated=False)
    monkeypatch.setattr(hardware, "detect_machine", lambda *_: machine)
    monkeypatch.setattr(MemoryFootprint, "estimate_weight_bytes", lambda *_: 8_300_000_000)


def get_loaded_directories(daemon):
    return [status.directory for status in daemon.models]


async def test_models_that_fit_together_run_together(
    short_reply_model, endless_reply_model, daemon
):
    async with (
        open_backend(endless_reply_model) as first,
        open_backend(short_reply_model) as second,
    ):
        generation = first.generate(create_endless_request(max_tokens=30_000))
        await read_until(generation, AnswerDelta)
        assert (await generate_reply(second, "q"))[0].endswith("Blue")
        assert [status.requests for status in daemon.models] == [1, 0]
        await generation.aclose()


async def test_an_idle_model_is_evicted_and_reloads_for_its_client(
    short_reply_model, endless_reply_model, large_models, daemon
):
    async with open_backend(short_reply_model) as first:
        await generate_reply(first, "q")
        async with open_backend(endless_reply_model) as second:
            assert get_loaded_directories(daemon) == [endless_reply_model]
            await generate_reply(second, "q")
            assert (await generate_reply(first, "q"))[0].endswith("Blue")
            assert get_loaded_directories(daemon) == [short_reply_model]


async def test_a_load_waits_behind_a_busy_model_and_reports_it(
    short_reply_model, endless_reply_model, large_models, daemon
):
    progress_queue = asyncio.Queue()
    second = LocalBackend(Settings(model=str(short_reply_model)))
    async with open_backend(endless_reply_model) as first:
        generation = first.generate(create_endless_request())
        await read_until(generation, AnswerDelta)
        load_task = asyncio.create_task(second.load(progress_queue.put_nowait))
        while (progress := await progress_queue.get()).stage is not Stage.QUEUED:
            pass
        assert "Waiting for memory" in progress.label and endless_reply_model.name in progress.label
        assert get_loaded_directories(daemon) == [endless_reply_model] and not load_task.done()

        later_generation = first.generate(create_request("Later"))  # must not starve the load
        assert (await read_until(later_generation, Progress)).stage is Stage.QUEUED
        await generation.aclose()
        await load_task
        assert (await generate_reply(second, "q"))[0].endswith("Blue")
        assert (await collect_reply(later_generation))[0].startswith("Count them.")
    await second.close()


async def test_the_daemons_own_memory_counts_as_available(short_reply_model, monkeypatch, daemon):
    monkeypatch.setattr(hardware, "get_memory_usage", lambda: (16 * 2**30, 4 * 2**30))
    async with open_backend(short_reply_model):
        monkeypatch.setattr(type(daemon.engines[0]), "weights_bytes", 9 * 2**30)
        async with open_backend(short_reply_model):
            assert daemon.manager.pool.detect_machine().available_bytes == 13 * 2**30
            assert daemon.manager.loaded_directories[0] == short_reply_model


async def test_clients_share_a_model_unless_they_require_different_load_options(
    short_reply_model, daemon
):
    async with (
        open_backend(short_reply_model, draft_model="auto"),
        open_backend(short_reply_model, draft_model="off"),
        open_backend(short_reply_model, kv_bits=8),
    ):
        assert [status.clients for status in daemon.models] == [2, 1]


@pytest.mark.parametrize("architecture", ["gpt_oss", "gemma4_text"])
async def test_kv_bits_is_ignored_if_the_cache_cannot_be_quantized(tmp_path, daemon, architecture):
    model = create_hybrid_model(tmp_path / "model", architecture)
    async with open_backend(model, kv_bits=8), open_backend(model):
        assert [status.clients for status in daemon.models] == [2]


async def test_context_fits_the_measured_cache(short_reply_model, monkeypatch):
    """The estimate from config.json is wrong for an architecture that it does not know."""
    machine = hardware.Machine(8 * 2**30, 2**30 + 560 * 10**6, backend="CPU")
    monkeypatch.setattr(hardware, "detect_machine", lambda *_: machine)

    async def get_context():
        async with open_backend(short_reply_model) as backend:
            return (await backend.load(lambda progress: None)).context

    expected_context = await get_context()
    monkeypatch.setattr(memory_estimate, "derive_cache_layout", lambda _: CacheLayout(1))
    assert await get_context() == expected_context < 131_072


def test_small_request_leaves_room_for_the_largest_idle_cache():
    usage = MemoryUsage(50, cache_bytes=40, reservations=[1], largest_retained_bytes=40)
    assert compute_cache_budgets([usage], 100) == [41]


@given(st.integers(1, 80), st.lists(usages, max_size=5), st.integers(0, 200))
def test_eviction_takes_the_oldest_idle_models_until_the_request_fits(required, others, limit):
    indices = select_evictions(required, others, limit)
    busy = [usage for usage in others if usage.reservations]
    if indices is None:
        assert busy and required + sum(usage.total_bytes for usage in busy) > limit
        return
    idle_indices = [index for index, usage in enumerate(others) if not usage.reservations]
    retained_sizes = [
        usage.total_bytes for index, usage in enumerate(others) if index not in indices
    ]
    assert indices == idle_indices[: len(indices)]
    assert not retained_sizes or required + sum(retained_sizes) <= limit
    assert not indices or required + sum(retained_sizes) + others[indices[-1]].total_bytes > limit


@given(st.lists(usages, min_size=1, max_size=4), st.integers(-10, 400))
def test_cache_budgets_fit_each_request_and_stay_within_the_limit(models, limit):
    budgets = compute_cache_budgets(models, limit)
    minimums = [max(usage.reservations, default=usage.cache_bytes) for usage in models]
    assert all(budget >= minimum for budget, minimum in zip(budgets, minimums, strict=True))
    available = limit - sum(usage.base_bytes for usage in models)
    assert sum(budgets) <= max(available, sum(minimums))
