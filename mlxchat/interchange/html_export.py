"""A chat as one HTML page, with no script and no external request."""

from html import escape
from importlib import resources

from mlxchat.core.chat import Chat, Message, Notice, Part, Reasoning, Text
from mlxchat.interchange import labels
from mlxchat.markup.html_renderer import render_code_html, render_markdown_html, render_plain_html


def render_html_page(chat: Chat) -> str:
    title = escape(labels.format_title(chat))
    system = chat.settings.get("system")
    path = chat.get_active_path()
    sections = list(map(_render_message, path))
    if message := chat.find_summarized_message(path):
        summary = _render_collapsed(labels.SUMMARY_CAPTION, chat.summaries[message.id].text)
        sections.insert(path.index(message) + 1, summary)
    messages = "\n".join(sections)
    return f"""<!doctype html>
<html>
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta http-equiv="x-dns-prefetch-control" content="off">
<meta name="referrer" content="no-referrer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<header><h1>{title}</h1><p>{escape(labels.format_metadata(chat))}</p></header>
<main>
{_render_collapsed("System prompt", system) if system else ""}
{messages}
</main>
</body>
</html>
"""


def _render_message(message: Message) -> str:
    """Each reasoning part starts a row, beside the parts that follow it."""
    rows: list[tuple[str, list[str]]] = [("", [])]
    for part in message.parts:
        if not isinstance(part, Reasoning):
            rows[-1][1].append(_render_part(message, part))
        elif part.text.strip():
            rows.append((_render_reasoning(message, part), []))
    if finish_reason := labels.format_finish_reason(message):
        rows[-1][1].append(_render_notice(finish_reason))
    body = "".join(
        f'<div class="row">{reasoning}<div class="content">{"".join(content)}</div></div>\n'
        for reasoning, content in rows
        if reasoning or content
    )
    return (
        f'<section class="{message.role}"><h2>{labels.format_role(message)}</h2>\n{body}</section>'
    )


def _render_reasoning(message: Message, part: Reasoning) -> str:
    statistics = "".join(
        f" <span>{value}</span>" for value in labels.format_reasoning_statistics(message, part)
    )
    summary = f"<summary>Thought{statistics}</summary>"
    return f'<details class="reasoning">{summary}{_render_plain_text(part.text)}</details>'


def _render_part(message: Message, part: Part) -> str:
    assert not isinstance(part, Reasoning)
    if isinstance(part, Text):
        if message.role == "user":
            return _render_plain_text(part.text)
        return render_markdown_html(part.text)
    return (
        _render_notice(part.text)
        if isinstance(part, Notice) and not part.detail
        else _render_collapsed(*labels.get_caption_and_text(part))
    )


def _render_notice(text: str) -> str:
    return f'<p class="notice">{escape(text)}</p>'


def _render_collapsed(caption: str, text: str) -> str:
    summary = f"<summary>{escape(caption)}</summary>"
    return f'<details class="collapsed">{summary}{render_code_html(text)}</details>'


def _render_plain_text(text: str) -> str:
    return f'<div class="plain">{render_plain_html(text)}</div>'
