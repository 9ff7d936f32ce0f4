"""A list that is filtered as the user types."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from textual import on
from textual.binding import Binding, BindingType
from textual.containers import VerticalGroup
from textual.content import Content
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from mlxchat.tui.dialogs.base import Dialog
from mlxchat.tui.sanitize import create_plain_content, sanitize_strip
from mlxchat.utils.sanitize import sanitize_line

MUTED_STYLE = "$foreground-muted"


@dataclass(frozen=True)
class PickerItem:
    id: str
    content: Content
    is_disabled: bool = False


class Column(NamedTuple):
    text: str
    width: int = 0  # 0 for the width of the text
    style: str = ""
    is_right_aligned: bool = False


ItemProvider = Callable[[str], list[PickerItem] | Awaitable[list[PickerItem]]]


def render_columns(*columns: Column) -> Content:
    cells = []
    for text, width, style, is_right_aligned in columns:
        cell = create_plain_content(sanitize_line(text), style)
        if is_right_aligned:
            cell = cell.pad_left(max(0, width - cell.cell_length))
        cells.append(cell.truncate(width, ellipsis=True, pad=True) if width else cell)
    return Content(" ").join(cells)


def matches_query(text: str, query: str) -> bool:
    return all(word in text.lower() for word in query.lower().split())


class SearchInput(Input):
    def render_line(self, y: int) -> Strip:
        return sanitize_strip(super().render_line(y))


class Picker(Dialog[str]):
    """Its result is the id of the selected item."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move_cursor('cursor_up')"),
        Binding("down", "move_cursor('cursor_down')"),
        Binding("pageup", "move_cursor('page_up')"),
        Binding("pagedown", "move_cursor('page_down')"),
    ]

    def __init__(
        self,
        title: str,
        find_items: ItemProvider,
        *header_widgets: Widget,
        key_hints: str = "Enter choose · Esc close",
        query: str = "",
    ) -> None:
        self._find_items = find_items
        self._search = SearchInput(query, "Type to search", compact=True, select_on_focus=False)
        self._search.cursor_blink = False
        self._options = OptionList(compact=True)
        self._options.can_focus = False
        self._listed_query: str | None = None
        self._reload_lock = asyncio.Lock()
        header = VerticalGroup(*header_widgets, self._search, classes="header")
        super().__init__(title, key_hints, header, self._options)

    @property
    def search_text(self) -> str:
        return self._search.value

    @property
    def highlighted_id(self) -> str | None:
        option = self._options.highlighted_option
        return option.id if option else None

    def on_mount(self) -> None:
        self.schedule_reload()

    def schedule_reload(self) -> None:
        self.run_worker(self._reload_items)  # type: ignore[arg-type]

    def select_item(self, item_id: str) -> None:
        self.close(item_id)

    async def action_move_cursor(self, action: str) -> None:
        await self._reload_if_stale()  # a later reload would return the cursor to the first item
        await self._options.run_action(action)
        if all(option.disabled for option in self._options.options[: self._options.highlighted]):
            self._options.scroll_home(animate=False)  # shows a heading above the first item

    @on(Input.Changed)
    def _filter_items(self) -> None:
        self.run_worker(self._reload_if_stale)  # type: ignore[arg-type]

    @on(Input.Submitted)
    async def _select_highlighted(self) -> None:
        await self._reload_if_stale()
        if self.highlighted_id:
            self.select_item(self.highlighted_id)

    @on(OptionList.OptionSelected)
    def _select_clicked(self, event: OptionList.OptionSelected) -> None:
        if event.option_id:
            self.select_item(event.option_id)

    async def _reload_if_stale(self) -> None:
        await self._reload_items(only_if_stale=True)

    async def _reload_items(self, only_if_stale: bool = False) -> None:
        async with self._reload_lock:
            query = self._search.value
            if only_if_stale and query == self._listed_query:
                return
            result = self._find_items(query.strip())
            items = await result if inspect.isawaitable(result) else result
            previous_id = self.highlighted_id if query == self._listed_query else None
            enabled = [index for index, item in enumerate(items) if not item.is_disabled]
            unchanged = [index for index in enabled if items[index].id == previous_id]
            options = [Option(item.content, item.id, item.is_disabled) for item in items]
            self._options.set_options(options or [Option("Nothing found.", disabled=True)])
            self._options.highlighted = next(iter(unchanged + enabled), None)
            self._listed_query = query
