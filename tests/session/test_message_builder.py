from mlxchat.core.chat import Usage
from mlxchat.session.message_builder import sum_usage


def test_a_stopped_round_is_not_counted_again_in_its_continuation():
    continuation = Usage(prompt_tokens=130, cached_tokens=129, completion_tokens=5)
    usage = sum_usage(Usage(completion_tokens=100), continuation)
    assert (usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens) == (30, 30, 105)
