"""Commands for a chat that outgrows its context."""

from mlxchat.core.errors import UserError
from mlxchat.tui.commands.base import CommandContext, CommandGroup
from mlxchat.tui.state import Change

GROUP = CommandGroup("Long chats")


@GROUP.register("compact", "Summarize the chat now, to free the context", requires_idle=True)
async def compact_chat(context: CommandContext, argument: str) -> None:
    context.get_target_message()
    if turn_count := await context.compaction.compact_now():
        turns = "1 turn" if turn_count == 1 else f"{turn_count:,} turns"
        text = f"A summary now stands for {turns}. /summary shows it and lets you correct it."
    else:
        text = "There is nothing new to summarize."
    context.state.set_notification(text)


@GROUP.register("summary", "Read or correct the summary of earlier turns")
async def edit_summary(context: CommandContext, argument: str) -> None:
    from mlxchat.tui.dialogs.base import TextDialog

    chat = context.state.chat
    if not (message := chat.find_summarized_message(chat.get_active_path())):
        raise UserError("This chat has no summary yet. /compact writes one.")
    context.session.cancel_compaction()  # it would extend the text that is about to change
    old_text = chat.summaries[message.id].text
    description = "The model reads this in place of the earlier turns. Ctrl+J adds a line."
    text = await TextDialog("Summary", old_text, description).run_modal(context.app)
    if text == "":
        raise UserError("A summary cannot be empty, so it was not changed.")
    if text and text != old_text:
        context.session.correct_summary(message, text)
        context.model.schedule_prefetch()
        context.state.notify(Change.MESSAGES)
        context.show_notification("The summary is corrected.")
