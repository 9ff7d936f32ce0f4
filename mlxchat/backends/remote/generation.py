"""One reply from a server: a request, and a continuation if its reasoning has to be closed."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial

from mlxchat.backends.remote.accumulators import ToolCallAccumulator, UsageAccumulator
from mlxchat.backends.remote.capabilities import format_model_names
from mlxchat.backends.remote.chunk_parser import Delta
from mlxchat.backends.remote.continuation import CHAT_PATH, build_continuation, probe_prefill_mode
from mlxchat.backends.remote.delta_classifier import DeltaClassifier, TextDeltaType
from mlxchat.backends.remote.errors import ServerError
from mlxchat.backends.remote.http_client import JsonObject
from mlxchat.backends.remote.model import PrefillMode, RemoteModel
from mlxchat.backends.remote.notices import (
    CANNOT_CONTINUE,
    REASONING_CONTINUES,
    create_no_answer_stop,
    create_server_limit_notice,
)
from mlxchat.backends.remote.request_builder import RequestBuilder
from mlxchat.backends.remote.stream import ResponseStream
from mlxchat.backends.remote.tool_content import create_content_parser
from mlxchat.chat_formats.base import is_reasoning_disabled
from mlxchat.chat_formats.tool_call_parser import CALL_IN_REASONING
from mlxchat.core.chat import FinishReason, Notice
from mlxchat.core.errors import UserError
from mlxchat.core.events import (
    AnswerDelta,
    Event,
    Progress,
    ReasoningDelta,
    RepetitionSuspected,
    ReplyFinished,
)
from mlxchat.core.request import AssistantPrefix, GenerationRequest
from mlxchat.generation.early_exit import SERVER_CANNOT_PROBE
from mlxchat.generation.stopping import ANSWER_NOW, ENDED_IN_REASONING, StoppingCriteria

RETRY_DELAYS_SECONDS = (0.5, 1.5)
MAX_RETRY_AFTER_SECONDS = 10
# A server with one slot does not answer a probe until the running reply has ended.
PROBE_TIMEOUT_SECONDS = 5

# Approximately one token. Most chunks hold one, but a gateway may merge many.
_PIECE = re.compile(r"\s*(?:[^\s\u2e80-\ud7ff]{1,24}|[\u2e80-\ud7ff]{1,4})\s*|\s+")


class RemoteGeneration:
    _classifier: DeltaClassifier  # of the current response

    def __init__(self, model: RemoteModel, request: GenerationRequest) -> None:
        self._model, self._request = model, request
        self._usage = UsageAccumulator()
        self._builder = RequestBuilder(model, request)
        self._criteria = StoppingCriteria(request.stopping, self._builder.prompt.remaining_tokens)
        self._tool_calls = ToolCallAccumulator(request)
        self._prefix = request.assistant_prefix or AssistantPrefix()
        self._is_reasoning_closed = bool(self._prefix.answer)
        self._stream: ResponseStream | None = None
        self._end_reasoning_probe: asyncio.Task[bool] | None = None
        self._close_notice: Notice | None = None  # why the reasoning must be closed
        self._stop: tuple[FinishReason, Notice] | None = None
        self._stop_string_hit_reasoning = False
        self._ignores_near_limit = False
        self._close_count = 0
        self._trusts_reasoning_switch = False

    def end_reasoning(self) -> None:
        """The reply keeps streaming until the server is known to support continuation."""
        if self._stream and not self._end_reasoning_probe:
            self._end_reasoning_probe = asyncio.create_task(self._probe_continuation(None))
            self._end_reasoning_probe.add_done_callback(self._wake_consumer)

    async def stream_events(self) -> AsyncGenerator[Event, None]:
        if self._prefix != AssistantPrefix():
            await self._require_continuation()
        elif is_reasoning_disabled(self._request) and self._expects_reasoning:
            # If text were taken for reasoning that cannot be closed, there would be no answer.
            self._trusts_reasoning_switch = not await self._probe_continuation(
                PROBE_TIMEOUT_SECONDS
            )
        if self._request.stopping.early_exit:
            yield SERVER_CANNOT_PROBE
        try:
            needs_response = True
            while needs_response:
                async with aclosing(self._stream_with_retries()) as events:
                    async for event in events:
                        yield event
                needs_response, transition = await self._prepare_next_response()
                if transition:
                    yield transition
        finally:
            self._stream = None
            if probe := self._end_reasoning_probe:
                probe.cancel()
                await asyncio.wait([probe])
        for event in await self._build_final_events():
            yield event

    async def _require_continuation(self) -> None:
        model = self._model
        await probe_prefill_mode(model)
        if not (model.can_continue_answer if self._prefix.answer else model.can_continue_reasoning):
            raise UserError(f"The server at {model.client.host} {CANNOT_CONTINUE}. Ask again.")

    async def _probe_continuation(self, timeout: float | None) -> bool:
        with suppress(TimeoutError, ServerError):
            async with asyncio.timeout(timeout):
                await probe_prefill_mode(self._model)
                return self._model.can_continue_reasoning
        return False

    async def _prepare_next_response(self) -> tuple[bool, Event | None]:
        """Whether the reply needs another response, and the event that precedes it."""
        notice, self._close_notice = self._close_notice, None
        if not (notice or self._stop_string_hit_reasoning):
            return False, None
        await probe_prefill_mode(self._model)
        if can_continue := self._model.can_continue_reasoning:
            reasoning = self._prefix.reasoning + "".join(self._classifier.reasoning_parts)
            self._prefix, self._is_reasoning_closed = AssistantPrefix(reasoning), bool(notice)
            self._close_count += bool(notice)
        if not notice:
            # Servers match stop strings in the reasoning too, so only the client matches them now.
            self._stop_string_hit_reasoning = False
            self._builder.unsupported_parameters.add("stop")
            return True, None if can_continue else ReasoningDelta("\n\n", tokens=0)
        if not can_continue:
            self._stop = create_no_answer_stop(notice)
        return can_continue, notice if self._close_count == 1 else None

    async def _stream_with_retries(self) -> AsyncGenerator[Event, None]:
        """One response. The request is repeated only while no token has arrived."""
        delays, start_token_count = iter(RETRY_DELAYS_SECONDS), self._criteria.completion_tokens
        while True:
            url, body = await self._build_request()
            self._classifier = self._create_classifier()
            stream = self._stream = ResponseStream(self._model.client, url, body)
            try:
                async with stream:
                    while not self._is_aborted and (batch := await stream.read_batch()) is not None:
                        await self._process_batch(batch)
                        for event in self._drain_events(stream):
                            yield event
                break
            except ServerError as error:
                if stream.first_token_time:
                    self._classifier.finish(self._expects_reasoning, is_truncated=True)
                    for event in self._drain_events(stream):
                        yield event
                    raise
                if not self._builder.handle_rejection(error, body):
                    delay = self._get_retry_delay(error, next(delays, None))
                    yield Progress(f"Trying the server again in {delay:g} s")
                    await asyncio.sleep(delay)
        self._finish_response(stream, body, self._criteria.completion_tokens - start_token_count)
        for event in self._drain_events(stream):
            yield event

    @property
    def _is_aborted(self) -> bool:
        return bool(self._close_notice or self._stop or self._classifier.is_complete)

    @property
    def _remaining_tokens(self) -> int:
        # Without --context, the remaining context is an estimate, so the server enforces it.
        request = self._request
        limit = (
            self._criteria.token_limit if request.context_length else request.stopping.max_tokens
        )
        return limit - self._criteria.completion_tokens

    @property
    def _expects_reasoning(self) -> bool:
        """Whether content without a start marker is probably reasoning."""
        return self._model.is_reasoning_model and not self._trusts_reasoning_switch

    @property
    def _omits_answer_header(self) -> bool:
        """Once only, let the model choose between an answer's header and a tool call's."""
        model, request = self._model, self._request
        has_header = model.markers.answer_opening and model.prefill_mode is PrefillMode.RAW_PROMPT
        may_call_tool = request.tools and request.tool_choice != "none"
        return bool(has_header and may_call_tool) and self._close_count == 1

    def _wake_consumer(self, _: object) -> None:
        if self._stream:
            self._stream.wake_consumer()

    async def _build_request(self) -> tuple[str, JsonObject]:
        path, body = CHAT_PATH, self._builder.build_body(max(1, self._remaining_tokens))
        if self._is_reasoning_closed or self._prefix.reasoning:
            path, body = await build_continuation(
                self._model,
                body,
                self._prefix,
                self._is_reasoning_closed,
                self._omits_answer_header,
            )
        return self._model.profile.base_url + path, self._builder.remove_unsupported(body)

    def _create_classifier(self) -> DeltaClassifier:
        model = self._model
        create_parser = partial(create_content_parser, model.profile.chat_format, self._request)
        create_classifier = partial(
            DeltaClassifier,
            model.markers,
            self._builder.stop_strings,
            create_call_parser=create_parser,
        )
        if self._omits_answer_header:
            return create_classifier()
        if self._is_reasoning_closed:
            return create_classifier("answering", bool(self._prefix.answer))
        if self._prefix.reasoning:
            return create_classifier("thinking", resumed=True)
        provisional_type: TextDeltaType | None = None
        if model.may_omit_reasoning_start_tag:
            provisional_type = ReasoningDelta if self._expects_reasoning else AnswerDelta
        return create_classifier(provisional_type=provisional_type)

    def _drain_events(self, stream: ResponseStream) -> list[Event]:
        events, prompt = self._classifier.drain_events(), self._builder.prompt
        if stream.first_token_time and prompt.truncation_notice:
            events.insert(0, prompt.truncation_notice)
            prompt.truncation_notice = None
        if self._criteria.take_repetition_hint():
            events.append(RepetitionSuspected())
        if (probe := self._end_reasoning_probe) and probe.done() and not probe.result():
            self._end_reasoning_probe = None
            events.append(REASONING_CONTINUES)
        return events

    def _get_retry_delay(self, error: ServerError, delay: float | None) -> float:
        """Raises if the request must not be retried."""
        client, names = self._model.client, self._model.profile.served_models
        if error.status_code == 404 and names:
            raise UserError(f"{error} It lists: {format_model_names(client, names)}.")
        retry_after = error.retry_after
        if delay is None or retry_after is None or retry_after > MAX_RETRY_AFTER_SECONDS:
            raise error
        return max(delay, retry_after)

    async def _process_batch(self, deltas: list[Delta]) -> None:
        classifier, criteria = self._classifier, self._criteria
        for delta in deltas:
            if self._is_reasoning_closed and delta.reasoning.strip():
                raise ServerError(
                    "The server began new reasoning instead of continuing. Ask again."
                )
            self._model.reasoning_field = delta.reasoning_field or self._model.reasoning_field
            for piece in _PIECE.findall("" if self._is_reasoning_closed else delta.reasoning):
                if await self._should_abort(is_reasoning=not classifier.has_answer):
                    return
                classifier.add_reasoning(piece)
                criteria.add_token(piece, is_reasoning=True)
            for piece in _PIECE.findall(delta.content):
                is_reasoning = classifier.is_reasoning and not classifier.has_reasoning_field
                if await self._should_abort(is_reasoning):
                    return
                classifier.add_content(piece)
                criteria.add_token(piece, classifier.is_reasoning)
            for fragment in delta.tool_calls:
                if await self._should_abort(is_reasoning=False):
                    return
                self._tool_calls.add_fragment(fragment)
                criteria.add_token(fragment.arguments, is_reasoning=False)
        probe = self._end_reasoning_probe
        is_end_requested = probe and probe.done() and probe.result()
        is_closable = (
            classifier.is_reasoning and classifier.reasoning_parts and not self._tool_calls
        )
        if is_end_requested and is_closable:
            self._close_notice = ANSWER_NOW

    async def _should_abort(self, is_reasoning: bool) -> bool:
        """Called before each piece, so that a reply that ends exactly at a limit is complete."""
        if self._classifier.is_complete:
            return True
        stop = self._criteria.get_stop_reason()
        if stop and (stop[0] == "loop" or self._remaining_tokens <= 0):
            self._stop = stop
        elif is_reasoning and not self._tool_calls:
            notice = self._criteria.get_close_reason()
            if notice and (notice.kind != "near_limit" or await self._can_close_near_limit()):
                self._close_notice = notice
        return self._is_aborted

    async def _can_close_near_limit(self) -> bool:
        """Reasoning that cannot be closed is left to run, since it may end within the limit."""
        if not self._ignores_near_limit:
            self._ignores_near_limit = not await self._probe_continuation(PROBE_TIMEOUT_SECONDS)
        return not self._ignores_near_limit

    def _finish_response(self, stream: ResponseStream, body: JsonObject, piece_count: int) -> None:
        model, classifier, was_aborted = self._model, self._classifier, self._is_aborted
        is_cut_off = was_aborted or stream.finish_reason == "length"
        may_be_stop_string = "stop" in body and not is_cut_off and not self._tool_calls
        classifier.finish(
            as_reasoning=self._expects_reasoning and (is_cut_off or may_be_stop_string),
            is_truncated=bool(self._stop) or stream.finish_reason == "length",
        )
        model.markers = classifier.markers
        model.is_reasoning_model |= classifier.has_unopened_end_marker
        self._usage.add_response(
            stream, piece_count, classifier.reasoning_piece_count, is_fully_read=not was_aborted
        )
        if was_aborted or classifier.is_complete:
            return
        if stream.finish_reason == "length":
            self._stop = "length", self._create_length_notice()
        elif classifier.is_reasoning and not self._tool_calls and not self._is_reasoning_closed:
            self._stop_string_hit_reasoning = may_be_stop_string
            self._close_notice = None if may_be_stop_string else ENDED_IN_REASONING

    def _create_length_notice(self) -> Notice:
        token_count, max_tokens = self._usage.completion_tokens, self._request.stopping.max_tokens
        if self._request.context_length or token_count >= max_tokens:
            return self._criteria.create_length_notice()
        return create_server_limit_notice(token_count, max_tokens)

    async def _build_final_events(self) -> list[Event]:
        prompt, events = self._builder.prompt, list[Event]()
        if notice := prompt.detect_server_truncation(self._usage.prompt_tokens):
            events.append(notice)
        usage = self._usage.build_usage(prompt.estimated_tokens)
        calls = self._tool_calls.build_calls(self._classifier.calls)
        notices = self._classifier.call_notices
        if calls or self._stop:  # the reply is not empty, or another notice says why
            notices = [notice for notice in notices if notice != CALL_IN_REASONING]
        if self._stop:
            finish_reason, notice = self._stop
            return [*events, *notices, notice, ReplyFinished(finish_reason, usage)]
        return [*events, *calls, *notices, ReplyFinished("stop", usage)]
