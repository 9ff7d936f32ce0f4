"""Model selection: at the first launch, among a server's models, and with Ctrl+L."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from textual.app import App
from textual.content import Content

from mlxchat.core.config import validate_setting
from mlxchat.models.catalog import CatalogDraftModel
from mlxchat.models.draft_models import create_catalog_candidate, suggest_draft_model
from mlxchat.models.hardware import Machine, detect_machine
from mlxchat.models.listing import ModelListEntry, list_first_run_models, list_models
from mlxchat.tui.dialogs.base import TextDialog, create_description
from mlxchat.tui.dialogs.picker import Column, Picker, PickerItem, matches_query, render_columns
from mlxchat.utils.formatting import format_bytes

LABEL_WIDTH, DISK_WIDTH = 32, 20

_INTRODUCTION = (
    "mlxchat is a chat with a reasoning model that runs on this computer: nothing that you type "
    "leaves it. A model is downloaded once and stays on disk. It uses memory only while loaded."
)
_SERVER_INSTRUCTIONS = (
    "The URL of an OpenAI-compatible server, such as http://localhost:8000/v1. Your messages are "
    "sent to it. To use it at every launch, set 'server' in config.toml."
)


@dataclass(frozen=True)
class ModelChoice:
    name: str | None = None
    server: str | None = None  # None for a local model
    draft_repo: str | None = None  # a draft model to download for it


@dataclass(frozen=True)
class _ModelOption:
    choice: ModelChoice
    search_text: str
    content: Content
    is_disabled: bool = False


class ModelPicker(Picker):
    def __init__(self, title: str, description: str, options: list[_ModelOption]) -> None:
        self._model_options = options
        super().__init__(title, self._find_models, create_description(description))

    async def select_model(self, app: App[Any]) -> ModelChoice | None:
        if (item_id := await self.run_modal(app)) is None:
            return None
        choice = self._model_options[int(item_id)].choice
        return choice if choice.name else await _prompt_for_server(app)

    def _find_models(self, query: str) -> list[PickerItem]:
        return [
            PickerItem(str(index), option.content, option.is_disabled)
            for index, option in enumerate(self._model_options)
            if matches_query(option.search_text, query)
        ]


async def create_first_run_picker(bits: int | None) -> ModelPicker | None:
    """None if a model is already downloaded, so that there is nothing to ask."""
    machine = await asyncio.to_thread(detect_machine)
    if not (entries := await asyncio.to_thread(list_first_run_models, machine, bits)):
        return None
    description = _INTRODUCTION
    if len(entries) > 1:
        description += f"\n\nThe first is the quickest; the second is the best for this {machine}."
    options = [_create_local_option(entry, None) for entry in entries]
    server_row = render_columns(
        Column("Use a server instead…", LABEL_WIDTH, "bold"),
        Column("no download, no model in memory"),
    )
    options.append(_ModelOption(ModelChoice(), "use a server instead", server_row))
    return ModelPicker("Welcome", description, options)


def create_server_picker(server: str, model_names: Sequence[str]) -> ModelPicker:
    options = [_create_served_option(server, name, None) for name in model_names]
    return ModelPicker("Models", f"The server at {server} has several models.", options)


async def create_model_picker(
    current: ModelChoice, served_names: Sequence[str], draft_option: str
) -> ModelPicker:
    """The models of the chat's server, if it has one, and then the local models."""
    machine = await asyncio.to_thread(detect_machine)
    entries = await asyncio.to_thread(list_models, machine, draft_option)
    local_name = None if current.server else current.name
    entries.sort(key=lambda entry: (entry.name != local_name, not entry.downloaded))
    options = [
        _create_served_option(current.server, name, current.name)
        for name in sorted(served_names, key=lambda name: name != current.name)
        if current.server
    ]
    for entry in entries:
        options.append(_create_local_option(entry, local_name))
        if entry.downloaded:
            draft = await asyncio.to_thread(suggest_draft_model, entry.name, None, machine)
            options += [_create_draft_option(entry, draft, machine)] if draft else []
    description = f"For this {machine}. /model NAME takes any Hub repo or directory."
    return ModelPicker("Models", description, options)


async def _prompt_for_server(app: App[Any]) -> ModelChoice | None:
    url, description = "", _SERVER_INSTRUCTIONS
    while url := await TextDialog("Server", url, description).run_modal(app) or "":
        try:
            return ModelChoice(server=validate_setting("server", url))
        except ValueError as error:
            description = f"The address {error}."
    return None


def _create_local_option(entry: ModelListEntry, current_name: str | None) -> _ModelOption:
    disk_usage = format_bytes(entry.download_bytes)
    disk_usage += " with drafter" if entry.draft_model else " download"
    if entry.name == current_name:
        disk_usage = "in use"
    elif entry.downloaded:
        disk_usage = "in LM Studio" if entry.source == "LM Studio" else "downloaded"
    content = render_columns(
        Column(entry.label, LABEL_WIDTH, "bold" if entry.fits else ""),
        Column(disk_usage, DISK_WIDTH),
        Column(f"{format_bytes(entry.memory_bytes)} of memory" if entry.fits else "does not fit"),
    )
    search_text = f"{entry.label} {entry.source}"
    return _ModelOption(ModelChoice(entry.name), search_text, content, not entry.fits)


def _create_draft_option(
    target: ModelListEntry, draft: CatalogDraftModel, machine: Machine
) -> _ModelOption:
    content = render_columns(
        Column(f"  + draft model {draft.label}", LABEL_WIDTH),
        Column(f"{format_bytes(draft.footprint.weight_bytes)} download", DISK_WIDTH),
        Column(
            f"{format_bytes(create_catalog_candidate(draft).estimate_fixed_bytes(machine))} more"
        ),
    )
    choice = ModelChoice(target.name, draft_repo=draft.repo)
    return _ModelOption(choice, f"{target.label} draft model {draft.label}", content)


def _create_served_option(server: str, name: str, current_name: str | None) -> _ModelOption:
    content = render_columns(
        Column(name, LABEL_WIDTH + DISK_WIDTH + 1, "bold"),
        Column("in use" if name == current_name else "on the server"),
    )
    return _ModelOption(ModelChoice(name, server), f"{name} server", content)
