"""Renders a chat in an export format. It needs no database, so an unsaved chat exports too."""

import dataclasses
import re
import unicodedata
from pathlib import Path

from mlxchat.core.chat import Chat, Message, Part, Reasoning
from mlxchat.core.errors import UserError
from mlxchat.interchange.native_json import serialize_chat
from mlxchat.interchange.training_export import build_chat_example, build_r1_example
from mlxchat.utils.files import write_atomically
from mlxchat.utils.sanitize import encode_json, replace_surrogates

EXPORT_FORMATS = ("md", "html", "json", "jsonl", "r1")

_FORMATS_BY_SUFFIX = {
    ".md": "md",
    ".markdown": "md",
    ".html": "html",
    ".htm": "html",
    ".json": "json",
    ".jsonl": "jsonl",
}
# 50 characters stay under the 255 bytes of a file name, even if HFS+ decomposes them.
_MAX_STEM_LENGTH = 50


def render_chat(chat: Chat, export_format: str, include_reasoning: bool = True) -> str:
    """JSON holds the whole tree; the other formats hold the active branch."""
    if not include_reasoning:
        messages = {message.id: _remove_reasoning(message) for message in chat.messages.values()}
        chat = dataclasses.replace(chat, messages=messages)
    if export_format == "md":
        from mlxchat.interchange.markdown_export import render_markdown_document

        return replace_surrogates(render_markdown_document(chat))
    if export_format == "html":
        from mlxchat.interchange.html_export import render_html_page

        return replace_surrogates(render_html_page(chat))
    if export_format == "json":
        return encode_json(serialize_chat(chat), indent=2) + "\n"
    if export_format == "jsonl":
        return encode_json(build_chat_example(chat)) + "\n"
    if export_format == "r1":
        return encode_json(build_r1_example(chat)) + "\n"
    raise UserError(f"There is no format '{export_format}'. Use {', '.join(EXPORT_FORMATS)}.")


def get_format_for_path(path: Path) -> str | None:
    if path.name.lower().endswith(".r1.jsonl"):
        return "r1"
    return _FORMATS_BY_SUFFIX.get(path.suffix.lower())


def get_default_filename(chat: Chat, export_format: str) -> str:
    words = re.findall(r"\w+", unicodedata.normalize("NFC", chat.title.lower()))
    stem = "-".join(words)[:_MAX_STEM_LENGTH].strip("-") or f"chat-{chat.id}"
    return f"{stem}.{'r1.jsonl' if export_format == 'r1' else export_format}"


def export_to_file(
    chat: Chat,
    path: Path,
    export_format: str,
    include_reasoning: bool = True,
    overwrite: bool = False,
) -> None:
    write_atomically(path, render_chat(chat, export_format, include_reasoning).encode(), overwrite)


def _remove_reasoning(message: Message) -> Message:
    parts: list[Part] = [part for part in message.parts if not isinstance(part, Reasoning)]
    return dataclasses.replace(message, parts=parts)
