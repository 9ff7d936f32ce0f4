import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.cli.main import app
from mlxchat.core import paths
from mlxchat.core.config import (
    MAX_CONFIG_BYTES,
    PER_CHAT_KEYS,
    SAMPLING_FIELDS,
    Settings,
    merge_settings,
    read_config,
    validate_setting,
)
from mlxchat.core.errors import UserError
from mlxchat.core.request import SamplingParams

KEYS = [field.name for field in dataclasses.fields(Settings)]
CONFIG_TEXT = 'model = "7b"\nsystem = "请用中文回答。"\ntop_p = 0.9\nallow_tool = ["a"]\n'
EXPECTED_VALUES = {"model": "7b", "system": "请用中文回答。", "top_p": 0.9, "allow_tool": ("a",)}


def load_config_text(text, encoding="utf-8"):
    paths.create_private_directory(paths.get_config_directory())
    paths.get_config_path().write_bytes(text.encode(encoding))
    return read_config().values


def test_sampling_setting_reaches_option_window_chat_and_request():
    from mlxchat.tui.commands.settings import SETTABLE_KEYS

    option_names = {option.name for option in app.params}
    assert set(SAMPLING_FIELDS) <= option_names & set(SETTABLE_KEYS) & set(PER_CHAT_KEYS)
    for key, name in SAMPLING_FIELDS.items():
        assert Settings(**{key: 1}).sampling == SamplingParams(**{name: 1})


def test_every_option_has_key():
    options = {option.name for option in app.params} - {"version", "last", "resume", "local"}
    assert options <= set(KEYS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "  # note\n\n"])
def test_encoding_and_line_ends_do_not_change_values(encoding, line_end):
    assert load_config_text(CONFIG_TEXT.replace("\n", line_end), encoding) == EXPECTED_VALUES


def test_command_line_spelling_is_accepted():
    text = 'Top-P = "0.9"\nallow-tool = "a"\nbits = "4"\nserver = "HTTP://host:1/v1/"'
    expected = {"top_p": 0.9, "allow_tool": ("a",), "bits": 4, "server": "http://host:1/v1"}
    assert load_config_text(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("temperature = 1", "unknown key 'temperature'. Did you mean 'temp'"),
        ("no_save = true", "Did you mean 'save'"),
        ("top_p = 1\ntop-p = 1", "set twice"),
        ("temp = nan", "'temp' must be a number from 0 to 100"),
        ("seed = true", "must be a whole number"),
        ('save = "no"', "must be true or false"),
        ("model = 7", "must be text in quotes"),
        ('model = ""', "must name a model"),
        ('server = "http://host:port"', "must be a URL"),
        ('server = "http://me:secret@host"', "put the key in MLXCHAT_API_KEY"),
        ("\nmodel = “7b”", "not valid TOML.*line 2"),
        ("bits = 5", "must be 4, 8 or 16"),
        ('stop = ["a", ""]', "must be a non-empty string, or a list"),
        ("presets = 1", "each preset must be a table"),
        ("[preset.zh]", r"\[presets.NAME\]"),
        ("[presets.zh]\nsytem = 1", r"\[presets.zh\]: unknown key 'sytem'"),
        ('[presets.zh]\npreset = "zh"', "cannot set 'preset'"),
        ("seed = " + "9" * 5000, "not valid TOML"),
        ("seed = " + "[" * 5000, "not valid TOML"),
        ("#" * (MAX_CONFIG_BYTES + 1), "over the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_config_names_cause(text, message):
    with pytest.raises(UserError, match=message) as error_info:
        load_config_text(text)
    assert "config.toml" in str(error_info.value) and "secret" not in str(error_info.value)


@given(
    st.sampled_from(KEYS),
    st.text() | st.floats() | st.integers() | st.booleans() | st.lists(st.text() | st.integers()),
)
def test_validation_is_idempotent_or_states_constraint(key, value):
    try:
        validated = validate_setting(key, value)
    except ValueError as error:
        assert str(error).startswith("must ")
    else:
        assert validate_setting(key, validated) == validated


def test_new_server_resets_model_and_new_model_resets_bits():
    config_layer = {"model": "7b", "bits": 4}
    assert merge_settings(config_layer, {"server": "http://a"}) == Settings(server="http://a")
    assert merge_settings(config_layer, {"model": "14b"}) == Settings(model="14b")
    assert merge_settings(config_layer, {"model": "7b"}) == Settings(**config_layer)
    assert merge_settings({"bits": 4}, {"model": "7b"}) == Settings(**config_layer)


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [("temp", ".5", 0.5), ("seed", "+1_000", 1000), ("tools", "On", True), ("stop", "1", ("1",))],
)
def test_command_line_text_is_converted(key, text, expected):
    assert validate_setting(key, text) == expected


def test_schema_path_is_relative_to_config_file(home):
    assert load_config_text('schema = "a.json"') == {"schema": str(home / "a.json")}


@pytest.mark.parametrize(
    ("template", "expected"),
    [(None, "x"), ("{input} {a} {input}", "x {a} x"), ("Review:\n", "Review:\n\nx")],
)
def test_template_wraps_message(template, expected):
    assert Settings(template=template).apply_template("x") == expected
