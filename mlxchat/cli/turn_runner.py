"""Runs the turn of `mlxchat ask`, and closes the session however the turn ends."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Sequence

from mlxchat.cli.approval import prompt_for_approval
from mlxchat.cli.json_output import encode_completion, is_reply_complete
from mlxchat.cli.output import EventPrinter, write_text
from mlxchat.core.chat import Attachment, Message
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.events import ModelInfo, ReplyStarted, VoteFinished
from mlxchat.session.context.attachments import LONG_INPUT_REMEDIES
from mlxchat.session.manager import SessionManager
from mlxchat.session.session import ChatSession, EventStream

FAILED_STATUS, INCOMPLETE_STATUS = 1, 3
CLOSE_TIMEOUT_SECONDS = 0.3  # applies after a signal


class TurnRunner:
    """Each public coroutine returns the exit status, and is run through `run_until_signal`."""

    def __init__(
        self, manager: SessionManager, session: ChatSession, as_json: bool, show_reasoning: bool
    ) -> None:
        self._manager, self._session, self._as_json = manager, session, as_json
        # Probing costs time, so a preview that is not printed is not requested.
        show_preview = bool(session.settings.answer_preview)
        session.settings = dataclasses.replace(session.settings, answer_preview=show_preview)
        self._printer = printer = EventPrinter(not as_json, show_reasoning, show_preview)
        printer.is_math_rendered = not session.settings.schema
        self._start_time = time.monotonic()
        self._load_seconds: float | None = None
        manager.on_progress = lambda _, progress: printer.print_progress(progress)
        manager.on_save_error = lambda _, error: printer.print_notice(str(error), is_urgent=True)

    async def send_message(self, piped_text: str, prompt: str, files: Sequence[Attachment]) -> int:
        settings = self._session.settings
        text, files = await self._fit_input(piped_text, prompt, files)
        events = self._session.send_message(text, prompt_for_approval, files)
        try:
            return await self._print_reply(events, is_sampled=settings.samples > 1)
        except UserError as error:
            is_too_long = error.code is ErrorCode.CONTEXT_LENGTH_EXCEEDED
            if not (is_too_long and (piped_text or files) and settings.long_input == "refuse"):
                raise
            remedies = [*error.remedies, *LONG_INPUT_REMEDIES]
            raise UserError(error.cause, error.code, remedies) from error

    async def continue_reply(self, reply: Message) -> int:
        return await self._print_reply(self._session.continue_reply(reply, prompt_for_approval))

    async def print_prompt(self, piped_text: str, prompt: str, files: Sequence[Attachment]) -> int:
        from mlxchat.backends.local import LocalBackend

        session = self._session
        if not isinstance(backend := session.backend_manager.backend, LocalBackend):
            raise UserError("A server builds its own prompt. Use --show-prompt with --local.")
        text, files = await self._fit_input(piped_text, prompt, files)
        text = session.settings.apply_template(text)
        message = session.create_user_message(text, files, session.chat.head)
        rendered_prompt = await backend.render_prompt(await session.build_request(message))
        self._printer.end_line()
        write_text(sys.stdout, rendered_prompt)
        return 0

    async def run_until_signal(self, run_turn: Callable[[], Awaitable[int]]) -> int:
        """Return the status of `run_turn`, or 128 plus the signal that stopped it."""
        loop, task, stop_signal = asyncio.get_running_loop(), asyncio.current_task(), 0
        assert task

        def handle_signal(signal_number: int) -> None:
            nonlocal stop_signal
            if not (stop_signal and signal_number == signal.SIGHUP):
                stop_signal = signal_number
                task.cancel()

        loop.set_exception_handler(_report_loop_exception)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(signal_number, handle_signal, signal_number)
        # Not through the loop, which on closing would restore the default action.
        if (hangup_handler := signal.getsignal(signal.SIGHUP)) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, lambda n, _: loop.call_soon_threadsafe(handle_signal, n))
        terminal_descriptors = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
        try:
            return await run_turn()
        except asyncio.CancelledError:
            pass
        except (OSError, UserError) as error:
            # A write to a closed terminal can fail before its SIGHUP is delivered.
            if not all(map(os.isatty, terminal_descriptors)):
                stop_signal = signal.SIGHUP
            elif isinstance(error, BrokenPipeError):
                stop_signal = signal.SIGPIPE
            else:
                raise
        finally:
            await self._close_session(CLOSE_TIMEOUT_SECONDS if stop_signal else None)
            signal.signal(signal.SIGHUP, signal.SIG_IGN if stop_signal else hangup_handler)
        return 128 + stop_signal

    async def _fit_input(
        self, piped_text: str, prompt: str, files: Sequence[Attachment]
    ) -> tuple[str, Sequence[Attachment]]:
        """Piped text goes before the prompt, or becomes a file if it is searched or scanned."""
        session, piped_file = self._session, Attachment("stdin", piped_text)
        if piped_text and session.settings.long_input != "refuse":
            files = [piped_file, *files]
        if files:
            await session.backend_manager.load()
            self._record_load_time()
            files = await session.fit_attachments(prompt, files)
            if files[0] is piped_file:
                files = files[1:]
            elif session.settings.long_input != "refuse":
                piped_text = ""
            self._printer.print_attachments(files, *await session.count_tokens(files))
        return "\n\n".join(filter(None, [piped_text, prompt])), files

    async def _print_reply(self, events: EventStream, is_sampled: bool = False) -> int:
        session = self._session
        async with contextlib.aclosing(events):
            async for event in events:
                if isinstance(event, ReplyStarted):
                    replies: Sequence[Message] = [event.reply]
                elif isinstance(event, VoteFinished):
                    replies = event.replies
                elif isinstance(event, ModelInfo):
                    self._record_load_time()
                if is_sampled:
                    self._printer.print_sample_event(event)
                else:
                    self._printer.print_event(event)
        self._printer.end_line()
        reply = replies[0]
        if self._as_json:
            completion = encode_completion(session.chat.id, replies, self._load_seconds or 0)
            write_text(sys.stdout, completion + "\n")
        await session.flush()
        if session.has_save_error:
            return FAILED_STATUS
        await session.prefetch(session.create_user_message("", (), reply.id))
        # --json reports a cut-off answer in `finish_reason`, but --schema promises a valid one.
        allows_incomplete = self._as_json and not session.settings.schema
        return 0 if allows_incomplete or is_reply_complete(reply) else INCOMPLETE_STATUS

    def _record_load_time(self) -> None:
        if self._load_seconds is None:
            self._load_seconds = time.monotonic() - self._start_time

    async def _close_session(self, timeout_seconds: float | None) -> None:
        with contextlib.suppress(OSError):  # the terminal or pipe may be closed
            self._printer.end_line()
        with contextlib.suppress(asyncio.CancelledError, TimeoutError):
            await asyncio.wait_for(self._manager.close(), timeout_seconds)


def _report_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    """asyncio's own report quotes the error and the callback's arguments."""
    if isinstance(error := context.get("exception"), Exception):
        sys.excepthook(type(error), error, error.__traceback__)
