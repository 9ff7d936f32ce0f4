import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.probe_rule import QWEN3_PROBE_RULE, R1_PROBE_RULE
from mlxchat.generation.early_exit import (
    ProbePolicy,
    ProbeResult,
    create_probe_result,
    format_accepted_answer,
    is_probe_finished,
)
from mlxchat.generation.final_answer import extract_final_answer
from mlxchat.generation.math_question import is_math_question
from tests.support.recorded import needs_r1, read_traces


@pytest.mark.parametrize(
    "question",
    [
        "What is 17 * 23?",
        "17*23",
        "What is the square root of 144?",
        "What is 12 times 7?",
        "Solve x^2 - 5x + 6 = 0",
        "How many positive divisors does 196 have?",
        "A train covers 120 km in 90 minutes. How far does it go in 4 hours?",
        r"Compute \(\int_0^1 x e^x dx\).",
        "Two dice are rolled. What is the probability that the sum is even?",
        "5的阶乘是多少？",
        "解方程 2x+3=11",
        "鸡兔同笼，共有35个头，94只脚，问鸡兔各有几只？",
        "求函数 f(x)=x^2-4x+1 的最小值。",
    ],
)
def test_math_questions_are_detected(question):
    assert is_math_question(question)


@pytest.mark.parametrize(
    "question",
    [
        "Write a Python function that finds the sum of the first 100 primes.",
        "What does this print?\n```\nprint(1 + 2)\n```",
        "Prove that $\\sqrt{2}$ is irrational.",
        "Explain what a derivative is, using 2 examples.",
        "What happened between 1914 and 1918?",
        "Which is better, the $20 plan or the $200 plan?",
        "How many moons does Jupiter have?",
        "What is a prime number?",
        "What are 5 ways to sleep better?",
        "What is the root cause of error 500?",
        "What was the average salary in 2024?",
        "What changed in C++ 20?",
        "证明勾股定理 a^2+b^2=c^2",
        "用Python计算1到100的和",
        "帮我写一首关于秋天的诗",
        "北京有多少人口？",
        "",
    ],
)
def test_code_prose_and_chat_are_not_math_questions(question):
    assert not is_math_question(question)


@needs_r1
def test_recorded_code_prose_and_chat_prompts_get_no_probe():
    detected = {
        (trace["kind"], trace["prompt"])
        for trace in read_traces()
        if is_math_question(trace["prompt"])
    }
    assert sum(kind == "math" for kind, _ in detected) >= 19
    [(kind, prompt)] = [pair for pair in detected if pair[0] != "math"]
    assert kind == "zh" and "阶乘" in prompt  # asks for a factorial


def test_probe_ends_when_its_box_closes():
    assert R1_PROBE_RULE.is_trigger(" Wait") and not R1_PROBE_RULE.is_trigger(" waiting")
    assert not is_probe_finished("{\\frac{1}{2}", 7)
    assert is_probe_finished("{\\frac{1}{2}}\n", 8) and is_probe_finished("{1 + 1 +", 20)
    assert create_probe_result("{12}\n", [0.1, 1.0, 0.5, 0.75]) == ProbeResult("12", 0.75, 4)
    assert create_probe_result("{1 + 1 +", [1.0] * 20).answer is None
    assert extract_final_answer(format_accepted_answer("\\frac{1}{2}")) == "\\frac{1}{2}"


def test_preview_is_shown_when_confident_and_withdrawn_when_contradicted():
    policy, previews = ProbePolicy(R1_PROBE_RULE), []
    for answer, confidence in [
        *[("7", 0.9), (None, 1.0), ("\\frac{1}{2}", 0.9999), ("\\dfrac{1}{2}", 0.6)],
        *[("8", 0.6), ("9", 0.9999), ("10", 0.9999)],
    ]:
        policy.record_probe(ProbeResult(answer, confidence, 4), 0.1)
        previews.append(policy.preview)
        assert not policy.should_exit
    assert previews == [None, None, "\\frac{1}{2}", "\\frac{1}{2}", None, "9", "10"]


@pytest.mark.parametrize(
    ("first", "second"), [("5 km", "5 m"), ("1e-19", "2e-19"), ("101_2", "101 2"), ("50%", "50")]
)
def test_preview_is_withdrawn_by_a_different_unit_or_value(first, second):
    policy = ProbePolicy(R1_PROBE_RULE)
    policy.record_probe(ProbeResult(first, 1.0, 4), 0.1)
    policy.record_probe(ProbeResult(second, 0.5, 4), 0.1)
    assert policy.preview is None


def test_qwen3_rule_needs_confidence_and_a_closed_reasoning():
    policy = ProbePolicy(QWEN3_PROBE_RULE)
    assert not policy.needs_closing_check(ProbeResult("7", 0.9, 3))
    assert policy.needs_closing_check(ProbeResult("7", 1.0, 3))
    for result in (ProbeResult("7", 1.0, 20), ProbeResult("7", 0.9, 5, closes_reasoning=True)):
        policy.record_probe(result, 0.1)
        assert policy.preview is None
    policy.record_probe(ProbeResult("7", 1.0, 5, closes_reasoning=True), 0.1)
    assert policy.preview == "7" and not policy.needs_closing_check(ProbeResult("7", 1.0, 3))


def test_early_exit_accepts_the_first_confident_answer():
    policy = ProbePolicy(R1_PROBE_RULE, early_exit=True)
    policy.record_probe(ProbeResult("7", 0.9, 3), 0.1)
    assert not policy.should_exit
    policy.record_probe(ProbeResult("8", 0.9999, 3), 0.1)
    assert (policy.should_exit, policy.preview) == (True, "8")


def test_early_exit_needs_less_confidence_in_a_repeated_answer():
    def count_probes_until_exit(answers, confidence):
        policy = ProbePolicy(R1_PROBE_RULE, early_exit=True)
        for count, answer in enumerate(answers, 1):
            policy.record_probe(ProbeResult(answer, confidence, 3), 0.1)
            if policy.should_exit:
                return count
        return None

    assert count_probes_until_exit("77777777", 0.995) == 3
    assert count_probes_until_exit("77877877", 0.995) is None
    assert count_probes_until_exit("77777777", 0.9) is None


@given(st.lists(st.integers(1, 400), min_size=30, max_size=60), st.floats(1, 10))
def test_probes_stay_within_their_share_of_decoding_time(gaps, probe_seconds):
    policy, position, total_seconds = ProbePolicy(R1_PROBE_RULE), 0, 0.0
    for gap in [*gaps, 400]:
        position += gap
        if policy.should_probe(position, decode_seconds=position):
            policy.record_probe(ProbeResult("7", 0.5, 3), probe_seconds)
            total_seconds += probe_seconds
        assert total_seconds <= R1_PROBE_RULE.max_time_share * position + 1e-9
    assert total_seconds > 0


def test_early_exit_probes_do_not_depend_on_the_clock():
    def list_probe_positions(seconds_per_token):
        policy, positions = ProbePolicy(R1_PROBE_RULE, early_exit=True), []
        for position in range(100, 3000, 100):
            if policy.should_probe(position, position * seconds_per_token):
                policy.record_probe(ProbeResult("7", 0.5, 5), 1.0)
                positions.append(position)
        return positions

    assert 1 < len(list_probe_positions(0.001)) < 29
    assert list_probe_positions(0.001) == list_probe_positions(10)
