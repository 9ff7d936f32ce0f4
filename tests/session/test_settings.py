import pytest

from mlxchat.core import paths
from mlxchat.core.chat import Chat
from mlxchat.core.errors import UserError
from mlxchat.core.request import SamplingParams
from mlxchat.session.settings import SettingsResolver
from tests.support.chats import create_chat

REPO = "mlx-community/DeepSeek-R1-Distill-Qwen-7B-8bit"


def create_saved_chat(**settings):
    chat = create_chat("q")
    chat.settings = settings
    return chat


def create_resolver(config="", default_model=None, **options):
    (paths.create_private_directory(paths.get_config_directory()) / "config.toml").write_text(
        config
    )
    resolver = SettingsResolver(options)
    resolver.default_model = default_model
    return resolver


def test_chat_opened_later_keeps_its_own_settings_and_stays_local():
    resolver = create_resolver(server="http://host", temp=0.9, max_tokens=99)
    settings = resolver.resolve_for_chat(create_saved_chat(model="7b", server=None, temp=0.1))
    assert (settings.server, settings.model, settings.temp) == (None, "7b", 0.1)
    assert settings.max_tokens == 99
    assert resolver.resolve_for_chat(Chat()).server == "http://host"


def test_imported_chat_ignores_configured_server():
    settings = create_resolver('server = "http://host"\nmodel = "served"').resolve_at_launch(
        create_saved_chat()
    )
    assert (settings.server, settings.model) == (None, None)


def test_default_model_applies_only_if_none_is_named():
    assert create_resolver(default_model=REPO).resolve_at_launch(Chat()).model == REPO
    assert (
        create_resolver('model = "14b"', default_model=REPO).resolve_at_launch(Chat()).model
        == "14b"
    )
    assert (
        create_resolver(default_model=REPO, server="http://host").resolve_at_launch(Chat()).model
        is None
    )


def test_bits_override_saved_variant_but_not_named_repository():
    assert create_resolver(default_model=REPO, bits=4).resolve_at_launch(Chat()).model == "7b"
    assert (
        create_resolver(bits=4).resolve_at_launch(create_saved_chat(model=REPO, bits=None)).model
        == "7b"
    )
    assert (
        create_resolver("bits = 4")
        .resolve_at_launch(create_saved_chat(model=REPO, bits=None))
        .model
        == REPO
    )
    assert (
        create_resolver(model=REPO, bits=4).resolve_at_launch(create_saved_chat(model=REPO)).model
        == REPO
    )


def test_saved_chat_keeps_its_sampling_and_new_chat_takes_models():
    resolver = create_resolver()
    saved = resolver.resolve_for_chat(create_saved_chat(model="other/model", temp=0.6, top_p=0.95))
    assert saved.sampling == SamplingParams(0.6, 0.95, None, 0, 0, 0, 0, repetition_penalty=1)
    penalized = create_saved_chat(model="other/model", temp=None, presence_penalty=1.5)
    assert resolver.resolve_for_chat(penalized).sampling.presence_penalty == 1.5
    assert resolver.resolve_for_chat(Chat()).sampling == SamplingParams()


PRESETS = """
temp = 0.1
[presets.zh]
temp = 0.2
max_tokens = 50
template = "Translate: {input}"
[presets.private]
save = false
"""


def test_preset_overrides_chat_and_config_but_not_command_line():
    chat = create_saved_chat(temp=0.3)
    settings = create_resolver(PRESETS, preset="zh", max_tokens=60).resolve_at_launch(chat)
    assert (settings.temp, settings.max_tokens) == (0.2, 60)
    assert not create_resolver(PRESETS, preset="private").is_saving_enabled


def test_default_preset_does_not_change_reopened_chat():
    resolver = create_resolver(f'preset = "zh"{PRESETS}')
    assert resolver.resolve_at_launch(Chat()).template == "Translate: {input}"
    settings = resolver.resolve_at_launch(create_saved_chat(temp=0.3))
    assert (settings.temp, settings.template) == (0.3, None)


def test_preset_selected_later_overrides_launch_options_and_can_be_turned_off():
    resolver = create_resolver(PRESETS, temp=0.9)
    changes = resolver.select_preset("zh", resolver.resolve_at_launch(Chat()))
    resolver.options |= {"max_tokens": changes["max_tokens"]}  # as ChatSession does
    settings = resolver.resolve_for_chat(Chat())
    assert changes["temp"] == settings.temp == 0.2
    expected = {"temp": 0.1, "max_tokens": 32768, "template": None, "preset": None}
    assert resolver.select_preset(None, settings) == expected
    with pytest.raises(UserError, match="Start with --preset private"):
        resolver.select_preset("private", settings)
