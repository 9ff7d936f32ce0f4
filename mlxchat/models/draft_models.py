"""Which draft model belongs to a target model, and how much memory it adds."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from mlxchat.core import paths
from mlxchat.core.errors import UserError
from mlxchat.models.candidates import Candidate, CandidateFinder
from mlxchat.models.catalog import (
    DRAFT_MODELS,
    SIZES,
    TIER_BITS,
    VARIANTS_BY_REPO,
    CatalogDraftModel,
)
from mlxchat.models.hardware import Machine
from mlxchat.models.memory_estimate import MemoryFootprint
from mlxchat.models.resolver import format_model_label, resolve_model_name

AUTO, OFF = "auto", "off"
# Upper bounds on what the engine keeps of a draft model.
_MAX_DRAFT_BITS = 8.5
_MAX_DRAFT_CONTEXT = 4096


def get_catalog_draft_model(target: str) -> CatalogDraftModel | None:
    size = VARIANTS_BY_REPO[target].size if target in VARIANTS_BY_REPO else None
    return next((entry for entry in DRAFT_MODELS.values() if size in entry.target_sizes), None)


def is_draft_only(repo: str) -> bool:
    """Whether `repo` was trained as a draft model, and so is no chat model."""
    return repo in DRAFT_MODELS and repo not in VARIANTS_BY_REPO


def resolve_draft_name(name: str, machine: Machine) -> str | Path:
    """Resolve `name` to a repo or a directory. A size means its smallest downloaded tier."""
    resolved_name = resolve_model_name(name)
    if resolved_name not in SIZES:
        return resolved_name
    tiers = [CandidateFinder(machine).find_tier(str(resolved_name), bits) for bits in TIER_BITS]
    return next((tier for tier in tiers if tier.directory), tiers[0]).name


def resolve_draft_download(option: str, target: str, machine: Machine) -> str | None:
    """Return the draft model that `models pull TARGET --draft-model OPTION` downloads."""
    keyword = option.strip().lower()
    if keyword == OFF:
        return None
    if keyword != AUTO:
        return str(resolve_draft_name(option, machine))
    if entry := get_catalog_draft_model(target):
        return entry.repo
    raise UserError(
        f"No draft model is known for {format_model_label(target)}. "
        "Name a smaller model with the same tokenizer: --draft-model NAME."
    )


def suggest_draft_model(
    target: str, context: int | None, machine: Machine
) -> CatalogDraftModel | None:
    """Return the catalog's draft model for `target`, if none was pulled and the pair would fit."""
    entry = get_catalog_draft_model(target)
    if not entry or find_pulled_draft_model(target, machine):
        return None
    required_bytes = VARIANTS_BY_REPO[target].footprint.estimate_min_bytes(context, machine)
    required_bytes += estimate_draft_bytes(entry.footprint, machine)
    return entry if required_bytes <= machine.memory_limit else None


def find_pulled_draft_model(target: str, machine: Machine) -> Candidate | None:
    """Return the downloaded model that was pulled to draft for `target`."""
    names = []
    with suppress(OSError, ValueError):
        names.append(_get_pairing_path(target).read_text(encoding="utf-8"))
    catalog_entry = get_catalog_draft_model(target)
    if catalog_entry and is_draft_only(catalog_entry.repo):
        names.append(catalog_entry.repo)
    for name in names:
        with suppress(UserError):  # a deleted or damaged draft model must not block the target
            candidate = CandidateFinder(machine).find_by_name(resolve_model_name(name))
            if candidate and candidate.directory:
                return candidate
    return None


def save_draft_pairing(target: str, draft_name: str) -> None:
    """Record that `--draft-model auto` may use `draft_name` for `target`."""
    path = _get_pairing_path(target)
    try:
        paths.create_private_directory(path.parent)
        path.write_text(draft_name, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def delete_draft_pairings(draft_name: str) -> None:
    for path in _get_pairing_directory().glob("*"):
        with suppress(OSError, ValueError):
            if path.read_text(encoding="utf-8") == draft_name:
                path.unlink()


def estimate_draft_bytes(footprint: MemoryFootprint, machine: Machine) -> int:
    """A GPU quantizes a draft model at load, and its context has a window."""
    weight_bytes = footprint.estimate_weight_bytes(machine)
    if machine.backend != "CPU":
        weight_bytes = int(weight_bytes * min(1, _MAX_DRAFT_BITS / footprint.bits))
    return weight_bytes + footprint.estimate_cache_bytes(_MAX_DRAFT_CONTEXT, machine)


def _get_pairing_key(target: str) -> str:
    """All tiers of a size share one draft model."""
    return VARIANTS_BY_REPO[target].size if target in VARIANTS_BY_REPO else target


def _get_pairing_directory() -> Path:
    return paths.get_data_directory() / "draft_models"


def _get_pairing_path(target: str) -> Path:
    # One file per target, so that concurrent pulls cannot overwrite each other's pairings.
    return _get_pairing_directory() / quote(_get_pairing_key(target), safe="")[-200:]
