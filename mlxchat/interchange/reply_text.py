"""Splits the text of an imported reply into reasoning and answer."""

import html
import re

from mlxchat.chat_formats.reasoning_parser import split_reply
from mlxchat.core.chat import Notice, Part, Reasoning, Text

OMISSION_NOTICE_KIND = "not_imported"

# Open WebUI stores reasoning as a quotation in a <details> element, whose tags start a line.
_DETAILS_START = re.compile(r'\s*<details\s(?=[^<>]*\btype="reasoning")([^<>]*)>')
_DETAILS_END = re.compile(r"^</details>", re.MULTILINE)
_SUMMARY = re.compile(r"\s*<summary>[^<]*</summary>")
_DURATION = re.compile(r'\bduration="(\d{1,9}(?:\.\d+)?)"')
_QUOTE_PREFIX = re.compile(r"^> ?", re.MULTILINE)


def parse_reply_text(text: str, reasoning: str = "") -> list[Part]:
    """`reasoning` is from a separate field. Without it, `text` may start with its reasoning."""
    seconds = 0.0
    if start := _DETAILS_START.match(text):
        body = text[start.end() :]
        if end := _DETAILS_END.search(body):
            body, text = body[: end.start()], body[end.end() :]
        else:
            body, _, text = body.partition("</details>")
        if summary := _SUMMARY.match(body):
            body = body[summary.end() :]
        reasoning = reasoning or _QUOTE_PREFIX.sub("", html.unescape(body)).strip()
        seconds = float(duration[1]) if (duration := _DURATION.search(start[1])) else 0.0
        text = text.lstrip("\n")
    elif not reasoning:
        reasoning, text = split_reply(text)
    parts: list[Part] = [Reasoning(reasoning, seconds=seconds)] if reasoning.strip() else []
    return [*parts, Text(text)] if text.strip() else parts


def create_omission_notice(content_type: str) -> Notice:
    return Notice(OMISSION_NOTICE_KIND, f"Content of type {content_type[:40]} was not imported.")
