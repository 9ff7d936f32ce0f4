import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.chat_formats.reasoning_markers import ALL_MARKERS, HARMONY_MARKERS
from mlxchat.chat_formats.reasoning_parser import ReasoningParser, split_reply
from mlxchat.core.request import AssistantPrefix
from tests.support.recorded import needs_r1, read_traces
from tests.support.replies import split_trace

START, END = "<think>", "</think>"
END_TOKEN = "\0"  # in a test's text, the end marker's own token


def parse_chunks(chunks, *arguments, **options):
    parser = ReasoningParser(*arguments, **options)
    outputs = [parser.feed(c.replace(END_TOKEN, END), c.endswith(END_TOKEN)) for c in chunks]
    reasoning, answer = zip(*outputs, parser.finish(), strict=True)
    return "".join(reasoning), "".join(answer)


def split_at(text, indices):
    return [text[start:end] for start, end in itertools.pairwise([0, *sorted(indices), len(text)])]


def parse_with_every_split(text, *arguments, **options):
    chunkings = [list(text), *(split_at(text, [index]) for index in range(len(text) + 1))]
    [result] = {parse_chunks(chunks, *arguments, **options) for chunks in chunkings}
    return result


@pytest.mark.parametrize(
    ("state", "text", "reasoning", "answer"),
    [
        ("thinking", "Six twos.</think>12", "Six twos.", "12"),
        ("undecided", "<think>a<b holds</think>Yes", "a<b holds", "Yes"),
        ("undecided", "<think>\n\n</think>\n\nSeven.", "", "Seven."),
        ("undecided", "\n</think>\n\nSeven.", "", "Seven."),
        ("undecided", "<think>Try 91, which is 7 times", "Try 91, which is 7 times", ""),
        ("undecided", "<think> six twos </think> 12", "six twos", "12"),
        ("thinking", "<think>\n想一想\n</think>\n\n好。\n", "想一想", "好。"),
        ("thinking", "x</think>Use </think> or <think>.", "x", "Use </think> or <think>."),
        ("thinking", "x</think><think> opens it", "x", "<think> opens it"),
        ("thinking", "x</think>\n\n    code\n", "x", "    code"),
        ("thinking", "if a </thi", "if a </thi", ""),
        ("undecided", "It ends with </think>.", "", "It ends with </think>."),
        ("undecided", "<thi", "", "<thi"),
        ("undecided", "<th>Name</th>", "", "<th>Name</th>"),
        ("undecided", "[THE END]", "", "[THE END]"),
        # Stray quotes and an unclosed code block do not hide the marker.
        ("thinking", 'It\'s 5" long.</think>It\'s "5".', "It's 5\" long.", 'It\'s "5".'),
        ("thinking", "So f'(x) = 1</think>f'(x) = 1", "So f'(x) = 1", "f'(x) = 1"),
        ("thinking", 'Say "a"</think>"a"', 'Say "a"', '"a"'),
        ("thinking", "Use `<think>`</think>Yes", "Use `<think>`", "Yes"),
        ("thinking", "```\nx\n</think>\n\nDone.", "```\nx", "Done."),
        ("thinking", "```\nx\n</think>\n\n```py\nx\n```", "```\nx", "```py\nx\n```"),
        (
            "thinking",
            "So: ```py\nx\n```\n</think>\n```\nx\n```",
            "So: ```py\nx\n```",
            "```\nx\n```",
        ),
    ],
)
def test_result_is_independent_of_chunk_boundaries(state, text, reasoning, answer):
    assert parse_with_every_split(text, state) == (reasoning, answer)


MENTIONS = [
    "The tag `</think>` ends it.",
    "Use ``a `</think>` b`` here.",
    "Call `text.split('</think>')` first.",
    'It is "</think>" in R1.',
    "It's '</think>' in R1.",
    "标签是“</think>”。",
    "Match r'<think>.*?</think>' with DOTALL.",
    "It writes <think>...</think> first.",
    "It ends with </think>, as usual.",
    "Find the </think> tag.",
    "Run sed s/</think>//g on it.",
    "Remove ^.*?</think> first.",
    "Call find(</think>+x) first.",
    "```python\nanswer = text.split('</think>')[-1]\n```",
    "```\n</think>\n```",
    "````md\n```\n</think>\n```\n````",
    "~~~\nHm.</think>\n\nHi\n~~~",
    "```xml\n<think>\nHm.\n</think>\n\nHi\n```",
    "1. Run:\n   ```sh\n   grep -c \\</think> log\n   ```",
]


@pytest.mark.parametrize("mention", MENTIONS)
def test_mentioned_marker_does_not_end_reasoning(mention):
    text = f"{mention}\nSo.\n{END}\n\nFour."
    assert parse_with_every_split(text, "thinking") == (f"{mention}\nSo.", "Four.")


