"""Asks how to read attached files that do not fit the context."""

from typing import ClassVar, get_args

from textual import on
from textual.binding import BindingType
from textual.content import Content
from textual.widgets import OptionList

from mlxchat.core.chat import LongInputMode
from mlxchat.tui.dialogs.base import create_description
from mlxchat.tui.dialogs.consent import ConsentDialog
from mlxchat.tui.dialogs.picker import MUTED_STYLE

_DESCRIPTIONS = {
    "search": "Send the passages that match each question.\nQuick, and best for finding a fact.",
    "scan": "Read everything in parts, and answer from notes.\nSlow, and best for an overview.",
}


class LongInputDialog(ConsentDialog[LongInputMode]):
    AUTO_FOCUS = "OptionList"
    DEFAULT_CSS = "LongInputDialog .frame OptionList { text-wrap: wrap; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("1", "respond('search')", ""),
        ("2", "respond('scan')", ""),
    ]

    def __init__(self, cause: str) -> None:
        options = [
            Content.assemble(
                (f"{number} {mode.title()}\n", "bold"), (_DESCRIPTIONS[mode], MUTED_STYLE)
            )
            for number, mode in enumerate(get_args(LongInputMode), 1)
        ]
        super().__init__(
            "The files do not fit",
            "↑↓ Enter choose · Esc back",
            create_description(cause),
            OptionList(*options, compact=True),
        )

    @on(OptionList.OptionSelected)
    def _select_mode(self, event: OptionList.OptionSelected) -> None:
        self.close(get_args(LongInputMode)[event.option_index])
