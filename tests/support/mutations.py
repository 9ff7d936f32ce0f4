"""Random replacements of values inside a JSON document."""

from hypothesis import strategies as st

_KEYWORDS = st.sampled_from(["user", "tool", "text", "reasoning", "role", "000000000001", "\ud800"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | _KEYWORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYWORDS, inner, max_size=2),
    max_leaves=3,
)
MUTATIONS = st.lists(st.tuples(st.integers(0, 999), JSON_VALUES), max_size=2)


def _iterate_slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _iterate_slots(value[key])


def apply_mutations(document, mutations):
    for index, replacement in mutations:
        slots = list(_iterate_slots(document))
        container, key = slots[index % len(slots)]
        container[key] = replacement
    return document
