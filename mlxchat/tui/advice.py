"""Names the remedies of errors and notices by the window's commands, not by options."""

from collections.abc import Sequence

from mlxchat.core.remedy import Remedy, SettingValue, append_remedies, extract_cause

_COMMAND_KEYS = "model", "server"  # every other key has `/set KEY`


def format_advice(text: str, remedies: Sequence[Remedy]) -> str:
    """`text` is an error or a notice that ends with `remedies` as command-line options."""
    return append_remedies(extract_cause(text, remedies), remedies, _format_with_commands)


def _format_with_commands(remedy: Remedy) -> str:
    settings = dict(remedy.settings)
    if "model" in settings:
        settings.pop("bits", None)  # /model selects the quantization that fits
    commands = [_format_command(key, value) for key, value in settings.items()]
    return " ".join(
        filter(None, [remedy.action, *commands, remedy.command and f"({remedy.command})"])
    )


def _format_command(key: str, value: SettingValue) -> str:
    if key == "bits":
        return "the model's bits (Ctrl+L)"
    if key in _COMMAND_KEYS:
        return f"/{key}" if value is None else f"/{key} {value}"
    if isinstance(value, bool):
        value = "on" if value else "off"
    return f"{key} with /set {key} N" if value is None else f"/set {key} {value}"
