"""Selects a model, its tier, its context length and its draft model, without network access."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mlxchat.core.errors import UserError
from mlxchat.core.remedy import Remedy
from mlxchat.models import draft_models
from mlxchat.models.cache_layout import CacheLayout
from mlxchat.models.candidates import Candidate, CandidateFinder
from mlxchat.models.catalog import (
    DEFAULT_SIZE,
    DRAFT_MODELS,
    SIZES,
    TIER_BITS,
    VARIANTS,
    QuantizedVariant,
)
from mlxchat.models.draft_models import DraftCandidate
from mlxchat.models.hardware import Machine
from mlxchat.models.memory_estimate import MIN_CONTEXT, MemoryFootprint, create_too_large_error
from mlxchat.models.resolver import format_model_label, resolve_model_name
from mlxchat.models.validation import is_trained_drafter
from mlxchat.utils.formatting import format_bytes

_SUGGESTED_KV_BITS = 8
_MIN_CONTEXT_SHARE_WITH_DRAFTER = 0.75


@dataclass(frozen=True)
class ModelSelection:
    name: str  # a repo or an absolute directory
    label: str
    size: str | None
    bits: int | None
    directory: Path | None  # None until completely downloaded
    download_bytes: int  # of the whole model; 0 if only the Hub knows
    context: int
    reason: str
    is_context_capped: bool = False  # `context` is below the requested length
    has_memory_pressure: bool = False  # other programs hold memory that the model needs
    footprint: MemoryFootprint | None = None  # None if only the Hub knows
    draft_name: str | None = None
    draft_directory: Path | None = None  # None with a `draft_name` that is not downloaded
    draft_memory_bytes: int = 0  # besides what `footprint` counts for each token
    has_draft_failure: bool = False  # `reason` says why a draft model is not used

    def with_draft_failure(self, cause: object) -> "ModelSelection":
        reason = f"{self.reason} It runs without the draft model. {cause}"
        return replace(self, reason=reason, has_draft_failure=True)


def select_model(
    model: str | None,
    bits: int | None,
    context: int | None,
    machine: Machine,
    *,
    loaded_directories: Collection[Path] = (),
    kv_bits: int | None = None,
    draft_model: str = draft_models.OFF,
    measured_layouts: Mapping[Path, CacheLayout] | None = None,
) -> ModelSelection:
    """Raise UserError for a model that is unknown, damaged or too large.

    A tier in `loaded_directories` is preferred. `draft_model` is a name, "auto" or "off".
    """
    finder = CandidateFinder(
        machine, bits, context, kv_bits, loaded_directories, measured_layouts or {}
    )
    name = resolve_model_name(model) if model else finder.find_downloaded_size() or DEFAULT_SIZE
    if name in SIZES:
        candidate, tier_reason = _select_tier(str(name), finder)
    elif named_candidate := finder.find_by_name(name):
        candidate, tier_reason = named_candidate, "as named"
        if bits and bits != candidate.bits:
            tier_reason += " (--bits applies only to a size, such as --model 7b)"
    else:
        reason = f"{name} is not downloaded; its size is checked before its weights are fetched."
        label = format_model_label(name)
        return ModelSelection(str(name), label, None, None, None, 0, context or MIN_CONTEXT, reason)

    _reject_trained_drafter(candidate)
    if not candidate.footprint.fits_in_memory(context, machine):
        alternatives = _list_alternatives(candidate, context, machine)
        raise create_too_large_error(
            candidate.label, candidate.footprint, context, machine, *alternatives
        )
    match draft_model.strip().lower():
        case draft_models.OFF:
            return _create_selection(candidate, tier_reason, finder)
        case draft_models.AUTO:
            return _select_with_pulled_draft_model(candidate, tier_reason, finder)
        case _:
            return _select_with_named_draft_model(candidate, tier_reason, finder, draft_model)


def _reject_trained_drafter(candidate: Candidate) -> None:
    entry, directory = DRAFT_MODELS.get(candidate.name), candidate.directory
    if is_trained_drafter(directory) if directory else entry and entry.is_trained:
        raise UserError(
            f"{format_model_label(candidate.name)} drafts for another model, and cannot run alone.",
            remedies=[Remedy("name that model, and use", {"draft_model": candidate.name})],
        )


def _select_tier(size: str, finder: CandidateFinder) -> tuple[Candidate, str]:
    """Return the preferred tier and the reason for it. If none fits, return the smallest."""
    tiers, machine, default_bits = finder.rank_tiers(size), finder.machine, finder.default_bits
    if not tiers:
        return finder.find_tier(size, finder.bits or TIER_BITS[0]), ""
    default_tier = next((tier for tier in tiers if tier.bits == default_bits), None)
    if finder.bits:
        reason = "as asked"
    elif tiers[0] is default_tier:
        reason = f"the tier for this {machine}"
    elif finder.is_loaded(tiers[0]):
        reason = "since it is already loaded"
    elif default_tier is None:
        reason = f"since {default_bits}-bit would not fit this {machine}"
    elif default_tier.directory:
        reason = f"since other programs hold the memory that {default_bits}-bit needs"
    else:
        reason = f"since it is downloaded (--bits {default_bits} gets the tier for this {machine})"
    return tiers[0], reason


def _select_with_pulled_draft_model(
    candidate: Candidate, tier_reason: str, finder: CandidateFinder
) -> ModelSelection:
    """A trained drafter may take a share of a context that was not requested; others take none."""
    machine, plain = finder.machine, _create_selection(candidate, tier_reason, finder)
    if not (draft := draft_models.find_pulled_draft_model(candidate, machine)):
        return plain
    selection = _create_paired_selection(candidate, tier_reason, finder, draft)
    share = _MIN_CONTEXT_SHARE_WITH_DRAFTER if draft.is_trained and not finder.context else 1
    if selection.has_memory_pressure:
        return replace(plain, reason=f"{plain.reason} No memory is spare for the draft model.")
    if selection.context >= share * plain.context:
        return selection
    note = f"No memory is spare for the draft model; --context {selection.context} leaves enough."
    return replace(plain, reason=f"{plain.reason} {note}")


def _select_with_named_draft_model(
    candidate: Candidate, tier_reason: str, finder: CandidateFinder, draft_model: str
) -> ModelSelection:
    """Reserve the draft model's memory first, which can shorten the context."""
    machine, plain = finder.machine, _create_selection(candidate, tier_reason, finder)
    try:
        draft_name = draft_models.resolve_draft_name(draft_model, machine)
        draft = draft_models.find_draft_model(draft_name, machine)
    except UserError as error:
        return plain.with_draft_failure(error)
    if not draft:  # only the Hub knows its size
        return replace(plain, draft_name=str(draft_name))
    required_bytes = draft.estimate_min_total_bytes(candidate.footprint, finder.context, machine)
    if required_bytes > machine.memory_limit:
        raise UserError(
            f"{candidate.label} and the draft model {draft.label} need "
            f"{format_bytes(required_bytes)} of memory, and this {machine} can give them "
            f"{format_bytes(machine.memory_limit)}.",
            remedies=[Remedy("use a smaller one"), Remedy("use", {"draft_model": "off"})],
        )
    return _create_paired_selection(candidate, tier_reason, finder, draft)


