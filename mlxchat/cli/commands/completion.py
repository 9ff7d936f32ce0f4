"""`mlxchat completion`: completion scripts for zsh, bash and fish."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# click's own script needs bash 4.4, and macOS ships 3.2. With no match, bash offers file names.
_BASH_SCRIPT = """\
_mlxchat_completion() {
    local kind value
    COMPREPLY=()
    while IFS=, read -r kind value; do
        if [[ $kind == plain ]]; then COMPREPLY+=("$value"); fi
    done < <(env COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD="$COMP_CWORD" \\
        _MLXCHAT_COMPLETE=bash_complete "$1" 2>/dev/null)
}
complete -o default -F _mlxchat_completion mlxchat
"""
# By default, zsh on macOS does not initialize its completion system.
_ZSH_SETUP = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }"


@click.command("completion")
@click.argument("shell", type=click.Choice(["zsh", "bash", "fish"], case_sensitive=False))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands.

    \b
    In ~/.zshrc:                    eval "$(mlxchat completion zsh)"
    In ~/.bashrc:                   eval "$(mlxchat completion bash)"
    In ~/.config/fish/config.fish:  mlxchat completion fish | source
    """
    from click.shell_completion import FishComplete, ZshComplete

    script = _BASH_SCRIPT
    if shell != "bash":
        completer_class = ZshComplete if shell == "zsh" else FishComplete
        script = completer_class(
            context.find_root().command, {}, "mlxchat", "_MLXCHAT_COMPLETE"
        ).source()
    if shell == "zsh":
        script = script.replace("\n", f"\n{_ZSH_SETUP}\n", 1)  # #compdef must stay first
    click.echo(script, nl=False)


def complete_model(
    context: click.Context, parameter: click.Parameter, prefix: str
) -> list["CompletionItem[str]"]:
    """Complete sizes, repos and, after a prefix, short names; directories if none matches."""
    from click.shell_completion import CompletionItem

    from mlxchat.models.catalog import OTHER_MODELS, SIZES
    from mlxchat.models.hub_cache import list_cached_repos

    repos = [*list_cached_repos(), *OTHER_MODELS]
    short_names = [repo.rpartition("/")[2] for repo in repos] if prefix else []
    known_names = dict.fromkeys([*SIZES, *repos, *short_names])
    names = [name for name in known_names if name.lower().startswith(prefix.lower())]
    return [CompletionItem(name) for name in names] or [CompletionItem(prefix, type="dir")]
