"""The top row: the chat's title, and a summary of the chats in the background."""

from collections import Counter

from textual.content import Content
from textual.reactive import reactive
from textual.widget import Widget

from mlxchat.tui.sanitize import render_title
from mlxchat.tui.state import Activity


class Header(Widget):
    ALLOW_SELECT = False

    _labels = reactive(("", ""))

    def show_title(self, title: str, background_activities: list[Activity]) -> None:
        counts = Counter(background_activities)
        summary = ", ".join(f"{count} {activity.value}" for activity, count in counts.items())
        self._labels = title, summary and f"  {summary} · ^O chats"
        self.display = bool(title or summary)

    def render(self) -> Content:
        title, summary = self._labels
        title_width = max(1, self.size.width - len(summary))
        return Content.assemble(
            Content.styled(render_title(title), "bold").truncate(
                title_width, ellipsis=True, pad=True
            ),
            (summary, "$text-accent"),
        )
