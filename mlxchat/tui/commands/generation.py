"""Commands that steer a reply, or request another one."""

from mlxchat.core.errors import UserError
from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.state import Change

GROUP = CommandGroup("Replies")


@GROUP.register("stop", "Stop the reply and keep what there is", key="escape")
async def cancel_current_activity(context: CommandContext, argument: str) -> None:
    """Esc leaves the innermost mode."""
    state, view = context.state, context.view
    state.clear_notification()
    context.app.screen.clear_selection()
    if state.input.stashed_text:
        state.input.clear_text()
    elif view.search_status:
        view.clear_search()
        view.select_message(None)
    elif state.input.is_reading_files:
        context.attachments.cancel_reading()
    elif state.is_downloading:
        await context.generation.cancel_and_wait()
        await context.model.cancel_download()
        state.set_notification(
            "Download cancelled. A message takes it up again; Ctrl+L lists other models."
        )
    elif context.generation.is_running:
        await context.generation.cancel_and_wait()
    elif context.session.is_compacting:
        context.session.cancel_compaction()
    elif state.input.replaces:
        state.input.cancel_edit()
    elif view.selected_message:
        view.select_message(None)
        view.follow_output()
    state.notify(Change.INPUT)


@GROUP.register(
    "answer",
    "Stop thinking and answer now",
    key="ctrl+g",
    is_available=lambda state: state.session.capabilities.can_continue_reasoning,
)
async def end_reasoning(context: CommandContext, argument: str) -> None:
    stream = context.state.stream
    if not stream or stream.is_answering:
        context.show_notification("The model is not thinking just now.")
    elif not context.state.session.capabilities.can_continue_reasoning:
        raise UserError("This server cannot be made to answer early. Esc stops the reply.")
    else:
        context.generation.end_reasoning()


@GROUP.register("accept", "Take the answer so far (Tab, if shown)")
async def accept_answer_preview(context: CommandContext, argument: str) -> None:
    if not context.state.answer_preview:
        raise UserError("There is no answer so far to accept.")
    context.session.end_reasoning(accept_preview=True)


@GROUP.register("thinking", "Open or close the thinking pane", key="ctrl+t")
async def toggle_reasoning(context: CommandContext, argument: str) -> None:
    context.view.toggle_reasoning()


def _list_model_names(context: CommandContext) -> list[str]:
    info = context.state.model_info
    used_names = [message.model for message in context.state.chat.messages.values()]
    served_names = info.served_models if info else ()
    return list(dict.fromkeys(filter(None, [*served_names, *used_names])))


@GROUP.register(
    "retry",
    "Write another version, by MODEL if named",
    key="ctrl+r",
    argument="[MODEL]",
    choices=_list_model_names,
    aliases=("regenerate",),
    requires_idle=True,
)
async def regenerate_reply(context: CommandContext, argument: str) -> None:
    generation, message = context.generation, context.get_target_message()
    generation.start_reply(
        context.session.regenerate_reply(message, generation.request_approval, argument or None)
    )


@GROUP.register(
    "continue",
    "Go on with a stopped or cut-off reply",
    requires_idle=True,
    is_available=lambda state: state.session.capabilities.can_continue_answer,
)
async def continue_reply(context: CommandContext, argument: str) -> None:
    generation, message = context.generation, context.get_target_message()
    generation.start_reply(context.session.continue_reply(message, generation.request_approval))


@GROUP.register(
    "think-longer",
    "Think some more, then answer again",
    requires_idle=True,
    is_available=lambda state: state.session.capabilities.can_continue_reasoning,
)
async def extend_reasoning(context: CommandContext, argument: str) -> None:
    generation, message = context.generation, context.get_target_message()
    generation.start_reply(context.session.extend_reasoning(message, generation.request_approval))


@GROUP.register("calls", "Open or close calls, excerpts or a long question")
async def toggle_tool_calls(context: CommandContext, argument: str) -> None:
    context.view.toggle_tool_calls()
