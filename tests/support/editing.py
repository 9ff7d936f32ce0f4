"""Attaches real files, scripts a reply, and applies it as the window does."""

from pathlib import Path

from mlxchat.core.chat import Message, Text
from mlxchat.documents.attachments import load_attachments
from mlxchat.editing.backups import BackupStore
from mlxchat.editing.planner import ChangePlanner
from mlxchat.markup.block_parser import extract_code_blocks


def create_fence(code, info="python"):
    return f"```{info}\n{code.removesuffix(chr(10))}\n```\n"


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


class EditingChat:
    def __init__(self, *attached_paths, is_persistent=True):
        self.backups, self.attached_paths = BackupStore(is_persistent), attached_paths
        attachments = load_attachments(attached_paths).attachments
        self.messages = [Message("user", None, [*attachments, Text("Change it.")])]

    def add_reply(self, text, *parts):
        if self.messages[-1].role == "assistant":
            self.messages.append(Message("user", None, [Text("And another change.")]))
        self.messages.append(Message("assistant", None, [*parts, Text(text)]))
        return self

    @property
    def planner(self):
        return ChangePlanner(self.messages, self.backups, self.attached_paths)

    @property
    def blocks(self):
        return extract_code_blocks(self.messages[-1].text)

    def plan_change(self, file_argument=""):
        return self.planner.plan_any_block(self.blocks, file_argument)

    def apply_change(self, file_argument=""):
        proposal = self.plan_change(file_argument)
        self.backups.write_change(proposal.change, "chat")
        return proposal

    def undo_change(self):
        self.backups.restore_backup(self.backups.find_last_backup("chat"))
