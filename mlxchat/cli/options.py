"""The options that `mlxchat` and `mlxchat ask` share, and the session that they configure."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from mlxchat.cli.commands.completion import complete_model

if TYPE_CHECKING:
    from mlxchat.session.manager import SessionManager
    from mlxchat.session.session import ChatSession

_Decorator = Callable[..., Any]


def _validate_option(context: click.Context, option: click.Parameter, value: Any) -> Any:
    if value in (None, ()):
        return None
    from mlxchat.core.config import validate_setting

    try:
        return validate_setting(str(option.name), value)
    except ValueError as error:
        raise click.BadParameter(f"it {error}.") from error


def setting_option(flags: str, metavar: str, help: str, **attributes: Any) -> _Decorator:
    """An option that is validated as the field of `Settings` with the same name."""
    return click.option(
        *flags.split(), metavar=metavar, callback=_validate_option, help=help, **attributes
    )


def flag_option(flags: str, help: str) -> _Decorator:
    """A boolean option that is None when it is absent, so that lower layers apply."""
    return click.option(*flags.split(), is_flag=True, default=None, help=help)


_OPTIONS = [
    flag_option("-c --continue last", "Reopen the last chat."),
    click.option("--resume", metavar="ID", help="Reopen this chat."),
    setting_option("--preset", "NAME", "Use the settings under [presets.NAME] in config.toml."),
    setting_option(
        "-m --model",
        "NAME",
        "1.5b, 7b, 8b, 14b, 32b or 70b; a Hub repo, directory or served name.",
        shell_complete=complete_model,
    ),
    setting_option("--bits", "4|8|16", "The quantization of a size.  [default: by memory]"),
    setting_option(
        "--draft-model", "NAME|auto|off", "A small model that proposes tokens.  [default: auto]"
    ),
    setting_option("--kv-bits", "4|8", "Quantize the KV cache.  [default: off]"),
    setting_option(
        "--server", "URL", "An OpenAI-compatible server. The key comes from MLXCHAT_API_KEY."
    ),
    flag_option("--local", "Use no server, whatever is saved."),
    setting_option("--temp", "X", "Temperature.  [default: the model's; 0.6 for R1]"),
    setting_option("--top-p", "X", "Share of probability to sample from.  [default: the model's]"),
    setting_option("--top-k", "N", "Sample from the N likeliest tokens; 0 for all."),
    setting_option("--min-p", "X", "Drop tokens below X times the highest probability."),
    setting_option("--seed", "N", "Makes a reply repeatable.  [default: random]"),
    setting_option("--samples", "N", "Write N replies and show the majority answer."),
    setting_option("--max-tokens", "N", "Longest reply, thinking included.  [default: 32768]"),
    setting_option("--think-budget", "N", "Most thinking tokens; 0 answers without thinking."),
    setting_option("--reasoning-effort", "LEVEL", "For models that take one, such as low or high."),
    setting_option("--context", "N", "Most tokens in prompt and reply.  [default: what fits]"),
    setting_option("--stop", "TEXT", "End the answer at this text. Repeats.", multiple=True),
    setting_option("--schema", "FILE", "Answer with JSON that fits this JSON Schema."),
    setting_option("--system", "TEXT", "System prompt."),
    flag_option(
        "--early-exit/--no-early-exit", "Stop thinking once the answer is sure.  [default: off]"
    ),
    flag_option(
        "--answer-preview/--no-answer-preview", "Show a math question's provisional answer."
    ),
    flag_option("--loop-guard/--no-loop-guard", "End a reply's loops.  [default: on]"),
    flag_option("--save/--no-save", "Keep the chat on disk.  [default: on]"),
    flag_option("--tools/--no-tools", "Offer tools to the model.  [default: off]"),
    setting_option("--allow-tool", "NAME", "Run this tool without asking. Repeats.", multiple=True),
]


def add_chat_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def get_explicit_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value not in (None, ())}


def create_session(options: dict[str, Any]) -> tuple["SessionManager", "ChatSession"]:
    from mlxchat.session.manager import SessionManager

    continue_last, chat_id = options.pop("last", False), options.pop("resume", None)
    if continue_last and chat_id is not None:
        raise click.UsageError("Give -c or --resume, not both.")
    if options.pop("local", False):
        if "server" in options:
            raise click.UsageError("Give --local or --server, not both.")
        options["server"] = None
    manager = SessionManager(options)
    return manager, manager.open_initial_session("last" if continue_last else chat_id)
