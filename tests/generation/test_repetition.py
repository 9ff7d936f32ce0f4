import random
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.generation import repetition
from mlxchat.generation.repetition import ProseRepetitionDetector, RepetitionDetector
from tests.support.recorded import R1, needs_r1, read_traces
from tests.support.repetition import (
    DATA_LOOPS,
    INHERENTLY_REPETITIVE,
    OTHER_LOOPS,
    PROSE_LOOPS,
    SHORT_LOOPS,
    create_sentences,
)


def tokenize(text):
    """Approximates Qwen's tokenizer: a word, a digit or a punctuation run per token."""
    return re.findall(r" ?[A-Za-z]{1,8}| ?[!-/:-@\[-`{-~]{1,4}\n*|\s{1,8}|.", text)


def find_alarm_index(token_texts, detector_class=RepetitionDetector):
    detector = detector_class()
    return next((count for count, text in enumerate(token_texts, 1) if detector.feed(text)), None)


@pytest.mark.parametrize("name", SHORT_LOOPS)
def test_short_loop_is_detected_within_1500_tokens(name):
    preamble = tokenize("".join(create_sentences(100, seed=9)))
    assert (
        len(preamble)
        < find_alarm_index(preamble + tokenize(SHORT_LOOPS[name]))
        <= len(preamble) + 1500
    )


@given(st.text("aя 1.\n好🤔", min_size=1, max_size=6))
def test_any_short_cycle_is_detected_with_byte_tokens(cycle):
    token_texts = [text for char in cycle for text in [""] * (len(char.encode()) - 1) + [char]]
    assert find_alarm_index((token_texts * 1500)[:1500])


@given(st.text(min_size=1))
def test_any_text_is_accepted(text):
    assert not RepetitionDetector().feed(text)
    assert not ProseRepetitionDetector().feed(text)


@pytest.mark.parametrize("name", OTHER_LOOPS)
def test_drifting_and_long_loops_are_detected(name):
    assert find_alarm_index(tokenize(OTHER_LOOPS[name])[:16_000])


@pytest.mark.parametrize("name", INHERENTLY_REPETITIVE)
def test_inherently_repetitive_text_raises_no_alarm(name):
    assert find_alarm_index(tokenize(INHERENTLY_REPETITIVE[name])) is None


def test_unbounded_matrix_is_detected():
    assert find_alarm_index(tokenize(INHERENTLY_REPETITIVE["a 64 × 64 zero matrix"] * 2))


@pytest.mark.parametrize("name", PROSE_LOOPS)
def test_repeated_prose_is_detected_within_8000_tokens(name):
    token_texts = tokenize(PROSE_LOOPS[name][:60_000])[:8000]
    assert find_alarm_index(token_texts, ProseRepetitionDetector)


@pytest.mark.parametrize("name", DATA_LOOPS)
def test_repeated_code_and_data_are_not_prose_loops(name, monkeypatch):
    monkeypatch.setattr(repetition, "PROSE_THRESHOLD", 300)  # so that a short sample suffices
    assert find_alarm_index(tokenize(DATA_LOOPS[name][:10_000]), ProseRepetitionDetector) is None


def test_long_line_repeated_100_times_is_not_a_prose_loop():
    line = "".join(create_sentences(3, seed=5)) + "\n"
    assert find_alarm_index(tokenize(line * 100), ProseRepetitionDetector) is None


def test_memory_is_bounded_and_late_loop_is_detected(monkeypatch):
    monkeypatch.setattr(repetition, "MAX_NGRAMS", 500)
    detector, rng = RepetitionDetector(), random.Random(0)
    tracemalloc.start()
    try:
        for _ in range(20_000):
            assert not detector.feed("".join(rng.choices("abcdefgh ", k=5)))
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()
    assert any(map(detector.feed, tokenize(SHORT_LOOPS["a sentence"])[:1500]))


@needs_r1
def test_recorded_loops_are_detected_without_false_alarms():
    from tokenizers import Tokenizer

    from benchmarks.loop_detection import decode_tokens, find_alarm_index

    tokenizer = Tokenizer.from_file(str(R1 / "qwen-1.5b" / "tokenizer.json"))
    detected = [
        bool(find_alarm_index(decode_tokens(trace["output"], tokenizer))) for trace in read_traces()
    ]
    assert detected == [bool(trace["loop"]) for trace in read_traces()]
    assert sum(detected) == 7
