"""A chat as Markdown for GitHub, in which no message can hide text or affect the next."""

import html
import re

from mlxchat.core.chat import Chat, Message, Notice, Part, Reasoning, Text
from mlxchat.interchange import labels
from mlxchat.markup.github_renderer import (
    escape_github_text,
    render_github_code,
    render_github_markdown,
    render_github_plain,
)


def render_markdown_document(chat: Chat) -> str:
    blocks = [
        f"# {escape_github_text(labels.format_title(chat))}",
        escape_github_text(labels.format_metadata(chat)),
    ]
    if system := chat.settings.get("system"):
        blocks.append(_render_details("System prompt", _render_paragraphs(system)))
    path = chat.get_active_path()
    summarized_message = chat.find_summarized_message(path)
    for message in path:
        blocks += [
            f"## {labels.format_role(message)}",
            *(_render_part(message, p) for p in message.parts),
        ]
        blocks.append(_render_notice(labels.format_finish_reason(message)))
        if message is summarized_message:
            summary = _render_paragraphs(chat.summaries[message.id].text)
            blocks.append(_render_details(labels.SUMMARY_CAPTION, summary))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_part(message: Message, part: Part) -> str:
    if isinstance(part, Text):
        render = render_github_plain if message.role == "user" else render_github_markdown
        return render(part.text)
    if isinstance(part, Reasoning):
        caption = " · ".join(["Thought", *labels.format_reasoning_statistics(message, part)])
        return _render_details(caption, _render_paragraphs(part.text)) if part.text.strip() else ""
    if isinstance(part, Notice) and not part.detail:
        return _render_notice(part.text)
    caption, text = labels.get_caption_and_text(part)
    return _render_details(caption, render_github_code(text))


def _render_notice(text: str) -> str:
    return f"> {escape_github_text(' '.join(text.split()))}" if text else ""


def _render_details(caption: str, body: str) -> str:
    caption = html.escape(" ".join(caption.split()), quote=False)
    return f"<details>\n<summary>{caption}</summary>\n\n{body}\n\n</details>"


def _render_paragraphs(text: str) -> str:
    """Plain text that wraps. Markdown is not parsed in an HTML block without blank lines."""
    lines = html.escape(text, quote=False).strip().splitlines()
    text = "\n".join(re.sub(r"^\s+", lambda m: "&nbsp;" * len(m[0]), s.rstrip()) for s in lines)
    paragraphs = (paragraph.replace("\n", "<br>\n") for paragraph in re.split(r"\n\n+", text))
    return "\n".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
