"""The chat list: search, open, rename and delete."""

from collections.abc import Awaitable, Callable
from datetime import date, datetime
from typing import ClassVar, Protocol

from textual import work
from textual.binding import Binding, BindingType
from textual.content import Content

from mlxchat.core.errors import UserError
from mlxchat.tui.dialogs.base import ConfirmDialog, TextDialog
from mlxchat.tui.dialogs.picker import MUTED_STYLE, Column, Picker, PickerItem, render_columns
from mlxchat.tui.sanitize import create_plain_content, render_title
from mlxchat.tui.state import Activity, ChatListEntry

MAX_ROW_COUNT = 100  # older chats are reached by searching
REFRESH_INTERVAL_SECONDS = 1  # while a reply is running
_STYLE_BY_ACTIVITY = {
    Activity.RUNNING: "$text-accent",
    Activity.AWAITING_APPROVAL: "$text-warning",
    Activity.FINISHED: "$text-success",
    Activity.FAILED: "$text-error",
}


class ChatSource(Protocol):
    async def search_chats(self, query: str, limit: int) -> list[ChatListEntry]: ...

    async def rename_chat(self, chat_id: str, title: str) -> None: ...

    async def delete_chat(self, chat_id: str) -> None: ...


def create_delete_dialog(title: str) -> ConfirmDialog:
    return ConfirmDialog(f"Delete “{title}”? This cannot be undone.")


class ChatPicker(Picker):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "rename", priority=True),
        Binding("ctrl+d", "delete", priority=True),
    ]

    def __init__(self, source: ChatSource, query: str) -> None:
        key_hints = "Enter open · ^R rename · ^D delete · Esc close"
        super().__init__("Chats", self._search_chats, key_hints=key_hints, query=query)
        self._source = source
        self._entries: dict[str, ChatListEntry] = {}

    def on_mount(self) -> None:
        self.set_interval(REFRESH_INTERVAL_SECONDS, self._refresh_activities)

    def action_rename(self) -> None:
        self._modify_highlighted(self._rename_chat)

    def action_delete(self) -> None:
        self._modify_highlighted(self._delete_chat)

    def _refresh_activities(self) -> None:
        if any(entry.activity is Activity.RUNNING for entry in self._entries.values()):
            self.schedule_reload()

    async def _search_chats(self, query: str) -> list[PickerItem]:
        try:
            entries = await self._source.search_chats(query, MAX_ROW_COUNT)
        except UserError as error:
            return [PickerItem("error", create_plain_content(str(error), "$text-error"), True)]
        self._entries = {entry.id: entry for entry in entries}
        items = [PickerItem(entry.id, _render_entry(entry)) for entry in entries]
        if len(entries) >= MAX_ROW_COUNT:
            items.append(PickerItem("more", Content("Type to find older chats."), True))
        return items

    @work
    async def _modify_highlighted(self, modify: Callable[[ChatListEntry], Awaitable[None]]) -> None:
        try:
            if entry := self._entries.get(self.highlighted_id or ""):
                await modify(entry)
        except UserError as error:
            self.notify(create_plain_content(str(error)).plain, severity="error", markup=False)
        self.schedule_reload()

    async def _rename_chat(self, entry: ChatListEntry) -> None:
        if title := await TextDialog("Title", entry.title).run_modal(self.app):
            await self._source.rename_chat(entry.id, title)

    async def _delete_chat(self, entry: ChatListEntry) -> None:
        if await create_delete_dialog(entry.title).run_modal(self.app):
            await self._source.delete_chat(entry.id)


def _render_entry(entry: ChatListEntry) -> Content:
    text, style = _format_timestamp(entry.updated), MUTED_STYLE
    if entry.activity:
        text, style = f"● {entry.activity.value}", _STYLE_BY_ACTIVITY[entry.activity]
    status = Column(text, 16, style, is_right_aligned=True)
    lines = [render_columns(Column(render_title(entry.title), 55), status)]
    if entry.snippet:
        lines.append(render_columns(Column("", 1), Column(entry.snippet, 69, MUTED_STYLE)))
    return Content("\n").join(lines)


def _format_timestamp(timestamp: float) -> str:
    local_time = datetime.fromtimestamp(timestamp)
    return local_time.strftime("today %H:%M" if local_time.date() == date.today() else "%Y-%m-%d")
