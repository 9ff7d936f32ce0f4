"""The bottom row: model, speed and context usage, or the progress of a load."""

from textual.content import Content
from textual.reactive import reactive
from textual.widget import Widget

from mlxchat.core.chat import Message, Usage
from mlxchat.core.events import ModelInfo
from mlxchat.tui.state import ChatState, count_context_tokens
from mlxchat.utils.formatting import format_progress
from mlxchat.utils.sanitize import sanitize_line

MAX_MODEL_NAME_WIDTH = 16


class StatusBar(Widget):
    ALLOW_SELECT = False

    _fields: reactive[tuple[str, ...]] = reactive(("",))

    def show_status(self, state: ChatState, selected_message: Message | None) -> None:
        fields = _format_model_fields(state, selected_message)
        settings = state.session.settings
        if settings.preset:
            fields.append(settings.preset)
        if settings.tools:
            fields.append("tools")
        if not state.is_saved:
            fields.append("not saved")
        self._fields = tuple(fields)

    def render(self) -> Content:
        model_label, *other_fields = map(sanitize_line, self._fields)
        suffix = Content("".join(f" · {field}" for field in other_fields))
        label_width = max(1, self.size.width - suffix.cell_length)
        label = Content.styled(model_label, "$text-primary")
        return label.truncate(label_width, ellipsis=True) + suffix


def _format_model_fields(state: ChatState, selected_message: Message | None) -> list[str]:
    info, chat = state.model_info, state.chat
    if state.progress:
        return [format_progress(state.progress) + ("" if state.progress.total else "…")]
    if not info:
        return ["No model is loaded"]
    if state.is_unloaded:
        return [info.label, "unloaded until you type"]
    limit = state.session.context_length
    if stream := state.stream:
        token_count = stream.initial_context_tokens + stream.token_count
        reply = state.session.active_reply
        return _format_reply_fields(
            info, reply, stream.tokens_per_second, f"{token_count:,}", limit
        )
    message = selected_message or chat.messages.get(chat.head or "")
    usage = (message and message.usage) or Usage()
    token_count = count_context_tokens(state, message.id if message else None)
    is_estimated = usage.is_estimated or (token_count and not usage.prompt_tokens)
    context_used = f"{'~' if is_estimated else ''}{token_count:,}"
    return _format_reply_fields(info, message, usage.tokens_per_s, context_used, limit)


def _format_reply_fields(
    info: ModelInfo,
    reply: Message | None,
    tokens_per_second: float,
    context_used: str,
    context_length: int | None,
) -> list[str]:
    """The figures follow the name of the model that wrote `reply`, which may not be loaded."""
    decimal_count = 1 if tokens_per_second < 9.95 else 0
    speed = [f"{tokens_per_second:.{decimal_count}f} tok/s"] if tokens_per_second else []
    if reply and reply.model and reply.model != info.name:
        next_model = info.label.partition(" · ")[0]
        if len(next_model) > MAX_MODEL_NAME_WIDTH:  # the end of a name gives the model's size
            next_model = f"…{next_model[1 - MAX_MODEL_NAME_WIDTH :]}"
        reply_model = reply.model.rstrip("/").rpartition("/")[2]
        return [reply_model, *speed, f"{context_used} context", f"next reply: {next_model}"]
    context_limit = f"/{context_length:,}" if context_length else ""
    return [info.label, *speed, f"{context_used}{context_limit} context"]
