import itertools

from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.config import Settings
from mlxchat.generation.stopping import ANSWER_LOOP, ANSWER_NOW, REASONING_LOOP, StoppingCriteria
from tests.support.repetition import create_sentences
from tests.support.server import split_words

LOOP = split_words("Let me recount the legs. " * 1400)


def feed_reasoning(criteria, token_texts):
    for text in token_texts:
        if notice := criteria.get_close_reason():
            return notice
        criteria.add_token(text, is_reasoning=True)
    return None


def feed_answer(criteria, token_texts):
    for text in token_texts:
        if stop := criteria.get_stop_reason():
            return stop
        criteria.add_token(text, is_reasoning=False)
    return None


@given(st.integers(0, 300))
def test_budget_is_exact(budget):
    criteria = StoppingCriteria(Settings(think_budget=budget).stopping)
    assert feed_reasoning(criteria, LOOP).kind == "think_budget"
    assert criteria.reasoning_tokens == budget


def test_end_reasoning_request_closes_reasoning():
    criteria = StoppingCriteria(Settings().stopping)
    assert feed_reasoning(criteria, LOOP[:5]) is None
    criteria.end_reasoning()
    assert criteria.get_close_reason() == ANSWER_NOW


@given(st.integers(32, 3000), st.booleans())
def test_every_limit_reserves_tokens_for_answer(limit, is_limited_by_context):
    settings = Settings(loop_guard=False, max_tokens=32768 if is_limited_by_context else limit)
    criteria = StoppingCriteria(
        settings.stopping, available_tokens=limit if is_limited_by_context else None
    )
    assert feed_reasoning(criteria, itertools.repeat("x")).kind == "near_limit"
    assert limit // 4 <= limit - criteria.completion_tokens <= limit // 2
    finish_reason, notice = feed_answer(criteria, itertools.repeat("x"))
    assert (finish_reason, criteria.completion_tokens) == ("length", limit)
    assert f"{limit:,}" in notice.text
    assert ("--context" if is_limited_by_context else "--max-tokens") in notice.text


def test_loop_closes_reasoning_and_stops_answer():
    criteria = StoppingCriteria(Settings().stopping)
    assert feed_reasoning(criteria, LOOP) == REASONING_LOOP
    assert feed_answer(criteria, LOOP[:100]) is None
    assert feed_answer(criteria, LOOP) == ("loop", ANSWER_LOOP)


def test_loop_guard_can_be_disabled():
    criteria = StoppingCriteria(Settings(loop_guard=False).stopping)
    assert feed_reasoning(criteria, LOOP) is None
    assert feed_answer(criteria, LOOP) is None


def test_answer_may_copy_reasoning():
    criteria, draft = (
        StoppingCriteria(Settings().stopping),
        split_words("".join(create_sentences(170, seed=0))),
    )
    assert feed_reasoning(criteria, draft * 3) is None
    assert feed_answer(criteria, draft) is None


def test_hint_precedes_the_stop_and_is_given_once():
    criteria, hint_indices = StoppingCriteria(Settings().stopping), []
    for index, text in enumerate(LOOP[:3000]):
        criteria.add_token(text, False)
        hint_indices += [index] * criteria.take_repetition_hint()
    assert len(hint_indices) == 1 and hint_indices[0] < 1500
    assert criteria.get_stop_reason() is None
