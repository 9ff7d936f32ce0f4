"""The parser for server-sent events."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from mlxchat.backends.remote.sse import MAX_EVENT_CHARACTERS, EventParser, ServerSentEvent

LINES = st.text("ab :{\u2028猫", min_size=1, max_size=6)


def parse_chunks(chunks):
    parser = EventParser()
    return [event for chunk in chunks for event in parser.feed(chunk)] + list(parser.finish())


@given(
    st.lists(st.lists(LINES, min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sets(st.integers(0, 200)),
)
def test_events_do_not_depend_on_chunk_boundaries_or_line_ends(events, line_end, boundaries):
    text = "".join(
        ": ping\n" + "".join(f"data: {line}\n" for line in event) + "\n" for event in events
    )
    data = text.replace("\n", line_end).encode("utf-8-sig")
    offsets = [0, *sorted(boundaries), None]
    chunks = [data[start:end] for start, end in itertools.pairwise(offsets)]
    assert parse_chunks(chunks) == [
        ServerSentEvent("message", "\n".join(event)) for event in events
    ]


def test_unterminated_error_line_is_an_event_but_partial_data_is_not():
    assert parse_chunks([b"error: failed"]) == [ServerSentEvent("error", "failed")]
    assert parse_chunks([b'data: {"choi']) == []


def test_comments_do_not_count_toward_the_size_limit():
    comment = b":" + b"x" * (MAX_EVENT_CHARACTERS // 2) + b"\n"
    assert parse_chunks([comment] * 3 + [b"data: 1\n\n"]) == [ServerSentEvent("message", "1")]
