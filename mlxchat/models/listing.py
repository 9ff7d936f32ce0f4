"""Lists the models for the first launch, the picker and `mlxchat models`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.models import draft_models, hub_cache
from mlxchat.models.candidates import Candidate, CandidateFinder
from mlxchat.models.catalog import (
    DEFAULT_SIZE,
    DRAFT_MODELS,
    OTHER_MODELS,
    SIZES,
    SIZES_BY_QUALITY,
    VARIANTS,
)
from mlxchat.models.hardware import Machine
from mlxchat.models.validation import TEMPLATE_FILES, is_trained_drafter, read_json_object
from mlxchat.utils.files import read_text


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


def list_first_run_models(machine: Machine, bits: int | None = None) -> list[ModelListEntry]:
    """List the default size and the best size that fits; nothing if a size is downloaded."""
    finder = CandidateFinder(machine, bits)
    if finder.find_downloaded_size():
        return []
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
    for repo in OTHER_MODELS:
        entries.append(
            _create_entry(finder.find_in_catalog(repo), "Catalog", machine, draft_option)
        )
    if machine.is_simulated:
        return entries
    listed_names = {entry.name for entry in entries}
    local_names: list[str | Path] = [*hub_cache.list_cached_repos(), *_find_lm_studio_models()]
    for name in local_names:
        if name in listed_names or draft_models.is_draft_only(str(name)):
            continue
        with suppress(UserError):
            candidate = finder.find_by_name(name)
            if candidate and candidate.directory and _is_chat_model(candidate.directory):
                source = "LM Studio" if isinstance(name, Path) else "Hub cache"
                entries.append(_create_entry(candidate, source, machine))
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
    )


def _is_chat_model(directory: Path) -> bool:
    """Base, embedding and speech models have no chat template. A drafter may copy its target's."""
    if is_trained_drafter(directory):
        return False
    if any((directory / name).is_file() for name in TEMPLATE_FILES):
        return True
    return bool(read_json_object(directory / "tokenizer_config.json").get("chat_template"))


def _find_lm_studio_models() -> Iterator[Path]:
    """Search LM Studio's default and configured locations for publisher/model directories."""
    app_directories = [Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"]
    with suppress(UserError):
        pointer = read_text(Path.home() / ".lmstudio-home-pointer", 2**16)
        app_directories.append(Path(pointer.strip()))
    roots = [directory / "models" for directory in app_directories]
    for directory in app_directories:
        with suppress(UserError):
            configured_root = read_json_object(directory / "settings.json").get("downloadsFolder")
            if isinstance(configured_root, str):
                roots.append(Path(configured_root))
    for root in dict.fromkeys(root.resolve() for root in roots if root.is_absolute()):
        yield from sorted(path.parent.resolve() for path in root.glob("*/*/config.json"))
