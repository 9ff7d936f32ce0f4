"""The models that are offered: at the first launch, among a server's models, and with Ctrl+L."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from mlxchat.models.candidates import CandidateFinder
from mlxchat.models.draft_models import AUTO, create_catalog_candidate, suggest_draft_model
from mlxchat.models.hardware import Machine, detect_machine
from mlxchat.models.listing import ModelListEntry, list_models, list_suggested_tiers
from mlxchat.tui.dialogs.model_picker import ModelChoice, ModelOption, ModelPicker, ModelSection
from mlxchat.tui.dialogs.picker import Column
from mlxchat.utils.formatting import format_bytes

_DISK_WIDTH, _MEMORY_WIDTH = 20, 15

_INTRODUCTION = (
    "mlxchat runs a reasoning model on this computer: nothing that you type leaves it. "
    "A model is downloaded once, and uses memory only while loaded."
)
_TOOLS_LEGEND = "'tools' marks the models that were trained to call tools."


async def create_first_run_picker(bits: int | None, draft_option: str) -> ModelPicker | None:
    """None if an R1 size is already downloaded or none fits, so that there is nothing to ask."""
    sections = await asyncio.to_thread(_list_first_run_sections, bits, draft_option)
    return (
        ModelPicker("Welcome", f"{_INTRODUCTION}\n{_TOOLS_LEGEND}", sections) if sections else None
    )


def create_server_picker(server: str, model_names: Sequence[str]) -> ModelPicker:
    section = ModelSection("", [_create_served_option(server, name, None) for name in model_names])
    return ModelPicker("Models", f"The server at {server} has several models.", [section])


async def create_model_picker(
    current: ModelChoice, served_names: Sequence[str], draft_option: str
) -> ModelPicker:
    """The models of the chat's server, if it has one, and then the local models."""
    sections = await asyncio.to_thread(_list_sections, current, served_names, draft_option)
    description = f"Search by name, or type any Hub repo or directory.\n{_TOOLS_LEGEND}"
    return ModelPicker("Models", description, sections)


def _list_first_run_sections(bits: int | None, draft_option: str) -> list[ModelSection]:
    machine = detect_machine()
    tiers = list_suggested_tiers(machine, bits)
    if not tiers or CandidateFinder(machine, bits).find_downloaded_size():
        return []
    builder = _SectionBuilder(machine, draft_option, None)
    note = ": the quickest size, and the best that fits" if len(tiers) > 1 else ""
    server_option = ModelOption(
        ModelChoice(),
        "Use a server instead…",
        [Column("no download, no model in memory")],
        "use a server instead",
    )
    return [
        builder.take_tiers(tiers, note),
        builder.take_recommended(),
        builder.take_downloaded(),
        *builder.take_remaining(is_expanded=False),
        ModelSection("", [server_option]),
    ]


def _list_sections(
    current: ModelChoice, served_names: Sequence[str], draft_option: str
) -> list[ModelSection]:
    machine = detect_machine()
    builder = _SectionBuilder(machine, draft_option, None if current.server else current.name)
    served_options = [
        _create_served_option(current.server, name, current.name)
        for name in sorted(served_names, key=lambda name: name != current.name)
        if current.server
    ]
    return [
        ModelSection("This chat's server", served_options),
        builder.take_downloaded(),
        builder.take_tiers(list_suggested_tiers(machine)),
        builder.take_recommended(),
        *builder.take_remaining(is_expanded=True),
    ]


