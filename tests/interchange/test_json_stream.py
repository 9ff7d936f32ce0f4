import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.interchange import json_stream
from mlxchat.interchange.json_stream import iterate_records
from tests.support.mutations import JSON_VALUES


def split_text(text, chunk_size):
    return (text[start : start + chunk_size] for start in range(0, len(text), chunk_size))


@given(st.lists(JSON_VALUES, max_size=5), st.integers(1, 40), st.sampled_from([None, 2]))
def test_records_are_independent_of_chunk_boundaries(values, chunk_size, indent):
    records = list(iterate_records(split_text(json.dumps(values, indent=indent), chunk_size)))
    assert json.dumps(records) == json.dumps(values)  # NaN is not equal to itself


@given(st.lists(JSON_VALUES, min_size=1, max_size=5), st.integers(1, 40), st.integers(1, 200))
def test_truncated_array_is_an_error(values, chunk_size, removed_length):
    text = json.dumps(values)
    with pytest.raises(ValueError, match="truncated"):
        list(iterate_records(split_text(text[: max(1, len(text) - removed_length)], chunk_size)))


def test_top_level_values_are_records():
    assert list(iterate_records(split_text('\ufeff{"a": 1}\r\n\r\n{"b": []}\n', 3))) == [
        {"a": 1},
        {"b": []},
    ]


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ('[{"a": "' + "x" * 5000, "limit of 1,000 characters"),
        ("[{oops" + " " * 5000, "not JSON"),
        ("[" * 100_000, "nested too deeply|over the limit"),
    ],
    ids=["long", "syntax", "deep"],
)
def test_invalid_record_is_refused_before_the_rest_is_read(text, expected_cause, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_RECORD_CHARACTERS", 1000)
    chunks = split_text(text, 100)
    with pytest.raises(ValueError, match=expected_cause):
        list(iterate_records(chunks))
    assert next(chunks)
