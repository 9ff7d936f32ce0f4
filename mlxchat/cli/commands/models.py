"""`mlxchat models`: lists, downloads and deletes models."""

import json
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlxchat.cli.commands.completion import complete_model
from mlxchat.core.errors import UserError
from mlxchat.utils.formatting import format_bytes
from mlxchat.utils.sanitize import sanitize_line

if TYPE_CHECKING:
    from mlxchat.models.hardware import Machine
    from mlxchat.models.listing import DraftModelListEntry, ModelListEntry

_ROW_FORMAT = "{} {:>8}  {:>8}  {:<4}  {:<10}  {:<5}  {}"


def _create_bits_option(help_text: str) -> Callable[..., Any]:
    return click.option("--bits", type=click.Choice([4, 8, 16]), help=help_text)


@click.group("models", invoke_without_command=True)
@click.option("--ram", type=float, metavar="GB", help="Answer for an idle Mac of this size.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def command(context: click.Context, ram: float | None, as_json: bool) -> None:
    """List the models, with what they need and which fit."""
    if context.invoked_subcommand:
        if ram is not None or as_json:
            raise click.UsageError(f"'{context.invoked_subcommand}' takes no --ram or --json.")
        return
    if ram is not None and not 0 < ram <= 100_000:
        raise click.BadParameter("it must be over 0, up to 100,000.", param_hint="'--ram'")
    from mlxchat.models.hardware import detect_machine, simulate_idle_mac
    from mlxchat.models.listing import list_draft_models, list_models

    machine = simulate_idle_mac(ram) if ram else detect_machine()
    entries, draft_entries = list_models(machine, _read_draft_option()), list_draft_models(machine)
    default, reason = resolve_default_model(machine)
    if as_json:
        listing = {
            "default": default,
            "reason": reason,
            "models": [{"repo": entry.name, **asdict(entry)} for entry in entries],
            "draft_models": [{"repo": entry.name, **asdict(entry)} for entry in draft_entries],
        }
        click.echo(json.dumps(listing, indent=2))
        return
    click.echo(f"This {machine} can give a model {format_bytes(machine.memory_limit)}.\n")
    click.echo(_format_model_table(entries, default["repo"] if default else None))
    click.echo("\nDraft models can speed up a model: mlxchat models pull NAME --draft-model auto")
    click.echo("\n".join(map(_format_draft_row, draft_entries)))
    click.echo("\nMemory is with 8,192 tokens of context. Tools: trained to call them.")
    click.echo(sanitize_line(f"* Default: {reason}" if default else f"No default: {reason}"))
    for entry in entries:
        if entry.recommended:
            click.echo(f"+ The best current model that fits: mlxchat -m {Path(entry.name).name}")


def resolve_default_model(machine: "Machine") -> tuple[dict[str, Any] | None, str]:
    """Return the model of a new chat as JSON, or None if it would be refused, and the reason."""
    from mlxchat.core.chat import Chat
    from mlxchat.models.selection import select_model
    from mlxchat.session.settings import SettingsResolver
    from mlxchat.storage.chat_store import ChatStore

    resolver = SettingsResolver({})
    configured_model = resolver.resolve_at_launch(Chat()).model
    with closing(ChatStore()) as store, suppress(UserError):
        resolver.default_model = store.get_preference("model")
    settings = resolver.resolve_at_launch(Chat())
    model, server, origin = settings.model, settings.server, " config.toml names it."
    if server:
        default = {"repo": model, "size": None, "bits": None, "server": server}
        return default, f"{model or 'the model'} at {server}.{origin}"
    if not configured_model:
        origin = " It was last picked in the app." if model else ""
    try:
        selection = select_model(
            model,
            settings.bits,
            settings.context,
            machine,
            kv_bits=settings.kv_bits,
            draft_model=settings.draft_model,
        )
    except UserError as error:
        return None, f"{error}{origin}"
    return (
        {"repo": selection.name, "size": selection.size, "bits": selection.bits},
        f"{selection.reason}{origin}",
    )


def _read_draft_option() -> str:
    from mlxchat.core.chat import Chat
    from mlxchat.session.settings import SettingsResolver

    return SettingsResolver({}).resolve_at_launch(Chat()).draft_model


def _format_model_table(entries: list["ModelListEntry"], default_name: str | None) -> str:
    lines = [_ROW_FORMAT.format(" ", "Download", "Memory", "Fits", "Downloaded", "Tools", "Model")]
    for entry in sorted(entries, key=lambda entry: not entry.fits):
        name = f"{entry.size} --bits {entry.bits}" if entry.source == "R1" else entry.name
        if entry.draft_model:
            name += f", with a {format_bytes(entry.draft_download_bytes)} draft model"
        lines.append(
            _ROW_FORMAT.format(
                "*" if entry.name == default_name else "+" if entry.recommended else " ",
                format_bytes(entry.download_bytes),
                format_bytes(entry.memory_bytes),
                "yes" if entry.fits else "no",
                "LM Studio" if entry.source == "LM Studio" else "yes" if entry.downloaded else "-",
                "yes" if entry.calls_tools else "-",
                sanitize_line(name),
            )
        )
    return "\n".join(lines)


def _format_draft_row(entry: "DraftModelListEntry") -> str:
    return _ROW_FORMAT.format(
        " ",
        format_bytes(entry.download_bytes),
        f"+{format_bytes(entry.memory_bytes)}",
        "",
        "yes" if entry.downloaded else "-",
        "",
        f"{entry.label}, for {', '.join(entry.targets)}",
    )


@command.command("pull")
@click.argument("name", shell_complete=complete_model)
@_create_bits_option("The tier of a size.  [default: by memory]")
@click.option(
    "--context", type=click.IntRange(256), metavar="N", help="Fit a context of N tokens, not 8,192."
)
@click.option("--kv-bits", type=click.Choice([4, 8]), help="Fit a quantized KV cache.")
@click.option(
    "--draft-model",
    metavar="NAME|auto|off",
    shell_complete=complete_model,
    help="Also download this draft model; auto is the catalog's.  "
    "[default: with a new download, the catalog's if it is under 1 GB]",
)
def pull_model(
    name: str, bits: int | None, context: int | None, kv_bits: int | None, draft_model: str | None
) -> None:
    """Download a size or a Hub repo, and print its directory."""
    from mlxchat.models import draft_models
    from mlxchat.models.hardware import detect_machine
    from mlxchat.models.resolver import resolve_model_name
    from mlxchat.models.selection import select_model

    machine, name = detect_machine(), str(resolve_model_name(name))
    selection = select_model(name, bits, context, machine, kv_bits=kv_bits)
    draft_name = draft_models.resolve_draft_download(draft_model or "off", selection.name, machine)
    if draft_name:  # refuses a pair that does not fit, before any download
        select_model(name, bits, context, machine, kv_bits=kv_bits, draft_model=draft_name)
    if selection.size:
        click.echo(sanitize_line(selection.reason), err=True)
    option = draft_model or _read_draft_option()
    bundled = draft_models.get_bundled_draft_model(selection.name, option)
    if bundled and not selection.directory:
        draft_size = format_bytes(bundled.footprint.weight_bytes)
        click.echo(f"Its draft model ({bundled.label}, {draft_size}) comes with it.", err=True)
    directory = _download_if_missing(selection.name, selection.label, machine)
    if draft_name:
        _download_if_missing(draft_name, f"The draft model {draft_name}", machine)
        draft_models.save_draft_pairing(selection.name, draft_name)
    elif not selection.directory:
        _download_bundled_draft_model(selection.name, option, machine)
    if not draft_name and (
        draft := draft_models.suggest_draft_model(selection.name, context, machine)
    ):
        target = f"{selection.size} --bits {selection.bits}" if selection.size else selection.name
        is_default = draft is draft_models.list_catalog_draft_models(selection.name)[0]
        suggestion = (
            f"{'A' if is_default else 'Another'} draft model can speed it up ({draft.label}, "
            f"{format_bytes(draft.footprint.weight_bytes)} download): "
            f"mlxchat models pull {target} --draft-model {'auto' if is_default else draft.repo}"
        )
        click.echo(sanitize_line(suggestion), err=True)
    click.echo(sanitize_line(str(directory)))


def _download_bundled_draft_model(target: str, option: str, machine: "Machine") -> None:
    from mlxchat.models.draft_models import find_missing_bundled_draft_model

    if repo := find_missing_bundled_draft_model(target, option, machine):
        try:
            _download_if_missing(repo, f"The draft model {repo}", machine)
        except UserError as error:
            click.echo(sanitize_line(f"It runs without the draft model. {error}"), err=True)


def _download_if_missing(name: str, label: str, machine: "Machine") -> Path:
    import asyncio

    from mlxchat.cli.progress import ProgressLine
    from mlxchat.models.candidates import CandidateFinder
    from mlxchat.models.download import download_model
    from mlxchat.models.resolver import resolve_model_name

    candidate = CandidateFinder(machine).find_by_name(resolve_model_name(name))
    if candidate and candidate.directory:
        click.echo(sanitize_line(f"{label} is already here."), err=True)
        return candidate.directory
    progress_line = ProgressLine()
    try:
        directory = asyncio.run(download_model(name, progress_line.show, machine))
    finally:
        progress_line.clear()
    click.echo(sanitize_line(f"{label} is downloaded."), err=True)
    return directory


@command.command("rm")
@click.argument("name", shell_complete=complete_model)
@_create_bits_option("The tier, when a size has several here.")
def remove_model(name: str, bits: int | None) -> None:
    """Delete a size or a repo from the Hub cache, never a directory of yours."""
    from mlxchat.models import hub_cache
    from mlxchat.models.catalog import SIZES, VARIANTS_BY_REPO
    from mlxchat.models.draft_models import delete_draft_pairings
    from mlxchat.models.resolver import resolve_model_name

    model = resolve_model_name(name)
    if isinstance(model, Path):
        raise UserError(
            f"{model} is a directory, and mlxchat deletes only from the Hub cache. "
            "Name a size or a repo, or delete the directory yourself."
        )
    repos = [model]
    if model in SIZES:
        repos = [
            repo
            for repo, variant in VARIANTS_BY_REPO.items()
            if variant.size == model and bits in (None, variant.bits)
        ]
    cached_repos = [repo for repo in repos if hub_cache.get_repo_directory(repo).exists()]
    if not cached_repos:
        tier = f" at {bits} bits" if bits and model in SIZES else ""
        raise UserError(f"{model} is not downloaded{tier}. 'mlxchat models' lists what is.")
    if len(cached_repos) > 1:
        raise UserError(
            f"{model} is here as {' and '.join(cached_repos)}. Add --bits, or name the repo."
        )
    [repo] = cached_repos
    freed_bytes = hub_cache.delete_repo(repo)
    delete_draft_pairings(repo)
    click.echo(f"Deleted {repo} ({format_bytes(freed_bytes)}).")
