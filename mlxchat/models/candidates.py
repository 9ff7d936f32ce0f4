"""Finds models on disk or in the catalog, and ranks the tiers of a size."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.models import hub_cache
from mlxchat.models.cache_layout import CacheLayout
from mlxchat.models.catalog import (
    DEFAULT_SIZE,
    FOOTPRINTS_BY_REPO,
    SIZES_BY_QUALITY,
    TIER_BITS,
    VARIANTS,
    VARIANTS_BY_REPO,
)
from mlxchat.models.hardware import GIB, Machine
from mlxchat.models.memory_estimate import MemoryFootprint
from mlxchat.models.resolver import format_model_label
from mlxchat.models.validation import measure_model


@dataclass(frozen=True)
class Candidate:
    name: str  # a repo or an absolute directory
    footprint: MemoryFootprint
    directory: Path | None  # None until completely downloaded

    @property
    def label(self) -> str:
        return format_model_label(self.name, self.bits)

    @property
    def size(self) -> str | None:
        return VARIANTS_BY_REPO[self.name].size if self.name in VARIANTS_BY_REPO else None

    @property
    def bits(self) -> int:
        return VARIANTS_BY_REPO.get(self.name, self.footprint).bits


@dataclass(frozen=True)
class CandidateFinder:
    """Applies the requested settings to the models that `machine` has or could download."""

    machine: Machine
    bits: int | None = None
    context: int | None = None
    kv_bits: int | None = None
    loaded_directories: Collection[Path] = ()
    measured_layouts: Mapping[Path, CacheLayout] = field(default_factory=dict)

    @property
    def default_bits(self) -> int:
        if self.machine.backend == "CPU":
            return 16  # BLAS has no quantized routines, so each lower tier is slower
        total_bytes = self.machine.total_bytes
        return 16 if total_bytes >= 64 * GIB else 8 if total_bytes >= 16 * GIB else 4

    def find_by_name(self, name: str | Path) -> Candidate | None:
        """Return None for a repo that is neither downloaded nor in the catalog."""
        if isinstance(name, Path):
            return self._create_candidate(str(name), measure_model(name), name)
        if not self.machine.is_simulated and (snapshot := hub_cache.find_complete_snapshot(name)):
            return self._create_candidate(name, snapshot.footprint, snapshot.directory)
        if name in FOOTPRINTS_BY_REPO:
            return self._create_candidate(name, FOOTPRINTS_BY_REPO[name], None)
        return None

    def find_in_catalog(self, *repos: str) -> Candidate:
        """Return the first of `repos` that is downloaded, or the catalog entry of the first."""
        for repo in repos:
            with suppress(UserError):  # a damaged copy is reported when it is named or pulled
                if (candidate := self.find_by_name(repo)) and candidate.directory:
                    return candidate
        return self._create_candidate(repos[0], FOOTPRINTS_BY_REPO[repos[0]], None)

    def find_tier(self, size: str, bits: int) -> Candidate:
        return self.find_in_catalog(*VARIANTS[size, bits].repos)

    def rank_tiers(self, size: str) -> list[Candidate]:
        """List the tiers of `size` that fit, in order of preference."""
        # A tier above the default is last. It is never downloaded, since a lower one fits too.
        ordered_bits = sorted(
            [self.bits] if self.bits else TIER_BITS,
            key=lambda bits: (bits > self.default_bits, abs(bits - self.default_bits)),
        )
        tiers = [self.find_tier(size, bits) for bits in ordered_bits]
        fitting_tiers = [
            tier for tier in tiers if tier.footprint.fits_in_memory(self.context, self.machine)
        ]
        return sorted(fitting_tiers, key=self._get_priority)

    def find_downloaded_size(self) -> str | None:
        """Return the default size if it is downloaded, else the best downloaded size that fits."""
        for size in (DEFAULT_SIZE, *SIZES_BY_QUALITY):
            if any(tier.directory for tier in self.rank_tiers(size)):
                return size
        return None

    def is_loaded(self, candidate: Candidate) -> bool:
        return candidate.directory is not None and any(
            candidate.directory.resolve() == path.resolve() for path in self.loaded_directories
        )

    def _get_priority(self, candidate: Candidate) -> int:
        if self.is_loaded(candidate):
            return 0
        if candidate.directory is None:
            return 3  # memory pressure never causes a download
        required_bytes = candidate.footprint.estimate_min_bytes(self.context, self.machine)
        return 1 if required_bytes <= self.machine.spare_memory else 2

    def _create_candidate(
        self, name: str, footprint: MemoryFootprint, directory: Path | None
    ) -> Candidate:
        if directory and directory in self.measured_layouts:
            footprint = replace(footprint, cache_layout=self.measured_layouts[directory])
        return Candidate(name, replace(footprint, kv_bits=self.kv_bits), directory)