def _create_paired_selection(
    candidate: Candidate, tier_reason: str, finder: CandidateFinder, draft: DraftCandidate
) -> ModelSelection:
    draft_bytes = draft.estimate_fixed_bytes(finder.machine)
    candidate = replace(candidate, footprint=draft.extend_footprint(candidate.footprint))
    selection = _create_selection(candidate, tier_reason, finder, draft_bytes)
    label = "its own MTP head" if draft.name == candidate.name else draft.label
    return replace(
        selection,
        reason=f"{selection.reason} Draft model: {label}.",
        draft_name=draft.name,
        draft_directory=draft.directory,
        draft_memory_bytes=draft_bytes,
    )


def _create_selection(
    candidate: Candidate, tier_reason: str, finder: CandidateFinder, reserved_bytes: int = 0
) -> ModelSelection:
    footprint, machine, requested_context = candidate.footprint, finder.machine, finder.context
    budget_bytes = machine.spare_memory - reserved_bytes
    max_context = min(requested_context or footprint.max_context, footprint.max_context)

    def fit_context(footprint: MemoryFootprint) -> int:
        min_context = footprint.get_min_context(requested_context)
        return min(max_context, max(min_context, footprint.find_max_context(budget_bytes, machine)))

    context = fit_context(footprint)
    is_context_capped = requested_context is not None and context < requested_context
    required_bytes = footprint.estimate_total_bytes(context, machine)

    context_text = f"{context:,} tokens"
    if is_context_capped:
        context_text = f"capped at {context_text}, from {requested_context:,}"
    if context < max_context:
        context_text += ", to fit in memory with room for the system"
        quantized_context = fit_context(replace(footprint, kv_bits=_SUGGESTED_KV_BITS))
        if quantized_context > context:
            context_text += f" (--kv-bits {_SUGGESTED_KV_BITS} fits {quantized_context:,})"
    elif is_context_capped:
        context_text += ", the model's maximum"
    sentences = [f"{candidate.label}, {tier_reason}.", f"Context: {context_text}."]
    if required_bytes > budget_bytes:
        sentences.append(
            f"It needs {format_bytes(required_bytes)}, and other programs leave "
            f"{format_bytes(max(0, budget_bytes))}: close some if it is slow."
        )
    if candidate.size and (variants := _list_fitting_variants(machine)):
        largest_size = variants[-1].size
        if SIZES.index(largest_size) > SIZES.index(candidate.size):
            sentences.append(
                f"This {machine} can run sizes up to {largest_size.upper()} "
                f"(--model {largest_size})."
            )
    return ModelSelection(
        name=candidate.name,
        label=candidate.label,
        size=candidate.size,
        bits=candidate.bits,
        directory=candidate.directory,
        download_bytes=footprint.weight_bytes,
        context=context,
        reason=" ".join(sentences),
        is_context_capped=is_context_capped,
        has_memory_pressure=required_bytes > budget_bytes,
        footprint=footprint,
    )


def _list_fitting_variants(machine: Machine) -> list[QuantizedVariant]:
    """List the variants that fit, in ascending order of size and then bits."""
    return [
        variant for variant in VARIANTS.values() if variant.footprint.fits_in_memory(None, machine)
    ]


def _list_alternatives(candidate: Candidate, context: int | None, machine: Machine) -> list[Remedy]:
    """List options that would fit: a quantized cache, and a lower tier or a smaller size."""
    options = []
    if replace(candidate.footprint, kv_bits=_SUGGESTED_KV_BITS).fits_in_memory(context, machine):
        options.append(Remedy("use", {"kv_bits": _SUGGESTED_KV_BITS}))
    variants = _list_fitting_variants(machine)
    same_size_variants = [variant for variant in variants if variant.size == candidate.size]
    for variant in (same_size_variants or variants)[-1:]:
        options.append(Remedy("use", {"model": variant.size, "bits": variant.bits}))
    return options
