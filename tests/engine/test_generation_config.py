import json

import pytest

from mlxchat.chat_formats.harmony import HARMONY
from mlxchat.core.errors import UserError
from mlxchat.core.request import SamplingParams
from mlxchat.generation.generation_config import read_generation_config
from tests.support.engine import EngineHarness
from tests.support.models import PREFILLING_TEMPLATE, create_random_model
from tests.support.replies import create_request, create_turn

OTHER_TEMPLATE = PREFILLING_TEMPLATE.replace("<｜Assistant｜>", "AI:")
GEMMA_CONFIG = {"do_sample": True, "temperature": 1.0, "top_k": 64}


@pytest.mark.parametrize(
    ("template", "config", "options", "expected"),
    [
        (OTHER_TEMPLATE, GEMMA_CONFIG, {}, SamplingParams(1.0, top_k=64)),
        (OTHER_TEMPLATE, GEMMA_CONFIG, {"temp": 0, "top_k": 0}, SamplingParams(0, top_k=0)),
        (OTHER_TEMPLATE, {"do_sample": True}, {"min_p": 0.1}, SamplingParams(0.6, 0.95, min_p=0.1)),
        (PREFILLING_TEMPLATE, {"top_k": 40}, {}, SamplingParams(0.6, 0.95, top_k=40)),
        (OTHER_TEMPLATE, {"do_sample": False, "temperature": 1}, {}, SamplingParams(0)),
        (
            OTHER_TEMPLATE,
            {"repetition_penalty": 1.1},
            {},
            SamplingParams(0.6, 0.95, repetition_penalty=1.1),
        ),
    ],
    ids=["model", "user", "fallback", "r1", "greedy", "penalty"],
)
def test_engine_resolves_unset_values(tmp_path, template, config, options, expected):
    directory = create_random_model(tmp_path, template=template)
    (directory / "generation_config.json").write_text(json.dumps(config))
    harness = EngineHarness(directory)
    request_id = harness.add_request(create_request(**options))
    assert harness.sequences[request_id].request.sampling == expected


def test_missing_null_and_disabled_values(tmp_path):
    assert read_generation_config(tmp_path).sampling == SamplingParams(0.6, 0.95)
    text = '{"temperature": 1, "top_p": null, "top_k": -1}'
    (tmp_path / "generation_config.json").write_text(text, encoding="utf-8-sig")
    assert read_generation_config(tmp_path).sampling == SamplingParams(1.0, top_k=0)


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"top_p": 7}', '{"temperature": "hot"}', '{"repetition_penalty": 0}']
)
def test_invalid_config_is_reported(tmp_path, text):
    (tmp_path / "generation_config.json").write_text(text)
    with pytest.raises(UserError, match=r"generation_config\.json"):
        read_generation_config(tmp_path)


def test_gpt_oss_defaults_to_the_values_of_its_makers(tmp_path):
    assert read_generation_config(tmp_path, HARMONY.sampling).sampling == SamplingParams(1.0, 1.0)


def test_unsupported_settings_are_reported_at_the_first_turn(tmp_path):
    config = {"no_repeat_ngram_size": 3, "forced_eos_token_id": 2, "bad_words_ids": [[1, 2]]}
    inactive = {"num_beams": 1, "min_length": 0, "pad_token_id": 2, "transformers_version": "5"}
    directory = create_random_model(tmp_path)
    (directory / "generation_config.json").write_text(json.dumps(config | inactive))
    harness = EngineHarness(directory)
    events = harness.generate(max_tokens=1).events
    [notice] = [event for event in events if getattr(event, "kind", "") == "model_setting_ignored"]
    assert f"sets {', '.join(config)}, which" in notice.text
    follow_up = harness.generate(max_tokens=1, history=[create_turn("Hi", "Hello.")])
    assert "model_setting_ignored" not in follow_up.notices
