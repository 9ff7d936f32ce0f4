"""A command, and the context in which its handler runs.

To add a command, decorate a handler in the module of its group, and describe it in
docs/chatting.md. It then has completion, a palette entry and a help line.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct, field
from textual.app import App

from mlxchat.core.chat import Message
from mlxchat.core.errors import UserError
from mlxchat.session.session import ChatSession
from mlxchat.tui.controllers.attachments import AttachmentController
from mlxchat.tui.controllers.compaction import CompactionController
from mlxchat.tui.controllers.editor import EditorController
from mlxchat.tui.controllers.generation import GenerationController
from mlxchat.tui.controllers.model import ModelController
from mlxchat.tui.controllers.workspace import Workspace
from mlxchat.tui.state import ChatState
from mlxchat.tui.widgets.text_input import TextInput
from mlxchat.tui.widgets.transcript.view import TranscriptView


class CommandContext(Struct, frozen=True):
    app: App[Any]
    workspace: Workspace
    editor: EditorController
    view: TranscriptView
    text_input: TextInput
    groups: Sequence["CommandGroup"]
    run_command: Callable[[str], object]
    # Of the chat that was active when the command started:
    session: ChatSession
    state: ChatState
    generation: GenerationController
    model: ModelController
    attachments: AttachmentController
    compaction: CompactionController

    def show_notification(self, text: str) -> None:
        self.workspace.active.state.set_notification(text)

    def copy_text(self, text: str, description: str) -> None:
        if not text:
            raise UserError(f"That message has no {description} to copy.")
        self.app.copy_to_clipboard(text)
        self.show_notification(f"Copied the {description}.")

    def get_target_message(self) -> Message:
        """The selected message, or else the last one."""
        chat = self.state.chat
        if chat.head is None:
            raise UserError("There is no message yet. Type one and press Enter.")
        return self.view.selected_message or chat.messages[chat.head]


Handler = Callable[[CommandContext, str], Awaitable[None]]


class Command(Struct, frozen=True):
    name: str
    summary: str
    handler: Handler
    key: str = ""
    argument: str = ""  # in brackets if optional; FILE and PATH are completed from the disk
    choices: Callable[[CommandContext], Sequence[str]] = lambda context: ()  # of the argument
    aliases: tuple[str, ...] = ()  # its names in other chat programs
    accepts_multiline: bool = False  # otherwise several lines that start with it are a message
    requires_idle: bool = False  # refused while the chat's reply is running
    blocks_input: bool = False  # type-ahead waits for it
    is_available: Callable[[ChatState], bool] = lambda state: True  # otherwise it is not listed

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.argument}".strip()

    @property
    def requires_argument(self) -> bool:
        return self.argument[:1].isalpha()

    @property
    def key_label(self) -> str:
        return self.key.replace("escape", "esc").title()


class CommandGroup(Struct):
    title: str
    commands: list[Command] = field(default_factory=list)

    def register(self, name: str, summary: str, **options: Any) -> Callable[[Handler], Handler]:
        """`options` are the optional fields of `Command`."""

        def add_command(handler: Handler) -> Handler:
            self.commands.append(Command(name, summary, handler, **options))
            return handler

        return add_command
