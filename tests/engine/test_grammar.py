import dataclasses
import json

import jsonschema
import pytest

from mlxchat.core.errors import UserError
from mlxchat.core.request import AssistantPrefix
from tests.support.engine import ALWAYS_DRAFT
from tests.support.replies import create_request

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5},
        "scores": {"type": "array", "items": {"enum": [1, 22, None]}, "minItems": 2, "maxItems": 3},
    },
    "required": ["name", "scores"],
    "additionalProperties": False,
}


def create_schema_request(schema=SCHEMA, **options):
    request = create_request(**{"think_budget": 5, "max_tokens": 600} | options)
    return dataclasses.replace(request, response_schema=schema)


@pytest.mark.parametrize("architecture", ["qwen2", "gpt_oss"])
def test_answer_fits_the_schema_alone_with_drafts_and_in_a_batch(load_random_model, architecture):
    harness = load_random_model(architecture, dtype="float32")
    requests = [create_schema_request(temp=seed / 2, seed=seed) for seed in range(3)]
    results = [harness.run_request(request) for request in requests]
    for result in results:
        assert result.finish_reason == "stop" and result.usage.reasoning_tokens == 5
        jsonschema.validate(json.loads(result.answer), SCHEMA)
    assert harness.reset(ALWAYS_DRAFT).run_request(requests[1]).answer == results[1].answer
    request_ids = [harness.add_request(request) for request in requests]
    harness.run_until_idle()
    assert [harness.get_result(n).answer for n in request_ids] == [r.answer for r in results]


def test_reasoning_is_free_and_a_valid_answer_is_unchanged(load_scripted_model):
    answer = '{"name": "想一", "scores": [1, 22]}'
    result = load_scripted_model(f"Not JSON.</think>{answer}").run_request(
        create_schema_request(think_budget=None)
    )
    assert (result.reasoning, result.answer) == ("Not JSON.", answer)


def test_truncated_answer_is_not_a_success_and_can_be_continued(load_random_model):
    harness = load_random_model()
    start = harness.run_request(create_schema_request(max_tokens=20, seed=1))
    assert start.finish_reason == "length"
    rest = harness.run_request(create_schema_request(prefix=AssistantPrefix("Hm", start.answer)))
    jsonschema.validate(json.loads(start.answer + rest.answer), SCHEMA)
    with pytest.raises(UserError, match="cannot be continued"):
        harness.add_request(create_schema_request(prefix=AssistantPrefix("Hm", "Sure!")))


def test_unenforceable_schema_is_refused(load_random_model):
    with pytest.raises(UserError, match=r"cannot be enforced.*uniqueItems"):
        load_random_model().add_request(
            create_schema_request({"type": "array", "uniqueItems": True})
        )
