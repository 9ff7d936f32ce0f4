"""Generates a tool's schema with arguments that fit it, and that every syntax can express."""

import re

from hypothesis import strategies as st

_FRAGMENTS = [
    *("</parameter>", "\n</parameter>\n", "<parameter=a>", "</function>", "<function=f>"),
    *("<tool_call>", "</tool_call>", "</seed:tool_call>", "<tool_response>", "</arg_value>"),
    *("<arg_key>", "<tool_call|>", '<|"|>', "[TOOL_CALLS]", "[ARGS]", "<｜tool▁call▁end｜>"),
    *("</think>", "null", "None", "true", "3.10", "5", "007", "```", "    ", "[1]", "é你🤔"),
    *"\n\t\"'\\{}[],:` x",
]
# Where a value could also be read as the end of itself and the start of the next one.
_AMBIGUOUS = re.compile(r'</parameter>\s*<parameter=|<\|"\|>\s*[,}\]]')

_strings = (
    st.lists(st.sampled_from(_FRAGMENTS), max_size=5)
    .map("".join)
    .filter(lambda text: not _AMBIGUOUS.search(text))
)
_keys = st.sampled_from(["a", "max-lines", "file.name", "two words", "名", "b_2"])
_integers = st.integers() | st.just(1234567890123456789)
_numbers = st.floats(allow_nan=False, allow_infinity=False)
_values = st.recursive(
    st.none() | st.booleans() | _integers | _numbers | _strings,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=2),
    max_leaves=3,
)
_NULL = {"type": "null"}
_TYPED_VALUES = [
    ({"type": "string"}, _strings),
    ({"type": "string"}, _strings),
    ({"type": "integer"}, _integers),
    ({"type": "number"}, _numbers),
    ({"type": "boolean"}, st.booleans()),
    ({"type": "array"}, st.lists(_values, max_size=2)),
    ({"$ref": "#/$defs/record"}, st.dictionaries(_keys, _values, max_size=2)),
    ({"enum": ["1", "true", "[]"]}, st.sampled_from(["1", "true", "[]"])),
    (
        {"type": ["string", "null"]},
        st.none() | _strings.filter(lambda s: s not in ("null", "None")),
    ),
    ({"anyOf": [{"type": "integer"}, _NULL]}, st.none() | _integers),
    ({"oneOf": [{"type": "boolean"}, _NULL]}, st.none() | st.booleans()),
    ({"type": ["string", "number"]}, _numbers | st.sampled_from(["3.10", "007", "1e5", " 5"])),
]


@st.composite
def draw_arguments(draw):
    fields = draw(st.dictionaries(_keys, st.sampled_from(_TYPED_VALUES), max_size=3))
    schema = {
        "type": "object",
        "properties": {key: field_schema for key, (field_schema, _) in fields.items()},
        "$defs": {"record": {"type": "object"}},
    }
    return schema, {key: draw(values) for key, (_, values) in fields.items()}
