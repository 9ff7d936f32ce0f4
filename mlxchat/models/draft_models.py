"""Which draft model belongs to a target model, and how much memory it adds."""

from contextlib import suppress
from dataclasses import dataclass, replace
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
from mlxchat.models.drafter_config import QWEN_MTP, derive_drafter_cache_layout, get_drafter_type
from mlxchat.models.hardware import Machine
from mlxchat.models.memory_estimate import MemoryFootprint
from mlxchat.models.resolver import format_model_label, get_base_name, resolve_model_name
from mlxchat.models.validation import count_mtp_head_bytes, read_model_config

AUTO, OFF = "auto", "off"
_MAX_BUNDLED_BYTES = 10**9
# Upper bounds on what the engine keeps of a draft model.
_MAX_DRAFT_BITS = 8.5
_MAX_DRAFT_CONTEXT = 4096


@dataclass(frozen=True)
class DraftCandidate(Candidate):
    is_trained: bool  # it reads the target's hidden states

    @property
    def label(self) -> str:
        return format_model_label(self.name)

    def estimate_fixed_bytes(self, machine: Machine) -> int:
        """A GPU quantizes the weights at load. Only a language model's context has a window."""
        footprint = self.footprint
        weight_bytes = footprint.estimate_weight_bytes(machine)
        if machine.backend != "CPU":
            weight_bytes = int(weight_bytes * min(1, _MAX_DRAFT_BITS / footprint.bits))
        window = 0 if self.is_trained else _MAX_DRAFT_CONTEXT
        return weight_bytes + footprint.estimate_cache_bytes(window, machine)

    def extend_footprint(self, target: MemoryFootprint) -> MemoryFootprint:
        """Add the cache that a trained drafter keeps for each of the target's tokens."""
        if not self.is_trained:
            return target
        return replace(target, draft_bytes_per_token=self.footprint.cache_layout.bytes_per_token)

    def estimate_min_total_bytes(
        self, target: MemoryFootprint, context: int | None, machine: Machine
    ) -> int:
        """The memory of the pair, at the minimum context."""
        target_bytes = self.extend_footprint(target).estimate_min_bytes(context, machine)
        return target_bytes + self.estimate_fixed_bytes(machine)


def find_draft_model(name: str | Path, machine: Machine) -> DraftCandidate | None:
    """Return None for a repo that is neither downloaded nor in the catalog."""
    if not (candidate := CandidateFinder(machine).find_by_name(name)):
        return None
    name, footprint, directory = candidate.name, candidate.footprint, candidate.directory
    if not directory:
        is_trained = name in DRAFT_MODELS and DRAFT_MODELS[name].is_trained
        return DraftCandidate(name, footprint, None, is_trained)
    config = read_model_config(directory, name)
    drafter_type = get_drafter_type(config)
    if head_bytes := count_mtp_head_bytes(directory):
        drafter_type, footprint = QWEN_MTP, replace(footprint, weight_bytes=head_bytes)
    if drafter_type:
        layout = derive_drafter_cache_layout(config, drafter_type)
        footprint = replace(footprint, cache_layout=layout)
    return DraftCandidate(name, footprint, directory, drafter_type is not None)


def create_catalog_candidate(entry: CatalogDraftModel) -> DraftCandidate:
    return DraftCandidate(entry.repo, entry.footprint, None, entry.is_trained)


def list_catalog_draft_models(target: str) -> list[CatalogDraftModel]:
    """The default for the repo or directory `target` is first."""
    key = get_base_name(_get_pairing_key(target))
    return [entry for entry in DRAFT_MODELS.values() if key in map(str.lower, entry.targets)]


def get_bundled_draft_model(target: str, option: str) -> CatalogDraftModel | None:
    """Return what a new download of `target` includes, given the setting `draft_model`."""
    entries = list_catalog_draft_models(target) if option.strip().lower() == AUTO else []
    if entries and entries[0].footprint.weight_bytes < _MAX_BUNDLED_BYTES:
        return entries[0]
    return None


def find_missing_bundled_draft_model(target: str, option: str, machine: Machine) -> str | None:
    """Call this once `target` is downloaded, since it may hold its own MTP head."""
    entry = get_bundled_draft_model(target, option)
    return entry.repo if entry and entry is suggest_draft_model(target, None, machine) else None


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
    if entries := list_catalog_draft_models(target):
        return entries[0].repo
    raise UserError(
        f"No draft model is known for {format_model_label(target)}. "
        "Name a drafter that was trained for it, or a smaller model with the same tokenizer: "
        " --draft-model NAME."
    )


def suggest_draft_model(
    target: str, context: int | None, machine: Machine
) -> CatalogDraftModel | None:
    """Return the catalog's next draft model for the downloaded `target`, if the pair would fit."""
    entries = list_catalog_draft_models(target)
    if not entries or not (
        model := CandidateFinder(machine).find_by_name(resolve_model_name(target))
    ):
        return None
    if current := find_pulled_draft_model(model, machine):
        repos = [entry.repo for entry in entries]
        entries = entries[repos.index(current.name) + 1 :] if current.name in repos else []
    if not entries:
        return None
    draft = create_catalog_candidate(entries[0])
    required_bytes = draft.estimate_min_total_bytes(model.footprint, context, machine)
    return entries[0] if required_bytes <= machine.memory_limit else None


def find_pulled_draft_model(target: Candidate, machine: Machine) -> DraftCandidate | None:
    """Return the downloaded model that was pulled to draft for `target`, or its own MTP head."""
    names = []
    with suppress(OSError, ValueError):
        names.append(_get_pairing_path(target.name).read_text(encoding="utf-8"))
    entries = reversed(list_catalog_draft_models(target.name))
    names += [entry.repo for entry in entries if is_draft_only(entry.repo)]
    if target.directory and count_mtp_head_bytes(target.directory):
        names.append(target.name)
    for name in names:
        with suppress(UserError):  # a deleted or damaged draft model must not block the target
            candidate = find_draft_model(resolve_model_name(name), machine)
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


def _get_pairing_key(target: str) -> str:
    """All tiers of a size share one draft model."""
    return VARIANTS_BY_REPO[target].size if target in VARIANTS_BY_REPO else target


def _get_pairing_directory() -> Path:
    return paths.get_data_directory() / "draft_models"


def _get_pairing_path(target: str) -> Path:
    # One file per target, so that concurrent pulls cannot overwrite each other's pairings.
    return _get_pairing_directory() / quote(_get_pairing_key(target), safe="")[-200:]
