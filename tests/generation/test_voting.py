import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.generation.final_answer import extract_final_answer
from mlxchat.generation.voting import Vote


def count_votes(*answers, sample_count=None):
    vote = Vote(sample_count or len(answers))
    for index, answer in enumerate(answers):
        vote.add_sample(index, answer and f"So:\n\\[\\boxed{{{answer}}}\\]")
    return vote


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (r"First \boxed{3}, but finally \(\boxed{\frac{1}{2}}\).", r"\frac{1}{2}"),
        (r"The roots are \(\boxed{-2}\) and \(\boxed{1}\).", "-2, 1"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        ("Work.\n**Answer:** $42$.", "42"),
        ("Work.\nThe final answer is: Paris.", "Paris"),
        ("Work.\n### Final Answer\n\n\\[\nx = 3\n\\]", "x = 3"),
        ("计算如下。\n**答案：**120。", "120"),
        ("Counting gives\n<result>3</result>", "3"),
        ("Work.\nShe has **18 apples** left.", "18 apples"),
        ("Yes.", "Yes"),
        (r"About \(\boxed{3}\) million people.", "3 million"),
        (r"It is $\boxed{5}\,\text{km}$.", "5 km"),
        (r"So \boxed{5} must be the answer.", "5"),
        ("Work.\nIt is **50**% of them.", "50 %"),
        ("计算如下。\n一共 **3** 万人。", "3 万"),
        ("Work.\nAnswer: $5", "$5"),
        ("A first paragraph.\n\nA second one, with no result.", None),
        ("Here:\n```python\nanswer: int = 3\nprint(r'\\boxed{3}')\n```", None),
        ("Work.\nThe answer is that it depends on many things which take a while to list.", None),
        ("Work.\nIt is \\boxed{12", None),
        ("", None),
    ],
)
def test_final_answer_extraction(reply, expected):
    assert extract_final_answer(reply) == expected


def test_equivalent_notations_count_as_one_answer():
    result = count_votes("3", r"\frac{1}{2}", "0.5").get_result()
    assert (result.winner_index, result.format_summary()) == (1, "2 of 3 agree")


def test_minority_with_a_tiny_value_does_not_win():
    answers = [rf"{mantissa} \times 10^{{-19}}" for mantissa in ("3.2", "1.6", "1.6")]
    result = count_votes(*answers).get_result()
    assert (result.winner_index, result.format_summary()) == (1, "2 of 3 agree")


def test_power_tower_is_counted_without_being_evaluated():
    result = count_votes("9^{9^{9^9}}", "1", "2", r"\frac{4}{2}", "9^{9^{9^9}}", "2.0").get_result()
    assert (result.answer, result.vote_count) == ("2", 3)


def test_vote_without_short_answers_has_no_winner():
    vote = Vote(2)
    vote.add_sample(0, "An essay.\n\nIts second paragraph.")
    vote.add_sample(1, None)
    assert vote.is_decided
    assert vote.get_result().winner_index is None
    assert vote.get_result().format_summary().startswith("No winner")


def test_tie_goes_to_the_first_sample_and_is_reported():
    result = count_votes(None, "1", "2", "2", "1").get_result()
    assert (result.winner_index, result.is_tie) == (1, True)
    assert result.format_summary() == "2 of 5 agree, tied with another answer"
    assert count_votes("1", "2").get_result().format_summary() == "No two of the 2 samples agree"


@given(st.lists(st.sampled_from(["1", "2", None]), min_size=1, max_size=4), st.integers(1, 2))
def test_vote_is_decided_exactly_when_no_outcome_changes_the_winner(answers, pending_count):
    vote = count_votes(*answers, sample_count=len(answers) + pending_count)
    outcomes = itertools.product(["1", "2", "3"], repeat=pending_count)
    results = [count_votes(*answers, *outcome).get_result() for outcome in outcomes]
    leading_answer = vote.get_result().answer
    assert vote.is_decided == all(
        result.answer == leading_answer and not result.is_tie for result in results
    )