class _SectionBuilder:
    """Each local model goes to the first section that takes it."""

    def __init__(self, machine: Machine, draft_option: str, current_name: str | None) -> None:
        self._machine, self._current_name = machine, current_name
        self._offers_draft_models = draft_option.strip().lower() == AUTO
        self._entries = list_models(machine, draft_option)

    def take_tiers(self, tiers: Sequence[ModelListEntry], note: str = "") -> ModelSection:
        entries = [entry for entry in tiers if entry in self._entries]
        return ModelSection(f"DeepSeek R1, the default{note}", self._take_options(entries))

    def take_recommended(self) -> ModelSection:
        entries = [entry for entry in self._entries if entry.recommended]
        heading = f"The best current model for this {self._machine}"
        return ModelSection(heading, self._take_options(entries))

    def take_downloaded(self) -> ModelSection:
        entries = [entry for entry in self._entries if entry.name == self._current_name]
        entries += [
            entry
            for entry in self._entries
            if entry.downloaded and entry.fits and entry not in entries
        ]
        return ModelSection("Already on disk", self._take_options(entries))

    def take_remaining(self, is_expanded: bool) -> list[ModelSection]:
        entries = sorted(self._entries, key=lambda entry: (not entry.downloaded, bool(entry.size)))
        fitting = self._take_options([entry for entry in entries if entry.fits])
        too_large = self._take_options([entry for entry in entries if not entry.fits])
        return [
            ModelSection("More models", fitting, is_collapsible=True, is_expanded=is_expanded),
            ModelSection(f"Too large for this {self._machine}", too_large, is_collapsible=True),
        ]

    def _take_options(self, entries: Sequence[ModelListEntry]) -> list[ModelOption]:
        options = []
        for entry in entries:
            self._entries.remove(entry)
            options.append(_create_local_option(entry, entry.name == self._current_name))
            if draft_option := self._create_draft_option(entry):
                options.append(draft_option)
        return options

    def _create_draft_option(self, target: ModelListEntry) -> ModelOption | None:
        """Offer the draft model that a downloaded or recommended model does not come with."""
        if not self._offers_draft_models or target.draft_model:
            return None
        if not (target.downloaded or target.recommended):
            return None
        if not (draft := suggest_draft_model(target.name, None, self._machine)):
            return None
        download_bytes = draft.footprint.weight_bytes
        disk_usage = f"{format_bytes(download_bytes)} download"
        if not target.downloaded:
            disk_usage = f"{format_bytes(download_bytes + target.download_bytes)} for both"
        memory_bytes = create_catalog_candidate(draft).estimate_fixed_bytes(self._machine)
        return ModelOption(
            ModelChoice(target.name, draft_repo=draft.repo),
            f"+ draft model {draft.label}",
            [Column(disk_usage, _DISK_WIDTH), Column(f"{format_bytes(memory_bytes)} more")],
            f"{_format_keywords(target)} draft model drafter {draft.label}",
        )


def _create_local_option(entry: ModelListEntry, is_current: bool) -> ModelOption:
    disk_usage = format_bytes(entry.download_bytes)
    disk_usage += " with drafter" if entry.draft_model else " download"
    if is_current:
        disk_usage = "in use"
    elif entry.downloaded:
        disk_usage = "in LM Studio" if entry.source == "LM Studio" else "downloaded"
    details = [
        Column(disk_usage, _DISK_WIDTH),
        Column(f"{format_bytes(entry.memory_bytes)} memory", _MEMORY_WIDTH),
        Column("tools" if entry.calls_tools else ""),
    ]
    is_too_large = not (entry.fits or is_current)
    return ModelOption(
        ModelChoice(entry.name), entry.label, details, _format_keywords(entry), is_too_large
    )


def _format_keywords(entry: ModelListEntry) -> str:
    name = f"DeepSeek {entry.bits}bit" if entry.size else Path(entry.name).name
    keywords = [entry.label, name, entry.source]
    keywords += ["downloaded on disk"] if entry.downloaded else []
    keywords += ["tools"] if entry.calls_tools else []
    return " ".join(keywords)


def _create_served_option(server: str, name: str, current_name: str | None) -> ModelOption:
    details = [Column("in use" if name == current_name else "on the server")]
    return ModelOption(ModelChoice(name, server), name, details, f"{name} server")