@pytest.mark.parametrize(
    "text",
    [
        *MENTIONS,
        "The end tag is </think>\n\nUse it.",
        "推理以</think>结束",
        "The tag is **</think>**.",
        "Like so:\n\n    </think>\n",
        "R1 writes:\n<think>\nHm.\n</think>\n\nHi",
        "```python\nend = text.find(</think>",
        "  No tag.\n",
    ],
)
def test_answer_that_mentions_marker_has_no_reasoning(text):
    assert split_reply(text) == ("", text)
    assert parse_with_every_split(text, "thinking", is_provisional=True) == (text.strip(), "")


@pytest.mark.parametrize(
    "reasoning",
    ["Halve it.\n", "Halve it.", "halve", "**4**", "减半。", "```\nx\n", "Use `</think>`.\n"],
)
def test_end_marker_without_start_marker_ends_reasoning(reasoning):
    assert split_reply(f"{reasoning}{END}\n\nFour.") == (reasoning.strip(), "Four.")


@pytest.mark.parametrize(
    "reasoning",
    [*MENTIONS, "Done.</think>Not yet.", "a </think> B", f"Use `{END_TOKEN}`.", "```\nx", "a `b"],
)
def test_only_unquoted_token_ends_reasoning_when_model_has_one(reasoning):
    result = parse_chunks(f"{reasoning}{END_TOKEN}Four.", "thinking", has_end_token=True)
    assert result == (reasoning.replace(END_TOKEN, END), "Four.")


def test_spelled_marker_on_its_own_line_ends_reasoning():
    assert parse_chunks(f"Hm.\n{END}\n\nFour.", "thinking", has_end_token=True) == ("Hm.", "Four.")


@pytest.mark.parametrize("markers", ALL_MARKERS, ids=lambda markers: markers.start)
def test_markers_of_any_family_are_recognized(markers):
    reasoning, answer = f"Halve `{markers.end}`.", f"Four, `{markers.end}`."
    text = markers.render_prefix(AssistantPrefix(reasoning, answer), is_open=False)
    assert parse_with_every_split(text) == split_reply(text) == (reasoning, answer)
    parser = ReasoningParser()
    parser.feed(text)
    assert parser.markers is markers


def create_harmony_reply(*messages):
    return "<|end|><|start|>assistant".join(
        f"<|channel|>{channel}<|message|>{text}" for channel, text in messages
    )


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        (create_harmony_reply(("final", "Four.")), "", "Four."),
        (create_harmony_reply(("final", "Four.")) + "<|end|>", "", "Four."),
        (create_harmony_reply(("analysis", "A"), ("analysis", "B"), ("final", "C")), "A\n\nB", "C"),
        (create_harmony_reply(("commentary", "A"), ("final", "B")), "", "A\n\nB"),
        (HARMONY_MARKERS.opening + "Hm.<|end|><|start|>assist", "Hm.", ""),
        (HARMONY_MARKERS.opening + "Hm.<|end|>No header.", "Hm.", "No header."),
    ],
)
def test_harmony_channels(text, reasoning, answer):
    assert parse_with_every_split(text) == (reasoning, answer)


def test_prefilled_reasoning_is_emitted_from_first_chunk():
    assert ReasoningParser("thinking").feed("Six") == ("Six", "")


def test_resumed_parser_keeps_leading_whitespace():
    assert parse_chunks(["\n\n", "more"], "answering", True) == ("", "\n\nmore")
    assert parse_chunks([" so</think>\n\nYes"], "thinking", True) == (" so", "Yes")


FRAGMENTS = [START, END, "<", "</", "think", ">", "\n", " ", "a", "好"]
QUOTING_FRAGMENTS = ["`", "```", "'", '"', ".", "<|channel|>", "<|message|>", "<|end|>", "[THINK]"]
plain_texts = st.lists(st.sampled_from(FRAGMENTS)).map("".join)
all_texts = st.lists(st.sampled_from(FRAGMENTS + QUOTING_FRAGMENTS), max_size=30).map("".join)


@given(
    all_texts,
    st.sampled_from(["undecided", "thinking", "answering"]),
    st.fixed_dictionaries(dict.fromkeys(["resumed", "is_provisional"], st.booleans())),
    st.data(),
)
def test_any_chunking_gives_same_result(text, state, options, data):
    indices = data.draw(st.lists(st.integers(0, len(text))))
    expected = parse_chunks([text], state, **options)
    assert parse_chunks(split_at(text, indices), state, **options) == expected
    assert parse_chunks(text, state, **options) == expected


@given(plain_texts.filter(lambda text: END not in text), plain_texts)
def test_only_markers_and_outer_whitespace_are_removed(reasoning, answer):
    sections = parse_chunks(f"{START}{reasoning}\n{END}{answer}")
    assert [section.lstrip(" ") for section in sections] == [reasoning.strip(), answer.strip()]


@needs_r1
def test_recorded_replies_with_random_chunking():
    rng = random.Random(0)
    recorded = read_traces()
    assert len(recorded) == 109
    for trace in recorded:
        text = trace["output"]
        for state in ["thinking"] + ["undecided"] * (START in text):
            chunks = split_at(text, rng.sample(range(len(text)), len(text) // 16))
            assert parse_chunks(chunks, state) == split_trace(trace), trace["source"]
        if END in text:
            assert split_reply(text) == split_trace(trace), trace["source"]
