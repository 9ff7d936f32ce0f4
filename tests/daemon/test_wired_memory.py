"""The wired limit, on a simulated Metal device with a working set of 10 GiB."""

import asyncio

import mlx.core as mx
import pytest

from mlxchat.engine import memory
from mlxchat.models import hardware
from mlxchat.models.hardware import GIB
from tests.support.daemon import find_daemon_process
from tests.support.local_backend import create_request, generate_reply, open_backend
from tests.support.processes import wait_until


@pytest.fixture
def limits(monkeypatch):
    """Every limit that is set."""
    limits = []
    monkeypatch.setattr(memory.wired_memory, "_limit", 0)
    monkeypatch.setattr(memory.wired_memory, "max_bytes", 0)
    monkeypatch.setattr(memory, "_get_working_set_bytes", lambda: 10 * GIB)
    monkeypatch.setattr(mx, "get_active_memory", lambda: 4 * GIB)
    monkeypatch.setattr(mx, "set_wired_limit", limits.append)
    monkeypatch.setattr(hardware, "get_memory_usage", lambda: (16 * GIB, 13 * GIB))
    return limits


async def test_model_stays_wired_through_pauses_until_it_is_idle(
    short_reply_model, limits, daemon, monkeypatch
):
    async with open_backend(short_reply_model) as backend:
        for text in ("Why", "Why is", "Why is it"):
            backend.prefetch(create_request(text, cache_key="a"))
            await daemon.wait_until_idle()
            daemon.call(daemon.manager._run_maintenance)
        await generate_reply(backend, "Why is it?", cache_key="a")
        await daemon.wait_until_idle()
        assert len(limits) == 1 and 4 * GIB < limits[0] < 5 * GIB

        monkeypatch.setattr(memory, "WIRED_IDLE_SECONDS", 0)
        await asyncio.to_thread(wait_until, lambda: limits[-1] == 0)
        assert daemon.models
        await generate_reply(backend, "Again?")
        assert limits[2] == limits[0]


async def test_unloading_unwires_at_once(short_reply_model, limits):
    async with open_backend(short_reply_model) as backend:
        await generate_reply(backend, "q")
        await backend.close(unload=True)
    assert limits[0] > 0 and limits[1:] == [0]


async def test_one_client_turns_wiring_off(short_reply_model, limits):
    async with open_backend(short_reply_model) as wired_backend:
        async with open_backend(short_reply_model, wire_memory=False) as backend:
            await generate_reply(backend, "q")
            await generate_reply(wired_backend, "q")
            assert limits == []
        await generate_reply(wired_backend, "q")
        assert limits[0] > 0


async def test_limit_leaves_room_for_other_programs(short_reply_model, limits, monkeypatch):
    machine = hardware.Machine(16 * GIB, available_bytes=4 * GIB, working_set_bytes=10 * GIB)
    monkeypatch.setattr(hardware, "detect_machine", lambda *_: machine)
    async with open_backend(short_reply_model) as backend:
        await generate_reply(backend, "q")
        assert limits == [machine.spare_memory]


@pytest.mark.parametrize(("limit", "expected_bytes"), [(0, 0), (GIB, GIB), (5 * GIB, 4 * GIB)])
def test_idle_memory_is_wired_only_up_to_the_limit(limits, monkeypatch, limit, expected_bytes):
    monkeypatch.setattr(memory, "_IMPLICIT_WIRING_SECONDS", 1000)
    wired_memory = memory.WiredMemory()
    wired_memory.max_bytes = limit
    wired_memory.wire()
    assert wired_memory.nbytes == 4 * GIB
    monkeypatch.setattr(memory, "_IMPLICIT_WIRING_SECONDS", 0)
    assert wired_memory.nbytes == expected_bytes


@pytest.mark.daemon_process
async def test_daemon_renews_residency_and_keeps_its_build_id(
    short_reply_model, tmp_path, monkeypatch
):
    name, output_path = "MLX_METAL_RESIDENCY_REFRESH_INTERVAL_MS", tmp_path / "interval"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, pathlib, sys\n"
        "def record_import(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'mlx.core':\n"
        f"        pathlib.Path({str(output_path)!r}).write_text(os.getenv({name!r}, ''))\n"
        "sys.addaudithook(record_import)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with open_backend(short_reply_model):
        assert find_daemon_process() and 0 < int(output_path.read_text()) < 1000
