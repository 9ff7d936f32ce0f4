"""Precedence of settings: command line, preset, chat, config.toml, then the last picked model."""

from dataclasses import replace

from mlxchat.core import paths
from mlxchat.core.chat import Chat
from mlxchat.core.config import (
    DECLARATIONS,
    PER_CHAT_KEYS,
    Settings,
    SettingsLayer,
    merge_settings,
    read_config,
)
from mlxchat.core.errors import UserError

# A template is written for the chat that it starts, so a reopened chat does not inherit one.
_NEW_CHAT_KEYS = ("preset", "template")
_NEUTRAL_SAMPLING = {
    key: declaration.neutral_value
    for key, declaration in DECLARATIONS.items()
    if declaration.neutral_value is not None
}


class SettingsResolver:
    def __init__(self, options: SettingsLayer) -> None:
        """`options` are the settings given on the command line."""
        self.options = dict(options)
        self.default_model: str | None = None  # the model last picked in the window
        self._config = read_config()

    @property
    def presets(self) -> dict[str, SettingsLayer]:
        return self._config.presets

    @property
    def is_saving_enabled(self) -> bool:
        return merge_settings(*self._get_config_layers(), *self._get_option_layers()).save

    def select_model(self, name: str) -> None:
        """Use this local model for new chats, whatever the launch options were."""
        self.options |= {"server": None, "model": name, "bits": None}

    def select_preset(self, name: str | None, current: Settings) -> SettingsLayer:
        """Switch to a preset, or to none, and return the values that change in the open chat."""
        keys = {*self._get_preset(current.preset), *self._get_preset(name)}
        if self._get_preset(name).get("save", current.save) != current.save:
            raise UserError(f"Preset '{name}' changes 'save'. Start with --preset {name}.")
        keys.discard("save")  # the store is opened for writing, or not, at launch
        self.options = {key: value for key, value in self.options.items() if key not in keys}
        self.options |= {"preset": name, "save": current.save}
        settings = self.resolve_at_launch(Chat())
        return {key: getattr(settings, key) for key in (*keys, "preset")}

    def resolve_at_launch(self, chat: Chat) -> Settings:
        """The user named this chat and these options together, so the options win."""
        return self._resolve(chat, self._get_option_layers())

    def resolve_for_chat(self, chat: Chat) -> Settings:
        """The settings of a chat that is opened later, which keeps its own."""
        excluded_keys = (*PER_CHAT_KEYS, *_NEW_CHAT_KEYS) if chat.messages else ()
        layers = [
            {key: value for key, value in layer.items() if key not in excluded_keys}
            for layer in self._get_option_layers()
        ]
        return self._resolve(chat, layers)

    def _resolve(self, chat: Chat, option_layers: list[SettingsLayer]) -> Settings:
        chat_layer: SettingsLayer = {}
        if chat.messages:
            # A saved chat that names no server is local, whatever config.toml says.
            chat_layer = dict.fromkeys(("server", *_NEW_CHAT_KEYS)) | chat.settings
            if "temp" in chat_layer and not chat_layer["server"]:
                # A chat saved without these keys ran without them, whatever its model states.
                chat_layer = _NEUTRAL_SAMPLING | chat_layer
        settings = merge_settings(*self._get_config_layers(), chat_layer, *option_layers)
        if self.default_model and not settings.model and not settings.server:
            return _apply_bits(replace(settings, model=self.default_model))
        if chat_layer.get("model") and not any("model" in layer for layer in option_layers):
            return _apply_bits(settings)
        return settings

    def _get_config_layers(self) -> list[SettingsLayer]:
        values = self._config.values
        name = None if "preset" in self.options else values.get("preset")
        return [values, self._get_preset(name)]

    def _get_option_layers(self) -> list[SettingsLayer]:
        return [self._get_preset(self.options.get("preset")), self.options]

    def _get_preset(self, name: str | None) -> SettingsLayer:
        if name is None:
            return {}
        if name not in self.presets:
            hint = f"Add [presets.{name}] to {paths.get_config_path()}."
            if self.presets:
                hint = f"config.toml has: {', '.join(self.presets)}."
            raise UserError(f"There is no preset '{name}'. {hint}")
        return self.presets[name]


def _apply_bits(settings: Settings) -> Settings:
    """A saved repository is one quantization of a size, and `bits` may request another."""
    if not settings.bits or settings.server:
        return settings
    from mlxchat.models.catalog import VARIANTS_BY_REPO

    variant = VARIANTS_BY_REPO.get(settings.model or "")
    return replace(settings, model=variant.size) if variant else settings
