"""Sends a chat's messages one at a time, and publishes the events of each reply."""

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING, Any

from textual.app import App

from mlxchat.core.chat import Attachment, Message, Notice, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.core.events import (
    AnswerDelta,
    AnswerPreview,
    Event,
    ModelInfo,
    Progress,
    ReasoningDelta,
    RepetitionSuspected,
    ReplyStarted,
    Stage,
)
from mlxchat.session.context.attachments import LongInputError
from mlxchat.session.session import ChatSession, EventStream
from mlxchat.tui.controllers.model import ModelController
from mlxchat.tui.controllers.tasks import TaskRunner
from mlxchat.tui.input_state import PendingMessage
from mlxchat.tui.state import Activity, Change, ChatState, StreamState, count_context_tokens

if TYPE_CHECKING:
    from mlxchat.tools.approval import Approval, ApprovalRequest

MIN_BELL_REPLY_SECONDS = 10
STATUS_INTERVAL_SECONDS = 0.5
MIN_SPEED_SAMPLE_SECONDS = 0.2
START_TIMEOUT_SECONDS = 5


class GenerationController:
    def __init__(
        self,
        app: App[Any],
        session: ChatSession,
        state: ChatState,
        tasks: TaskRunner,
        model: ModelController,
    ) -> None:
        self._app, self._session, self._state = app, session, state
        self._tasks, self._model = tasks, model
        self._task: asyncio.Task[None] | None = None
        self._is_end_reasoning_pending = False
        self._first_token_time = self._status_time = 0.0
        self._reply_started = asyncio.Event()
        self.is_foreground = asyncio.Event()

    @property
    def is_running(self) -> bool:
        return self._task is not None

    def send_message(self, message: PendingMessage) -> None:
        """During a reply, `message` is queued."""
        if self.is_running:
            self._state.input.queue.append(message)
        else:
            self._state.input.sent = message
            self.start_reply(self._generate_reply_to(message))

    def start_reply(self, events: EventStream) -> None:
        self._is_end_reasoning_pending = False
        self._reply_started.clear()
        self._state.stream, self._state.activity = StreamState(), Activity.RUNNING
        self._task = self._tasks.start_task(self._read_reply(events, self._state.stream))
        self._task.add_done_callback(self._finish_reply)  # also if cancelled before it starts

    async def cancel_and_wait(self) -> None:
        while self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def cancel_unless_started(self) -> None:
        """Cancel a reply that is not added to the chat within `START_TIMEOUT_SECONDS`."""
        if self.is_running:
            try:
                await asyncio.wait_for(self._reply_started.wait(), START_TIMEOUT_SECONDS)
            except TimeoutError:
                await self.cancel_and_wait()

    def end_reasoning(self) -> None:
        self._session.end_reasoning()
        self._is_end_reasoning_pending = True  # the request may not have started yet
        if self._state.stream:
            self._state.stream.is_answer_requested = True

    async def request_approval(self, request: "ApprovalRequest") -> "Approval":
        from mlxchat.tui.dialogs.tools import ApprovalDialog

        self._ring_bell_if_unfocused()
        self._set_activity(Activity.AWAITING_APPROVAL)
        await self.is_foreground.wait()  # the user decides with the call's chat in view
        self._set_activity(Activity.RUNNING)
        if approval := await ApprovalDialog(request).run_modal(self._app):
            return approval
        raise asyncio.CancelledError  # Esc stops the reply, as it does outside the dialog

    async def _generate_reply_to(self, message: PendingMessage) -> EventStream:
        """The message is `sent` until the session accepts it, and again if its turn is refused."""
        input_state, reply = self._state.input, None
        attachments = await self._fit_attachments(message) if message.attachments else []
        events = self._session.send_message(
            message.text, self.request_approval, attachments, message.replaces
        )
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    if isinstance(event, ReplyStarted):
                        input_state.sent, reply = None, event.reply
                    yield event
        except UserError:
            if reply and reply.id not in self._state.chat.messages:
                input_state.sent = message
            raise

    async def _fit_attachments(self, message: PendingMessage) -> list[Attachment]:
        self._model.handle_model_loaded(await self._session.backend_manager.load())
        try:
            return await self._session.fit_attachments(message.text, message.attachments)
        except LongInputError as error:
            from mlxchat.tui.dialogs.long_input import LongInputDialog

            dialog = LongInputDialog(error.cause)
        await self.is_foreground.wait()
        if mode := await dialog.run_modal(self._app):
            return await self._session.fit_attachments(message.text, message.attachments, mode)
        raise asyncio.CancelledError  # the message returns to the input

    async def _read_reply(self, events: EventStream, stream: StreamState) -> None:
        await self._model.ensure_model_selected()
        start_time = time.monotonic()
        reply: Message | None = None
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    if isinstance(event, ReplyStarted):
                        reply = event.reply
                    self._handle_event(event, stream)
                    self._state.publish_event(event)
        except UserError as error:
            if not (reply and Notice.from_error(error) in reply.parts):
                raise
            self._state.input.restore_pending_messages()  # the transcript displays the error
        finally:
            if time.monotonic() - start_time >= MIN_BELL_REPLY_SECONDS:
                self._ring_bell_if_unfocused()

    def _handle_reply_started(self, reply: Message, stream: StreamState) -> None:
        state = self._state
        self._reply_started.set()
        if not self._session.has_save_error:
            state.clear_notification()
        stream.initial_context_tokens = count_context_tokens(state, reply.id)
        stream.wait_start_time = time.monotonic()
        state.notify(Change.CHAT)

    def _handle_event(self, event: Event, stream: StreamState) -> None:
        if isinstance(event, ReasoningDelta | AnswerDelta):
            if not stream.token_count and isinstance(event, ReasoningDelta):
                self._tasks.start_task(self._probe_capabilities())
            self._count_tokens(event, stream)
            if self._is_end_reasoning_pending:
                self._is_end_reasoning_pending = False
                self._session.end_reasoning()
        elif isinstance(event, ReplyStarted):
            self._handle_reply_started(event.reply, stream)
        elif isinstance(event, ModelInfo):
            self._model.handle_model_loaded(event)
        elif isinstance(event, AnswerPreview):
            stream.answer_preview = event.answer
            self._state.notify()
        elif isinstance(event, RepetitionSuspected):
            stream.is_repeating = True
            self._state.notify()
        else:
            if isinstance(event, ToolResult):
                stream.is_answering, stream.wait_start_time = False, time.monotonic()
            elif isinstance(event, Progress) and event.stage is Stage.PREFILL:
                stream.initial_context_tokens = event.total - stream.token_count
            elif isinstance(event, Notice) and stream.token_count:
                stream.is_answer_requested = False  # the notice says what became of the request
            self._state.set_progress(event if isinstance(event, Progress) else None)

    async def _probe_capabilities(self) -> None:
        """Find out whether Ctrl+G and /continue work, so that they are offered only if so."""
        session = self._session
        if not session.capabilities.is_probed:
            with contextlib.suppress(UserError):
                await session.active_backend_manager.backend.probe_capabilities()
            self._state.notify()

    def _count_tokens(self, delta: ReasoningDelta | AnswerDelta, stream: StreamState) -> None:
        now = time.monotonic()
        if not stream.token_count:
            self._first_token_time = now
        stream.token_count += delta.tokens
        stream.wait_start_time = None
        was_answering, stream.is_answering = stream.is_answering, isinstance(delta, AnswerDelta)
        stream.is_answer_requested &= not stream.is_answering
        is_status_stale = now - self._status_time > STATUS_INTERVAL_SECONDS
        if is_status_stale or self._state.progress or was_answering != stream.is_answering:
            self._status_time, elapsed = now, now - self._first_token_time
            if elapsed > MIN_SPEED_SAMPLE_SECONDS:
                stream.tokens_per_second = (stream.token_count - 1) / elapsed
            self._state.set_progress(None)

    def _finish_reply(self, task: asyncio.Task[None]) -> None:
        state = self._state
        self._task = state.stream = None
        self._reply_started.set()  # nothing is left to wait for
        has_raised = not task.cancelled() and task.exception() is not None
        if not self._app.is_running:
            return
        if not (task.cancelled() and state.is_loading):  # stopping a reply does not stop a load
            state.progress = None
        if state.input.queue and not task.cancelled() and not has_raised:
            self.send_message(state.input.queue.pop(0))
            state.notify(Change.STATUS | Change.MESSAGES)
            return
        state.input.restore_pending_messages()
        last_message = state.chat.messages.get(state.chat.head or "")
        has_failed = last_message is not None and last_message.finish_reason == "error"
        state.activity = Activity.FAILED if has_raised or has_failed else Activity.FINISHED
        if last_message and last_message.finish_reason == "length":
            self._tasks.start_task(self._probe_capabilities())
        if state.progress:
            self._model.start_loading()
        elif not has_failed:  # after a crash, the next key reloads the model
            self._model.schedule_prefetch()
        state.notify(Change.CHAT | Change.REPLY_ENDED)

    def _set_activity(self, activity: Activity) -> None:
        self._state.activity = activity
        self._state.notify()

    def _ring_bell_if_unfocused(self) -> None:
        if not self._app.app_focus:
            self._app.bell()
