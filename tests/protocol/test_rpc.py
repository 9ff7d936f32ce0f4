import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.chat import Notice, ToolCall, Usage
from mlxchat.core.errors import EngineCrashError, UserError, create_error
from mlxchat.core.events import AnswerDelta, Progress, ReasoningDelta, ReplyFinished, Stage
from mlxchat.core.request import AssistantPrefix, GenerationRequest, SamplingParams, ToolSpec
from mlxchat.protocol import rpc

texts = st.text(st.characters(codec="utf-8"))
events = st.one_of(
    st.builds(ReasoningDelta, texts),
    st.builds(AnswerDelta, texts),
    st.builds(Progress, texts, stage=st.sampled_from(Stage)),
    st.builds(Notice, texts, texts),
    st.builds(ToolCall, texts, texts, texts),
    st.builds(ReplyFinished, st.just("length"), st.builds(Usage, st.integers(0, 10**8))),
)


def round_trip(message, message_type):
    return rpc.decode_value(rpc.encode_frame(message)[4:], message_type)


@given(events)
def test_an_event_keeps_its_type_and_values(event):
    response = round_trip(rpc.create_event_response(7, event), rpc.Response)
    assert (response.request_id, rpc.decode_event(response)) == (7, event)


def test_a_request_and_a_path_that_is_not_utf8_survive():
    request = GenerationRequest(
        [{"role": "user", "content": "你好\0"}],
        SamplingParams(0.5, seed=2**63 - 1),
        assistant_prefix=AssistantPrefix("Hm"),
        tools=[ToolSpec("add", "", {"maximum": 10**30})],
    )
    disk_cache = rpc.DiskCacheOptions(Path(os.fsdecode(b"/caf\xe9/\xe4\xb8\xad")), 1)
    command = rpc.Generate(request, 1, disk_cache, request_id=3)
    assert round_trip(command, rpc.Command) == command


def test_an_error_keeps_its_class():
    failure = round_trip(rpc.create_failure(1, EngineCrashError("No \udc80")), rpc.Response)
    error = create_error(failure.code, failure.text, failure.remedies)
    assert (type(error), str(error)) == (EngineCrashError, "No ?")


async def test_an_oversized_frame_is_refused_by_both_sides(monkeypatch):
    frame = rpc.encode_frame(command := rpc.CountTokens("x" * 100))
    monkeypatch.setattr(rpc, "MAX_FRAME_BYTES", 100)
    with pytest.raises(UserError, match="limit is 100"):
        rpc.encode_frame(command)
    reader = asyncio.StreamReader()
    reader.feed_data(frame)
    with pytest.raises(UserError, match="limit is 100"):
        await rpc.read_frame(reader)
