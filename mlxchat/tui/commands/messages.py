"""Commands that select, edit and copy messages, and switch between their versions."""

from collections import Counter

from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.state import Change

GROUP = CommandGroup("Messages")


@GROUP.register("back", "Select the message before", key="ctrl+b")
async def select_previous_message(context: CommandContext, argument: str) -> None:
    _move_selection(context, -1)


@GROUP.register("forward", "Select the message after", key="ctrl+f")
async def select_next_message(context: CommandContext, argument: str) -> None:
    _move_selection(context, 1)


@GROUP.register("top", "Go to the start (Home on an empty prompt)")
async def scroll_to_top(context: CommandContext, argument: str) -> None:
    context.view.scroll_to(y=0)


@GROUP.register("bottom", "Go to the end (End on an empty prompt)")
async def scroll_to_bottom(context: CommandContext, argument: str) -> None:
    context.view.select_message(None)
    context.view.follow_output()


@GROUP.register("edit", "Edit the selected or last question", requires_idle=True)
async def edit_user_message(context: CommandContext, argument: str) -> None:
    path = context.state.chat.get_path_to(context.get_target_message().id)
    if user_messages := [message for message in path if message.role == "user"]:
        context.view.select_message(None)
        context.state.input.edit_message(user_messages[-1])
        context.state.notify(Change.INPUT)


@GROUP.register("older", "Previous version (← on an empty prompt)", requires_idle=True)
async def show_previous_version(context: CommandContext, argument: str) -> None:
    _switch_version(context, -1)


@GROUP.register("newer", "Next version (→ on an empty prompt)", requires_idle=True)
async def show_next_version(context: CommandContext, argument: str) -> None:
    _switch_version(context, 1)


@GROUP.register("copy", "Copy the answer", key="ctrl+y")
async def copy_message(context: CommandContext, argument: str) -> None:
    message = context.get_target_message()
    context.copy_text(message.text, "answer" if message.role == "assistant" else "question")


@GROUP.register("copy-thinking", "Copy the reasoning")
async def copy_reasoning(context: CommandContext, argument: str) -> None:
    context.copy_text(context.get_target_message().reasoning, "reasoning")


def _move_selection(context: CommandContext, step: int) -> None:
    path, selected = context.state.chat.get_active_path(), context.view.selected_message
    index = max(0, (path.index(selected) if selected in path else len(path)) + step)
    context.view.select_message(path[index] if index < len(path) else None)


def _switch_version(context: CommandContext, step: int) -> None:
    chat, selected = context.state.chat, context.view.selected_message
    child_counts = Counter(message.parent for message in chat.messages.values())
    path = chat.get_path_to(selected.id if selected else chat.head)
    if not (forks := [message for message in path if child_counts[message.parent] > 1]):
        return
    fork = forks[-1]
    versions = chat.get_siblings(fork)
    if 0 <= (index := versions.index(fork) + step) < len(versions):
        context.session.switch_branch(versions[index])
        context.state.notify(Change.MESSAGES)
        # Selecting an earlier message scrolls to it, and makes it the target of the next step.
        context.view.select_message(versions[index] if selected or fork is not path[-1] else None)
        context.model.schedule_prefetch()
