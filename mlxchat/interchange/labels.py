"""Headings and captions that the Markdown and HTML exports share."""

from datetime import UTC, datetime

from mlxchat.core.chat import Attachment, Chat, Message, Notice, Reasoning, ToolCall, ToolResult

SUMMARY_CAPTION = "Summary of the chat so far"
_FINISH_REASON_LABELS = {
    "length": "Cut off by the token limit.",
    "loop": "Cut off because it repeated itself.",
    "stopped": "Stopped.",
    "error": "Ended by an error.",
    "interrupted": "Interrupted.",
}


def format_title(chat: Chat) -> str:
    return " ".join(chat.title.split()) or "Chat"


def format_metadata(chat: Chat) -> str:
    """The date and the models. UTC makes the output independent of the time zone."""
    models = dict.fromkeys(" ".join(m.model.split()) for m in chat.get_active_path() if m.model)
    return " · ".join([f"{datetime.fromtimestamp(chat.created, UTC):%Y-%m-%d %H:%M} UTC", *models])


def format_role(message: Message) -> str:
    return "You" if message.role == "user" else "Assistant"


def format_finish_reason(message: Message) -> str:
    return _FINISH_REASON_LABELS.get(message.finish_reason, "")


def format_reasoning_statistics(message: Message, reasoning: Reasoning) -> list[str]:
    seconds = [f"{max(1, round(reasoning.seconds)):,} s"] if reasoning.seconds else []
    prefix = "~" if message.usage and message.usage.is_estimated else ""
    tokens = f"{prefix}{reasoning.tokens:,} token{'s' * (reasoning.tokens != 1)}"
    return [*seconds, tokens] if reasoning.tokens else seconds


def get_caption_and_text(part: Attachment | Notice | ToolCall | ToolResult) -> tuple[str, str]:
    """For a part that is displayed collapsed."""
    if isinstance(part, ToolCall):
        return f"Tool call: {part.name}", part.arguments
    if isinstance(part, ToolResult):
        return "Tool error" if part.failed else "Tool result", part.text
    if isinstance(part, Notice):
        return part.text, part.detail or ""
    return f"File: {part.name}", part.text
