"""Lists the models for the first launch, the picker and `mlxchat models`."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.models import draft_models, hub_cache
from mlxchat.models.candidates import Candidate, CandidateFinder
from mlxchat.models.catalog import (
    DEFAULT_SIZE,
    DRAFT_MODELS,
    OTHER_MODELS,
    REPOS_BY_RANK,
    SIZES,
    SIZES_BY_QUALITY,
    TOOL_CALLING_REPOS,
    VARIANTS,
)
from mlxchat.models.hardware import Machine
from mlxchat.models.lm_studio import find_lm_studio_models
from mlxchat.models.validation import TEMPLATE_FILES, is_trained_drafter, read_json_object
from mlxchat.utils.files import read_text

_MAX_TEMPLATE_BYTES = 2**22
# A Jinja test of, or loop over, the tool definitions. SmolLM3 names them xml_tools.
_TOOLS_VARIABLE_PATTERN = re.compile(r"\b(?:if|in) (?:not )?tools\b|\bxml_tools\b")


@dataclass(frozen=True)
class ModelListEntry:
    """The field names are keys of `mlxchat models --json`."""

    name: str  # for `select_model`
    label: str
    size: str | None
    bits: int
    download_bytes: int  # of the whole model, even if it is downloaded, and of `draft_model`
    memory_bytes: int  # with the minimum context
    fits: bool
    downloaded: bool
    source: str  # "R1", "Catalog", "Hub cache" or "LM Studio"
    draft_model: str | None = None  # the repo that the download includes
    draft_download_bytes: int = 0
    calls_tools: bool = False  # it was trained to
    recommended: bool = False  # the best current model that fits


@dataclass(frozen=True)
class DraftModelListEntry:
    """The field names are keys of `mlxchat models --json`."""

    name: str
    label: str
    targets: tuple[str, ...]  # R1 sizes, or model names without an owner and a quantization
    target_sizes: tuple[str, ...]  # those that are R1 sizes
    download_bytes: int
    memory_bytes: int  # in addition to the target model's
    downloaded: bool


def list_suggested_tiers(machine: Machine, bits: int | None = None) -> list[ModelListEntry]:
    """List the preferred tier of R1's default size, and that of the best size that fits."""
    finder = CandidateFinder(machine, bits)
    tiers_by_size = {
        size: tiers[0] for size in SIZES_BY_QUALITY if (tiers := finder.rank_tiers(size))
    }
    sizes = dict.fromkeys([DEFAULT_SIZE, *list(tiers_by_size)[:1]])
    return [
        _create_entry(tiers_by_size[size], "R1", machine) for size in sizes if size in tiers_by_size
    ]


def list_models(machine: Machine, draft_option: str = draft_models.AUTO) -> list[ModelListEntry]:
    """List R1's tiers, the rest of the catalog, then the other complete chat models on disk."""
    finder = CandidateFinder(machine)
    entries = [_create_entry(finder.find_tier(*key), "R1", machine) for key in VARIANTS]
    recommended_repo = _find_recommended_repo(finder)
    for repo in OTHER_MODELS:
        entry = _create_entry(finder.find_in_catalog(repo), "Catalog", machine, draft_option)
        entries.append(replace(entry, recommended=repo == recommended_repo))
    if machine.is_simulated:
        return entries
    listed_names = {entry.name for entry in entries}
    local_names: list[str | Path] = [*hub_cache.list_cached_repos(), *find_lm_studio_models()]
    for name in local_names:
        if name in listed_names or draft_models.is_draft_only(str(name)):
            continue
        with suppress(UserError):
            candidate = finder.find_by_name(name)
            if not candidate or not candidate.directory or is_trained_drafter(candidate.directory):
                continue  # a drafter may have a copy of its target's template
            if template := _read_chat_template(candidate.directory):
                source = "LM Studio" if isinstance(name, Path) else "Hub cache"
                calls_tools = _TOOLS_VARIABLE_PATTERN.search(template) is not None
                entry = _create_entry(candidate, source, machine)
                entries.append(replace(entry, calls_tools=calls_tools))
    return entries


def list_draft_models(machine: Machine) -> list[DraftModelListEntry]:
    entries = []
    for draft in DRAFT_MODELS.values():
        candidate = draft_models.create_catalog_candidate(draft)
        with suppress(UserError):  # a damaged copy is reported when it is named or pulled
            candidate = draft_models.find_draft_model(draft.repo, machine) or candidate
        entries.append(
            DraftModelListEntry(
                name=draft.repo,
                label=draft.label,
                targets=draft.targets,
                target_sizes=tuple(target for target in draft.targets if target in SIZES),
                download_bytes=candidate.footprint.weight_bytes,
                memory_bytes=candidate.estimate_fixed_bytes(machine),
                downloaded=candidate.directory is not None,
            )
        )
    return entries


def _create_entry(
    candidate: Candidate, source: str, machine: Machine, draft_option: str = draft_models.OFF
) -> ModelListEntry:
    footprint = candidate.footprint
    draft = draft_models.get_bundled_draft_model(candidate.name, draft_option)
    draft = None if candidate.directory else draft
    draft_bytes = draft.footprint.weight_bytes if draft else 0
    return ModelListEntry(
        name=candidate.name,
        label=candidate.label,
        size=candidate.size,
        bits=candidate.bits,
        download_bytes=footprint.weight_bytes + draft_bytes,
        memory_bytes=footprint.estimate_min_bytes(None, machine),
        fits=footprint.fits_in_memory(None, machine),
        downloaded=candidate.directory is not None,
        source=source,
        draft_model=draft.repo if draft else None,
        draft_download_bytes=draft_bytes,
        calls_tools=candidate.name in TOOL_CALLING_REPOS,
    )


def _find_recommended_repo(finder: CandidateFinder) -> str | None:
    """Return the best-ranked catalog model that fits, with the draft model that comes with it."""
    machine = finder.machine
    for repo in REPOS_BY_RANK:
        footprint = finder.find_in_catalog(repo).footprint
        required_bytes = footprint.estimate_min_bytes(None, machine)
        if entry := draft_models.get_bundled_draft_model(repo, draft_models.AUTO):
            draft = draft_models.create_catalog_candidate(entry)
            required_bytes = draft.estimate_min_total_bytes(footprint, None, machine)
        if required_bytes <= machine.memory_limit:
            return str(repo)
    return None


def _read_chat_template(directory: Path) -> str:
    """Return "" for base, embedding and speech models, which have no chat template."""
    for name in TEMPLATE_FILES:
        if (directory / name).is_file():
            return read_text(directory / name, _MAX_TEMPLATE_BYTES)
    return str(read_json_object(directory / "tokenizer_config.json").get("chat_template") or "")
