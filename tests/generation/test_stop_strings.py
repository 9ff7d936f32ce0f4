from hypothesis import given
from hypothesis import strategies as st

from mlxchat.generation.stop_strings import StopStringMatcher


def find_expected_output(text, stop_strings):
    for end in range(len(text) + 1):
        if lengths := [len(stop) for stop in stop_strings if text[:end].endswith(stop)]:
            return text[: end - max(lengths)], True
    return text, False


@given(
    st.lists(st.text("ab]^\n", max_size=4)),
    st.lists(st.text("ab]^\n", min_size=1, max_size=3), max_size=3),
)
def test_output_ends_before_first_stop_string_for_any_chunking(chunks, stop_strings):
    matcher = StopStringMatcher(stop_strings)
    output = "".join(map(matcher.feed, chunks)) + matcher.finish()
    assert (output, matcher.is_matched) == find_expected_output("".join(chunks), stop_strings)


def test_only_a_possible_match_is_buffered():
    matcher = StopStringMatcher(["END"])
    assert [matcher.feed(chunk) for chunk in ["a E", "N", "x", "EN"]] == ["a ", "", "ENx", ""]
    assert matcher.finish() == "EN"


def test_empty_stop_string_matches_the_first_text():
    matcher = StopStringMatcher([""])
    assert (matcher.feed(""), matcher.is_matched) == ("", False)
    assert (matcher.feed("a"), matcher.is_matched) == ("", True)
