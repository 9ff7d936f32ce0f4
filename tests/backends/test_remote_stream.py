from types import SimpleNamespace

import pytest

from mlxchat.backends.remote import stream as stream_module
from mlxchat.backends.remote.chunk_parser import parse_delta


@pytest.mark.parametrize(("cpu_seconds", "should_pause"), [(0, True), (0.1, False)])
async def test_only_idle_time_between_deltas_pauses_reading(monkeypatch, cpu_seconds, should_pause):
    clock = SimpleNamespace(monotonic=lambda: 1, thread_time=lambda: 0)
    monkeypatch.setattr(stream_module, "time", clock)
    stream = stream_module.ResponseStream(None, "", {})
    delta = parse_delta({"delta": {"content": "a"}})
    await stream._enqueue(delta)
    stream._batch_ready.clear()
    clock.monotonic, clock.thread_time = lambda: 1.1, lambda: cpu_seconds
    await stream._enqueue(delta)
    assert stream._batch_ready.is_set() == should_pause
