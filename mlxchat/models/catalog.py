"""The known models, loaded from catalog.toml."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxchat.models.cache_layout import CacheLayout
from mlxchat.models.memory_estimate import MemoryFootprint

TIER_BITS = (4, 8, 16)
DEFAULT_SIZE = "1.5b"
_MAX_CONTEXT = 131_072


@dataclass(frozen=True)
class QuantizedVariant:
    """One tier of one R1-Distill size."""

    size: str
    bits: int
    repos: tuple[str, ...]  # the repo to download, then others with the same weights
    footprint: MemoryFootprint

    @property
    def label(self) -> str:
        return f"R1 {self.size.upper()} · {self.bits}-bit"


@dataclass(frozen=True)
class CatalogDraftModel:
    repo: str
    label: str
    targets: tuple[str, ...]  # R1 sizes, or model names without an owner and a quantization
    footprint: MemoryFootprint
    is_trained: bool  # it reads the target's hidden states


def _create_footprint(entry: dict[str, Any]) -> MemoryFootprint:
    layout = CacheLayout(entry["kv_kib"] * 1024, state_bytes=entry.get("fixed_cache_mb", 0) * 10**6)
    return MemoryFootprint(round(entry["gb"] * 1e9), layout, _MAX_CONTEXT, int(entry["bits"]))


_CATALOG = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

SIZES: tuple[str, ...] = tuple(_CATALOG["sizes"])
SIZES_BY_QUALITY = tuple(sorted(SIZES, key=lambda size: -_CATALOG["sizes"][size]["aime_2024"]))
VARIANTS = {
    (size, int(bits)): QuantizedVariant(
        size, int(bits), tuple(tier["repos"]), _create_footprint(entry | tier | {"bits": bits})
    )
    for size, entry in _CATALOG["sizes"].items()
    for bits, tier in entry["tiers"].items()
}
VARIANTS_BY_REPO = {repo: variant for variant in VARIANTS.values() for repo in variant.repos}
OTHER_MODELS = {repo: _create_footprint(entry) for repo, entry in _CATALOG["models"].items()}
TOOL_CALLING_REPOS = {repo for repo, entry in _CATALOG["models"].items() if entry.get("tools")}
_RANKS = {repo: entry["rank"] for repo, entry in _CATALOG["models"].items() if "rank" in entry}
REPOS_BY_RANK = tuple(sorted(_RANKS, key=_RANKS.__getitem__))
DRAFT_MODELS = {
    repo: CatalogDraftModel(
        repo, entry["label"], tuple(entry["targets"]), _create_footprint(entry), is_trained
    )
    for table, is_trained in (("draft_models", False), ("trained_drafters", True))
    for repo, entry in _CATALOG[table].items()
}
FOOTPRINTS_BY_REPO = (
    OTHER_MODELS
    | {repo: draft.footprint for repo, draft in DRAFT_MODELS.items()}
    | {repo: variant.footprint for repo, variant in VARIANTS_BY_REPO.items()}
)
