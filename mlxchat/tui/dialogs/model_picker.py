"""A searchable list of models, in sections that can be collapsed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len, set_cell_size
from textual.app import App
from textual.content import Content

from mlxchat.core.config import validate_setting
from mlxchat.tui.dialogs.base import TextDialog, create_description
from mlxchat.tui.dialogs.picker import (
    MUTED_STYLE,
    Column,
    Picker,
    PickerItem,
    matches_query,
    render_columns,
)

_MIN_LABEL_WIDTH, _MAX_LABEL_WIDTH = 18, 64
_FRAME_COLUMN_COUNT = 5  # the border, the padding and the scrollbar
_MIN_FRAME_WIDTH = 78
_INDENT = 2
_HEADING_STYLE = "$text-primary"
_QUERY_ITEM_ID = "query"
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
class ModelOption:
    choice: ModelChoice  # without a name, the user is asked for a server
    label: str
    details: Sequence[Column]
    keywords: str
    is_too_large: bool = False  # choosing it reports the options that would fit


@dataclass
class ModelSection:
    heading: str  # "" for none
    options: Sequence[ModelOption]
    is_collapsible: bool = False
    is_expanded: bool = False


class ModelPicker(Picker):
    def __init__(self, title: str, description: str, sections: Sequence[ModelSection]) -> None:
        self._sections = sections
        super().__init__(title, self._find_models, create_description(description))

    async def select_model(self, app: App[Any]) -> ModelChoice | None:
        if (item_id := await self.run_modal(app)) is None:
            return None
        if item_id == _QUERY_ITEM_ID:
            return ModelChoice(self.search_text.strip())
        section_index, option_index = map(int, item_id.split("."))
        choice = self._sections[section_index].options[option_index].choice
        return choice if choice.name else await _prompt_for_server(app)

    def select_item(self, item_id: str) -> None:
        if item_id.isdigit():  # a heading
            self.run_worker(self._toggle_section(self._sections[int(item_id)]))
        else:
            self.close(item_id)

    def on_resize(self) -> None:
        self.schedule_reload()

    async def _toggle_section(self, section: ModelSection) -> None:
        section.is_expanded = not section.is_expanded
        await self._reload_items()
        self.call_after_refresh(self._options.scroll_to_highlight, top=True)

    def _find_models(self, query: str) -> list[PickerItem]:
        # The full name is searched last, since those of R1's distills contain "Qwen".
        items = list(self._list_items(query, lambda option: option.keywords))
        items = items or list(self._list_items(query, lambda option: option.choice.name or ""))
        if not items and "/" in query:
            content = render_columns(Column(f"Use the Hub repo or directory {query}"))
            items = [PickerItem(_QUERY_ITEM_ID, content)]
        return items

    def _list_items(
        self, query: str, get_text: Callable[[ModelOption], str]
    ) -> Iterator[PickerItem]:
        """A search expands every section. What is too large stays collapsed if another matches."""
        label_width, has_matches = self._fit_label_width(), False
        for section_index, section in enumerate(self._sections):
            matches = {
                f"{section_index}.{index}": option
                for index, option in enumerate(section.options)
                if matches_query(get_text(option), query)
            }
            if not matches:
                continue
            is_too_large = all(option.is_too_large for option in matches.values())
            is_revealed = bool(query) and not (is_too_large and has_matches)
            has_matches = True
            if section.is_collapsible and not is_revealed:
                heading = (
                    f"{'▾' if section.is_expanded else '▸'} {section.heading} ({len(matches)})"
                )
                yield PickerItem(
                    str(section_index), render_columns(Column(heading, style=_HEADING_STYLE))
                )
                if not section.is_expanded:
                    continue
            elif section.heading:
                content = render_columns(Column(section.heading, style=_HEADING_STYLE))
                yield PickerItem(str(section_index), content, is_disabled=True)
            for item_id, option in matches.items():
                indent = _INDENT if section.heading else 0
                yield PickerItem(item_id, _render_option(option, indent, label_width))

    def _fit_label_width(self) -> int:
        """Widen the frame for the longest label, as far as the screen allows."""
        options = [option for section in self._sections for option in section.options]
        other_width = _FRAME_COLUMN_COUNT + max(
            sum(1 + (column.width or cell_len(column.text)) for column in option.details)
            for option in options
        )
        longest_width = max(_INDENT + cell_len(option.label) for option in options)
        width = min(longest_width, _MAX_LABEL_WIDTH, self.app.size.width - other_width)
        width = max(width, _MIN_LABEL_WIDTH)
        self._frame.styles.width = max(width + other_width, _MIN_FRAME_WIDTH)
        return width


def _render_option(option: ModelOption, indent: int, label_width: int) -> Content:
    label, width = option.label, label_width - indent
    name, separator, bits = label.rpartition(" · ")
    if separator and cell_len(label) > width:  # the bits tell a model's copies apart
        suffix = f"…{separator}{bits}"
        label = set_cell_size(name, width - cell_len(suffix)) + suffix
    style = "" if option.is_too_large or option.choice.draft_repo else "bold"
    content = render_columns(Column(label, width, style), *option.details).pad_left(indent)
    return content.stylize(MUTED_STYLE) if option.is_too_large else content


async def _prompt_for_server(app: App[Any]) -> ModelChoice | None:
    url, description = "", _SERVER_INSTRUCTIONS
    while url := await TextDialog("Server", url, description).run_modal(app) or "":
        try:
            return ModelChoice(server=validate_setting("server", url))
        except ValueError as error:
            description = f"The address {error}."
    return None
