"""The options that `mlxchat` and `mlxchat ask` share, and the session that they configure."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from mlxchat.cli.commands.completion import complete_model
from mlxchat.core.config import DECLARATIONS, Settings, validate_setting
from mlxchat.core.declaration import Scope

if TYPE_CHECKING:
    from mlxchat.session.manager import SessionManager
    from mlxchat.session.session import ChatSession

_Decorator = Callable[..., Any]


def _validate_option(context: click.Context, option: click.Parameter, value: Any) -> Any:
    if value in (None, ()):
        return None
    try:
        return validate_setting(str(option.name), value)
    except ValueError as error:
        raise click.BadParameter(f"it {error}.") from error


def create_setting_option(key: str, help: str | None = None) -> _Decorator:
    """The option of the setting `key`. It is None when it is absent, so that lower layers apply."""
    declaration, name = DECLARATIONS[key], key.replace("_", "-")
    help = help or declaration.help
    if declaration.metavar is None:
        return click.option(f"--{name}/--no-{name}", default=None, help=help)
    return click.option(
        *filter(None, (declaration.short_flag, f"--{name}")),
        metavar=declaration.metavar,
        multiple=isinstance(getattr(Settings, key), tuple),
        callback=_validate_option,
        shell_complete=complete_model if key == "model" else None,
        help=help,
    )


def _create_flag_option(flags: str, help: str) -> _Decorator:
    return click.option(*flags.split(), is_flag=True, default=None, help=help)


def add_options(options: list[_Decorator]) -> _Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _create_chat_options() -> Iterator[_Decorator]:
    yield _create_flag_option("-c --continue last", "Reopen the last chat.")
    yield click.option("--resume", metavar="ID", help="Reopen this chat.")
    for key, declaration in DECLARATIONS.items():
        if declaration.help and Scope.NO_CHAT_OPTION not in declaration.scope:
            yield create_setting_option(key)
        if key == "server":
            yield _create_flag_option("--local", "Use no server, whatever is saved.")


add_chat_options = add_options(list(_create_chat_options()))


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
