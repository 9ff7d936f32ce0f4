"""Commands for the model, the server, sampling, presets, tools and the theme."""

from typing import Any

from mlxchat.core.config import DECLARATIONS, PER_CHAT_KEYS, Settings, get_keys, validate_setting
from mlxchat.core.declaration import Scope
from mlxchat.core.errors import UserError
from mlxchat.core.paths import get_config_path
from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.dialogs.base import TextDialog
from mlxchat.tui.sanitize import create_plain_content

GROUP = CommandGroup("Model and settings")

# The chat's own settings are listed first.
SETTABLE_KEYS = tuple(sorted(get_keys(Scope.WINDOW), key=lambda key: key not in PER_CHAT_KEYS))
MAX_VALUE_WIDTH = 200
_BUILTIN_THEME_NAMES = "dark", "light"


@GROUP.register(
    "model",
    "Choose a model",
    key="ctrl+l",
    argument="[NAME]",
    aliases=("models",),
    requires_idle=True,
)
async def select_model(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs.model_picker import ModelChoice
    from mlxchat.tui.dialogs.models import create_model_picker

    server = context.session.settings.server if argument in context.model.served_names else None
    choice: ModelChoice | None = ModelChoice(argument, server)
    if not argument:
        current = ModelChoice(context.model.current_name, context.session.settings.server)
        picker = await create_model_picker(
            current, context.model.served_names, context.session.settings.draft_model
        )
        if choice := await picker.select_model(context.app):
            await context.generation.cancel_and_wait()  # a reply may have started meanwhile
    if choice:
        await context.model.switch_model(choice)


@GROUP.register("server", "Send this chat to a server", argument="URL [MODEL]", requires_idle=True)
async def select_server(context: CommandContext, argument: str) -> None:
    url, _, model_name = argument.partition(" ")
    session = context.session
    await session.update_settings(
        server=_parse_value("server", url), model=model_name.strip() or None
    )
    context.show_notification(
        f"This chat now goes to {session.settings.server}. /model brings it back."
    )
    context.model.start_loading()


@GROUP.register(
    "budget",
    "Limit thinking; 0 for none",
    argument="N|off",
    choices=lambda context: ("0", "1000", "off"),
)
async def set_reasoning_budget(context: CommandContext, argument: str) -> None:
    await update_setting(context, f"think_budget {argument}")


@GROUP.register(
    "system", "Set this chat's system prompt", argument="[TEXT|off]", accepts_multiline=True
)
async def set_system_prompt(context: CommandContext, argument: str) -> None:
    dialog = TextDialog("System prompt", context.session.settings.system or "")
    text = argument or await dialog.run_modal(context.app)
    if text is not None:
        await update_setting(context, f"system {text or 'off'}")


@GROUP.register(
    "set",
    "Show or change a setting",
    argument="[KEY VALUE]",
    choices=lambda context: SETTABLE_KEYS,
    aliases=("settings",),
    accepts_multiline=True,
    requires_idle=True,
)
async def update_setting(context: CommandContext, argument: str) -> None:
    session = context.session
    key, _, text = argument.partition(" ")
    key = key.lower().replace("-", "_")
    if key and key not in SETTABLE_KEYS:
        raise UserError(f"There is no setting '{key}'. There are: {', '.join(SETTABLE_KEYS)}.")
    if text := text.strip():
        await context.model.apply_change(session.update_settings(**{key: _parse_value(key, text)}))
    keys = [key] if key else SETTABLE_KEYS
    context.show_notification(_format_values({k: getattr(session.settings, k) for k in keys}))


@GROUP.register(
    "preset",
    "Apply a preset from config.toml",
    argument="[NAME|off]",
    choices=lambda context: [*context.workspace.settings_resolver.presets, "off"],
    requires_idle=True,
)
async def select_preset(context: CommandContext, argument: str) -> None:
    resolver, session = context.workspace.settings_resolver, context.session
    if not (name := argument or await _prompt_for_preset(context)):
        return
    is_off = name == "off" and name not in resolver.presets
    values = resolver.select_preset(None if is_off else name, session.settings)
    await context.model.apply_change(session.update_settings(**values))
    context.show_notification(_format_values({"preset": values.pop("preset"), **values}))


@GROUP.register(
    "tools",
    "Turn on and choose tools",
    argument="[on|off]",
    choices=lambda context: ("on", "off"),
    requires_idle=True,
)
async def configure_tools(context: CommandContext, argument: str) -> None:
    try:
        is_enabled = validate_setting("tools", argument or "on")
    except ValueError as error:
        message = "Give /tools on, /tools off, or /tools alone to choose among them."
        raise UserError(message) from error
    await context.session.update_settings(tools=is_enabled)
    context.state.notify()
    if not argument:
        from mlxchat.tui.dialogs.tools import ToolPicker

        await ToolPicker(context.session.tool_registry).run_modal(context.app)
    context.show_notification("Tools are on; /tools off turns them off." if is_enabled else "")
    context.model.schedule_prefetch()


@GROUP.register(
    "theme", "Change the colours", argument="[NAME]", choices=lambda context: _BUILTIN_THEME_NAMES
)
async def select_theme(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs.picker import Picker, PickerItem, matches_query

    app = context.app
    names = sorted(app.available_themes, key=lambda name: (name not in _BUILTIN_THEME_NAMES, name))

    def find_themes(query: str) -> list[PickerItem]:
        matches = [name for name in names if matches_query(name, query)]
        return [PickerItem(name, create_plain_content(name)) for name in matches]

    if not (name := argument.lower() or await Picker("Theme", find_themes).run_modal(app)):
        return
    if name not in names:
        raise UserError(f"There is no theme '{name}'. /theme alone lists them.")
    app.theme = name
    await context.workspace.store.set_preference("theme", name)


async def _prompt_for_preset(context: CommandContext) -> str | None:
    from mlxchat.tui.dialogs import picker
    from mlxchat.tui.dialogs.picker import MUTED_STYLE, Column, PickerItem

    presets = context.workspace.settings_resolver.presets
    if not presets:
        raise UserError(f"There is no preset yet. Add [presets.NAME] to {get_config_path()}.")
    descriptions = {name: _format_values(values) for name, values in presets.items()}
    descriptions.setdefault("off", "no preset")

    def find_presets(query: str) -> list[PickerItem]:
        return [
            PickerItem(
                name, picker.render_columns(Column(name, 16, "bold"), Column(text, 54, MUTED_STYLE))
            )
            for name, text in descriptions.items()
            if picker.matches_query(name, query)
        ]

    return await picker.Picker("Presets", find_presets).run_modal(context.app)


def _parse_value(key: str, text: str) -> Any:
    default = getattr(Settings(), key)
    is_unset_word = text.lower() in ("off", "none") and not DECLARATIONS[key].has_off_value
    if text.lower() == "default" or (is_unset_word and default in (None, ())):
        return default
    try:
        return validate_setting(key, text)
    except ValueError as error:
        raise UserError(f"{key} {error}.") from error


def _format_values(values: dict[str, Any]) -> str:
    return " · ".join(f"{key}: {_format_value(key, value)}" for key, value in values.items())


def _format_value(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if value is None or value == ():
        return "off" if DECLARATIONS[key].is_off_when_unset else "default"
    return (", ".join(value) if isinstance(value, tuple) else str(value))[:MAX_VALUE_WIDTH]
