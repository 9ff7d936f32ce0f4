"""Answer previews and early exit through `ask`, with real probes of a scripted model."""

import pytest

from tests.support.ask import invoke_ask, invoke_ask_json
from tests.support.models import create_reconsidering_model

QUESTION = "What is 6 * 7?"


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    model = create_reconsidering_model(
        tmp_path_factory.mktemp("doubting"), "42", "It is forty-two."
    )
    return "--model", model, "--think-budget", 600


def get_notice_kinds(completion):
    return [notice["kind"] for notice in completion["notices"]]


def test_early_exit_closes_reasoning_with_the_probed_answer(options):
    completion = invoke_ask_json(*options, "--early-exit", QUESTION)
    message = completion["choices"][0]["message"]
    assert message["reasoning_content"].endswith("\\boxed{42}")
    assert (message["content"], get_notice_kinds(completion)) == (
        "It is forty-two.",
        ["early_exit"],
    )
    assert completion["usage"]["completion_tokens_details"]["reasoning_tokens"] < 600


def test_early_exit_reports_a_question_that_is_not_math_once(options):
    completion = invoke_ask_json(*options, "--early-exit", "Write a poem about rain.")
    assert get_notice_kinds(completion) == ["early_exit_ignored", "think_budget"]
    completion = invoke_ask_json(*options, "-c", "--early-exit", "And one about snow.")
    assert get_notice_kinds(completion) == ["think_budget"]


def test_early_exit_reports_a_reply_with_nothing_to_probe(options):
    completion = invoke_ask_json(*options, "--think-budget", 20, "--early-exit", QUESTION)
    assert get_notice_kinds(completion) == ["think_budget", "early_exit_ignored"]


def test_preview_goes_to_stderr_and_leaves_the_reply_unchanged(options):
    plain = invoke_ask(*options, QUESTION)
    previewed = invoke_ask(*options, "--answer-preview", QUESTION)
    assert plain.stdout == previewed.stdout == "It is forty-two.\n"
    assert "42" in previewed.stderr and "42" not in plain.stderr
